//! Deletes history that is past its retention.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::History;
use crate::{Result, Warden};

impl Warden {
    /// Prunes the jobs that are due for it, starting no new batch after `budget`.
    pub(crate) async fn prune_due(&self, budget: Duration) -> Result<()> {
        let started_at = Instant::now();
        self.sweep().await?;
        // A job with zero retention is due again immediately.
        let mut pruned_jobs = HashSet::new();
        loop {
            let mut jobs = self.store.list_jobs_to_prune().await?;
            jobs.retain(|job| !pruned_jobs.contains(&job.job_name));
            if jobs.is_empty() {
                return Ok(());
            }
            for job in jobs {
                self.close_runs(&job).await?;
                if let (_, false) = self.store.prune_job(&job).await? {
                    pruned_jobs.insert(job.job_name);
                }
                if started_at.elapsed() > budget {
                    return Ok(());
                }
            }
        }
    }
}

impl History<'_> {
    /// Deletes every run that is past its job's `keep` or `keep_failed`, in small batches, and
    /// returns the count. Runs prune incrementally, so this is rarely needed.
    pub async fn prune(&self) -> Result<u64> {
        self.warden.sweep().await?;
        let mut deleted_count = 0;
        let now = self.warden.now().await?;
        for job in self.warden.store.list_jobs_with_expired_history(now).await? {
            self.warden.close_runs(&job).await?;
            let mut has_more = true;
            while has_more {
                let count;
                (count, has_more) = self.warden.store.prune_job(&job).await?;
                deleted_count += count;
            }
        }
        Ok(deleted_count)
    }
}
