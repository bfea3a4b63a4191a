//! Executes the policy's steps until a request has a connection.

use std::future::pending;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::login::{Login, LoginResult};
use super::policy::{Profile, Request, Step};
use super::{budget::Purpose, log_wait};
use crate::db::error_code::TOO_MANY_CONNECTIONS;
use crate::db::postgres::{Connection, Postgres};
use crate::{Error, ErrorKind, Result};

/// How often a waiting request evaluates the rules that depend on time.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A request's behavior when no connection is available within the limits.
#[derive(Clone, Copy)]
pub(super) enum OnExhaustion<'a> {
    /// Returns `None`.
    Return,
    /// Waits, but fails after this long if the connection is essential.
    FailAfter(Duration),
    /// Waits, unless a connection limit is below the minimum of the named operation.
    Wait(&'a str),
}

#[expect(clippy::large_enum_variant, reason = "returned once and unwrapped at once")]
enum Progress {
    Acquired(Connection),
    /// A login, and whether its connection is for the request itself.
    LoggingIn(oneshot::Receiver<LoginResult>, bool),
    Waiting,
    Exhausted {
        is_essential: bool,
    },
}

impl Postgres {
    /// Acquires a connection. Returns `None` only with [`OnExhaustion::Return`], or for bookkeeping
    /// that can share a lock session.
    pub(super) async fn acquire(
        &self,
        request: Request,
        on_exhaustion: OnExhaustion<'_>,
    ) -> Result<Option<Connection>> {
        let requested_at = Instant::now();
        loop {
            // Only the first in a queue is woken, however many requests wait.
            let queue_guard = match self.pool.get_queue(&request) {
                Some(queue) => Some(queue.lock().await),
                None => None,
            };
            let (head_since, mut is_first_attempt) = (Instant::now(), true);
            let (receiver, is_for_request) = loop {
                let changed = self.pool.budget.changed.notified();
                match self.start_step(&request, head_since.elapsed()) {
                    Progress::Acquired(connection) => return Ok(Some(connection)),
                    Progress::LoggingIn(receiver, is_for_request) => {
                        break (receiver, is_for_request);
                    }
                    Progress::Waiting => {
                        if is_first_attempt && request.purpose == Purpose::Bookkeeping {
                            self.pool.lock_state().record_contention();
                        }
                    }
                    Progress::Exhausted { is_essential } => {
                        if matches!(on_exhaustion, OnExhaustion::Return)
                            || (request.purpose == Purpose::Bookkeeping && !is_essential)
                        {
                            return Ok(None);
                        } else if is_essential {
                            let wait_time = requested_at.elapsed();
                            Box::pin(self.handle_starvation(on_exhaustion, wait_time)).await?;
                        }
                    }
                }
                is_first_attempt = false;
                tokio::select! { () = changed => {}, () = sleep(POLL_INTERVAL) => {} }
            };
            drop(queue_guard);
            let outcome = tokio::select! {
                biased;
                outcome = receiver => outcome.map_err(|_| self.create_timeout_error())??,
                connection = self.wait_for_idle(&request, is_for_request) => Some(connection),
            };
            match outcome {
                Some(connection) if is_for_request => return Ok(Some(connection)),
                Some(connection) => self.pool.release(connection, Profile::Standard),
                None => {}
            }
        }
    }

    fn start_step(&self, request: &Request, wait_time: Duration) -> Progress {
        let mut state = self.pool.lock_state();
        match self.pool.choose_step(&mut state, request, wait_time) {
            Step::Reuse => {
                let connection =
                    state.take_idle(request.profile).expect("the snapshot had an idle connection");
                connection.set_purpose(request.purpose);
                Progress::Acquired(connection)
            }
            Step::Open { purpose, is_essential, eviction } => {
                eviction.into_iter().for_each(|eviction| state.evict_idle(eviction));
                state.record_login_start(purpose);
                let is_for_request = purpose == request.purpose;
                let login = Login {
                    permit: self.pool.budget.issue_permit(purpose),
                    purpose,
                    profile: if is_for_request { request.profile } else { Profile::Standard },
                    is_essential,
                    is_replacement: eviction.is_some(),
                };
                drop(state);
                Progress::LoggingIn(self.spawn_login(login), is_for_request)
            }
            Step::Wait => Progress::Waiting,
            Step::Exhausted { is_essential } => {
                if request.purpose == Purpose::Work && !request.is_optional() {
                    state.work_blocked_at = Some(Instant::now());
                }
                Progress::Exhausted { is_essential }
            }
        }
    }

    /// Takes a connection that becomes idle while the request's own login is in progress.
    async fn wait_for_idle(&self, request: &Request, is_for_request: bool) -> Connection {
        if !is_for_request || request.is_optional() {
            return pending().await;
        }
        loop {
            let changed = self.pool.budget.changed.notified();
            {
                let mut state = self.pool.lock_state();
                if self.pool.choose_step(&mut state, request, Duration::ZERO) == Step::Reuse
                    && let Some(connection) = state.take_idle(request.profile)
                {
                    connection.set_purpose(request.purpose);
                    return connection;
                }
            }
            changed.await;
        }
    }

    /// Fails if a request for an essential connection must stop waiting; otherwise logs the wait.
    pub(super) async fn handle_starvation(
        &self,
        on_exhaustion: OnExhaustion<'_>,
        wait_time: Duration,
    ) -> Result<()> {
        let is_unchecked = std::mem::take(&mut self.pool.lock_state().is_refusal_unchecked);
        if let OnExhaustion::Wait(operation) = on_exhaustion
            && is_unchecked
            && let Some(capacity) = self.read_capacity_if_idle().await
        {
            capacity.check_minimum(operation, super::MIN_CONNECTIONS)?;
        }
        let mut state = self.pool.lock_state();
        state.close_if_unused(self.pool.budget.get_counts());
        let reason = match state.max_connections.filter(|_| !state.refusals.is_active()) {
            Some(maximum) => format!("all {maximum} that `max_connections` allows are in use"),
            None => state.refusal_message.clone(),
        };
        if matches!(on_exhaustion, OnExhaustion::FailAfter(timeout) if wait_time >= timeout) {
            let message = format!("no connection is available: {reason}");
            return Err(Error::new(ErrorKind::Unreachable, message).with_code(TOO_MANY_CONNECTIONS));
        }
        drop(state);
        log_wait(wait_time, &reason);
        Ok(())
    }
}
