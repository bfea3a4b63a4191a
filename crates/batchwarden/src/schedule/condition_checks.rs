//! The background checks of the conditions that one scheduler's due runs wait for.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{DueRun, WaitFor};
use crate::internal::format_duration;
use crate::run::Job;
use crate::runtime::handler::catch_panic;
use crate::secrets;

/// The maximum number of concurrent checks that need a connection or a process.
const MAX_CONCURRENT_CHECKS: usize = 4;

/// Identifies a due run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RunKey {
    pub(super) job_name: String,
    pub(super) slot: Option<Timestamp>,
    pub(super) cause: Option<String>,
}

/// A due run's wait, as one poll sees it.
pub(super) struct PendingCondition<'a> {
    pub(super) key: RunKey,
    pub(super) wait_for: &'a WaitFor,
    pub(super) run: &'a DueRun,
    pub(super) since: Timestamp,
    pub(super) now: Timestamp,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum ConditionState {
    #[default]
    Pending,
    Satisfied,
    /// Contains the error message of the run.
    TimedOut(String),
}

#[derive(Default)]
struct Entry {
    state: ConditionState,
    description: String,
    /// When the latest check began.
    checked_at: Option<Timestamp>,
    is_checking: bool,
    /// Set if the latest check began after the timeout, so that it is the last.
    timeout_message: Option<String>,
    /// The result that was last logged: `Ok` if the condition was false.
    logged_result: Option<Result<(), String>>,
    /// Whether the current poll has found the run due.
    is_due: bool,
}

pub(super) struct ConditionChecks {
    entries: HashMap<RunKey, Entry>,
    /// A task's result is `None` if its run was redundant, so that it made no check.
    tasks: JoinSet<(RunKey, Option<Result<bool, String>>)>,
    concurrency_limit: Arc<Semaphore>,
}

impl Default for ConditionChecks {
    fn default() -> Self {
        let concurrency_limit = Arc::new(Semaphore::new(MAX_CONCURRENT_CHECKS));
        Self { entries: HashMap::new(), tasks: JoinSet::new(), concurrency_limit }
    }
}

impl ConditionChecks {
    /// Returns the state of `condition`, and starts a check if one is due. `build_job` returns the
    /// job of the due run.
    pub(super) fn poll_condition(
        &mut self,
        condition: PendingCondition<'_>,
        build_job: impl FnOnce() -> Job,
    ) -> ConditionState {
        let PendingCondition { key, wait_for, run, since, now } = condition;
        let entry = self.entries.entry(key.clone()).or_default();
        entry.is_due = true;
        let wait_time = now.duration_since(since.min(now)).unsigned_abs();
        let is_expired = wait_time >= wait_for.timeout;
        // Polls are at whole seconds, so fractions would delay every check by one poll.
        let is_interval_over = entry.checked_at.is_none_or(|checked_at| {
            now.as_second().abs_diff(checked_at.as_second())
                >= wait_for.get_interval(wait_time).as_secs()
        });
        let needs_check = entry.state == ConditionState::Pending && !entry.is_checking;
        if !needs_check || !(is_interval_over || is_expired) {
            return entry.state.clone();
        }
        let is_first_check = entry.checked_at.replace(now).is_none();
        (entry.is_checking, entry.description) = (true, wait_for.describe_condition(run));
        entry.timeout_message = is_expired.then(|| {
            let timeout = format_duration(wait_for.timeout);
            format!("timed out after {timeout} waiting for {}", entry.description)
        });
        let (job, wait_for, run) = (build_job(), wait_for.clone(), run.clone());
        let concurrency_limit = self.concurrency_limit.clone();
        self.tasks.spawn(async move {
            let _permit = match wait_for.is_inexpensive() && !is_first_check {
                true => None,
                false => concurrency_limit.acquire().await.ok(),
            };
            // The run engine will reject such a run, so it has nothing to wait for.
            if is_first_check && job.is_redundant().await.unwrap_or(false) {
                return (key, None);
            }
            let check = catch_panic(wait_for.check_condition(&job.warden, run));
            let result = match tokio::time::timeout(WaitFor::CHECK_TIMEOUT, check).await {
                Ok(Ok(result)) => result,
                Ok(Err(panic)) => Err(panic),
                Err(_) => {
                    let limit = format_duration(WaitFor::CHECK_TIMEOUT);
                    Err(format!("it exceeded its time limit of {limit}"))
                }
            };
            (key, Some(result))
        });
        ConditionState::Pending
    }

    /// Ends a poll: removes the entries of runs that it did not find due.
    pub(super) fn remove_stale_entries(&mut self) {
        self.entries.retain(|_, entry| std::mem::take(&mut entry.is_due));
    }

    /// Completes when a condition is satisfied or has timed out.
    pub(super) async fn wait_for_change(&mut self) {
        while let Some(join_result) = self.tasks.join_next().await {
            if join_result.is_ok_and(|(key, result)| self.record_result(&key, result)) {
                while let Some(Ok((key, result))) = self.tasks.try_join_next() {
                    self.record_result(&key, result);
                }
                return;
            }
        }
        pending().await
    }

    /// Returns whether the wait has ended.
    fn record_result(&mut self, key: &RunKey, result: Option<Result<bool, String>>) -> bool {
        let Some(entry) = self.entries.get_mut(key) else { return false };
        entry.is_checking = false;
        // Such a run needs no permit, and does no work even if its job is enabled before it starts.
        let Some(result) = result else {
            let message = "the job was disabled when its `wait_for` was to be checked";
            entry.state = ConditionState::TimedOut(message.to_owned());
            return true;
        };
        let result = result.map_err(|error| secrets::mask(&error).into_owned());
        let (job, description) = (&key.job_name, &entry.description);
        entry.state = match (result, entry.timeout_message.take()) {
            (Ok(true), _) => ConditionState::Satisfied,
            (Ok(false), Some(message)) => ConditionState::TimedOut(message),
            (Err(error), Some(message)) => {
                ConditionState::TimedOut(format!("{message}; the last check failed: {error}"))
            }
            (result, None) => {
                let result = result.map(drop);
                match &result {
                    _ if entry.logged_result.as_ref() == Some(&result) => {}
                    Ok(()) => tracing::info!("{job} is waiting for {description}"),
                    Err(error) => tracing::warn!(
                        "{job} is waiting for {description}, whose check failed: {error}"
                    ),
                }
                entry.logged_result = Some(result);
                return false;
            }
        };
        true
    }
}
