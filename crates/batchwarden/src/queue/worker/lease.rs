//! A worker's leases, and their renewal.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::shared::Shared;
use crate::queue::queries::{Batch, Holder};
use crate::runtime::{periodic::run_periodically, sync::lock_mutex};
use crate::{Error, ErrorKind};

pub(in crate::queue) struct Lease {
    pub(super) batch: Batch,
    pub(in crate::queue) holder: i64,
    /// Cancels the handlers once the tasks may be reassigned to another worker.
    pub(super) lost: CancellationToken,
    /// Canceled when the worker must start no more tasks.
    pub(in crate::queue) stopping: CancellationToken,
    /// For each task completed in a transaction, whether that is known to have committed.
    committed: Mutex<HashMap<i64, bool>>,
}

impl Lease {
    pub(in crate::queue) fn id(&self) -> i64 {
        self.batch.lease_id
    }

    pub(in crate::queue) fn set_committed(&self, task_id: i64, is_committed: bool) {
        lock_mutex(&self.committed).insert(task_id, is_committed);
    }

    pub(super) fn get_commit_status(&self, task_id: i64) -> Option<bool> {
        lock_mutex(&self.committed).get(&task_id).copied()
    }

    pub(super) fn has_completions(&self) -> bool {
        !lock_mutex(&self.committed).is_empty()
    }
}

/// The leases to renew, each with a lower bound of its expiry time in the store.
#[derive(Default)]
pub(super) struct Leases {
    entries: Mutex<HashMap<i64, (Weak<Lease>, Instant)>>,
    added: Notify,
}

impl Leases {
    pub(super) fn register(&self, batch: Batch, holder: &Holder, expiry: Instant) -> Arc<Lease> {
        let (lost, committed) = Default::default();
        let (holder, stopping) = (holder.id, holder.stopping.clone());
        let lease = Arc::new(Lease { batch, holder, lost, stopping, committed });
        lock_mutex(&self.entries).insert(lease.id(), (Arc::downgrade(&lease), expiry));
        self.added.notify_one();
        lease
    }

    pub(super) fn unregister(&self, lease_id: i64) {
        lock_mutex(&self.entries).remove(&lease_id);
    }
}

/// Renews every lease five times per lease duration, until the future is dropped.
///
/// A pending renewal may be on a dead connection, or only slow. It continues while the next one
/// uses another connection: canceling it would lose every lease for as long as the store is slow.
/// On SQLite, a renewal waits for the write lock with no timeout.
pub(super) async fn renew_leases(shared: Arc<Shared>) {
    let (lease, can_partition) = (shared.holder.lease, shared.store.can_partition());
    let max_wait = if can_partition { lease } else { crate::duration::MAX };
    let (mut pending_renewals, mut renew_at) =
        (FuturesUnordered::new(), Instant::now() + lease / 5);
    loop {
        // An idle worker sets no timer.
        if pending_renewals.is_empty() && lock_mutex(&shared.leases.entries).is_empty() {
            shared.leases.added.notified().await;
            renew_at = Instant::now() + lease / 5;
        }
        tokio::select! {
            Some(response) = pending_renewals.next() => if Option::is_none(&response) {
                renew_at = renew_at.min(Instant::now() + lease / 10);
            },
            () = sleep_until(renew_at.into()), if can_partition || pending_renewals.is_empty() => {
                renew_at = Instant::now() + lease / 5;
                pending_renewals.push(renew_once(&shared, max_wait));
            }
        }
    }
}

/// Returns `None` if the renewal failed or exceeded `max_wait`.
async fn renew_once(shared: &Shared, max_wait: Duration) -> Option<()> {
    let Shared { store, holder, leases, .. } = shared;
    let ids: Vec<i64> = lock_mutex(&leases.entries).keys().copied().collect();
    if ids.is_empty() {
        return Some(());
    }
    let expires_at = Instant::now() + holder.lease;
    let timed_out = |_| Err(Error::new(ErrorKind::Unreachable, "a lease renewal timed out"));
    let renewed = timeout(max_wait, store.renew_leases(holder, &ids)).await;
    let mut renewed = shared.log_outage_transition(renewed.unwrap_or_else(timed_out))?;
    renewed.sort_unstable();
    let mut leases = lock_mutex(&leases.entries);
    for id in ids {
        match leases.get_mut(&id) {
            Some((_, expiry)) if renewed.binary_search(&id).is_ok() => {
                *expiry = expires_at.max(*expiry)
            }
            Some((lease, _)) => mark_lost(lease),
            None => {}
        }
    }
    Some(())
}

/// Cancels each lease that was not renewed in time, before another worker can take it over.
pub(super) async fn cancel_expired_leases(shared: Arc<Shared>) {
    let cancel_once = || async {
        let now = Instant::now();
        let leases = lock_mutex(&shared.leases.entries);
        let expired_leases = leases.values().filter(|(_, expiry)| *expiry <= now);
        expired_leases.for_each(|(lease, _)| mark_lost(lease));
        shared.holder.lease / 10
    };
    run_periodically(cancel_once).await;
}

fn mark_lost(lease: &Weak<Lease>) {
    if let Some(lease) = lease.upgrade() {
        lease.lost.cancel();
    }
}
