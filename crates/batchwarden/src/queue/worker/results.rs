//! Writing the outcomes of finished tasks.

use std::time::Duration;

use super::shared::Shared;
use crate::internal::format_duration;
use crate::queue::queries::{Disposition, LeaseResults, Outcome};
use crate::runtime::backoff::{Backoff, RetryTimer};
use crate::runtime::sync::lock_mutex;

const WRITE_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

impl Shared {
    /// Writes `results`, which covers `task_count` finished tasks, retrying until it succeeds.
    pub(super) async fn write_results(&self, results: &LeaseResults, task_count: usize) {
        let mut timer = RetryTimer::start(WRITE_BACKOFF);
        loop {
            let permit = self.write_permits.acquire().await;
            if let Some(ids) = self.log_outage_transition(self.store.apply_results(results).await) {
                return self.record_results(results, task_count, ids);
            }
            drop(permit);
            tokio::time::sleep(timer.next_delay()).await;
        }
    }

    /// Updates the totals. An outcome not in `inserted_ids` was superseded by the handler's commit.
    pub(super) fn record_results(
        &self,
        results: &LeaseResults,
        task_count: usize,
        inserted_ids: Option<Vec<i64>>,
    ) {
        let queue = &self.holder.queue;
        let Some(mut inserted_ids) = inserted_ids else {
            return tracing::warn!(
                "queue {queue}: {task_count} claimed tasks were taken over by another worker, or purged"
            );
        };
        inserted_ids.sort_unstable();
        let mut total = lock_mutex(&self.counters.total);
        total.done += task_count as u64;
        self.counters.changed.notify_one();
        for Outcome { task_id, disposition, delay, attempts, error, .. } in &results.outcomes {
            if *disposition == Disposition::Done || inserted_ids.binary_search(task_id).is_err() {
                continue;
            }
            total.done -= 1;
            let (Some(attempt), Some(error)) = (attempts, error) else { continue };
            total.failed += 1;
            if *disposition == Disposition::Dead {
                total.dead += 1;
                tracing::error!(
                    "queue {queue}: task {task_id} is dead after attempt {attempt}: {error}"
                );
            } else {
                let retry_time =
                    delay.map_or("now".into(), |delay| format!("in {}", format_duration(delay)));
                tracing::warn!(
                    "queue {queue}: task {task_id} failed attempt {attempt}, and is retried {retry_time}: {error}"
                );
            }
        }
    }
}
