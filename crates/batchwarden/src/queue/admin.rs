//! Queue administration: pause, concurrency limit, requeue and purge.

use jiff::Timestamp;

use super::queries::{ClaimParams, Holder, LeaseResults, Position};
use super::{Queue, worker::DEFAULT_LEASE};
use crate::{Error, Result};

const PURGE_BATCH_SIZE: usize = 5000;

/// A purge repeats for tasks requeued behind its cursor. The bound guarantees termination.
const MAX_PURGE_PASSES: usize = 4;

impl Queue {
    /// Stops workers from claiming tasks. Claimed tasks continue, and enqueueing still works.
    pub async fn pause(&self) -> Result<()> {
        self.store()?.set_paused(self.name(), true).await
    }

    /// Resumes a paused queue.
    pub async fn resume(&self) -> Result<()> {
        self.store()?.set_paused(self.name(), false).await?;
        self.store()?.wake_worker(self.name());
        Ok(())
    }

    /// Limits concurrent tasks across all hosts to `limit`. `None` removes the limit.
    pub async fn set_limit(&self, limit: Option<u32>) -> Result<()> {
        if limit == Some(0) {
            let message = "`limit` must be at least 1, got 0; to run nothing, pause the queue";
            return Err(Error::invalid(message));
        }
        self.store()?.set_max_running(self.name(), limit).await?;
        self.store()?.wake_worker(self.name());
        Ok(())
    }

    /// Requeues the dead tasks among `ids` with their attempt counts reset. Returns their count.
    pub async fn requeue(&self, ids: &[i64]) -> Result<u64> {
        let task_count = self.store()?.requeue_dead(self.name(), ids).await?;
        self.store()?.wake_worker(self.name());
        Ok(task_count)
    }

    /// Requeues all currently dead tasks. Returns their count.
    pub async fn requeue_all(&self) -> Result<u64> {
        let (until, mut count) = (self.warden.now().await?, 0);
        while let Some(ids) = self.fetch_dead_batch(until).await? {
            count += self.requeue(&ids).await?;
        }
        Ok(count)
    }

    /// Deletes all currently dead tasks. Returns their count.
    pub async fn purge_dead(&self) -> Result<u64> {
        self.purge_dead_until(self.warden.now().await?).await
    }

    /// Deletes the queue, its settings and its tasks. Returns the number of deleted tasks.
    ///
    /// That includes the tasks that workers hold. A live worker drops their handlers when it next
    /// renews its lease, and their completing transactions fail.
    pub async fn purge(&self) -> Result<u64> {
        let holder = Holder::new(self.name(), self.warden.host(), DEFAULT_LEASE);
        let mut task_count = 0;
        for _ in 0..MAX_PURGE_PASSES {
            let deleted_count = self.purge_waiting(&holder).await?
                + self.purge_leased(&holder).await?
                + self.purge_dead().await?;
            task_count += deleted_count;
            if deleted_count == 0 {
                break;
            }
        }
        self.store()?.unregister_queue(self.name()).await?;
        Ok(task_count)
    }

    async fn purge_waiting(&self, holder: &Holder) -> Result<u64> {
        let (after, limit) = (Position::START, PURGE_BATCH_SIZE);
        let mut claim_params = ClaimParams { after, limit, free: 0, include_all: true };
        let mut task_count = 0;
        while let Some(batch) = self.store()?.claim(holder, claim_params).await?.batch {
            if self.delete_lease(holder, batch.lease_id, batch.has_extra).await? {
                task_count += batch.tasks.len() as u64;
            }
            claim_params.after = batch.last;
        }
        Ok(task_count)
    }

    async fn purge_leased(&self, holder: &Holder) -> Result<u64> {
        let tasks = self.store()?.revoke_leases(holder).await?;
        let mut task_count = 0;
        for lease in tasks.chunk_by(|a, b| a.lease_id == b.lease_id) {
            if self.delete_lease(holder, lease[0].lease_id, true).await? {
                task_count += lease.iter().filter(|task| task.open).count() as u64;
            }
        }
        Ok(task_count)
    }

    /// Deletes a lease and its open tasks. Returns false if `holder` no longer owns it.
    async fn delete_lease(&self, holder: &Holder, lease_id: i64, has_extra: bool) -> Result<bool> {
        let all_done =
            LeaseResults { lease_id, holder: holder.id, has_extra, ..Default::default() };
        Ok(self.store()?.apply_results(&all_done).await?.is_some())
    }

    pub(super) async fn purge_dead_until(&self, until: Timestamp) -> Result<u64> {
        let mut count = 0;
        while let Some(ids) = self.fetch_dead_batch(until).await? {
            count += self.store()?.delete_dead(self.name(), &ids).await?;
        }
        Ok(count)
    }

    async fn fetch_dead_batch(&self, until: Timestamp) -> Result<Option<Vec<i64>>> {
        let ids = self.store()?.list_dead_ids(self.name(), until).await?;
        Ok(Some(ids).filter(|ids| !ids.is_empty()))
    }
}
