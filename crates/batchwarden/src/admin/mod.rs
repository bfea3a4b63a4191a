//! Store setup, health checks and copying.

#[cfg(all(feature = "postgres", feature = "sqlite"))]
pub mod copy;
pub mod doctor;
pub mod setup;

use crate::{Result, Warden, lock::LockInfo, queue::QueueInfo};

/// Inspects, checks and copies a store, and stops its jobs.
#[derive(Clone, Copy, Debug)]
pub struct Admin<'a> {
    warden: &'a Warden,
}

impl Warden {
    /// Returns the [`Admin`] handle.
    pub fn admin(&self) -> Admin<'_> {
        Admin { warden: self }
    }
}

impl Admin<'_> {
    /// Lists all held locks and pending requests by name: holders, then waiters in FIFO order.
    pub async fn list_locks(&self) -> Result<Vec<LockInfo>> {
        self.warden.store.list_locks().await
    }

    /// Lists the queues that have tasks, settings or history, sorted by name. The cost is
    /// independent of the backlog size.
    pub async fn list_queues(&self) -> Result<Vec<QueueInfo>> {
        self.warden.store.list_queues().await
    }

    /// Lists the names of the [queues](Self::list_queues).
    pub async fn list_queue_names(&self) -> Result<Vec<String>> {
        self.warden.store.queue_names().await
    }

    /// Requests a stop of the runs of `job` on every host, and returns their ids. Each supervisor
    /// detects the request within a second.
    pub async fn stop_job(&self, job: &str) -> Result<Vec<i64>> {
        self.warden.history().get_job(job).await?;
        self.warden.store.request_stop(job).await
    }
}
