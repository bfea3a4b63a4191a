//! Choosing the starts and ends of runs that a receiver has not been sent yet.
//!
//! The runs of a `per_host` job overlap: they end in any order, and their ids can become visible out
//! of order. So a single high-water mark would skip results. The receiver's state has one entry for
//! each of its newest [`WINDOW_SIZE`] runs, and one for each older run that is still running.

mod queries;

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Event;
use super::notification_state::{NotificationState, SentNotification};
use crate::{Result, db::Store, history::RunRecord};

const WINDOW_SIZE: usize = 32;

/// The runs that have been sent, by id, each with whether its end has been.
struct SentRuns(BTreeMap<i64, bool>);

/// An entry's mark is twice the run's id, plus one if the run has ended.
fn encode_mark(run: &RunRecord) -> i64 {
    run.run_id * 2 + i64::from(run.ended_at.is_some())
}

impl SentRuns {
    fn new(state: &NotificationState) -> Self {
        let mut runs = BTreeMap::new();
        for entry in state.sent.values().filter(|entry| matches!(entry.event, Event::Run(_))) {
            *runs.entry(entry.mark / 2).or_default() |= entry.mark % 2 == 1;
        }
        Self(runs)
    }

    /// The lowest id in the window. None if no run has been sent.
    fn get_window_start(&self) -> Option<i64> {
        self.0.keys().rev().take(WINDOW_SIZE).next_back().copied()
    }

    fn list_running(&self) -> Vec<i64> {
        self.0.iter().filter(|(_, has_ended)| !**has_ended).map(|(run_id, _)| *run_id).collect()
    }

    fn is_current(&self, run: &RunRecord) -> bool {
        self.0.get(&run.run_id) == Some(&run.ended_at.is_some())
    }
}

/// Returns the lowest id among the newest run, those overlapping it, and those ending after
/// `created_at`. `latest_runs` is ordered newest first.
fn find_first_run_id(latest_runs: &[RunRecord], created_at: Timestamp) -> Option<i64> {
    let threshold = latest_runs.first()?.started_at.min(created_at);
    let is_recent = |run: &&RunRecord| run.ended_at.is_none_or(|ended_at| ended_at > threshold);
    latest_runs.iter().rfind(is_recent).or(latest_runs.first()).map(|run| run.run_id)
}

/// Adds an event to `state` for each run of `job` whose current state `receiver` was not sent.
pub(super) async fn add_run_events(
    store: &Store,
    receiver: &str,
    job: &str,
    state: &mut NotificationState,
    now: Timestamp,
) -> Result<()> {
    let sent = SentRuns::new(state);
    let window_start = match sent.get_window_start() {
        None => find_first_run_id(&store.list_latest_started_runs(job).await?, state.since),
        window_start => window_start,
    };
    let Some(window_start) = window_start else { return Ok(()) };
    let mut runs = store.list_started_runs(job, window_start, &sent.list_running()).await?;
    runs.retain(|run| !sent.is_current(run));
    if !runs.is_empty() && sent.0.len() > WINDOW_SIZE {
        store.delete_ended_run_entries(receiver, window_start * 2).await?;
    }
    runs.sort_by_key(|run| (run.ended_at.unwrap_or(run.started_at), run.run_id));
    for run in runs {
        let (key, mark) = (format!("run/{}", run.run_id), encode_mark(&run));
        let notification = SentNotification { mark, at: now, event: Event::Run(run) };
        state.pending_events.push((key, notification));
    }
    Ok(())
}
