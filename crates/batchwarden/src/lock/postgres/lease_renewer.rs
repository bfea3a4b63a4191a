//! The task that renews a session's leases, and moves them to a new connection after a disconnect.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, sleep_until, timeout};

use super::lease::Lease;
use super::session::Session;
use super::{Connection, Postgres, RESPONSE_TIMEOUT, call, format_array, format_idle_timeout};
use crate::Result;
use crate::db::{Reply, Statement, sql};

const MIN_ATTACH_DELAY: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RECONNECT_INTERVAL: Duration = Duration::from_secs(2);

pub(super) async fn run_renewal_loop(store: Postgres, session: Arc<Session>) {
    let mut attach_delay = Duration::ZERO;
    loop {
        let leases = list_active_leases(&session).into_iter();
        let Some(due) = leases.map(|lease| lease.get_renewal_time()).min() else {
            // All leases are lost. Closing the connection releases their advisory locks, and
            // prevents new leases on this session.
            session.connection().abort();
            session.changed.notified().await;
            continue;
        };
        let (connection, min_lease, detached) = {
            let state = session.state();
            (state.connection.clone(), state.min_lease, state.detached && !state.blocked)
        };
        // Bound the sleep, so that a lease added later is renewed in time.
        let due = due.min(Instant::now() + min_lease / 8);
        tokio::select! {
            () = sleep_until(due.into()) => {}
            () = connection.closed() => {}
            () = sleep(attach_delay), if detached => {}
            () = session.changed.notified() => {
                attach_delay = Duration::ZERO;
                continue;
            }
        }
        attach_delay = (attach_delay * 2).clamp(MIN_ATTACH_DELAY, min_lease);

        // A slow response is still accepted until a replacement connection is open.
        let response_timeout = RESPONSE_TIMEOUT.min(min_lease / 4);
        let failed = tokio_util::sync::CancellationToken::new();
        let renewal = async {
            refresh_session(&store, &session).await.inspect_err(|error| {
                tracing::debug!(%error, "cannot renew the leases of a lock session");
                failed.cancel();
            })
        };
        let replacement = async {
            let _ = timeout(response_timeout, failed.cancelled()).await;
            reconnect(&store, &session, min_lease).await
        };
        let new_connection = tokio::select! {
            Ok(()) = renewal => continue,
            new_connection = replacement => new_connection,
        };
        connection.abort();
        let Some(new_connection) = new_connection else { continue };
        let switch_timeout = response_timeout.max(Duration::from_secs(1));
        match timeout(switch_timeout, switch_connection(new_connection, &session)).await {
            Ok(Ok(())) => attach_delay = Duration::ZERO,
            _ => sleep(MAX_RETRY_DELAY.min(min_lease / 16)).await,
        }
    }
}

fn list_active_leases(session: &Session) -> Vec<Arc<Lease>> {
    session.state().leases.values().filter(|lease| !lease.is_lost()).cloned().collect()
}

/// Renews all leases in one statement, then reacquires any missing advisory locks.
async fn refresh_session(store: &Postgres, session: &Session) -> Result<()> {
    let (connection, blocked) = {
        let state = session.state();
        (state.connection.clone(), state.blocked)
    };
    if blocked && !connection.is_closed() {
        return renew_leases(session, |renewal| store.query(renewal)).await;
    }
    renew_leases(session, |renewal| connection.run(renewal)).await?;
    // Attaching can be deferred, and must not interleave with the steps of a conversion.
    let Ok(_update_guard) = store.get_held_locks().update_mutex.try_lock() else { return Ok(()) };
    let (min_lease, detached) = {
        let mut state = session.state();
        (state.min_lease, !state.blocked && std::mem::take(&mut state.detached))
    };
    if detached {
        let query = "select batchwarden.lease_attach($1::bigint[]), pg_catalog.set_config('idle_session_timeout', $2, false)";
        let holders = format_array(list_active_leases(session).iter().map(|lease| lease.holder));
        let attach = sql!(query, holders, format_idle_timeout(Some(min_lease)));
        let is_attached: bool = call(&connection, attach).await?;
        session.state().detached |= !is_attached;
    }
    Ok(())
}

async fn renew_leases<F: Future<Output = Result<Reply>>>(
    session: &Session,
    send: impl FnOnce(Statement) -> F,
) -> Result<()> {
    let (leases, start) = (list_active_leases(session), Instant::now());
    // While this session holds the advisory locks no other had the lock, even after a clock jump.
    let renewal = sql!(
        "update batchwarden.lock_holder set expires_at = pg_catalog.clock_timestamp() + lease
         where holder = any ($1::bigint[])
           and (expires_at > pg_catalog.clock_timestamp() or backend_pid = pg_catalog.pg_backend_pid())
         returning holder",
        format_array(leases.iter().map(|lease| lease.holder))
    );
    let renewed: HashSet<i64> = send(renewal).await?.rows()?.into_iter().collect();
    for lease in leases {
        if renewed.contains(&lease.holder) { lease.record_renewal(start) } else { lease.revoke() }
    }
    Ok(())
}

/// Reconnects while any lease is active. Attempts are staggered and concurrent, so a hung one does
/// not delay the next and a slow one is not canceled.
async fn reconnect(store: &Postgres, session: &Session, min_lease: Duration) -> Option<Connection> {
    let reconnect_interval = MAX_RECONNECT_INTERVAL.min(min_lease / 16);
    let mut attempts = FuturesUnordered::new();
    let mut next_attempt_time = Instant::now();
    while session.state().leases.values().any(|lease| !lease.is_lost()) {
        tokio::select! {
            () = sleep_until(next_attempt_time.into()) => {
                attempts.push(timeout(RESPONSE_TIMEOUT, store.open_lock_replacement()));
                next_attempt_time = Instant::now() + reconnect_interval;
            }
            Some(attempt) = attempts.next() => match attempt {
                Ok(Ok(connection)) => return Some(connection),
                _ => next_attempt_time = next_attempt_time.min(Instant::now() + MAX_RETRY_DELAY),
            },
        }
    }
    None
}

async fn switch_connection(new_connection: Connection, session: &Session) -> Result<()> {
    let holders = format_array(session.state().leases.values().map(|lease| lease.holder));
    let detach = sql!("select batchwarden.lease_detach($1::bigint[], false)", holders);
    call::<()>(&new_connection, detach).await?;
    let mut state = session.state();
    state.connection = Arc::new(new_connection);
    state.detached = true;
    Ok(())
}
