//! The execution path shared by all runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use tokio::time::sleep;
use tracing::{Instrument, field, info_span};

use super::queries::updates::PastAttempt;
use super::recorder::Recorder;
use super::run_locks::ExecutionSite::{OtherProcesses, ThisProcess};
use super::run_locks::{ExecutionSite, Hold};
use super::{
    AttemptOutcome, Job, Outcome, PendingResult, Plan, Report, Run, Stop, WorkerPool,
    is_interrupted_by_user,
};
use crate::db::error_code::SQLITE_INTERRUPT;
use crate::lock::{Guard, Wait, run_with_grace_period};
use crate::{Error, ErrorKind, Result, internal::format_duration};

/// The time limit for pruning the history after a run.
const PRUNE_TIME_LIMIT: Duration = Duration::from_millis(200);

/// Work that a run supervises, for kinds beyond closures and SQL.
pub trait Work {
    /// Whether the work is done by other processes, which may outlive this one. Its lock is then
    /// [guarded](crate::lock::Lock::guarded).
    const IN_OTHER_PROCESSES: bool = false;

    /// Whether the work writes its checkpoint to the store itself, so that a retry must read it.
    #[doc(hidden)]
    const STORES_CHECKPOINT: bool = false;

    /// Called once, with the locks held and the start recorded. An error fails the run.
    fn begin(&mut self, run: &Run, locks: &[Guard]) -> impl Future<Output = Result<()>> {
        let _ = (run, locks);
        async { Ok(()) }
    }

    /// Executes one attempt. It must observe [`Run::stopping`], and return only when all of the
    /// work has terminated, since the lock is then released.
    fn attempt(&mut self, run: &Run) -> impl Future<Output = AttemptOutcome>;

    /// Whether another attempt is possible. It is called only when a retry is due.
    fn can_retry(&self) -> bool {
        true
    }

    /// Called when the run was canceled and the store has not responded for 3 seconds. Returns true
    /// if another process will record any `result` and then release the locks.
    #[doc(hidden)]
    fn delegate_cleanup(&mut self, result: Option<PendingResult>) -> impl Future<Output = bool> {
        let _ = result;
        async { false }
    }
}

impl Job {
    /// Runs `work` as this job. A run that fails is an [`Outcome`]; an error is a failure of
    /// batchwarden itself, or invalid settings.
    pub async fn execute<W: Work>(self, work: &mut W) -> Result<Outcome> {
        let site = if W::IN_OTHER_PROCESSES { OtherProcesses } else { ThisProcess };
        let plan = self.cancel.run_until_cancelled(self.build_plan()).await;
        let Some(plan) = plan.transpose()? else { return Ok(Outcome::Canceled) };
        self.execute_in(plan, site, work).await
    }

    pub(super) async fn execute_in(
        self,
        plan: Plan,
        site: ExecutionSite,
        work: &mut impl Work,
    ) -> Result<Outcome> {
        if !plan.enabled {
            return self.reject_start(&plan, Outcome::Disabled).await;
        }
        let hold = match self.cancel.run_until_cancelled(self.acquire_hold(&plan, &site)).await {
            None => {
                let is_timed_wait = matches!(self.settings.wait, Wait::For(_));
                if is_timed_wait && !plan.is_expected() && !is_interrupted_by_user() {
                    self.record_busy_call(&plan).await;
                }
                // The interrupted request may still be granted.
                work.delegate_cleanup(None).await;
                return Ok(Outcome::Canceled);
            }
            Some(result) => match result? {
                Ok(mut hold) => {
                    if let Some(semaphore) = &self.trigger_context.semaphore
                        && !Box::pin(self.acquire_permit(semaphore, &mut hold)).await?
                    {
                        hold.release().await;
                        return Ok(Outcome::Busy(Vec::new()));
                    }
                    Arc::new(hold)
                }
                Err(rejection) => return self.reject_start(&plan, rejection).await,
            },
        };
        let outcome = self.run_under_lock(&plan, &hold, work).await;
        if let Some(hold) = Arc::into_inner(hold)
            && run_with_grace_period(&self.cancel, hold.release()).await.is_none()
        {
            work.delegate_cleanup(None).await;
        }
        if plan.prune
            && outcome.is_ok()
            && let Some(Err(error)) =
                self.cancel.run_until_cancelled(self.warden.prune_due(PRUNE_TIME_LIMIT)).await
        {
            tracing::warn!("cannot prune the history: {error}");
        }
        outcome
    }

    async fn reject_start(&self, plan: &Plan, rejection: Outcome) -> Result<Outcome> {
        let outcome = run_with_grace_period(&self.cancel, self.reject_run(plan, rejection)).await;
        outcome.unwrap_or(Ok(Outcome::Canceled))
    }

    async fn run_under_lock(
        &self,
        plan: &Plan,
        hold: &Arc<Hold>,
        work: &mut impl Work,
    ) -> Result<Outcome> {
        let start = async {
            match hold.get_store(self).start_run(plan, hold.holder, hold.fence).await? {
                Some(started) => Ok(Ok(started)),
                None => {
                    let rejection =
                        self.find_duplicate_run(plan).await?.unwrap_or(Outcome::Disabled);
                    self.reject_run(plan, rejection).await.map(Err)
                }
            }
        };
        let (run_id, has_checkpoints) = match run_with_grace_period(&self.cancel, start).await {
            Some(Ok(Ok(started))) => started,
            Some(Ok(Err(rejection))) => return Ok(rejection),
            Some(Err(error)) if !self.cancel.is_cancelled() => return Err(error),
            Some(Err(_)) | None => return Ok(Outcome::Canceled),
        };
        let start_time = Instant::now();
        let mut run = Run::new(self, plan.clone(), run_id, hold.fence);
        run.pending_updates().checkpoint.is_unloaded = has_checkpoints;
        let recorder = Recorder::start(self, hold, &run);
        let span = info_span!("run", job = self.name, run_id, status = field::Empty);
        let ending = match work.begin(&run, &hold.guards).instrument(span.clone()).await {
            Ok(()) => self.run_attempts(hold, &mut run, work).instrument(span.clone()).await,
            Err(error) => AttemptOutcome::failed(&error),
        };
        span.record("status", ending.status.as_str());
        let duration = start_time.elapsed();
        match run_with_grace_period(&self.cancel, recorder.finish(&run, &ending)).await {
            Some(Ok(())) => {}
            // Shutdown interrupts a wait for SQLite's write lock.
            Some(Err(error)) if error.code() != Some(SQLITE_INTERRUPT) => return Err(error),
            Some(Err(_)) | None => {
                let result = PendingResult::new(&run, &ending, start_time + duration);
                let message = format!(
                    "run {run_id} of {} ended as {}, and the store is blocked or unreachable",
                    self.name, ending.status
                );
                if !work.delegate_cleanup(Some(result.mask_secrets())).await {
                    return Err(Error::new(ErrorKind::Unreachable, message));
                }
                tracing::warn!("{message}; the guardian will record it");
                // The locks must outlast the record, so this process never releases them.
                std::mem::forget(hold.clone());
            }
        }
        let (attempts, rows) = (run.attempt(), run.rows());
        Ok(Outcome::Ran(Report { run_id, attempts, duration, rows, ending }))
    }

    async fn run_attempts<W: Work>(
        &self,
        hold: &Hold,
        run: &mut Run,
        work: &mut W,
    ) -> AttemptOutcome {
        let pool = self.trigger_context.worker_pool.as_deref();
        loop {
            let attempt_guard = tokio::select! {
                biased;
                guard = OptionFuture::from(pool.map(WorkerPool::begin_attempt)) => guard,
                _ = run.wait_for_halt() => None,
            };
            let load_result = self.load_checkpoint(hold, run, W::STORES_CHECKPOINT).await;
            if let Some(stop) = run.get_halt_reason() {
                return AttemptOutcome::stopped(stop);
            }
            let start_time = Instant::now();
            run.start_timeout(self.settings.timeout);
            let span = info_span!("attempt", attempt = run.attempt());
            let ending = match load_result {
                Ok(()) => work.attempt(run).instrument(span).await,
                Err(error) => AttemptOutcome::failed(&error),
            };
            drop(attempt_guard);
            if !ending.allows_retry() || run.attempt() > self.settings.retries || !work.can_retry()
            {
                return ending;
            }
            let (end_time, retry_delay) =
                (Instant::now(), self.settings.backoff.delay(run.attempt()));
            let error_message = ending.error_message.as_deref().unwrap_or_default();
            let (attempt, name, delay) = (run.attempt(), &self.name, format_duration(retry_delay));
            tracing::info!(
                "attempt {attempt} of {name} failed: {error_message}; retrying in {delay}"
            );
            let _wait_guard = pool.map(WorkerPool::begin_wait);
            tokio::select! {
                () = sleep(retry_delay) => run.advance_attempt(PastAttempt { attempt, ending, start_time, end_time }),
                stop = run.wait_for_halt() => return match stop {
                    Stop::LockLost => ending,
                    stop => AttemptOutcome { exit_code: ending.exit_code, ..AttemptOutcome::stopped(stop) },
                },
            }
        }
    }
}
