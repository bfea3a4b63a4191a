//! The lock of a SQL job, acquired on the connection that executes the SQL.
//!
//! It has no lease: it lasts exactly as long as the session, even one that continues after its
//! client has died. In that session the job's own request for the name succeeds, and its release
//! does not release this lock.
//!
//! The session acquires only the advisory locks. The holder row is written through the pool, since
//! a session reset discards all cached plans, and replanning would cost more than the lock.

use std::mem::DropGuard;

use super::acquire::{AcquireKind, build_lost_grant_error};
use super::wait::{Waiter, abort_on_drop, reap_dead_holders};
use super::{Connection, Postgres, call};
use crate::Result;
use crate::db::postgres::work_session::clean_up_session;
use crate::db::{Store, sql};
use crate::lock::{
    Acquired, Deadline, Lock, Mode, Outcome, Request, Wait, await_with_deadlock_detection,
};

/// A holder id, and the pid of the backend that holds its advisory locks.
type Grant = (i64, i32);

/// Suffix for asynchronous commit of a holder row. A server crash ends the session, which
/// invalidates the row anyway.
const ASYNC_COMMIT: &str = "returning pg_catalog.set_config('synchronous_commit', 'off', true)";

impl Postgres {
    /// Acquires `lock` in `session`, and returns its holder id, which is also its fencing token.
    /// After an error, or if the future is dropped, the session is closed.
    pub(crate) async fn lock_run(
        &self,
        session: &Connection,
        lock: Lock,
        wait: Wait,
    ) -> Result<Acquired<i64>> {
        let (request, deadline) = (&lock.request?, wait.begin());
        let acquire = async {
            let abort_guard = abort_on_drop(session);
            let outcome = match self.try_lock_run_fast_path(session, request).await? {
                Some(holder) => Outcome::Done(holder),
                None => Box::pin(self.lock_run_queued(session, request, deadline)).await?,
            };
            DropGuard::dismiss(abort_guard);
            Ok(outcome)
        };
        let store = Store::Postgres(self.clone());
        let outcome = await_with_deadlock_detection(&store, request, acquire).await;
        let outcome = outcome.map_err(|error| {
            error.context(format_args!("cannot acquire the lock {}", request.name))
        })?;
        outcome.into_acquired(&store, &request.name).await
    }

    /// Releases the locks of `lock_run` in `session`, and resets it or, on failure, closes it.
    pub(crate) async fn release_run(&self, session: &Connection, holders: &[i64]) {
        clean_up_session(session, async {
            for holder in holders {
                let delete =
                    format!("delete from batchwarden.lock_holder where holder = $1 {ASYNC_COMMIT}");
                self.query(sql!(delete, holder)).await?;
            }
            session.discard_state().await
        })
        .await;
    }

    /// Fast path: mode X on a lock that has no holder row, live or stale.
    async fn try_lock_run_fast_path(
        &self,
        session: &Connection,
        request: &Request,
    ) -> Result<Option<i64>> {
        if request.mode != Mode::X {
            return Ok(None);
        }
        let key = request.name.key();
        let query = "select case when not pg_catalog.pg_is_in_recovery() and pg_catalog.pg_try_advisory_lock($1)
                         then batchwarden.runner_begin($1) end, pg_catalog.pg_backend_pid()";
        let (Some(holder), backend) = call(session, sql!(query, key)).await? else {
            return Ok(None);
        };
        let no_holder_condition = "not exists (select from batchwarden.lock_holder where key = $2)";
        if self.record_hold(session, request, (holder, backend), no_holder_condition).await? {
            return Ok(Some(holder));
        }
        let rollback = "select batchwarden.holder_end($2), pg_catalog.pg_advisory_unlock($1 + 5), pg_catalog.pg_advisory_unlock($1)";
        call::<bool>(session, sql!(rollback, key, holder)).await.map(|_| None)
    }

    async fn lock_run_queued(
        &self,
        session: &Connection,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<i64>> {
        let acquire = async |acquire_kind: AcquireKind| -> Result<Option<Grant>> {
            // The holders of a shared lock must share the runner's part too.
            let query = "select case when batchwarden.lease_take($1, $2::integer, $3) and batchwarden.lock_keep($1, $2::integer)
                             then case when $4 then batchwarden.runner_begin($1)
                                       when pg_catalog.pg_advisory_lock_shared($1 + 5) is not null
                                       then batchwarden.holder_begin() end end,
                        pg_catalog.pg_backend_pid(), pg_catalog.set_config('idle_session_timeout', '0', false)";
            let (key, mode) = (request.name.key(), request.mode as i32);
            let acquire =
                sql!(query, key, mode, <&str>::from(acquire_kind), request.mode == Mode::X);
            let (holder, backend, _): (Option<i64>, i32, String) = call(session, acquire).await?;
            Ok(holder.zip(Some(backend)))
        };
        session.use_internal_settings().await?;
        let mut grant = acquire(AcquireKind::First).await?;
        while grant.is_none() && reap_dead_holders(session, request).await?.is_none() {
            grant = acquire(AcquireKind::First).await?;
        }
        let waiter = Waiter::new(session, request);
        let outcome = match grant {
            Some(grant) => Outcome::Done(grant),
            None if deadline.is_expired() => Outcome::Busy,
            None => match waiter.wait(deadline).await? {
                Outcome::Done(()) => {
                    let grant = acquire(AcquireKind::Granted).await?;
                    Outcome::Done(grant.ok_or_else(build_lost_grant_error)?)
                }
                rejection => {
                    waiter.dequeue(None).await?;
                    rejection.map(|()| Grant::default())
                }
            },
        };
        session.use_role_settings().await?;
        if let Outcome::Done(grant) = outcome {
            self.record_hold(session, request, grant, "true").await?;
        }
        Ok(outcome.map(|(holder, _)| holder))
    }

    /// Inserts the holder row if the SQL `condition` is true.
    async fn record_hold(
        &self,
        session: &Connection,
        request: &Request,
        (holder, backend): Grant,
        condition: &str,
    ) -> Result<bool> {
        let insert = format!(
            "insert into batchwarden.lock_holder
                 (holder, key, name, mode, host, pid, backend_pid, backend_name, backend_role, since, attached_at)
             select $1, $2, $3, $4, $5, $6, $7, $8, pg_catalog.to_regrole(pg_catalog.quote_ident(session_user)),
                    batchwarden.now(), batchwarden.now()
             where {condition} {ASYNC_COMMIT}"
        );
        let Request { name, mode, host, .. } = request;
        let (pid, tag) = (std::process::id(), self.get_session_tag(session));
        let insert =
            sql!(insert, holder, name.key(), name.as_str(), *mode as i32, host, pid, backend, tag);
        Ok(self.query(insert).await?.changed > 0)
    }
}
