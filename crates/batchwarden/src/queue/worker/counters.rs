//! Adds a worker's task counts to the queue's counters in the store.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::{Summary, shared::Shared};
use crate::runtime::sync::lock_mutex;

const FLUSH_DELAY: Duration = Duration::from_secs(5);
const COUNT_RETENTION: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Counters {
    pub(super) total: Mutex<Summary>,
    /// The part of `total` that the store has.
    flushed: tokio::sync::Mutex<Summary>,
    /// Notified when `total` may be ahead of `flushed`.
    pub(super) changed: Notify,
}

/// Sets no timer while the worker is idle.
pub(super) async fn run_flush_loop(shared: Arc<Shared>) {
    loop {
        shared.counters.changed.notified().await;
        tokio::time::sleep(FLUSH_DELAY).await;
        flush_counts(&shared).await;
    }
}

/// After an error, the next flush includes the unwritten counts.
pub(super) async fn flush_counts(Shared { store, holder, counters, .. }: &Shared) {
    let mut flushed = counters.flushed.lock().await;
    let total = *lock_mutex(&counters.total);
    let deltas = (total.done - flushed.done, total.failed - flushed.failed);
    if deltas != (0, 0) {
        match store.record_task_counts(&holder.queue, deltas, COUNT_RETENTION).await {
            Ok(_) => *flushed = total,
            Err(_) => counters.changed.notify_one(),
        }
    }
}
