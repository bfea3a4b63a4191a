//! Requeues the tasks of workers whose leases have expired.

use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::queue::queries::{Holder, LeaseResults};
use crate::runtime::periodic::run_periodically;
use crate::{Result, queue::transition, retry::Backoff};

const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run_recovery_loop(shared: Arc<Shared>, backoff: Backoff) {
    run_periodically(|| recover_once(&shared, backoff)).await;
}

/// Returns the delay before the next check. It grows with the poll interval, so that many idle
/// workers check rarely, but not beyond the first lease expiry.
async fn recover_once(shared: &Shared, backoff: Backoff) -> Duration {
    let time_to_expiry = shared.store.get_time_to_expiry(&shared.holder.queue).await;
    let time_to_expiry = shared.log_outage_transition(time_to_expiry).flatten();
    if time_to_expiry == Some(Duration::ZERO) {
        shared.log_outage_transition(requeue_abandoned_tasks(shared, backoff).await);
    }
    let min_delay = RECOVERY_INTERVAL.min(shared.holder.lease / 10);
    let poll_interval = shared.store.get_poll_interval();
    if poll_interval <= RECOVERY_INTERVAL {
        return min_delay;
    }
    let max_delay = poll_interval.min(shared.holder.lease / 2);
    time_to_expiry.unwrap_or(max_delay).clamp(min_delay, max_delay)
}

async fn requeue_abandoned_tasks(shared: &Shared, backoff: Backoff) -> Result<()> {
    let new_holder = Holder { id: fastrand::i64(0..), ..shared.holder.clone() };
    let abandoned = shared.store.take_over_leases(&new_holder).await?;
    let mut outcome = Ok(());
    for worker_tasks in abandoned.chunk_by(|a, b| a.worker == b.worker) {
        let open: Vec<_> = worker_tasks.iter().filter(|task| task.open).collect();
        let (queue, worker) = (&shared.holder.queue, &worker_tasks[0].worker);
        tracing::warn!("queue {queue}: the worker {worker} is dead; leased tasks: {}", open.len());
        let mut outcomes = transition::compute_crash_outcomes(&open, backoff).into_iter();
        for lease_tasks in worker_tasks.chunk_by(|a, b| a.lease_id == b.lease_id) {
            let task_count = lease_tasks.iter().filter(|task| task.open).count();
            let results = LeaseResults {
                lease_id: lease_tasks[0].lease_id,
                holder: new_holder.id,
                running: 0,
                outcomes: outcomes.by_ref().take(task_count).collect(),
                has_extra: true,
            };
            // After a failed write the lease expires again, so continue with the other leases.
            match shared.store.apply_results(&results).await {
                Ok(inserted_ids) => shared.record_results(&results, task_count, inserted_ids),
                Err(error) => outcome = Err(error),
            }
        }
        shared.wake.notify_one();
    }
    outcome
}
