//! Task state transitions after an attempt or a worker crash.

use std::time::Duration;

use super::queries::{AbandonedTask, ClaimedTask, Disposition, Outcome, SUSPECT_LANE};
use crate::{duration, retry::Backoff};

/// The number of worker crashes that makes a task a suspect. One is most likely coincidental.
const SUSPECT_CRASH_THRESHOLD: u32 = 2;

const MAX_ERROR_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub(super) enum AttemptResult {
    Done,
    Failed(String),
    Discarded(String),
    Later(Duration),
    /// The attempt never started, or was canceled for a reason unrelated to the task.
    Released,
}

pub(super) fn compute_attempt_outcome(
    task: &ClaimedTask,
    attempt_result: AttemptResult,
    backoff: Backoff,
) -> Outcome {
    let unchanged = Outcome { task_id: task.id, ..Outcome::default() };
    let crashes_reset = Outcome { crashes: Some(0), ..unchanged.clone() };
    let attempts = task.attempts + 1;
    match attempt_result {
        AttemptResult::Done => Outcome::done(task.id),
        AttemptResult::Released => unchanged,
        AttemptResult::Later(delay) => Outcome { delay: Some(delay), ..crashes_reset },
        AttemptResult::Failed(error) => {
            build_failure_outcome(crashes_reset, attempts, task.max_attempts, &error, backoff)
        }
        AttemptResult::Discarded(reason) => {
            build_failure_outcome(crashes_reset, attempts, attempts, &reason, backoff)
        }
    }
}

/// The outcomes of the open tasks of one dead worker.
///
/// A crash uses an attempt only if it is attributable to one task: the worker's only task, which is
/// then charged for its earlier crashes too, or else the only suspect. A worker runs one suspect at
/// a time, so a task that crashes every worker ends dead, and other tasks keep their attempts.
pub(super) fn compute_crash_outcomes(tasks: &[&AbandonedTask], backoff: Backoff) -> Vec<Outcome> {
    let suspect_count = tasks.iter().filter(|task| task.lane == SUSPECT_LANE).count();
    let outcome = |task: &&AbandonedTask| {
        let crashes = task.crashes + 1;
        let charged_attempts = match (tasks.len(), suspect_count) {
            (1, _) => crashes,
            (_, 1) if task.lane == SUSPECT_LANE => 1,
            _ => 0,
        };
        let is_suspect = crashes >= SUSPECT_CRASH_THRESHOLD || task.lane == SUSPECT_LANE;
        let requeued = Outcome {
            task_id: task.task_id,
            crashes: Some((crashes - charged_attempts).min(task.max_attempts)),
            lane: Some(if is_suspect { SUSPECT_LANE } else { task.lane }),
            ..Outcome::default()
        };
        if charged_attempts == 0 {
            return requeued;
        }
        let attempts = (task.attempts + charged_attempts).min(task.max_attempts);
        let error = format!(
            "the worker {} died or stopped responding while it held the task's lease",
            task.worker
        );
        // No backoff: the task has already waited for the lease to expire.
        let failed = build_failure_outcome(requeued, attempts, task.max_attempts, &error, backoff);
        Outcome { delay: None, ..failed }
    };
    tasks.iter().map(outcome).collect()
}

fn build_failure_outcome(
    base: Outcome,
    attempts: u32,
    limit: u32,
    error: &str,
    backoff: Backoff,
) -> Outcome {
    let error = crate::secrets::mask(error);
    let error = error[..error.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "\u{fffd}");
    let failed = Outcome { attempts: Some(attempts), error: Some(error), ..base };
    if attempts >= limit {
        Outcome { disposition: Disposition::Dead, ..failed }
    } else {
        Outcome { delay: Some(backoff.delay(attempts).min(duration::MAX)), ..failed }
    }
}

#[cfg(test)]
mod tests {
    use super::Disposition::{Again, Dead};
    use super::*;

    const MAX_DELAY: Duration = Duration::from_mins(5);
    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), MAX_DELAY);

    /// Computes the outcomes of tasks given as `(crashes, lane)`.
    fn simulate_crash(tasks: &[(u32, i64)]) -> Vec<(Disposition, Option<u32>, Option<i64>)> {
        let build_task = |&(crashes, lane): &(u32, i64)| AbandonedTask {
            crashes,
            lane,
            max_attempts: 3,
            ..AbandonedTask::default()
        };
        let tasks: Vec<_> = tasks.iter().map(build_task).collect();
        let outcomes = compute_crash_outcomes(&tasks.iter().collect::<Vec<_>>(), BACKOFF);
        outcomes.iter().map(|o| (o.disposition, o.attempts, o.lane)).collect()
    }

    #[test]
    fn retry_delay_is_capped() {
        for attempts in [99, 9998] {
            let task = ClaimedTask { id: 1, attempts, max_attempts: 10_000, payload: 0..0 };
            let failure = AttemptResult::Failed("error".into());
            let delay = compute_attempt_outcome(&task, failure, BACKOFF).delay.unwrap();
            assert!((MAX_DELAY / 2..=MAX_DELAY).contains(&delay));
        }
    }

    #[test]
    fn shared_crash_uses_no_attempt_and_second_crash_marks_suspect() {
        let expected = [(Again, None, Some(0)), (Again, None, Some(SUSPECT_LANE))];
        assert_eq!(simulate_crash(&[(0, 0), (1, 0)]), expected);
    }

    #[test]
    fn crash_uses_an_attempt_of_the_only_suspect() {
        let expected = [(Again, Some(1), Some(SUSPECT_LANE)), (Again, None, Some(0))];
        assert_eq!(simulate_crash(&[(2, SUSPECT_LANE), (0, 0)]), expected);
    }

    #[test]
    fn sole_task_uses_an_attempt_for_each_crash() {
        assert_eq!(simulate_crash(&[(0, 0)]), [(Again, Some(1), Some(0))]);
        assert_eq!(simulate_crash(&[(2, SUSPECT_LANE)]), [(Dead, Some(3), Some(SUSPECT_LANE))]);
    }
}
