//! The input of a handler, and the errors by which it controls retries.

use std::{fmt, sync::Arc, time::Duration};

use super::queries::ClaimToken;
use super::transition::AttemptResult;
use super::worker::Lease;
use crate::runtime::stopwatch::{PauseGuard, Stopwatch};
use crate::{BoxError, Result, duration, error::format_error_chain, internal::format_duration};

/// One attempt at a task.
pub struct Task<T> {
    /// The deserialized payload.
    pub payload: T,
    /// The same at every attempt, so it can serve as an idempotency key.
    pub id: i64,
    /// The 1-based attempt number.
    pub attempt: u32,
    /// The maximum number of attempts. The task is dead if the last one fails.
    pub max_attempts: u32,
    pub(super) lease: Arc<Lease>,
    /// The attempt's elapsed time, if the worker has a timeout.
    pub(super) stopwatch: Option<Stopwatch>,
}

impl<T> Task<T> {
    /// Completes the task in your own PostgreSQL transaction, so that your work there takes effect
    /// exactly once.
    ///
    /// If the transaction commits, the task is done whatever the handler returns; if not, the
    /// attempt has failed. If the task was given to another worker meanwhile, this aborts the
    /// transaction with an error of kind [`LockLost`](crate::ErrorKind::LockLost). Call it last,
    /// since the task cannot be taken back while the transaction stays open.
    #[cfg(feature = "postgres")]
    pub async fn complete_in(
        &self,
        mut transaction: impl super::PostgresTransaction,
    ) -> Result<()> {
        use super::postgres::Call;
        let claim_token = self.begin_completion();
        match transaction.call(Call::complete_task(claim_token)).await {
            Err(error) if error.code() == Some(crate::runtime::constants::LEASE_LOST_SQLSTATE) => {
                Err(claim_token.build_lease_lost_error())
            }
            other => other.map(drop),
        }
    }

    /// Completes the task in your own transaction on the store's SQLite file, so that your work
    /// there takes effect exactly once. After an error, roll the transaction back.
    #[cfg(feature = "sqlite")]
    pub fn complete_in_sqlite(&self, transaction: &rusqlite::Connection) -> Result<()> {
        crate::queue::sqlite::complete_task(transaction, self.begin_completion())
    }

    /// Excludes the time until the returned guard is dropped from the worker's timeout.
    pub(super) fn pause_timeout(&self) -> Option<PauseGuard> {
        self.stopwatch.as_ref().map(Stopwatch::pause)
    }

    /// Marks the task's commit status as unknown, and returns its claim token.
    pub(super) fn begin_completion(&self) -> ClaimToken {
        self.lease.set_committed(self.id, false);
        ClaimToken { lease_id: self.lease.id(), holder: self.lease.holder, task_id: self.id }
    }
}

impl<T: fmt::Debug> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut task = f.debug_struct("Task");
        task.field("id", &self.id).field("attempt", &self.attempt);
        task.field("payload", &self.payload).finish_non_exhaustive()
    }
}

/// Returns a handler error that marks the task dead immediately, with no retry.
pub fn give_up(reason: impl fmt::Display) -> BoxError {
    Box::new(HandlerError::GiveUp(reason.to_string()))
}

/// Returns a handler error that requeues the task with `delay`, without using an attempt.
pub fn later(delay: Duration) -> BoxError {
    Box::new(HandlerError::Later(delay.min(duration::MAX)))
}

#[derive(Debug)]
enum HandlerError {
    GiveUp(String),
    Later(Duration),
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GiveUp(reason) => f.write_str(reason),
            Self::Later(delay) => write!(f, "call again in {}", format_duration(*delay)),
        }
    }
}

impl std::error::Error for HandlerError {}

impl From<BoxError> for AttemptResult {
    fn from(error: BoxError) -> Self {
        let outermost: &(dyn std::error::Error + 'static) = &*error;
        let causes = std::iter::successors(Some(outermost), |&cause| cause.source());
        let mut causes = causes.take_while(|cause| !cause.is::<crate::Error>());
        match causes.find_map(|cause| cause.downcast_ref()) {
            Some(HandlerError::GiveUp(reason)) => Self::Discarded(reason.clone()),
            Some(HandlerError::Later(delay)) => Self::Later(*delay),
            None => Self::Failed(format_error_chain(outermost)),
        }
    }
}
