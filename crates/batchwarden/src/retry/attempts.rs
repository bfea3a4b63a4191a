//! Attempt counting and backoff, shared by all retry loops.

use std::time::Duration;

use super::Retry;
use crate::runtime::backoff::RetryTimer;
use crate::{Error, Result, internal::format_duration};

/// The retry state of one operation, from [`Retry::attempts`].
///
/// Each attempt is logged through `tracing`: at INFO level if it is retried, otherwise at DEBUG.
#[derive(Debug)]
pub struct Attempts {
    policy: Retry,
    timer: RetryTimer,
}

impl Attempts {
    pub(super) fn new(policy: Retry) -> Self {
        Self { timer: RetryTimer::start(policy.backoff), policy }
    }

    /// Records a failed attempt. Returns the delay before the next, or an error if there is none.
    pub fn failed(&mut self, error: Error) -> Result<Duration> {
        let delay = self.timer.next_delay();
        let (attempt, elapsed, code) =
            (self.timer.failure_count, self.timer.started_at.elapsed(), error.code());
        if !self.policy.is_retryable(&error) {
            tracing::debug!(attempt, code, %error, "the attempt failed and is not retried");
            return Err(error);
        }
        let remaining =
            self.policy.within.map_or(Duration::MAX, |limit| limit.saturating_sub(elapsed));
        if attempt > self.policy.get_max_retries() || remaining.is_zero() {
            tracing::debug!(attempt, code, %error, ?elapsed, "the last attempt failed");
            let plural = if attempt == 1 { "" } else { "s" };
            let elapsed = format_duration(elapsed);
            let summary = format!("gave up after {attempt} attempt{plural} in {elapsed}");
            return Err(error.context(summary));
        }
        let delay = delay.min(remaining);
        tracing::info!(attempt, code, %error, ?delay, "the attempt failed and will be retried");
        Ok(delay)
    }

    /// Like [`failed`](Self::failed), but also sleeps for the delay. Roll back before calling it.
    pub async fn pause(&mut self, error: Error) -> Result<()> {
        let delay = self.failed(error)?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        Ok(())
    }

    /// Logs a successful attempt and returns `value`.
    pub fn succeeded<T>(&self, value: T) -> T {
        let attempt = self.timer.failure_count.saturating_add(1);
        tracing::debug!(attempt, "the attempt succeeded");
        value
    }
}
