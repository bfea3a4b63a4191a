//! The connection budget that all clones of a handle share.
//!
//! Each open connection holds a permit of the `budget`. `policy` decides which request gets one,
//! `acquire` waits for that, and `login` opens the connection and checks the server's `capacity`.
//!
//! Three rules prevent deadlock. Work never takes the connection that bookkeeping needs. The first
//! work connection may use the reserve, which all further ones leave free. A process that cannot get
//! the connections it needs to start closes those it has while it waits.

mod acquire;
mod budget;
mod capacity;
mod login;
mod policy;
mod state;

use std::fmt::Display;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use batchwarden_conninfo::ConnInfo;
use tokio::time::{sleep, timeout};

pub(crate) use budget::{Permit, Purpose};
pub(crate) use login::connect_first;
pub(crate) use policy::{Priority, Profile, Request};

use self::acquire::OnExhaustion;
use self::budget::Budget;
use self::capacity::Capacity;
use self::policy::{MAX_BOOKKEEPING_CONNECTIONS, Snapshot, Step};
use self::state::{LOGIN_BACKOFF, State};
use super::{Connection, Postgres, RESPONSE_TIMEOUT};
use crate::runtime::{backoff::RetryTimer, outage::OutageLog, sync::lock_mutex};
use crate::{Error, Result};

/// One connection for bookkeeping and one for work.
const MIN_CONNECTIONS: usize = 2;

/// The acquire timeout on a full server, for calls that are not retried.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// The acquire timeout for schedulers and workers, which retry and handle signals between attempts.
const RETRIED_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(1);

/// A shorter wait for a connection is not logged.
const WARNING_DELAY: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_mins(10);

/// How long a connection beyond the first for bookkeeping may stay idle.
pub(crate) const SURPLUS_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const HANDLER_IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const JOB_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A drain's first worker starts only when the rows have been listed.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_mins(5);
const EXPIRY_INTERVAL: Duration = Duration::from_millis(500);

const PREFETCH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_PREFETCHED_SESSIONS: usize = 16;

pub(crate) struct Pool {
    pub(super) info: ConnInfo,
    /// The duration of the first login.
    login_duration: Duration,
    budget: Arc<Budget>,
    state: Mutex<State>,
    /// The requests that wait for bookkeeping, a lock, a job and a queue handler, in order of arrival.
    queues: [tokio::sync::Mutex<()>; 4],
}

impl Pool {
    pub(super) fn new(info: ConnInfo, first: Connection, login_duration: Duration) -> Arc<Self> {
        let (budget, state, queues) = Default::default();
        let pool = Arc::new(Self { info, login_duration, budget, state, queues });
        let permit = pool.budget.issue_permit(Purpose::Bookkeeping);
        pool.release(first.with_permit(permit), Profile::Standard);
        tokio::spawn(close_expired_connections(Arc::downgrade(&pool)));
        pool
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        lock_mutex(&self.state)
    }

    fn get_queue(&self, request: &Request) -> Option<&tokio::sync::Mutex<()>> {
        let index = match (request.profile, request.purpose) {
            (Profile::Standard, Purpose::Bookkeeping) => 0,
            (Profile::Standard | Profile::Drain, _) => 1,
            (Profile::Job, _) => 2,
            (Profile::Handler(_), _) => 3,
        };
        (request.priority == Priority::Normal).then(|| &self.queues[index])
    }

    fn choose_step(&self, state: &mut State, request: &Request, wait_time: Duration) -> Step {
        state.remove_unusable();
        let snapshot = state.take_snapshot(self.budget.get_counts(), request.profile);
        Snapshot { wait_time, ..snapshot }.choose_step(request)
    }

    /// Makes a connection idle. It must have no transaction, lock or setting beyond its `profile`.
    pub(crate) fn release(&self, connection: Connection, profile: Profile) {
        let idle_timeout = match profile {
            Profile::Standard => SURPLUS_IDLE_TIMEOUT,
            Profile::Job => JOB_IDLE_TIMEOUT,
            Profile::Drain => DRAIN_IDLE_TIMEOUT,
            Profile::Handler(_) => HANDLER_IDLE_TIMEOUT,
        };
        self.release_for(connection, profile, idle_timeout);
    }

    pub(crate) fn release_for(&self, connection: Connection, profile: Profile, timeout: Duration) {
        if connection.is_usable() {
            self.lock_state().add_idle(connection, profile, timeout);
            self.budget.changed.notify_waiters();
        }
    }

    /// Whether a limit is set, or has recently been reached.
    pub(crate) fn is_constrained(&self) -> bool {
        let state = self.lock_state();
        state.max_connections.is_some()
            || state.refusals.is_recent()
            || state.reserve_hits.is_recent()
    }

    pub(crate) fn was_recently_refused(&self) -> bool {
        self.lock_state().refusals.is_recent()
    }

    pub(super) async fn close_idle(&self) {
        let connections = self.lock_state().take_all_idle();
        for connection in connections {
            connection.close().await;
        }
    }
}

async fn close_expired_connections(pool: Weak<Pool>) {
    loop {
        sleep(EXPIRY_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.lock_state();
        state.remove_unusable();
        state.remove_expired(pool.budget.get_counts());
    }
}

/// Warns of a wait for a connection, at most once in each [`WARNING_INTERVAL`].
fn log_wait(wait_time: Duration, reason: &dyn Display) {
    static WAIT_LOG: OutageLog = OutageLog::new(WARNING_INTERVAL);
    if wait_time >= WARNING_DELAY && WAIT_LOG.record_failure() {
        tracing::warn!("waiting for a connection: {reason}");
    }
}

/// A borrowed bookkeeping connection.
pub(crate) struct PooledConnection {
    /// Shared only if it is a lock session's. None once taken.
    connection: Option<Arc<Connection>>,
    pool: Arc<Pool>,
}

impl PooledConnection {
    pub(crate) fn into_lock_connection(mut self) -> Arc<Connection> {
        self.set_purpose(Purpose::Lock);
        self.connection.take().expect("`connection` is taken only here and on drop")
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("`connection` is taken only when `self` is consumed")
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().and_then(Arc::into_inner) {
            self.pool.release(connection, Profile::Standard);
        }
    }
}

impl Postgres {
    /// `max_connections` must be at least 2.
    pub(crate) fn set_max_connections(&self, max_connections: usize) {
        self.pool.lock_state().max_connections = Some(max_connections);
    }

    /// Marks this handle as having periodic bookkeeping, so that it retains a connection for it.
    pub(crate) fn mark_long_lived(&self) {
        self.pool.lock_state().is_long_lived = true;
    }

    /// Borrows a bookkeeping connection. Leave no transaction, lock or setting on it.
    pub(crate) async fn borrow_connection(&self) -> Result<PooledConnection> {
        let is_retried = self.pool.lock_state().is_long_lived;
        let limit = if is_retried { RETRIED_ACQUIRE_TIMEOUT } else { ACQUIRE_TIMEOUT };
        let on_exhaustion = OnExhaustion::FailAfter(limit);
        let acquire = async {
            loop {
                let acquired =
                    self.acquire(Request::BOOKKEEPING, on_exhaustion).await?.map(Arc::new);
                if let Some(connection) = acquired.or_else(|| self.get_lock_connection()) {
                    return Ok(PooledConnection {
                        connection: Some(connection),
                        pool: self.pool.clone(),
                    });
                }
                // The lock session is being opened or closed.
                sleep(Duration::from_millis(5)).await;
            }
        };
        // Boxed, as each future that awaits this one would hold several copies of it.
        let outcome = Box::pin(timeout(RESPONSE_TIMEOUT, acquire)).await;
        outcome.unwrap_or_else(|_| Err(self.create_timeout_error()))
    }

    /// Acquires an exclusive connection with internal settings. It may use the server's reserve.
    pub(crate) async fn acquire_dedicated(&self) -> Result<Connection> {
        self.acquire_required(Profile::Standard).await
    }

    /// Like `acquire_dedicated`, for any `profile`.
    pub(crate) async fn acquire_required(&self, profile: Profile) -> Result<Connection> {
        let request = Request::for_work(profile, Priority::Required);
        self.acquire_exclusive(request, OnExhaustion::FailAfter(ACQUIRE_TIMEOUT)).await
    }

    /// Waits for a connection with no timeout. `operation` names its use in error messages.
    pub(crate) async fn wait_for_connection(
        &self,
        request: Request,
        operation: &str,
    ) -> Result<Connection> {
        self.acquire_exclusive(request, OnExhaustion::Wait(operation)).await
    }

    /// Waits for as long as other work of this handle has connections, which it will release.
    pub(crate) async fn acquire_in_order(&self, request: Request) -> Result<Connection> {
        self.acquire_exclusive(request, OnExhaustion::FailAfter(RETRIED_ACQUIRE_TIMEOUT)).await
    }

    /// Returns a connection if one is available within the limits.
    pub(crate) async fn try_acquire(&self, request: Request) -> Result<Option<Connection>> {
        Box::pin(self.acquire(request, OnExhaustion::Return)).await
    }

    async fn acquire_exclusive(
        &self,
        request: Request,
        on_exhaustion: OnExhaustion<'_>,
    ) -> Result<Connection> {
        let connection = Box::pin(self.acquire(request, on_exhaustion)).await?;
        Ok(connection.expect("a request for work waits or fails"))
    }

    /// Waits until `operation` has two work connections beside the one for bookkeeping. It holds
    /// neither while it waits for the other.
    pub(crate) async fn wait_for_pair(&self, operation: &str) -> Result<[Connection; 2]> {
        let required_count = MIN_CONNECTIONS + 1;
        let max_connections = self.pool.lock_state().max_connections;
        if let Some(maximum) = max_connections.filter(|maximum| *maximum < required_count) {
            return Err(Error::invalid(format!(
                "{operation} needs {required_count} connections, but `max_connections` is {maximum}"
            )));
        }
        self.read_capacity().await?.check_minimum(operation, required_count)?;
        let request = Request::new(Purpose::Work, Priority::Required);
        let mut timer = RetryTimer::start(LOGIN_BACKOFF);
        loop {
            let first = self.wait_for_connection(request, operation).await?;
            if let Some(second) = self.try_acquire(request).await? {
                self.mark_long_lived();
                return Ok([first, second]);
            }
            self.pool.release(first, Profile::Standard);
            self.handle_starvation(OnExhaustion::Return, timer.started_at.elapsed()).await?;
            sleep(timer.next_delay()).await;
        }
    }

    /// How many connections `max_connections` leaves for work.
    pub(crate) fn get_max_work_connections(&self) -> usize {
        self.pool.lock_state().max_connections.map_or(usize::MAX, |maximum| maximum - 1)
    }

    /// Reads the server's connection limits and usage. Behind a pooler, the result is empty.
    pub(crate) async fn read_capacity(&self) -> Result<Capacity> {
        if self.behind_pooler {
            return Ok(Capacity::default());
        }
        let connection = self.borrow_connection().await?;
        let capacity = timeout(RESPONSE_TIMEOUT, Capacity::read(&connection)).await;
        capacity.map_err(|_| self.create_timeout_error())
    }

    /// Delays a worker's start while batchwarden processes hold almost all server connections.
    pub(crate) async fn wait_for_worker_capacity(&self) {
        let mut timer = RetryTimer::start(LOGIN_BACKOFF);
        while !self.pool.lock_state().is_long_lived {
            match self.read_capacity().await {
                Ok(capacity) if capacity.is_saturated() => {}
                Err(error) if error.is_server_full() => {}
                _ => break,
            }
            log_wait(timer.started_at.elapsed(), &format!("{self} is near its connection limit"));
            self.pool.lock_state().close_if_unused(self.pool.budget.get_counts());
            sleep(timer.next_delay() * 5).await;
        }
        self.mark_long_lived();
    }

    /// Opens connections, within the limits, for `job_count` SQL jobs that are almost due. Does
    /// nothing behind a pooler, whose server connections are already open and shared.
    pub(crate) async fn prefetch_connections(&self, job_count: usize) -> Result<()> {
        if self.behind_pooler {
            return Ok(());
        }
        let idle_count = {
            let mut state = self.pool.lock_state();
            state.prefetched_until = Some(Instant::now() + PREFETCH_TIMEOUT);
            state.count_idle(Profile::Job)
        };
        let sessions = (idle_count..job_count.min(MAX_PREFETCHED_SESSIONS))
            .map(|_| Request::for_work(Profile::Job, Priority::Prefetch));
        let open_count = self.pool.budget.get_counts().bookkeeping;
        let recorders = (open_count..job_count.min(MAX_BOOKKEEPING_CONNECTIONS))
            .map(|_| Request::new(Purpose::Bookkeeping, Priority::Prefetch));
        let requests: Vec<_> = sessions.chain(recorders).collect();
        for request in requests {
            let Some(connection) = self.try_acquire(request).await? else { break };
            self.pool.release(connection, request.profile);
        }
        Ok(())
    }
}
