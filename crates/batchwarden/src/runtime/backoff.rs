//! The delay between retries, and the internal retry loop. Unlike `Retry`, that loop logs nothing,
//! returns the last error unchanged, and may retry a commit whose outcome is unknown.

use std::time::{Duration, Instant};

use super::constants::DEFAULT_JITTER_PERCENT;
use crate::{Error, Result};

/// Exponential backoff with jitter and a cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    jitter_percent: u8,
}

impl Backoff {
    /// Waits about `first` before the first retry, doubling up to `cap`.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, jitter_percent: DEFAULT_JITTER_PERCENT }
    }

    /// Sets the maximum random reduction of each delay, from 0 to 100 percent. The default is 50.
    pub const fn jitter_percent(self, percent: u8) -> Self {
        Self { jitter_percent: if percent > 100 { 100 } else { percent }, ..self }
    }

    /// Returns the maximum delay after `failures` failed attempts, counted from 1.
    pub fn ceiling(&self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.cap)
    }

    /// Returns the [`ceiling`](Self::ceiling) less a random jitter, so at most `cap`.
    pub fn delay(&self, failures: u32) -> Duration {
        let ceiling = self.ceiling(failures);
        let jitter_fraction = f64::from(self.jitter_percent) / 100.0 * fastrand::f64();
        ceiling.saturating_sub(ceiling.mul_f64(jitter_fraction))
    }
}

/// The backoff state of one retry loop.
#[derive(Debug)]
pub struct RetryTimer {
    backoff: Backoff,
    /// The number of failures recorded so far.
    pub failure_count: u32,
    /// When the first attempt began.
    pub started_at: Instant,
}

impl RetryTimer {
    pub(crate) fn start(backoff: Backoff) -> Self {
        Self { backoff, failure_count: 0, started_at: Instant::now() }
    }

    /// Records a failure, and returns the delay before the next attempt.
    pub(crate) fn next_delay(&mut self) -> Duration {
        self.failure_count = self.failure_count.saturating_add(1);
        self.backoff.delay(self.failure_count)
    }
}

/// Calls `attempt` until it succeeds, or `should_retry` returns false for its error.
pub async fn retry_while<T, F: Future<Output = Result<T>>>(
    backoff: Backoff,
    mut attempt: impl FnMut() -> F,
    should_retry: impl Fn(&Error, &RetryTimer) -> bool,
) -> Result<T> {
    let mut timer = RetryTimer::start(backoff);
    loop {
        match attempt().await {
            Err(error) if should_retry(&error, &timer) => {}
            result => return result,
        }
        tokio::time::sleep(timer.next_delay()).await;
    }
}
