//! A connection and the leases whose advisory locks it holds.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::{Connection, Postgres, call, format_array, lease::Lease, lease_renewer};
use crate::db::postgres::pool::Purpose;
use crate::db::sql;
use crate::runtime::sync::lock_mutex;

pub(super) struct Session {
    state: Mutex<State>,
    /// Notifies the renewal task of a state change.
    pub(super) changed: Notify,
}

pub(super) struct State {
    pub(super) connection: Arc<Connection>,
    /// By key and holder.
    pub(super) leases: BTreeMap<(i64, i64), Arc<Lease>>,
    /// The shortest lease ever added, which determines the renewal interval.
    pub(super) min_lease: Duration,
    /// Whether any lease may lack its advisory locks on this connection.
    pub(super) detached: bool,
    /// Whether a conversion is waiting on the connection.
    pub(super) blocked: bool,
    renewal_task: Option<JoinHandle<()>>,
}

impl Session {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock_mutex(&self.state)
    }

    pub(super) fn connection(&self) -> Arc<Connection> {
        self.state().connection.clone()
    }

    pub(super) fn add(&self, lease: Arc<Lease>) {
        let mut state = self.state();
        if lease.length < state.min_lease || state.connection.is_closed() {
            state.min_lease = state.min_lease.min(lease.length);
            self.changed.notify_one();
        }
        state.leases.insert((lease.key, lease.holder), lease);
    }

    /// Adds `leases`, whose advisory locks have yet to be reacquired.
    pub(super) fn adopt(&self, leases: impl IntoIterator<Item = Arc<Lease>>) {
        leases.into_iter().for_each(|lease| self.add(lease));
        self.state().detached = true;
        self.changed.notify_one();
    }

    pub(super) fn has_key(&self, key: i64) -> bool {
        self.state().leases.range((key, i64::MIN)..=(key, i64::MAX)).next().is_some()
    }

    /// Detaches and returns all leases but that of `retained_holder`, for another session to adopt.
    /// The lease rows keep the locks meanwhile.
    pub(super) async fn evict(&self, retained_holder: Option<i64>) -> Vec<Arc<Lease>> {
        let is_evicted = |_: &_, lease: &mut Arc<Lease>| Some(lease.holder) != retained_holder;
        let evicted: Vec<_> =
            self.state().leases.extract_if(.., is_evicted).map(|(_, lease)| lease).collect();
        let connection = self.connection();
        let holders = format_array(evicted.iter().map(|lease| lease.holder));
        let detach = sql!("select batchwarden.lease_detach($1::bigint[], true)", holders);
        if call::<()>(&connection, detach).await.is_err() {
            connection.abort();
        }
        evicted
    }
}

/// All methods but `find_lease_session` and `get_lock_connection` require `HeldLocks::update_mutex`.
impl Postgres {
    pub(super) fn open_session(
        &self,
        connection: Arc<Connection>,
        first: Arc<Lease>,
    ) -> Arc<Session> {
        connection.set_purpose(Purpose::Lock);
        let state = State {
            connection,
            min_lease: first.length,
            leases: BTreeMap::from([((first.key, first.holder), first)]),
            detached: false,
            blocked: false,
            renewal_task: None,
        };
        let session = Arc::new(Session { state: Mutex::new(state), changed: Notify::new() });
        session.state().renewal_task =
            Some(tokio::spawn(lease_renewer::run_renewal_loop(self.clone(), session.clone())));
        lock_mutex(&self.get_held_locks().sessions).push(session.clone());
        session
    }

    /// Returns a session other than `excluded` that can accept another lease.
    pub(super) fn find_available_lock_session(
        &self,
        excluded: Option<&Arc<Session>>,
    ) -> Option<Arc<Session>> {
        let is_free = |session: &&Arc<Session>| {
            let state = session.state();
            !state.blocked
                && !state.connection.is_closed()
                && excluded.is_none_or(|excluded| !Arc::ptr_eq(excluded, session))
        };
        lock_mutex(&self.get_held_locks().sessions).iter().find(is_free).cloned()
    }

    /// The connection of a session that is free to run a short statement.
    pub(crate) fn get_lock_connection(&self) -> Option<Arc<Connection>> {
        self.find_available_lock_session(None).map(|session| session.connection())
    }

    pub(super) fn find_lease_session(&self, lease: &Lease) -> Option<Arc<Session>> {
        let has_lease = |session: &&Arc<Session>| {
            session.state().leases.contains_key(&(lease.key, lease.holder))
        };
        lock_mutex(&self.get_held_locks().sessions).iter().find(has_lease).cloned()
    }

    /// Closes a session that has no leases, and returns its connection to the pool.
    pub(super) async fn close_session(&self, session: Arc<Session>) {
        lock_mutex(&self.get_held_locks().sessions).retain(|other| !Arc::ptr_eq(other, &session));
        let renewal_task = session.state().renewal_task.take();
        if let Some(renewal_task) = renewal_task {
            renewal_task.abort();
            let _ = renewal_task.await;
        }
        let connection = session.connection();
        drop(session);
        self.release_dedicated(connection);
    }
}
