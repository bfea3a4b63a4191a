//! Loads the rule inputs and evaluates the alert rules.

mod cache;
mod deadlines;
mod late_starts;
mod status;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use self::cache::SummaryCache;
use self::deadlines::list_deadline_alerts;
use self::late_starts::list_start_alerts;
use super::rule_inputs::{Acknowledgement, Jobs, Subject};
use super::{Alert, Alerts, rules};
use crate::schedule::queries::waits::WaitRecord;
use crate::{Result, Warden, run::Status};

/// Timeout for the optional writes of a check.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// A check leaves fewer closable runs than this to pruning, so that most checks write nothing.
const MIN_RUNS_TO_CLOSE: usize = 100;

/// Computes the alerts, and caches each job scope's summary between evaluations.
#[derive(Default)]
pub(super) struct Evaluator {
    cache: SummaryCache,
    selection: Selection,
}

#[derive(Default, PartialEq)]
enum Selection {
    #[default]
    All,
    /// The job, queue and receiver of this name.
    Name(String),
    /// Only the jobs' work that is not done. Job scopes whose work is all done are not read.
    OpenWork,
}

pub(super) struct Evaluation {
    pub(super) now: Timestamp,
    pub(super) jobs: Jobs,
    /// For each job that has one, its latest open failure or else its latest open MISSED run.
    open_run_ids: HashMap<String, i64>,
    waits: Vec<WaitRecord>,
    /// Sorted by descending severity, then newest first.
    pub(super) open: Vec<Alert>,
    /// Cleared failures, each with the time of its last occurrence.
    pub(super) cleared_alerts: Vec<(Alert, Timestamp)>,
}

impl Warden {
    /// Returns the open alerts, most severe first; muted and acknowledged ones are marked as such.
    /// Fails on a sealed store, whose history is stale.
    pub async fn check(&self) -> Result<Vec<Alert>> {
        self.store.check_not_sealed().await?;
        Ok(Evaluator::default().evaluate(self).await?.open)
    }
}

impl Alerts<'_> {
    /// Returns the open alerts of the job, queue or receiver `name`, reading no other job's results.
    pub async fn check_subject(&self, name: &str) -> Result<Vec<Alert>> {
        self.warden.store.check_not_sealed().await?;
        let selection = Selection::Name(name.to_owned());
        let mut evaluator = Evaluator { selection, ..Evaluator::default() };
        let mut alerts = evaluator.evaluate(self.warden).await?.open;
        alerts.retain(|alert| alert.job_name == name);
        Ok(alerts)
    }
}

impl Evaluator {
    pub(super) async fn evaluate(&mut self, warden: &Warden) -> Result<Evaluation> {
        let store = &warden.store;
        let dead_run_ids = warden.sweep().await?;
        // Read the clock and acknowledgements first, so neither is newer than the rule inputs.
        let now = warden.now().await?;
        let acknowledgements = store.list_acknowledgements().await?;
        let jobs = self.read_job_scopes(warden, &dead_run_ids).await?;

        let (mut open, mut cleared_alerts, mut open_runs) = (Vec::new(), Vec::new(), Vec::new());
        for ((name, _), entry) in &self.cache.entries {
            let subject = Subject { job: &jobs[name], now };
            open.extend(entry.summary.list_alerts(subject, entry.state.get_running()));
            cleared_alerts.extend(entry.summary.build_cleared_alert(subject));
            let overdue = rules::list_overdue(subject, &entry.summary.unstarted);
            let mut overdue_runs = overdue.iter().filter_map(|entry| entry.run.as_ref());
            let missed = overdue_runs.find(|run| run.status == Status::Missed);
            open_runs.extend(missed.map(|run| (false, run.run_id, name)));
            open_runs.extend(entry.summary.open_failure_id.map(|run_id| (true, run_id, name)));
        }
        open_runs.sort_unstable();
        let open_run_ids =
            open_runs.into_iter().map(|(_, run_id, name)| (name.clone(), run_id)).collect();
        let waits = store.list_waits().await?;
        open.extend(list_start_alerts(warden, &jobs, &self.cache.entries, &waits, now).await?);
        open.extend(list_deadline_alerts(warden, &jobs, now).await?);
        if self.selection != Selection::OpenWork {
            open.extend(list_backlog_alerts(warden, now).await?);
        }
        open.sort_by_cached_key(|alert| (Reverse((alert.level, alert.since)), alert.key()));

        // With a read-only role these writes fail, and the next evaluation that can write does them.
        let unused = apply_acknowledgements(&mut open, acknowledgements);
        if !unused.is_empty() && self.selection == Selection::All {
            let _ =
                tokio::time::timeout(WRITE_TIMEOUT, store.delete_acknowledgements(unused)).await;
        }
        let run_ids = std::mem::take(&mut self.cache.closable_run_ids);
        let calls = std::mem::take(&mut self.cache.closable_calls);
        if run_ids.len() >= MIN_RUNS_TO_CLOSE {
            let _ = tokio::time::timeout(WRITE_TIMEOUT, store.close_runs(&run_ids, &calls)).await;
        }
        Ok(Evaluation { now, jobs, open_run_ids, waits, open, cleared_alerts })
    }

    /// Refreshes the cache, and returns the jobs in the selection that are not retired.
    async fn read_job_scopes(&mut self, warden: &Warden, dead_run_ids: &[i64]) -> Result<Jobs> {
        let (job_name, jobs) = match &self.selection {
            Selection::Name(name) => {
                (Some(name.as_str()), Vec::from_iter(warden.store.job(name).await?))
            }
            _ => (None, warden.store.jobs().await?),
        };
        let jobs = jobs.into_iter().filter(|job| job.retired_at.is_none());
        let jobs: Jobs = jobs.map(|job| (job.job_name.clone(), job)).collect();
        let mut states = warden.read_job_scope_states(job_name, dead_run_ids).await?;
        if self.selection != Selection::OpenWork {
            for result in warden.store.list_latest_results().await? {
                let state = states.entry((result.job_name, result.scope)).or_default();
                state.latest_result = Some((result.run_id, result.resolved));
            }
        }
        self.cache.refresh(warden, &jobs, states).await?;
        Ok(jobs)
    }
}

/// Marks the `alerts` that are acknowledged, and returns the acknowledgements that match none.
fn apply_acknowledgements(
    alerts: &mut [Alert],
    acknowledgements: Vec<Acknowledgement>,
) -> Vec<Acknowledgement> {
    let mut unused: HashMap<_, _> =
        acknowledgements.into_iter().map(|entry| (entry.alert_key.clone(), entry)).collect();
    for alert in alerts {
        let key = alert.key();
        if let Some(entry) = unused.get(&key).filter(|entry| alert.is_same_incident(entry.mark)) {
            if alert.has_new_failures(entry.mark) {
                alert.unmuted_at = Some(entry.acknowledged_at);
            } else {
                alert.acknowledged_at = Some(entry.acknowledged_at);
                alert.acknowledged_note = entry.note.clone();
            }
            unused.remove(&key);
        }
    }
    unused.into_values().collect()
}

async fn list_backlog_alerts(warden: &Warden, now: Timestamp) -> Result<Vec<Alert>> {
    let mut alerts = Vec::new();
    for queue in warden.store.list_queues().await? {
        let wait_seconds = queue.oldest_age_sec.filter(|_| !queue.paused).unwrap_or(0.0);
        alerts.extend(rules::check_backlog(&queue.queue, queue.depth, wait_seconds));
        if queue.dead > 0 {
            let last_dead_task_at = warden.store.get_last_dead_task_time(&queue.queue).await?;
            alerts.push(rules::build_dead_tasks_alert(&queue.queue, queue.dead, last_dead_task_at));
        }
    }
    let backlogs = warden.store.list_outbox_backlogs().await?;
    alerts.extend(backlogs.iter().filter_map(|backlog| rules::check_undelivered(backlog, now)));
    Ok(alerts)
}
