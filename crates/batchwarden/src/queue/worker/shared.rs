//! The state that a worker's engine and background services share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;

use super::counters::{self, Counters};
use super::lease::{self, Leases};
use super::{Settings, pruner, recovery};
use crate::queue::{Queue, queries::Holder};
use crate::runtime::outage::OutageLog;
use crate::{Result, db::Store};

/// Half of the pool, so that claims and renewals never queue behind outcomes.
const MAX_CONCURRENT_WRITES: usize = 4;

pub(super) struct Shared {
    pub(super) store: Store,
    pub(super) holder: Holder,
    pub(super) leases: Leases,
    /// Notifies the engine that there may be tasks to claim.
    pub(super) wake: Notify,
    pub(super) write_permits: Semaphore,
    pub(super) counters: Counters,
    is_idle: watch::Sender<bool>,
    outage_log: OutageLog,
}

impl Shared {
    /// Spawns the background services, which run until the returned `JoinSet` is dropped.
    pub(super) async fn start(
        queue: Queue,
        settings: &Settings,
    ) -> Result<(Arc<Self>, JoinSet<()>)> {
        let store = queue.store()?.clone();
        #[cfg(feature = "postgres")]
        if let Some(postgres) = store.as_postgres() {
            postgres.wait_for_worker_capacity().await;
        }
        store.register_queue(queue.name()).await?;
        let shared = Arc::new(Self {
            holder: Holder::new(queue.name(), queue.warden.host(), settings.lease),
            leases: Leases::default(),
            wake: Notify::new(),
            write_permits: Semaphore::new(MAX_CONCURRENT_WRITES),
            counters: Counters::default(),
            is_idle: watch::Sender::new(false),
            outage_log: OutageLog::new(Duration::MAX),
            store,
        });
        let mut services = JoinSet::new();
        services.spawn(lease::renew_leases(shared.clone()));
        if shared.store.can_partition() {
            services.spawn(lease::cancel_expired_leases(shared.clone()));
        }
        services.spawn(shared.clone().watch_queue());
        services.spawn(recovery::run_recovery_loop(shared.clone(), settings.backoff));
        services.spawn(pruner::run_prune_loop(queue));
        services.spawn(counters::run_flush_loop(shared.clone()));
        Ok((shared, services))
    }

    /// Converts `outcome` to an `Option`, and logs the start and end of an outage.
    pub(super) fn log_outage_transition<T>(&self, outcome: Result<T>) -> Option<T> {
        let queue = &self.holder.queue;
        match &outcome {
            Err(error) if self.outage_log.record_failure() => {
                tracing::warn!("queue {queue}: {error}; trying again");
            }
            Ok(_) if self.outage_log.record_success().is_some() => {
                tracing::info!("queue {queue}: the store is available again");
            }
            _ => {}
        }
        outcome.ok()
    }

    pub(super) fn set_idle(&self, is_idle: bool) {
        self.is_idle.send_if_modified(|current| std::mem::replace(current, is_idle) != is_idle);
    }

    async fn watch_queue(self: Arc<Self>) {
        let shared = self.clone();
        let wake = move || shared.wake.notify_one();
        self.store.watch_queue(&self.holder.queue, self.is_idle.subscribe(), wake).await;
    }
}
