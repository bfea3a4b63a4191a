//! Read-only queries of future slots, dependencies and live schedulers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ResolvedSchedule;
use crate::{Result, Warden};

/// A live scheduler: one job set on one host.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct SchedulerRecord {
    /// The host on which it runs.
    pub host: String,
    /// The name of its job set: for `serve`, the path of the jobs file.
    pub origin: String,
    /// The process id.
    pub pid: i64,
    /// The start of its current period of continuous polling.
    pub awake_since: Timestamp,
    /// The time of its last heartbeat.
    pub seen_at: Timestamp,
}

/// Reads schedules, dependencies and live schedulers, and follows requests.
#[derive(Clone, Copy, Debug)]
pub struct Schedules<'a> {
    pub(super) warden: &'a Warden,
}

impl Warden {
    /// Returns the [`Schedules`] handle.
    pub fn schedules(&self) -> Schedules<'_> {
        Schedules { warden: self }
    }
}

impl Schedules<'_> {
    /// Lists the live schedulers. One that was killed is listed for up to 30 seconds more.
    pub async fn list_schedulers(&self) -> Result<Vec<SchedulerRecord>> {
        self.warden.store.list_live_schedulers(None).await
    }

    /// Lists the live schedulers that have `job`.
    pub async fn list_job_schedulers(&self, job: &str) -> Result<Vec<SchedulerRecord>> {
        self.warden.store.list_live_schedulers(Some(job)).await
    }

    /// Whether a live scheduler has `job`.
    pub async fn has_live_scheduler(&self, job: &str) -> Result<bool> {
        Ok(!self.list_job_schedulers(job).await?.is_empty())
    }

    /// Whether a scheduler, alive or not, defined `job`. Only such a job accepts requests.
    pub async fn is_served(&self, job: &str) -> Result<bool> {
        Ok(self.warden.store.get_timing(job).await?.is_some_and(|timing| timing.origin.is_some()))
    }

    /// Lists the jobs that a scheduler defined and no live scheduler has, by name.
    pub async fn list_unattended_jobs(&self) -> Result<Vec<String>> {
        self.warden.store.list_unattended_jobs().await
    }

    /// Lists the jobs that `job` runs after, by name.
    pub async fn list_parents(&self, job: &str) -> Result<Vec<String>> {
        self.warden.store.list_parents(job).await
    }

    /// Lists the jobs that run after `job`, by name.
    pub async fn list_children(&self, job: &str) -> Result<Vec<String>> {
        self.warden.store.list_children(job).await
    }

    /// Returns the stored timetable of `job`, with its zone and named calendars, if it has any.
    pub async fn get_resolved_schedule(&self, job: &str) -> Result<Option<ResolvedSchedule>> {
        let rule = self.warden.store.get_timing(job).await?.and_then(|timing| timing.rule);
        rule.as_deref().map(ResolvedSchedule::from_stored).transpose()
    }

    /// Lists up to `count` future slots of `job`.
    pub async fn list_next_slots(&self, job: &str, count: usize) -> Result<Vec<Timestamp>> {
        let Some(resolved_schedule) = self.get_resolved_schedule(job).await? else {
            return Ok(Vec::new());
        };
        Ok(resolved_schedule.slots_from(self.warden.now().await?).take(count).collect())
    }

    /// Counts the requested runs of `job` that have not started.
    pub async fn count_pending_requests(&self, job: &str) -> Result<usize> {
        self.warden.store.count_requests(job).await
    }
}
