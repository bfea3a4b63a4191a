//! Opening connections, and handling the server's connection limit.

use std::time::{Duration, Instant};

use batchwarden_conninfo::ConnInfo;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::budget::{Permit, Purpose};
use super::{ACQUIRE_TIMEOUT, capacity::Capacity, log_wait, policy::Profile, state::LOGIN_BACKOFF};
use crate::db::error_code::TOO_MANY_CONNECTIONS;
use crate::db::postgres::{Connection, Postgres, RESPONSE_TIMEOUT, pooler};
use crate::runtime::backoff::retry_while;
use crate::{Error, ErrorKind, Result};

/// The login timeout behind a pooler, which when full accepts a client but blocks its first query.
const POOLER_TIMEOUT: Duration = Duration::from_secs(1);

/// `POOLER_TIMEOUT` grows by this multiple of the first login's duration, to allow for latency.
const LOGIN_DURATION_FACTOR: u32 = 4;

/// The server counts a closed connection until its backend has exited.
const BACKEND_EXIT_DELAY: Duration = Duration::from_millis(10);

/// `None` if the server had no connection available.
pub(super) type LoginResult = Result<Option<Connection>>;

pub(super) struct Login {
    pub(super) permit: Permit,
    pub(super) purpose: Purpose,
    pub(super) profile: Profile,
    pub(super) is_essential: bool,
    /// Whether an idle connection has just been closed for this one.
    pub(super) is_replacement: bool,
}

/// Opens a handle's first connection. Also returns whether it uses a pooler, and its login time.
pub(crate) async fn connect_first(info: &ConnInfo) -> Result<(Connection, bool, Duration)> {
    let log_in = || async {
        let started_at = Instant::now();
        let connection = Connection::log_in(info).await?;
        let login_duration = started_at.elapsed();
        let behind_pooler = pooler::require_session(&connection, info).await?;
        Ok((connection.with_internal_settings().await?, behind_pooler, login_duration))
    };
    retry_while(LOGIN_BACKOFF, log_in, |error, timer| {
        let should_retry = error.is_server_full() && timer.started_at.elapsed() < ACQUIRE_TIMEOUT;
        if should_retry {
            log_wait(timer.started_at.elapsed(), error);
        }
        should_retry
    })
    .await
}

impl Postgres {
    /// Logs in on a separate task. If the request is served or dropped meanwhile, the connection
    /// becomes idle: canceling the login instead would keep a busy pool from ever growing.
    pub(super) fn spawn_login(&self, login: Login) -> oneshot::Receiver<LoginResult> {
        let (store, purpose, profile) = (self.clone(), login.purpose, login.profile);
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(async move {
            let outcome = timeout(RESPONSE_TIMEOUT, store.log_in(login)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(store.create_timeout_error()));
            store.pool.lock_state().record_login_end(purpose);
            if let Err(Ok(Some(connection))) = sender.send(outcome) {
                store.pool.release(connection, profile);
            }
            store.pool.budget.changed.notify_waiters();
        });
        receiver
    }

    async fn log_in(&self, login: Login) -> LoginResult {
        // A pooler's idle server connections would count as used, and its own size is the limit.
        let must_preserve_reserve = !login.is_essential && !self.behind_pooler;
        if login.is_replacement {
            sleep(BACKEND_EXIT_DELAY).await;
        } else if must_preserve_reserve && self.pool.lock_state().get_headroom() <= 0 {
            let capacity = self.read_capacity_if_idle().await;
            if capacity.is_some_and(|capacity| !self.check_headroom(&capacity, 1)) {
                return Ok(None);
            }
        }
        let open = async {
            match login.profile {
                Profile::Job => self.open_work_session().await,
                _ => Connection::open(&self.pool.info).await,
            }
        };
        // The first bookkeeping connection keeps its position in the pooler's queue.
        let may_queue = login.is_essential && login.purpose == Purpose::Bookkeeping;
        let pooler_timeout = POOLER_TIMEOUT + self.pool.login_duration * LOGIN_DURATION_FACTOR;
        let outcome = match self.behind_pooler && !may_queue {
            false => open.await,
            true => timeout(pooler_timeout, open).await.unwrap_or_else(|_| {
                let message = format!("the pooler at {self} has no free server connection");
                Err(Error::new(ErrorKind::Unreachable, message).with_code(TOO_MANY_CONNECTIONS))
            }),
        };
        let connection = match outcome {
            Err(error) if error.is_server_full() => {
                self.pool.lock_state().record_refusal(&error);
                return Ok(None);
            }
            outcome => outcome?.with_permit(login.permit),
        };
        // Other processes may have seen the same headroom, so only this check is conclusive.
        let is_admitted =
            !must_preserve_reserve || self.check_headroom(&Capacity::read(&connection).await, 0);
        Ok(is_admitted.then_some(connection))
    }

    /// Records `capacity`. Returns whether `new_count` more connections leave the reserve unused.
    fn check_headroom(&self, capacity: &Capacity, new_count: i64) -> bool {
        let (headroom, mut state) = (capacity.get_headroom(), self.pool.lock_state());
        state.record_headroom(headroom);
        if headroom < new_count {
            state.reserve_hits.record_failure();
        }
        headroom >= new_count
    }

    pub(super) async fn read_capacity_if_idle(&self) -> Option<Capacity> {
        let connection = self.pool.lock_state().take_idle(Profile::Standard)?;
        let capacity = timeout(RESPONSE_TIMEOUT, Capacity::read(&connection)).await.ok();
        self.pool.release(connection, Profile::Standard);
        capacity
    }

    /// Replaces a lock session's failed connection. Lease renewal is urgent, so the pool's limits
    /// do not apply. Idle connections, which may have failed too, are not used.
    pub(crate) async fn open_lock_replacement(&self) -> Result<Connection> {
        let outcome = Connection::open(&self.pool.info).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_server_full()) {
            let mut state = self.pool.lock_state();
            drop(state.take_all_idle());
            state.record_refusal(error);
        }
        Ok(outcome?.with_permit(self.pool.budget.issue_permit(Purpose::Lock)))
    }
}
