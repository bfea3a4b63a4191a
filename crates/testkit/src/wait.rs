//! Polling helpers, with a timeout that is long enough for a loaded machine.

use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(60);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);
const ASYNC_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Polls until `condition` returns true. Panics with `description` after 60 seconds.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

/// Polls until `poll` returns a value. Panics with `description` after 60 seconds.
#[track_caller]
pub fn wait_for<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    let mut poll_interval = MIN_POLL_INTERVAL;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        let is_expired = started_at.elapsed() >= TIMEOUT;
        assert!(!is_expired, "timed out after {TIMEOUT:?} waiting for: {description}");
        std::thread::sleep(poll_interval);
        poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
    }
}

/// The async form of [`wait_until`]. The timeout also applies to a call of `condition` that hangs.
pub async fn wait_until_async(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(ASYNC_POLL_INTERVAL).await;
        }
    };
    await_with_timeout(description, polling).await;
}

/// The async form of [`wait_for`]. The timeout also applies to a call of `poll` that hangs.
pub async fn wait_for_async<T>(description: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(value) = poll().await {
                return value;
            }
            tokio::time::sleep(MAX_POLL_INTERVAL).await;
        }
    };
    await_with_timeout(description, polling).await
}

async fn await_with_timeout<T>(description: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(TIMEOUT, future).await;
    result.unwrap_or_else(|_| panic!("timed out after {TIMEOUT:?} waiting for: {description}"))
}
