//! A scheduler's accounting of its workers, which lets a waiting run free its worker.

use tokio::sync::watch;

/// Limits how many attempts execute at once, and counts the runs that are only waiting.
#[derive(Debug, Default)]
pub(crate) struct WorkerPool(watch::Sender<Usage>);

#[derive(Debug, Default)]
struct Usage {
    limit: usize,
    attempt_count: usize,
    waiting_count: usize,
}

/// Counts a run as executing an attempt, or as waiting, until it is dropped.
#[must_use]
pub(crate) struct UsageGuard<'a> {
    pool: &'a WorkerPool,
    counter: fn(&mut Usage) -> &mut usize,
}

impl WorkerPool {
    pub(crate) fn set_limit(&self, limit: usize) {
        self.0.send_if_modified(|usage| std::mem::replace(&mut usage.limit, limit) != limit);
    }

    pub(crate) fn count_waiting(&self) -> usize {
        self.0.borrow().waiting_count
    }

    /// Completes when more than `count` runs are waiting.
    pub(crate) async fn wait_for_more_waiting(&self, count: usize) {
        let _ = self.0.subscribe().wait_for(|usage| usage.waiting_count > count).await;
    }

    /// Frees the run's worker for another job while the run waits for a lock or a retry.
    pub(super) fn begin_wait(&self) -> UsageGuard<'_> {
        self.0.send_modify(|usage| usage.waiting_count += 1);
        UsageGuard { pool: self, counter: |usage| &mut usage.waiting_count }
    }

    /// Waits until fewer than `limit` attempts are executing.
    ///
    /// Runs that have not reached an attempt do not count, since they may be waiting for a
    /// connection that the caller holds.
    pub(super) async fn begin_attempt(&self) -> UsageGuard<'_> {
        let has_capacity = |usage: &Usage| usage.attempt_count < usage.limit;
        let try_acquire = |usage: &mut Usage| {
            let is_acquired = has_capacity(usage);
            usage.attempt_count += usize::from(is_acquired);
            is_acquired
        };
        while !self.0.send_if_modified(try_acquire) {
            let _ = self.0.subscribe().wait_for(has_capacity).await;
        }
        UsageGuard { pool: self, counter: |usage| &mut usage.attempt_count }
    }
}

impl Drop for UsageGuard<'_> {
    fn drop(&mut self) {
        self.pool.0.send_modify(|usage| *(self.counter)(usage) -= 1);
    }
}
