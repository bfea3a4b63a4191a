//! The pure function from a job scope's history to the work that is not done.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp, civil::Date};

use super::{BusyCalls, History, RunFact};
use crate::run::Status;

/// Another host's busy call within `grace` / this of the holder's start is a duplicate cron entry.
const DUPLICATE_CALL_DIVISOR: i32 = 10;

/// The work of one job scope that was due and is not done. It does not depend on the current time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Assessment {
    /// Runs that started and did not finish their work, newest first.
    pub(crate) failures: Vec<RunFact>,
    /// The run since which the job scope has always had an open failure.
    pub(crate) first_failure_id: i64,
    /// Whether a later date has succeeded, so that no further slot will retry a failed date.
    pub(crate) has_later_success: bool,
    /// Slots and calls for which no run started.
    pub(crate) unstarted: Vec<Unstarted>,
    /// Runs that can no longer affect an assessment, newest first.
    pub(crate) closable_run_ids: Vec<i64>,
    pub(crate) closable_calls: Vec<BusyCalls>,
}

/// Slots or calls for which no run started.
#[derive(Clone, Debug)]
pub(crate) struct Unstarted {
    /// The SKIPPED or MISSED row. Busy calls have none.
    pub(crate) run: Option<RunFact>,
    pub(crate) due_at: Timestamp,
    /// The dates of a date-partitioned job that have no result.
    pub(crate) dates: Vec<Date>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Open,
    InProgress,
    Closed,
}

/// Returns the work in `history` that was due and is not done.
pub(crate) fn assess(history: &History) -> Assessment {
    let index = RunIndex::new(history);
    let mut assessment = Assessment::default();
    let (mut failures, mut unstarted) = (Vec::new(), Vec::new());
    for run in history.runs.iter().filter(|run| run.needs_assessment()) {
        let state = if run.is_excused() || history.excused_run_ids.contains(&run.run_id) {
            State::Closed
        } else if run.has_started() {
            index.get_failure_state(run)
        } else {
            index.get_slot_state(run)
        };
        match state {
            State::Open if run.has_started() => failures.push(run),
            State::Open => unstarted.push(run),
            State::InProgress => {}
            State::Closed => assessment.closable_run_ids.push(run.run_id),
        }
    }
    for runs in [&mut failures, &mut unstarted] {
        assessment.closable_run_ids.extend(remove_redundant_runs(history, runs));
    }
    assessment.closable_run_ids.sort_unstable_by(|a, b| b.cmp(a));
    assessment.unstarted.extend(unstarted.into_iter().map(|run| Unstarted {
        run: Some(run.clone()),
        due_at: run.get_due_time(),
        dates: list_open_dates(index.get_slot_date_states(run)),
    }));
    for calls in &history.busy_calls {
        let date_states = index.get_date_states([calls.target_date], calls.target_key.as_deref());
        match combine_states(index.get_call_state(calls), &date_states) {
            State::Open if !index.is_duplicate_call(calls) => {
                let dates = list_open_dates(date_states);
                let due_at = calls.first_call_at;
                assessment.unstarted.push(Unstarted { run: None, due_at, dates });
            }
            State::Closed => assessment.closable_calls.push(calls.clone()),
            _ => {}
        }
    }
    if let Some(oldest) = failures.last() {
        let earliest_date = failures.iter().filter_map(|run| run.target_date).min();
        assessment.first_failure_id = index.find_first_failure_id(oldest);
        assessment.has_later_success = history.is_partitioned
            && earliest_date.is_some()
            && index.done.iter().any(|run| run.target_date > earliest_date);
    }
    assessment.failures = failures.into_iter().cloned().collect();
    assessment
}

/// Work is open if its slot or any of its dates is.
fn combine_states(slot_state: State, date_states: &[(Date, State)]) -> State {
    date_states.iter().map(|(_, state)| *state).fold(slot_state, State::min)
}

fn list_open_dates(date_states: Vec<(Date, State)>) -> Vec<Date> {
    let open_states = date_states.into_iter().filter(|(_, state)| *state == State::Open);
    open_states.map(|(date, _)| date).collect()
}

/// Returns the state of work that `runs` took over.
fn get_takeover_state<'a>(runs: impl Iterator<Item = &'a RunFact>) -> State {
    let mut state = State::Open;
    for run in runs {
        if run.status != Status::Running {
            return State::Closed;
        }
        state = State::InProgress;
    }
    state
}

/// Whether `run` is a rerun or backfill of a date before that of `calls`. A run that was in progress at
/// the last call may have an earlier date only because midnight has passed since its start.
fn is_for_earlier_date(run: &RunFact, calls: &BusyCalls) -> bool {
    let overrun = calls.last_call_at.duration_since(run.started_at).max(SignedDuration::ZERO);
    let date_lag_limit = overrun + SignedDuration::from_hours(24);
    run.target_date.is_some_and(|date| date.duration_until(calls.target_date) >= date_lag_limit)
}

/// Removes from `runs`, which are open and newest first, those whose work a newer open run
/// includes, and returns their ids. The oldest of a group stays, since it dates the alert. This bounds
/// the open runs of a job that never succeeds.
fn remove_redundant_runs(history: &History, runs: &mut Vec<&RunFact>) -> Vec<i64> {
    let get_group = |run: &RunFact| run.target_date.filter(|_| history.is_partitioned);
    let oldest_ids: HashMap<_, _> = runs.iter().map(|run| (get_group(run), run.run_id)).collect();
    let mut groups = HashMap::<_, Vec<&RunFact>>::new();
    let redundant = runs.extract_if(.., |run| {
        let newer_runs = groups.entry(get_group(run)).or_default();
        if newer_runs.len() < history.window_size {
            newer_runs.push(run);
            return false;
        }
        oldest_ids[&get_group(run)] != run.run_id
            && history.gap_dates.get(&run.run_id).is_none_or(|dates| dates.len() == 1)
            && newer_runs.iter().any(|newer| history.is_redundant(run, newer))
    });
    redundant.map(|run| run.run_id).collect()
}

/// The runs of a history that can change the state of others, newest first.
struct RunIndex<'a> {
    history: &'a History,
    /// Successful and resolved runs.
    done: Vec<&'a RunFact>,
    /// Runs that started, were resolved, or had no need to start because their key is done.
    attempted: Vec<&'a RunFact>,
}

impl<'a> RunIndex<'a> {
    fn new(history: &'a History) -> Self {
        let attempted = history.runs.iter().filter(|run| {
            run.has_started()
                || run.is_done()
                || (run.key_done_by.is_some() && run.last_slot_at.is_none())
        });
        let attempted: Vec<_> = attempted.collect();
        let done = attempted.iter().copied().filter(|run| run.is_done()).collect();
        Self { history, done, attempted }
    }

    /// A failure stays open while its work is being repeated.
    fn get_failure_state(&self, run: &RunFact) -> State {
        let is_superseded = run.key_done_by > Some(run.run_id)
            || self.done.iter().any(|other| self.history.supersedes(other, run));
        if is_superseded { State::Closed } else { State::Open }
    }

    /// A SKIPPED or MISSED slot is taken over by a later run, whose own result then counts.
    fn get_slot_state(&self, run: &RunFact) -> State {
        let is_parent_skip = run.get_blocking_run_id().is_some();
        let last_due_at = run.last_slot_at.unwrap_or_else(|| run.get_due_time());
        let takes_over = |other: &&RunFact| {
            if other.run_id > run.run_id {
                // A child takes the slot of whichever run of its parent starts it.
                return !other.has_earlier_date(run)
                    && (is_parent_skip || !other.has_earlier_slot(run));
            }
            // An overrun is no failure. The run must have been for current work, and not a backfill.
            run.status == Status::Skipped
                && !is_parent_skip
                && (other.has_ended_since(last_due_at)
                    || (other.status == Status::Running && run.is_skipped_for_wait()))
                && (other.is_regular_slot() || !other.has_earlier_date(run))
        };
        let slot_state = get_takeover_state(self.attempted.iter().copied().filter(takes_over));
        combine_states(slot_state, &self.get_slot_date_states(run))
    }

    fn get_call_state(&self, calls: &BusyCalls) -> State {
        get_takeover_state(self.attempted.iter().copied().filter(|run| {
            run.has_started()
                && (run.has_ended_since(calls.last_call_at) || run.started_at > calls.last_call_at)
                && !is_for_earlier_date(run, calls)
        }))
    }

    fn is_duplicate_call(&self, calls: &BusyCalls) -> bool {
        let max_delay = self.history.grace / DUPLICATE_CALL_DIVISOR;
        self.attempted.iter().any(|run| {
            run.status == Status::Running
                && run.host.as_ref() != Some(&calls.host)
                && run.is_for(calls.target_date, calls.target_key.as_deref())
                && calls.last_call_at.duration_since(run.started_at) < max_delay
        })
    }

    fn get_slot_date_states(&self, run: &RunFact) -> Vec<(Date, State)> {
        // The key of a row that represents several slots is that of its first.
        let key = run.target_key.as_deref().filter(|_| run.last_slot_at.is_none());
        self.get_date_states(self.history.list_dates(run), key)
    }

    /// A date with a failure is closed here, because that failure keeps it open.
    fn get_date_states(
        &self,
        dates: impl IntoIterator<Item = Date>,
        key: Option<&str>,
    ) -> Vec<(Date, State)> {
        let get_state = |date| {
            let runs = self.attempted.iter().copied().filter(|run| run.is_for(date, key));
            (date, get_takeover_state(runs.filter(|run| run.is_done() || !run.is_excused())))
        };
        dates.into_iter().filter(|_| self.history.is_partitioned).map(get_state).collect()
    }

    /// Follows overlapping open failures back from `oldest`, so a rerun opens no new alert.
    fn find_first_failure_id(&self, oldest: &'a RunFact) -> i64 {
        let earlier = self.attempted.iter().filter(|run| run.run_id < oldest.run_id);
        let failures = earlier.take(self.history.window_size).filter(|run| run.status.is_failure());
        let first = failures.fold(oldest, |first, run| {
            let was_done_before = |other: &RunFact| match other.resolved_at {
                Some(resolved_at) => resolved_at < first.started_at,
                None => other.run_id < first.run_id,
            };
            let was_closed = self.done.iter().any(|other| {
                was_done_before(other)
                    && (other.run_id == run.run_id || self.history.supersedes(other, run))
            });
            if was_closed { first } else { *run }
        });
        first.run_id
    }
}
