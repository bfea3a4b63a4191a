//! Work that is SQL, in the claiming transaction.

use std::time::Instant;

use super::{MAX_EXTRA_KEYS, Worker, classify_row_error};
use crate::drain::backend::{ROW_LOOP_DURATION, RowLoopResult, Session, Table};
use crate::{Error, ErrorKind, Result, retry::add_no_retry_hint};

/// After contention, the batch size is 1 for this multiple of the failed batch's duration.
const SINGLE_ROW_DURATION_FACTOR: u32 = 10;

impl<T: Table> Worker<'_, T> {
    /// Processes `keys`, up to `limit` per transaction, and returns the untried keys.
    pub(super) async fn run_sql(&mut self, keys: &[T::Key], limit: usize) -> Result<Vec<T::Key>> {
        let started_at = Instant::now();
        let use_row_loop = limit == 1 && keys.len() > 1;
        let row_loop = if use_row_loop { self.session.run_row_loop(keys).await? } else { None };
        let Some(RowLoopResult { visited_count, done, has_failed }) = row_loop else {
            let untried_keys = self.run_batch(keys, limit).await?;
            if limit == 1 && started_at.elapsed() < ROW_LOOP_DURATION {
                self.extra_key_count = self.extra_key_count.max(1);
            }
            return Ok(untried_keys);
        };
        self.record_done(keys, &done);
        self.dispatcher.record_missed(visited_count - done.len());
        // Prefetches keys only while the processing time per row is low.
        let is_fast = started_at.elapsed() < 2 * ROW_LOOP_DURATION;
        self.extra_key_count = if is_fast { (2 * visited_count).min(MAX_EXTRA_KEYS) } else { 0 };
        match &keys[visited_count..] {
            [failed_key, untried_keys @ ..] if has_failed => {
                self.run_batch(std::slice::from_ref(failed_key), 1).await?;
                Ok(untried_keys.to_vec())
            }
            untried_keys => Ok(untried_keys.to_vec()),
        }
    }

    /// Processes `keys` in one transaction, unless it fails.
    ///
    /// A failed batch is rolled back and bisected until the failing row is isolated. That also
    /// finds failures that occur only at commit, such as a deferred constraint.
    async fn run_batch(&mut self, keys: &[T::Key], limit: usize) -> Result<Vec<T::Key>> {
        let (mut batches, mut untried_keys) = (vec![keys], Vec::new());
        let mut attempts = self.dispatcher.drain.spec.retry.attempts();
        while let Some(chunk) = batches.pop().filter(|_| !self.stop.finish.is_cancelled()) {
            let started_at = Instant::now();
            match (self.session.run_sql(chunk, limit).await.map_err(classify_row_error), chunk) {
                (Ok(claimed), _) => {
                    self.record_done(chunk, attempts.succeeded(&claimed).as_slice());
                    untried_keys.extend_from_slice(self.record_claim(chunk, limit, &claimed));
                }
                (Err(Err(store_error)), _) => return Err(store_error),
                (Err(_), _) if self.stop.interrupt.is_cancelled() => break,
                (Err(Ok(error)), [key]) if !self.session.is_repeatable() => {
                    self.fail_row(key, add_no_retry_hint(error)).await?;
                }
                (Err(Ok(error)), [key]) => match attempts.pause(error).await {
                    Ok(()) => {
                        batches.push(chunk);
                        continue;
                    }
                    Err(error) => self.fail_row(key, error).await?,
                },
                (Err(Ok(error)), _) if error.kind() == ErrorKind::Contention => {
                    tracing::debug!(%error, rows = chunk.len(), "the batch is retried row by row");
                    self.single_row_until =
                        Instant::now() + started_at.elapsed() * SINGLE_ROW_DURATION_FACTOR;
                    batches.extend(chunk.chunks(1).rev());
                }
                (Err(_), _) => batches.extend(chunk.chunks(chunk.len().div_ceil(2)).rev()),
            }
            attempts = self.dispatcher.drain.spec.retry.attempts();
        }
        Ok(untried_keys)
    }

    /// The rollback released the row, so it counts as failed only if it can be claimed again. That
    /// also avoids a row failure when the whole table is locked or dropped.
    async fn fail_row(&mut self, key: &T::Key, error: Error) -> Result<()> {
        if self.claim(std::slice::from_ref(key), 1).await?.is_empty() {
            self.dispatcher.record_missed(1);
            return self.session.release().await;
        }
        let mut reason = error.to_string();
        let still_matching = self.mark_failed(key, &mut reason).await?;
        self.session.release().await?;
        let removed_keys = self.dispatcher.record_key_changes(self.session.take_key_changes());
        self.dispatcher.record_failure(key, reason, still_matching, &removed_keys);
        Ok(())
    }
}
