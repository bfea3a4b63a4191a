//! Deletes a queue's old dead tasks.

use std::time::Duration;

use crate::queue::Queue;
use crate::runtime::periodic::run_periodically;

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);
const DEAD_TASK_RETENTION: Duration = Duration::from_hours(180 * 24);

pub(super) async fn run_prune_loop(queue: Queue) {
    run_periodically(|| prune_once(&queue)).await;
}

async fn prune_once(queue: &Queue) -> Duration {
    let Ok(now) = queue.warden.now().await else { return RETRY_DELAY };
    queue.purge_dead_until(now - DEAD_TASK_RETENTION).await.map_or(RETRY_DELAY, |_| PRUNE_INTERVAL)
}
