//! Jobs that are defined in the store, and not by the scheduler's caller.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::{Action, ScheduledJob, Scheduler, job_set::JobSet};
use crate::{Result, Warden};

/// Supplies a scheduler with jobs whose definitions and timings it maintains itself.
pub(crate) trait JobSource: Send + Sync {
    /// If this source owns the job set `origin`, describes the conflict for a reused job name.
    fn describe_name_conflict(&self, origin: &str) -> Option<String>;

    /// Keeps the source's jobs in `scheduler` up to date, until the future is dropped.
    fn synchronize<'a>(&'a self, warden: &'a Warden, scheduler: &'a Scheduler)
    -> BoxFuture<'a, ()>;
}

impl Action {
    /// Marks the action as SQL, so that the scheduler opens its session in advance.
    pub(crate) fn with_own_session(mut self) -> Self {
        self.is_sql = true;
        self
    }
}

impl Scheduler {
    /// Makes [`run`](Self::run) also start the jobs of the scheduler's [`JobSource`].
    pub(crate) fn enable_source(&self) {
        self.0.lock_state().is_source_enabled = true;
    }

    pub(super) async fn synchronize_source(&self) {
        if self.0.lock_state().is_source_enabled {
            self.0.source.synchronize(&self.0.warden, self).await;
        }
    }

    /// Like [`load`](Self::load), for `jobs` that are already stored. It defines and retires none.
    pub(crate) async fn mirror_jobs(&self, origin: &str, jobs: Vec<ScheduledJob>) -> Result<()> {
        let shared = &self.0;
        let jobs = jobs.into_iter().map(|job| (job.name.clone(), Arc::new(job))).collect();
        let job_set = JobSet { origin: origin.to_owned(), jobs, is_mirror: true };
        let _guard = shared.registration_lock.lock().await;
        let is_listed = shared.lock_state().job_sets.get(origin).is_some_and(|old| {
            old.jobs.len() == job_set.jobs.len()
                && old.jobs.keys().all(|job| job_set.jobs.contains_key(job))
        });
        if !is_listed {
            let now = shared.warden.now().await?;
            let awake_since = *shared.lock_state().awake_since.get_or_insert(now);
            job_set.register_listings(&shared.warden, awake_since).await?;
        }
        shared.lock_state().job_sets.insert(origin.to_owned(), Arc::new(job_set));
        Ok(())
    }

    pub(crate) fn request_poll(&self) {
        self.0.changed.notify_one();
    }
}
