//! The runs that one scheduler has in progress.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::planner::ReadyRun;
use super::pools::PoolTracker;
use super::scheduler::Shared;
use crate::run::{Outcome, WorkerPool};
use crate::runtime::{handler::catch_panic, outage::OutageLog};
use crate::{Error, ErrorKind, Result, internal::format_duration, retry::Backoff};

/// The backoff for a job after batchwarden itself failed to start or record it.
const START_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// How long a job has the lowest priority after its lock was busy, so that it delays no other job.
const DEMOTION_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ActiveRuns {
    tasks: JoinSet<(String, Result<Outcome>)>,
    job_names: HashSet<String>,
    /// For each job in backoff: its consecutive failure count and its retry time.
    backoffs: HashMap<String, (u32, Instant)>,
    /// Limits warnings about an unreachable store, across all jobs.
    outage_log: OutageLog,
    /// When each job last found its lock busy, if it has not run since.
    blocked_at: HashMap<String, Instant>,
    pub(super) pool: Arc<WorkerPool>,
    pub(super) permits: PoolTracker,
}

impl ActiveRuns {
    pub(super) fn len(&self) -> usize {
        self.tasks.len()
    }

    /// When the job found its lock busy, if that was within [`DEMOTION_PERIOD`].
    pub(super) fn get_blocked_time(&self, job: &str, now: Instant) -> Option<Instant> {
        self.blocked_at.get(job).copied().filter(|time| now < *time + DEMOTION_PERIOD)
    }

    /// Whether the job is running or in backoff.
    pub(super) fn is_unavailable(&self, job: &str) -> bool {
        self.job_names.contains(job)
            || self.backoffs.get(job).is_some_and(|(_, retry_time)| Instant::now() < *retry_time)
    }

    pub(super) fn start(&mut self, shared: &Shared, ready_run: ReadyRun) {
        let name = ready_run.job.name.clone();
        if self.job_names.insert(name.clone()) {
            self.permits.record_start(&ready_run);
            let (warden, cancel) = (shared.warden.clone(), shared.shutdown.interrupt.clone());
            let stop = shared.shutdown.finish.clone();
            let run = catch_panic(ready_run.execute(warden, stop, cancel, self.pool.clone()));
            let to_panic_error =
                |_| Err(Error::new(ErrorKind::Failed, "the job's action panicked"));
            self.tasks
                .spawn(run.map(move |outcome| (name, outcome.unwrap_or_else(to_panic_error))));
        }
    }

    /// Waits for a run to end, and returns whether it changed anything in the store.
    pub(super) async fn wait_for_next_end(&mut self) -> bool {
        match self.tasks.join_next().await {
            Some(join_result) => {
                join_result.is_ok_and(|(job, outcome)| self.record_outcome(&job, outcome))
            }
            None => pending().await,
        }
    }

    pub(super) fn reap_finished_runs(&mut self) {
        while let Some(Ok((job, outcome))) = self.tasks.try_join_next() {
            self.record_outcome(&job, outcome);
        }
    }

    pub(super) async fn finish(&mut self) {
        self.reap_finished_runs();
        if !self.tasks.is_empty() {
            let mut names: Vec<_> = self.job_names.iter().map(String::as_str).collect();
            names.sort_unstable();
            tracing::info!("waiting for {} to end", names.join(", "));
        }
        while !self.tasks.is_empty() {
            self.wait_for_next_end().await;
        }
    }

    fn record_outcome(&mut self, job: &str, outcome: Result<Outcome>) -> bool {
        self.job_names.remove(job);
        self.permits.record_end(job, matches!(outcome, Ok(Outcome::Busy(_))));
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                self.back_off(job, &error);
                return false;
            }
        };
        self.backoffs.remove(job);
        match outcome {
            Outcome::Busy(_) => self.blocked_at.insert(job.to_owned(), Instant::now()),
            _ => self.blocked_at.remove(job),
        };
        if let Outcome::Ran(report) = &outcome {
            let (id, status, elapsed) =
                (report.run_id, report.ending.status, format_duration(report.duration));
            match &report.ending.error_message {
                None => tracing::info!("run {id} of {job}: {status} in {elapsed}"),
                Some(error) => tracing::warn!("run {id} of {job}: {status} in {elapsed}: {error}"),
            }
        }
        matches!(outcome, Outcome::Ran(_) | Outcome::KeyDone { .. })
    }

    pub(super) fn back_off(&mut self, job: &str, error: &Error) {
        let (failures, retry_time) =
            self.backoffs.entry(job.to_owned()).or_insert((0, Instant::now()));
        if error.kind() == ErrorKind::Unreachable {
            *retry_time = Instant::now() + START_BACKOFF.delay(1);
            if !self.outage_log.record_failure() {
                return;
            }
        } else {
            *failures = failures.saturating_add(1);
            *retry_time = Instant::now() + START_BACKOFF.delay(*failures);
        }
        tracing::warn!("the job {job}: {error}");
    }
}
