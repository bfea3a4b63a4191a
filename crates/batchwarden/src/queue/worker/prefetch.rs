//! Adaptive prefetch size.

use std::time::{Duration, Instant};

use crate::queue::queries::{Batch, MAX_BATCH_BYTES};

const WINDOW: Duration = Duration::from_millis(50);
const MAX_PREFETCH_COUNT: usize = 15_000;

/// A worker prefetches as many tasks as it finished in the last 100 ms. So batches double while
/// tasks are fast, and slow tasks are claimed only when a handler slot is free.
pub(super) struct PrefetchEstimator {
    window_started_at: Instant,
    current_count: usize,
    previous_count: usize,
    task_bytes: usize,
}

impl PrefetchEstimator {
    pub(super) fn new(now: Instant) -> Self {
        Self { window_started_at: now, current_count: 0, previous_count: 0, task_bytes: 1 }
    }

    pub(super) fn record_claim(&mut self, batch: &Batch) {
        self.task_bytes = (batch.payloads.len() / batch.tasks.len().max(1)).max(1);
    }

    pub(super) fn record_completion(&mut self, started_at: Instant, now: Instant) {
        self.advance_window(now);
        self.current_count += usize::from(now - started_at < WINDOW);
    }

    pub(super) fn get_prefetch_count(&mut self, now: Instant) -> usize {
        self.advance_window(now);
        let recent_count = self.current_count + self.previous_count;
        recent_count.min(MAX_PREFETCH_COUNT).min(2 * self.get_max_batch_size())
    }

    /// Returns how many tasks of the last batch's average size a claim can return.
    pub(super) fn get_max_batch_size(&self) -> usize {
        (MAX_BATCH_BYTES / self.task_bytes).clamp(1, MAX_PREFETCH_COUNT / 3)
    }

    fn advance_window(&mut self, now: Instant) {
        let age = now - self.window_started_at;
        if age >= WINDOW {
            let expired_count = std::mem::take(&mut self.current_count);
            self.previous_count = if age < 2 * WINDOW { expired_count } else { 0 };
            self.window_started_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetch_counts_only_fast_recent_tasks() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut prefetch = PrefetchEstimator::new(start);
        prefetch.record_completion(at(0), at(1000));
        assert_eq!(prefetch.get_prefetch_count(at(1000)), 0);
        (0..30).for_each(|n| prefetch.record_completion(at(1000 + n), at(1001 + n)));
        assert_eq!(prefetch.get_prefetch_count(at(1060)), 30);
        assert_eq!(prefetch.get_prefetch_count(at(1200)), 0);
    }
}
