//! The retry policy: retryable errors, backoff and limits.

use std::{fmt, sync::Arc, time::Duration};

use super::{Attempts, Backoff};
use crate::runtime::constants::{
    DEFAULT_RETRY_BACKOFF_MS, DEFAULT_RETRY_COUNT, DEFAULT_RETRY_LOCK_TIMEOUT_MS,
    DEFAULT_RETRY_MAX_BACKOFF_MS,
};
use crate::{BoxError, Error, ErrorKind, Result};

type Classifier = Arc<dyn Fn(&Error) -> bool + Send + Sync>;

/// A retry policy. The default retries only contention, up to five times, after 100 ms to 2 s.
///
/// A non-retryable error is returned immediately. A driver's error keeps its [`code`](Error::code);
/// any other becomes the source of an [`ErrorKind::Failed`] error.
///
/// ```
/// use std::time::Duration;
/// use batchwarden::retry::{Backoff, Retry};
///
/// let mut calls = 0;
/// let answer = Retry::default()
///     .backoff(Backoff::new(Duration::from_millis(1), Duration::from_millis(10)))
///     .when(|error| error.to_string() == "busy")
///     .call_blocking(|| {
///         calls += 1;
///         if calls < 3 { Err("busy".into()) } else { Ok(42) }
///     })?;
/// assert_eq!((answer, calls), (42, 3));
/// # Ok::<(), batchwarden::Error>(())
/// ```
#[derive(Clone)]
pub struct Retry {
    pub(super) backoff: Backoff,
    retries: Option<u32>,
    pub(super) within: Option<Duration>,
    classifier: Option<Classifier>,
    lock_timeout: Duration,
    #[cfg(feature = "postgres")]
    pub(super) isolation: Option<super::Isolation>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(
                Duration::from_millis(DEFAULT_RETRY_BACKOFF_MS),
                Duration::from_millis(DEFAULT_RETRY_MAX_BACKOFF_MS),
            ),
            retries: None,
            within: None,
            classifier: None,
            lock_timeout: Duration::from_millis(DEFAULT_RETRY_LOCK_TIMEOUT_MS),
            #[cfg(feature = "postgres")]
            isolation: None,
        }
    }
}

impl Retry {
    /// Sets the delay between attempts.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Sets the maximum number of attempts after the first.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// Starts no attempt later than `limit` after the first. Unless [`retries`](Self::retries) is
    /// also set, the number of attempts is unlimited.
    pub fn within(self, limit: Duration) -> Self {
        Self { within: Some(limit), ..self }
    }

    /// Retries the errors for which `classifier` returns true, instead of
    /// [`ErrorKind::Contention`]. A commit whose outcome is unknown is never retried.
    pub fn when(self, classifier: impl Fn(&Error) -> bool + Send + Sync + 'static) -> Self {
        Self { classifier: Some(Arc::new(classifier)), ..self }
    }

    /// Sets the timeout of each lock wait, which causes a rollback and retry. The default is 2 s.
    pub fn lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }

    /// Returns the retry state for a custom loop.
    pub fn attempts(&self) -> Attempts {
        Attempts::new(self.clone())
    }

    /// Calls a new clone of `attempt` until one succeeds or the policy allows no retry. A failed
    /// attempt must have no side effects.
    pub async fn call<T>(
        &self,
        attempt: impl AsyncFnOnce() -> Result<T, BoxError> + Clone,
    ) -> Result<T> {
        let mut attempts = self.attempts();
        loop {
            match attempt.clone()().await.map_err(Error::from_user_error) {
                Ok(value) => return Ok(attempts.succeeded(value)),
                Err(error) => attempts.pause(error).await?,
            }
        }
    }

    /// Like [`call`](Self::call), for code that is not async.
    pub fn call_blocking<T>(&self, mut attempt: impl FnMut() -> Result<T, BoxError>) -> Result<T> {
        let mut attempts = self.attempts();
        loop {
            match attempt() {
                Ok(value) => return Ok(attempts.succeeded(value)),
                Err(error) => std::thread::sleep(attempts.failed(Error::from_user_error(error))?),
            }
        }
    }

    pub(super) fn get_max_retries(&self) -> u32 {
        self.retries.unwrap_or(if self.within.is_some() { u32::MAX } else { DEFAULT_RETRY_COUNT })
    }

    pub(super) fn is_retryable(&self, error: &Error) -> bool {
        match (error.kind(), &self.classifier) {
            (ErrorKind::OutcomeUnknown, _) => false,
            (_, Some(classifier)) => classifier(error),
            (kind, None) => kind == ErrorKind::Contention,
        }
    }

    /// Clamped to the range that both databases accept. In PostgreSQL, 0 would disable the timeout.
    pub(crate) fn get_lock_timeout_ms(&self) -> u64 {
        self.lock_timeout.as_millis().clamp(1, i32::MAX as u128) as u64
    }
}

impl fmt::Debug for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("backoff", &self.backoff)
            .field("retries", &self.get_max_retries())
            .field("within", &self.within)
            .field("lock_timeout", &self.lock_timeout)
            .finish_non_exhaustive()
    }
}
