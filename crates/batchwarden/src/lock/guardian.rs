//! The time that a store call may take after cancellation, before a guardian process takes over.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

const CANCEL_GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Awaits `operation`. Returns `None` if it is still pending 3 seconds after both its start and the
/// cancellation of `cancel`.
#[doc(hidden)]
pub async fn run_with_grace_period<T>(
    cancel: &CancellationToken,
    operation: impl Future<Output = T>,
) -> Option<T> {
    let expiry = async {
        cancel.cancelled().await;
        tokio::time::sleep(CANCEL_GRACE_PERIOD).await;
    };
    tokio::select! { biased; output = operation => Some(output), () = expiry => None }
}
