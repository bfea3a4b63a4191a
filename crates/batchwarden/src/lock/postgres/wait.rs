//! Waiting for advisory locks on a connection.

use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_postgres::AsyncMessage;

use super::{Connection, call, format_array, format_idle_timeout, process, run_with_timeout};
use crate::lock::{Deadline, Outcome, Request};
use crate::{Error, ErrorKind, Result, db::sql};

/// The result of `lock_take` when a lease without advisory locks blocks the request.
const LEASED: i64 = -1;

pub(super) struct Waiter<'a> {
    pub(super) connection: &'a Connection,
    pub(super) request: &'a Request,
    /// The holder id, if this wait is a conversion.
    pub(super) converting_holder: Option<i64>,
    /// The session's idle timeout, during the wait and after the grant.
    pub(super) max_idle: Duration,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(connection: &'a Connection, request: &'a Request) -> Self {
        Self { connection, request, converting_holder: None, max_idle: request.lease }
    }

    /// Enqueues the request and waits. The session is listed as a waiter until `lease_unqueue`.
    pub(super) async fn wait(&self, deadline: Deadline) -> Result<Outcome<()>> {
        let Self { connection, request, .. } = *self;
        let (key, mode) = (request.name.key(), request.mode as i32);
        let query = "select batchwarden.lease_queue($1, $2, $3::integer, $4, $5::integer, $6, $7::bigint[], $8)";
        let (name, pid, holder) =
            (request.name.as_str(), std::process::id(), self.converting_holder);
        let within = format_array(request.within.iter().copied());
        let idle_timeout = format_idle_timeout(Some(self.max_idle));
        let enqueue = sql!(query, key, name, mode, request.host, pid, holder, within, idle_timeout);
        call::<()>(connection, enqueue).await?;
        let (lock_query, target_id) = match self.converting_holder {
            Some(holder) => ("select batchwarden.lease_convert($1, $2::integer, $3)", holder),
            None => ("select batchwarden.lock_take($1, $2::integer, $3, p_poll => false)", key),
        };
        let mut changes: Option<Arc<Notify>> = None;
        loop {
            let remaining = deadline.remaining();
            let statement = sql!(lock_query, target_id, mode, remaining);
            let result: i64 =
                run_with_timeout(connection, statement, remaining).await?.decode_one()?;
            if result != LEASED {
                return decode_outcome(result);
            }
            let Some(lease_ttl) = reap_dead_holders(connection, request).await? else {
                continue;
            };
            match &changes {
                _ if deadline.is_expired() => return Ok(Outcome::Busy),
                // The lease may have ended before `LISTEN`, so retry before waiting.
                None => changes = Some(self.listen().await?),
                Some(changes) => {
                    let max_wait = lease_ttl.min(deadline.remaining()).min(self.max_idle / 2);
                    let _ = tokio::time::timeout(max_wait, changes.notified()).await;
                }
            }
        }
    }

    async fn listen(&self) -> Result<Arc<Notify>> {
        let changes = Arc::new(Notify::new());
        let (notifier, key) = (changes.clone(), self.request.name.key().to_string());
        self.connection.listen(move |message| {
            if matches!(message, AsyncMessage::Notification(notification) if notification.payload() == key) {
                notifier.notify_one();
            }
        });
        self.connection.execute_script("listen batchwarden_lock").await?;
        Ok(changes)
    }

    /// Dequeues the request, and sets the session's idle timeout to `max_idle`.
    pub(super) async fn dequeue(&self, max_idle: Option<Duration>) -> Result<()> {
        let query = "select batchwarden.lease_unqueue($1, $2::integer), pg_catalog.set_config('idle_session_timeout', $3, false)";
        let (key, mode) = (self.request.name.key(), self.request.mode as i32);
        call(self.connection, sql!(query, key, mode, format_idle_timeout(max_idle))).await
    }
}

pub(super) fn decode_outcome(result: i64) -> Result<Outcome<()>> {
    match result {
        0 => Ok(Outcome::Done(())),
        1 | LEASED => Ok(Outcome::Busy),
        2 => Ok(Outcome::Deadlock),
        _ => Err(build_lock_lost_error()),
    }
}

pub(super) fn build_lock_lost_error() -> Error {
    Error::new(ErrorKind::LockLost, "the lock is no longer held")
}

/// Releases the leases on this lock whose holders are dead processes on this host. If there were
/// none, returns the time until the next lease expires. The end of a SQL job's session sends no
/// notification, so its lock is polled every 20 ms.
pub(super) async fn reap_dead_holders(
    connection: &Connection,
    request: &Request,
) -> Result<Option<Duration>> {
    let query = "select holder, pid, case when host = $2 then process end,
                coalesce(pg_catalog.date_part('epoch', expires_at - pg_catalog.clock_timestamp()), 0.02)
         from batchwarden.lock_holder
         where key = $1 and (lease is null or expires_at > pg_catalog.clock_timestamp())";
    let statement = sql!(query, request.name.key(), request.host);
    let leases: Vec<(i64, i32, Option<String>, f64)> =
        run_with_timeout(connection, statement, Duration::ZERO).await?.rows()?;
    let min_remaining = leases.iter().map(|lease| Duration::from_secs_f64(lease.3.max(0.0))).min();
    let mut remaining = Some(min_remaining.unwrap_or_default());
    for (holder, pid, identity, _) in leases {
        if identity.is_some_and(|identity| process::is_dead(pid, &identity)) {
            call::<()>(connection, sql!("select batchwarden.lease_release($1)", holder)).await?;
            remaining = None;
        }
    }
    Ok(remaining)
}

/// Aborts the connection on drop if its wait was canceled, which releases any lock it was granted.
pub(super) fn abort_on_drop(connection: &Connection) -> DropGuard<&Connection, fn(&Connection)> {
    DropGuard::new(connection, |connection| {
        // Without the cancel request, the server would detect the disconnect only after a delay.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let canceller = connection.canceller();
            runtime.spawn(async move { canceller.cancel().await });
        }
        connection.abort();
    })
}
