//! The loop of a background service.

use std::time::Duration;

/// Calls `run_once` immediately, and again after each delay that it returns. It never completes.
pub(crate) async fn run_periodically<F: Future<Output = Duration>>(
    mut run_once: impl FnMut() -> F,
) {
    loop {
        let delay = run_once().await;
        tokio::time::sleep(delay).await;
    }
}
