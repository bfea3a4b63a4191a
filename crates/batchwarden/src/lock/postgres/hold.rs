//! A held leased lock and its release.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::lease::Lease;
use super::{Postgres, acquire::RETRY_DELAY, call, format_idle_timeout, run_uninterrupted};
use crate::db::{Store, sql};
use crate::lock::{Deadline, Mode, Outcome, Request};
use crate::runtime::backoff::{Backoff, retry_while};
use crate::runtime::sync::lock_mutex;
use crate::{ErrorKind, Result};

pub(crate) struct Hold {
    store: Postgres,
    lease: Arc<Lease>,
    /// The runtime on which a drop releases the lock. `None` after the release.
    runtime: Option<Handle>,
}

impl Hold {
    pub(super) fn new(store: Postgres, lease: Arc<Lease>) -> Self {
        Self { store, lease, runtime: Some(Handle::current()) }
    }

    pub(crate) async fn convert(
        &mut self,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<()>> {
        self.store.convert(&self.lease, request, deadline).await
    }

    pub(crate) async fn release(mut self) -> Result<()> {
        self.runtime = None;
        run_uninterrupted(release(self.store.clone(), self.lease.clone())).await
    }

    pub(crate) fn grant(&self) -> (Mode, i64) {
        *lock_mutex(&self.lease.grant)
    }

    pub(crate) fn holder(&self) -> i64 {
        self.lease.holder
    }

    pub(crate) async fn lost(&self) {
        self.lease.lost().await;
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lease.is_lost()
    }

    pub(crate) fn deadline(&self) -> watch::Receiver<Option<Instant>> {
        self.lease.deadline.subscribe()
    }

    pub(crate) fn duplicate_liveness_fd(&self) -> Result<Option<OwnedFd>> {
        Ok(None)
    }

    pub(crate) fn store(&self) -> Store {
        Store::Postgres(match self.store.find_lease_session(&self.lease) {
            Some(session) => self.store.with_session(session.connection()),
            None => self.store.clone(),
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.spawn(release(self.store.clone(), self.lease.clone()));
        }
    }
}

async fn release(store: Postgres, lease: Arc<Lease>) -> Result<()> {
    match release_on_session(&store, &lease).await {
        Err(error) if error.kind() == ErrorKind::Unreachable => {}
        outcome => return outcome,
    }
    let backoff = Backoff::new(RETRY_DELAY, RETRY_DELAY).jitter_percent(0);
    let release_once = || store.release_holder(lease.holder);
    let release_via_pool =
        retry_while(backoff, release_once, |error, _| error.kind() == ErrorKind::Unreachable);
    // After the lease has expired, the lock is free without a release.
    tokio::time::timeout_at(lease.get_expiry().into(), release_via_pool).await.unwrap_or(Ok(()))
}

async fn release_on_session(store: &Postgres, lease: &Lease) -> Result<()> {
    let _update_guard = store.get_held_locks().update_mutex.lock().await;
    let Some(session) = store.find_lease_session(lease) else { return Ok(()) };
    let (connection, max_idle) = {
        let state = session.state();
        (state.connection.clone(), (state.leases.len() > 1).then_some(state.min_lease))
    };
    let query = "select batchwarden.lease_release($1, $2)";
    let release = sql!(query, lease.holder, format_idle_timeout(max_idle));
    let outcome = call(&connection, release).await.inspect_err(|_| connection.abort());
    session.state().leases.remove(&(lease.key, lease.holder));
    if max_idle.is_none() {
        drop(connection);
        store.close_session(session).await;
    }
    outcome
}
