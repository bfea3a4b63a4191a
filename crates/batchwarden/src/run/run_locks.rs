//! The locks that a run holds.

use std::future::pending;
#[cfg(feature = "postgres")]
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, future::select_all};
use tokio::time::{Instant, sleep};

use super::{BusyLockPolicy, Job, Outcome, Plan, WorkerPool};
#[cfg(feature = "postgres")]
use crate::db::postgres::{Connection, Postgres};
use crate::lock::{Acquired, Guard, Lock, Mode, Semaphore, Wait};
use crate::{Result, db::Store};

/// The maximum time between a holder's acquiring the lock and recording its slot.
const RECORD_START_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(320);

/// The acquired locks, or the outcome that rejects the call.
type HoldResult = Result<Result<Hold, Outcome>>;

/// Where the work executes, which determines the lifetime of its lock.
#[derive(Clone)]
pub(super) enum ExecutionSite {
    ThisProcess,
    OtherProcesses,
    /// A PostgreSQL session. The lock is acquired in it, and so ends exactly when the work does.
    #[cfg(feature = "postgres")]
    Session(Postgres, Arc<Connection>),
}

pub(super) struct Hold {
    site: ExecutionSite,
    pub(super) guards: Vec<Guard>,
    /// The holders whose locks are in the work's session.
    #[cfg(feature = "postgres")]
    in_session: Vec<i64>,
    pub(super) holder: i64,
    pub(super) fence: i64,
}

impl Job {
    /// Waits for the session of a SQL job. Returns `None` if the job is canceled, or its scheduler
    /// stops, first.
    #[cfg(feature = "postgres")]
    pub(super) async fn wait_for_session(
        &self,
        store: &Postgres,
    ) -> Result<Option<Arc<Connection>>> {
        /// A longer wait frees the scheduler's worker, for jobs that need no connection.
        const WORKER_RELEASE_DELAY: Duration = Duration::from_secs(1);
        let wait_for_stop = async {
            sleep(WORKER_RELEASE_DELAY).await;
            let _wait_guard =
                self.trigger_context.worker_pool.as_deref().map(WorkerPool::begin_wait);
            self.trigger_context.scheduler_stop.cancelled().await;
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Ok(None),
            session = store.acquire_work_session() => session.map(Some),
            () = wait_for_stop => Ok(None),
        }
    }

    pub(super) async fn acquire_hold(&self, plan: &Plan, site: &ExecutionSite) -> HoldResult {
        // A scheduler that retries this start at its next poll needs no reason for a refusal.
        if plan.slot.is_none() && plan.key.is_none()
            || plan.trigger_context.busy_lock_policy == BusyLockPolicy::Always
        {
            return self.wait_for_lock(plan, site, self.settings.wait).await;
        }
        // The lock's holder may be running the same slot, and not have recorded it yet.
        let deadline = Instant::now() + RECORD_START_TIMEOUT;
        let (mut poll_interval, mut wait_guard) = (MIN_POLL_INTERVAL, None);
        loop {
            let rejection = match self.acquire_locks(plan, site, Wait::No).await? {
                Ok(hold) => return Ok(Ok(hold)),
                Err(rejection) => rejection,
            };
            let recorded = plan.slot.is_none() || self.warden.store.is_running(plan).await?;
            if let Some(outcome) = self.find_duplicate_run(plan).await? {
                return Ok(Err(outcome));
            }
            if recorded || Instant::now() > deadline {
                return match self.settings.wait {
                    Wait::No => Ok(Err(rejection)),
                    wait => self.wait_for_lock(plan, site, wait).await,
                };
            }
            let worker_pool = plan.trigger_context.worker_pool.as_deref();
            wait_guard = wait_guard.or_else(|| worker_pool.map(WorkerPool::begin_wait));
            sleep(poll_interval).await;
            poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
        }
    }

    /// Adds a permit of `semaphore` to `hold`, without waiting. Returns false if none is free.
    pub(super) async fn acquire_permit(
        &self,
        semaphore: &Semaphore,
        hold: &mut Hold,
    ) -> Result<bool> {
        let (warden, job_grant) = (&self.warden, (hold.holder, hold.fence));
        let create_lock = |name| warden.create_lock(name).lease(self.settings.lease);
        for name in semaphore.read_usage(&warden.store, warden.host()).await?.into_candidates() {
            if hold.acquire_lock(create_lock(name), Wait::No).await?.is_none() {
                let shared_lock = create_lock(semaphore.name.clone()).mode(Mode::S);
                let rejection = hold.acquire_lock(shared_lock, Wait::No).await?;
                (hold.holder, hold.fence) = job_grant;
                return Ok(rejection.is_none());
            }
        }
        Ok(false)
    }

    /// A wait with no timeout is never refused, so it is recorded as a busy call when it begins.
    async fn wait_for_lock(&self, plan: &Plan, site: &ExecutionSite, wait: Wait) -> HoldResult {
        if wait == Wait::Forever && !plan.is_expected() {
            if let Ok(hold) = self.acquire_locks(plan, site, Wait::No).await? {
                return Ok(Ok(hold));
            }
            self.record_busy_call(plan).await;
        }
        self.acquire_locks(plan, site, wait).await
    }

    async fn acquire_locks(&self, plan: &Plan, site: &ExecutionSite, wait: Wait) -> HoldResult {
        // A per-host run also locks the job's plain name in shared mode, so that it still excludes
        // a call without `per_host`.
        let requested_locks = match self.settings.per_host {
            true => vec![(plan.name.clone(), Mode::S), (plan.name.per_host(&plan.host), self.mode)],
            false => vec![(plan.name.clone(), self.mode)],
        };
        let mut hold = Hold {
            site: site.clone(),
            guards: Vec::new(),
            #[cfg(feature = "postgres")]
            in_session: Vec::new(),
            holder: 0,
            fence: 0,
        };
        let start_time = Instant::now();
        for (name, mode) in requested_locks {
            let wait = match wait {
                Wait::For(timeout) => Wait::For(timeout.saturating_sub(start_time.elapsed())),
                other => other,
            };
            let lock = self.warden.create_lock(name).mode(mode).lease(self.settings.lease);
            let Some(rejection) = hold.acquire_lock(lock, wait).await? else { continue };
            hold.release().await;
            return Ok(Err(rejection));
        }
        Ok(Ok(hold))
    }
}

/// Returns the grant, or the outcome for a rejected request.
fn into_grant<T>(acquired: Acquired<T>) -> Result<T, Outcome> {
    match acquired {
        Acquired::Granted(grant) => Ok(grant),
        Acquired::Busy(holders) => Err(Outcome::Busy(holders)),
        Acquired::Deadlock => Err(Outcome::Deadlock),
    }
}

impl Hold {
    /// Acquires `lock`, and adopts its holder id and fencing token, or returns the rejection.
    async fn acquire_lock(&mut self, lock: Lock, wait: Wait) -> Result<Option<Outcome>> {
        let lock = match &self.site {
            ExecutionSite::ThisProcess => lock,
            ExecutionSite::OtherProcesses => lock.guarded(),
            #[cfg(feature = "postgres")]
            ExecutionSite::Session(store, session) => {
                let result = into_grant(store.lock_run(session, lock, wait).await?).map(|holder| {
                    (self.holder, self.fence) = (holder, holder);
                    self.in_session.push(holder);
                });
                return Ok(result.err());
            }
        };
        let result = into_grant(lock.acquire(wait).await?).map(|guard| {
            (self.holder, self.fence) = (guard.holder(), guard.fence());
            self.guards.push(guard);
        });
        Ok(result.err())
    }

    /// Returns a store that uses the lock's session if that is free, which saves a connection.
    pub(super) fn get_store(&self, job: &Job) -> Store {
        self.guards.last().map_or_else(|| job.warden.store.clone(), Guard::store)
    }

    /// Completes when any lock is lost. Work in a session detects the loss as a disconnect.
    pub(super) async fn lost(&self) {
        if self.guards.is_empty() {
            return pending().await;
        }
        select_all(self.guards.iter().map(|guard| guard.lost().boxed())).await;
    }

    /// Releases all locks. One that cannot be released ends with its session or its lease.
    pub(super) async fn release(self) {
        #[cfg(feature = "postgres")]
        if let ExecutionSite::Session(store, session) = &self.site {
            store.release_run(session, &self.in_session).await;
        }
        for guard in self.guards.into_iter().rev() {
            if let Err(error) = guard.release().await {
                tracing::warn!("the lock is held until its lease expires: {error}");
            }
        }
    }
}
