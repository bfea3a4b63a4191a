//! Retries of SQL that runs outside a managed transaction, and so may make intermediate commits.

use super::Attempts;
use crate::{Error, ErrorKind, Result};

/// Explains why `error` is not retried, if it is contention.
pub(crate) fn add_no_retry_hint(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Contention => error.with_hint(
            "not retried, as the SQL may have committed local or remote changes, or kept a lock",
        ),
        _ => error,
    }
}

impl Attempts {
    /// Like [`pause`](Self::pause), but fails on contention unless the attempt was fully rolled
    /// back, and as soon as `stop` completes.
    pub(crate) async fn pause_if_rolled_back(
        &mut self,
        error: Error,
        is_rolled_back: bool,
        stop: impl Future,
    ) -> Result<()> {
        if error.kind() == ErrorKind::Contention && !is_rolled_back {
            return Err(add_no_retry_hint(error));
        }
        let delay = self.failed(error)?;
        match tokio::time::timeout(delay, stop).await {
            Ok(_) => Err(Error::new(ErrorKind::Contention, "stopped before the next attempt")),
            Err(_) => Ok(()),
        }
    }
}
