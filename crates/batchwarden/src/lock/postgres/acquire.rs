//! Acquiring a leased lock.

use std::mem::DropGuard;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lease::Lease;
use super::session::Session;
use super::wait::{Waiter, abort_on_drop, reap_dead_holders};
use super::{Connection, Hold, Postgres, call, format_idle_timeout, process, run_uninterrupted};
use crate::db::postgres::pool::{self, Priority, Purpose};
use crate::db::{error_code::READ_ONLY_TRANSACTION, sql};
use crate::lock::{Deadline, Outcome, Request};
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

/// Above this session count, a lock granted after a wait moves to an existing session.
const MAX_SESSIONS: usize = 4;

pub(super) const RETRY_DELAY: Duration = Duration::from_millis(200);

/// The poll interval of a wait that has no dedicated connection.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Whether a session acquires a key for the first time, again, or after a granted wait.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum AcquireKind {
    First,
    Another,
    Granted,
}

impl Postgres {
    pub(crate) async fn lock(
        &self,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<Hold>> {
        if let Some(hold) = self.try_lock_uninterrupted(request).await? {
            return Ok(Outcome::Done(hold));
        } else if deadline.is_expired() {
            return Ok(Outcome::Busy);
        }
        // Retry across a server restart, and a failover that leaves the old primary read-only. Fail
        // once the store has been unavailable for `request.lease`.
        let mut last_waiting = Instant::now();
        loop {
            let start_time = Instant::now();
            let outcome = self.wait_for_lock(request, deadline).await;
            if start_time.elapsed() > RETRY_DELAY {
                last_waiting = Instant::now();
            }
            match outcome {
                Err(error)
                    if (error.kind() == ErrorKind::Unreachable
                        || error.code() == Some(READ_ONLY_TRANSACTION))
                        && last_waiting.elapsed() < request.lease
                        && !deadline.is_expired() =>
                {
                    tokio::time::sleep(deadline.remaining().min(RETRY_DELAY)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits in the server's lock queue, and polls until a connection for that is available.
    async fn wait_for_lock(&self, request: &Request, deadline: Deadline) -> Result<Outcome<Hold>> {
        let poll = async {
            loop {
                tokio::time::sleep(deadline.remaining().min(POLL_INTERVAL)).await;
                if let Some(hold) = self.try_lock_uninterrupted(request).await? {
                    return Ok(Outcome::Done(hold));
                } else if deadline.is_expired() {
                    return Ok(Outcome::Busy);
                }
            }
        };
        let pool_request = pool::Request::new(Purpose::Wait, Priority::Normal);
        let connection = tokio::select! {
            biased;
            outcome = poll => return outcome,
            connection = self.wait_for_connection(pool_request, "a wait for a lock") => connection?,
        };
        self.wait_on(Arc::new(connection), request, deadline).await
    }

    async fn try_lock_uninterrupted(&self, request: &Request) -> Result<Option<Hold>> {
        let (store, request) = (self.clone(), request.clone());
        run_uninterrupted(async move { store.try_lock(&request).await }).await
    }

    async fn try_lock(&self, request: &Request) -> Result<Option<Hold>> {
        let _update_guard = self.get_held_locks().update_mutex.lock().await;
        let pooled = match self.find_available_lock_session(None) {
            Some(_) => None,
            None => Some(self.borrow_connection().await?),
        };
        // A renewal task may have reconnected its session meanwhile.
        let session = self.find_available_lock_session(None);
        let connection = match (&session, pooled) {
            (Some(session), _) => session.connection(),
            (None, Some(pooled)) => pooled.into_lock_connection(),
            (None, None) => self.borrow_connection().await?.into_lock_connection(),
        };
        let has_key = session.as_ref().is_some_and(|session| session.has_key(request.name.key()));
        let acquire_kind = if has_key { AcquireKind::Another } else { AcquireKind::First };
        loop {
            if let Some(lease) =
                acquire_lease(&connection, session.as_deref(), request, acquire_kind).await?
            {
                match session {
                    Some(session) => {
                        session.add(lease.clone());
                        // The renewal task may have replaced the connection, without this lock.
                        if !Arc::ptr_eq(&connection, &session.connection()) {
                            session.connection().abort();
                        }
                    }
                    None => drop(self.open_session(connection, lease.clone())),
                }
                return Ok(Some(Hold::new(self.clone(), lease)));
            } else if reap_dead_holders(&connection, request).await?.is_some() {
                self.release_dedicated(connection);
                return Ok(None);
            }
        }
    }

    async fn wait_on(
        &self,
        connection: Arc<Connection>,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<Hold>> {
        let abort_guard = abort_on_drop(&connection);
        let waiter = Waiter::new(&connection, request);
        let outcome = waiter.wait(deadline).await?;
        if !matches!(outcome, Outcome::Done(())) {
            waiter.dequeue(None).await?;
        }
        DropGuard::dismiss(abort_guard);
        let rejection = match outcome {
            Outcome::Done(()) => {
                let (store, request) = (self.clone(), request.clone());
                let record = async move { store.record_lock_grant(connection, &request).await };
                return run_uninterrupted(record).await.map(Outcome::Done);
            }
            Outcome::Busy => Outcome::Busy,
            Outcome::Deadlock => Outcome::Deadlock,
        };
        self.release_dedicated(connection);
        Ok(rejection)
    }

    async fn record_lock_grant(
        &self,
        connection: Arc<Connection>,
        request: &Request,
    ) -> Result<Hold> {
        let lease = acquire_lease(&connection, None, request, AcquireKind::Granted).await?;
        let lease = lease.ok_or_else(build_lost_grant_error)?;
        let session = self.open_session(connection, lease.clone());
        let max_sessions = if self.pool.is_constrained() { 1 } else { MAX_SESSIONS };
        if lock_mutex(&self.get_held_locks().sessions).len() > max_sessions {
            let _update_guard = self.get_held_locks().update_mutex.lock().await;
            if let Some(target_session) = self.find_available_lock_session(Some(&session)) {
                target_session.adopt(session.evict(None).await);
                session.connection().abort();
                self.close_session(session).await;
            }
        }
        Ok(Hold::new(self.clone(), lease))
    }
}

pub(super) fn build_lost_grant_error() -> Error {
    Error::new(ErrorKind::Store, "the advisory lock was released before the grant was recorded")
}

async fn acquire_lease(
    connection: &Connection,
    session: Option<&Session>,
    request: &Request,
    acquire_kind: AcquireKind,
) -> Result<Option<Arc<Lease>>> {
    let max_idle =
        session.map_or(request.lease, |session| session.state().min_lease.min(request.lease));
    let acquisition = sql!(
        "select batchwarden.lease_acquire($1, $2, $3::integer, $4, $5::integer, $6, $7, $8, $9)",
        request.name.key(),
        request.name.as_str(),
        request.mode as i32,
        request.host,
        std::process::id(),
        if request.guarded { request.guardian_id.clone() } else { process::get_identity() },
        request.lease,
        format_idle_timeout(Some(max_idle)),
        <&str>::from(acquire_kind)
    );
    let send_time = Instant::now();
    // A failed commit leaves the advisory locks held; only closing the session releases them all.
    let holder: Option<i64> =
        call(connection, acquisition).await.inspect_err(|_| connection.abort())?;
    let Request { name, mode, lease, .. } = request;
    Ok(holder.map(|holder| Arc::new(Lease::new(holder, name.key(), *mode, *lease, send_time))))
}
