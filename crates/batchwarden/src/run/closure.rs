//! A closure as a job's work.

use super::{AttemptOutcome, Job, Outcome, Run, Status, Work};
use crate::runtime::handler::catch_panic;
use crate::{BoxError, Error, ErrorKind, Result, error::format_error_chain};

struct Closure<F> {
    call: F,
    /// The last attempt's own error.
    error: Option<BoxError>,
}

/// With [`BoxError`] itself in the bounds of an `impl`, the compiler cannot prove a run to be `Send`.
struct Failure(BoxError);

impl Job {
    /// Runs `work` as this job. Each attempt calls a fresh clone of it, so it may borrow, also inside
    /// `tokio::spawn`, but not mutably: see [`run_mut`](Self::run_mut).
    ///
    /// After a stop is signaled through [`Run::stopping`], `work` is dropped after `kill_after`, or
    /// immediately if the lock is lost. A panic fails the attempt.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Failed`], with the work's own error as its source, if the last attempt failed,
    /// and [`ErrorKind::LockLost`] if the lock was lost. A timeout or a cancel is an [`Outcome`].
    pub async fn run(
        self,
        work: impl AsyncFnOnce(Run) -> Result<(), BoxError> + Clone,
    ) -> Result<Outcome> {
        let name = self.name.clone();
        let (outcome, source) = self.run_closure(work).await?;
        let Outcome::Ran(report) = &outcome else { return Ok(outcome) };
        let kind = match report.ending.status {
            Status::Failed => ErrorKind::Failed,
            Status::Lost => ErrorKind::LockLost,
            _ => return Ok(outcome),
        };
        let error_message = report.ending.error_message.as_deref().unwrap_or_default();
        let error =
            Error::new(kind, format!("run {} of {name} failed: {error_message}", report.run_id));
        Err(source.into_iter().fold(error, Error::with_source))
    }

    /// Like [`run`](Self::run), for `work` that mutates its captures or cannot be cloned. Inside
    /// `tokio::spawn` the compiler accepts it only if it borrows nothing, so write `async move`.
    pub async fn run_mut(
        self,
        work: impl AsyncFnMut(Run) -> Result<(), BoxError>,
    ) -> Result<Outcome> {
        let work = &tokio::sync::Mutex::new(work);
        self.run(async move |run| work.lock().await(run).await).await
    }

    /// Like [`run`](Self::run), but returns a failed run as an outcome, with the error of `work`.
    pub(crate) async fn run_closure(
        self,
        work: impl AsyncFnOnce(Run) -> Result<(), BoxError> + Clone,
    ) -> Result<(Outcome, Option<BoxError>)> {
        let call = async move |run| work(run).await.map_err(Failure);
        let mut closure = Closure { call, error: None };
        Ok((self.execute(&mut closure).await?, closure.error))
    }
}

impl<F: AsyncFnOnce(Run) -> Result<(), Failure> + Clone> Work for Closure<F> {
    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        self.error = None;
        let work = catch_panic(self.call.clone()(run.clone()));
        let result = tokio::select! {
            biased;
            stop = run.wait_for_timeout() => return AttemptOutcome::stopped(stop),
            result = work => result,
        };
        // Work that returns after a stop signal may be incomplete, so its key is not marked done.
        match (run.stop_reason(), result) {
            (Some(stop), _) => AttemptOutcome::stopped(stop),
            (None, Ok(Ok(()))) => AttemptOutcome::success(),
            (None, Ok(Err(Failure(error)))) => {
                let ending = match error.downcast_ref() {
                    Some(library_error) => AttemptOutcome::failed(library_error),
                    None => AttemptOutcome::new(Status::Failed, format_error_chain(&*error)),
                };
                self.error = Some(error);
                ending
            }
            (None, Err(panic)) => AttemptOutcome::new(Status::Failed, panic),
        }
    }
}
