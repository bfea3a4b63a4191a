//! Status and times of many jobs' runs, for charts.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::Deserialize;

use super::History;
use crate::{Result, run::Status};

/// From 1970 into the year 9000, which both stores can represent.
const ALL_TIME: Range<Timestamp> = Timestamp::UNIX_EPOCH..Timestamp::constant(222_000_000_000, 0);

/// The id, status and times of a run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct RunOutline {
    /// The run's id.
    pub run_id: i64,
    /// The status.
    pub status: Status,
    /// The start time.
    pub started_at: Timestamp,
    /// The end time.
    pub ended_at: Option<Timestamp>,
}

impl RunOutline {
    /// Returns the run's duration in seconds, up to `now` if it has not ended.
    pub fn elapsed(&self, now: Timestamp) -> f64 {
        self.ended_at.unwrap_or(now).duration_since(self.started_at).as_secs_f64().max(0.0)
    }
}

impl History<'_> {
    /// Lists the latest `limit` runs of each of `jobs`, newest first.
    pub async fn list_outlines(&self, jobs: &[&str], limit: u32) -> Result<Vec<Vec<RunOutline>>> {
        self.read_outlines(jobs, &ALL_TIME, limit, &[]).await
    }

    /// Like [`Self::list_outlines`], for runs that overlap `during`.
    ///
    /// If a job has more than `limit` of them, its earlier failed, timed out, lost and missed runs
    /// follow, up to `limit` of each status.
    pub async fn list_outlines_during(
        &self,
        jobs: &[&str],
        during: Range<Timestamp>,
        limit: u32,
    ) -> Result<Vec<Vec<RunOutline>>> {
        let failure_statuses = [Status::Failed, Status::Timeout, Status::Lost, Status::Missed];
        self.read_outlines(jobs, &during, limit, &failure_statuses).await
    }

    async fn read_outlines(
        &self,
        jobs: &[&str],
        during: &Range<Timestamp>,
        limit: u32,
        extra_statuses: &[Status],
    ) -> Result<Vec<Vec<RunOutline>>> {
        let dead_run_ids = self.warden.sweep().await?;
        let store = &self.warden.store;
        let mut outlines = store.list_outlines(jobs, None, during, limit).await?;
        let mut counts = HashMap::<_, u32>::new();
        outlines.iter().for_each(|(job, _)| *counts.entry(job.as_str()).or_default() += 1);
        let truncated: Vec<_> =
            jobs.iter().copied().filter(|job| counts.get(job) >= Some(&limit)).collect();
        for status in if truncated.is_empty() { &[] } else { extra_statuses } {
            outlines.extend(store.list_outlines(&truncated, Some(*status), during, limit).await?);
        }
        outlines.sort_by_key(|(_, run)| Reverse(run.run_id));
        outlines.dedup_by_key(|(_, run)| run.run_id);
        let mut by_job = HashMap::<_, Vec<_>>::new();
        for (job, mut run) in outlines {
            if run.status == Status::Running && dead_run_ids.contains(&run.run_id) {
                run.status = Status::Lost;
            }
            by_job.entry(job).or_default().push(run);
        }
        Ok(jobs.iter().map(|job| by_job.get(*job).cloned().unwrap_or_default()).collect())
    }
}
