//! Converting a leased lock.
//!
//! The server prioritizes a conversion only in the session that holds the advisory locks. So a
//! blocking conversion waits in that session, after its other leases have moved to another.

use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use super::wait::{Waiter, abort_on_drop, build_lock_lost_error, decode_outcome};
use super::{Connection, Postgres, call, lease::Lease, run_uninterrupted, session::Session};
use crate::db::postgres::pool::Purpose;
use crate::lock::{Deadline, Mode, Outcome, Request};
use crate::runtime::sync::lock_mutex;
use crate::{Result, db::sql};

impl Postgres {
    pub(super) async fn convert(
        &self,
        lease: &Arc<Lease>,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<()>> {
        let (store, task_lease, mode) = (self.clone(), lease.clone(), request.mode);
        let outcome =
            run_uninterrupted(async move { store.try_convert(&task_lease, mode).await }).await?;
        if !matches!(outcome, Outcome::Busy) || deadline.is_expired() {
            return Ok(outcome);
        }
        let (store, task_lease) = (self.clone(), lease.clone());
        let BlockGuard(session) =
            &run_uninterrupted(async move { store.block_session(&task_lease).await }).await?;
        let (connection, max_idle) = (session.connection(), session.state().min_lease);
        let abort_guard = abort_on_drop(&connection);
        let converting_holder = Some(lease.holder);
        let waiter = Waiter { connection: &connection, request, converting_holder, max_idle };
        let outcome = waiter.wait(deadline).await?;
        waiter.dequeue(Some(max_idle)).await?;
        DropGuard::dismiss(abort_guard);
        if matches!(outcome, Outcome::Done(())) {
            let lease = lease.clone();
            run_uninterrupted(async move { confirm_mode(&connection, &lease, mode).await }).await?;
        }
        Ok(outcome)
    }

    async fn try_convert(&self, lease: &Lease, mode: Mode) -> Result<Outcome<()>> {
        let _update_guard = self.get_held_locks().update_mutex.lock().await;
        let connection = self.get_active_lease_session(lease)?.connection();
        let query = "select batchwarden.lease_convert($1, $2::integer, $3)";
        let convert = sql!(query, lease.holder, mode as i32, Duration::ZERO);
        let outcome =
            decode_outcome(call(&connection, convert).await.inspect_err(|_| connection.abort())?)?;
        if matches!(outcome, Outcome::Done(())) {
            confirm_mode(&connection, lease, mode).await?;
        }
        Ok(outcome)
    }

    /// Moves all leases but `lease` off its session, and marks that session as blocked.
    async fn block_session(&self, lease: &Lease) -> Result<BlockGuard> {
        let _update_guard = self.get_held_locks().update_mutex.lock().await;
        let session = self.get_active_lease_session(lease)?;
        if session.state().leases.len() > 1 {
            if let Some(other) = self.find_available_lock_session(Some(&session)) {
                other.adopt(session.evict(Some(lease.holder)).await);
            } else {
                let connection = Arc::new(self.acquire_dedicated().await?);
                let evicted = session.evict(Some(lease.holder)).await;
                self.open_session(connection, evicted[0].clone()).adopt(evicted);
            }
        }
        session.state().blocked = true;
        // Other statements cannot share it now, and lease renewals need a connection.
        session.connection().set_purpose(Purpose::Wait);
        Ok(BlockGuard(session))
    }

    fn get_active_lease_session(&self, lease: &Lease) -> Result<Arc<Session>> {
        let session = self.find_lease_session(lease).filter(|_| !lease.is_lost());
        session.ok_or_else(build_lock_lost_error)
    }
}

/// Records `mode`. On failure the session is closed, and the renewal task reacquires the advisory
/// locks for whichever mode the lease has.
async fn confirm_mode(connection: &Connection, lease: &Lease, mode: Mode) -> Result<()> {
    let confirm =
        sql!("select batchwarden.lease_converted($1, $2::integer)", lease.holder, mode as i32);
    match call(connection, confirm).await {
        Ok(Some(fence)) => {
            *lock_mutex(&lease.grant) = (mode, fence);
            Ok(())
        }
        failure => {
            // The lease may have either mode now, so neither can be relied on.
            lease.revoke();
            connection.abort();
            Err(failure.err().unwrap_or_else(build_lock_lost_error))
        }
    }
}

struct BlockGuard(Arc<Session>);

impl Drop for BlockGuard {
    fn drop(&mut self) {
        self.0.state().blocked = false;
        self.0.connection().set_purpose(Purpose::Lock);
        self.0.changed.notify_one();
    }
}
