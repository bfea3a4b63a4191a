//! Running a job's SQL on a PostgreSQL database other than the store.
//!
//! The job's lock is in the store, so it can end before a statement does: when this process dies, or
//! the connection breaks. The session therefore also holds an advisory lock on its own server, for
//! which the next attempt or run waits.

use std::time::Duration;

use batchwarden_conninfo::ConnInfo;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use tokio_postgres::AsyncMessage;

use super::execution::Execution;
use crate::db::postgres::Connection;
use crate::db::postgres::work_session::CLEANUP_TIMEOUT;
use crate::db::sql;
use crate::run::{AttemptOutcome, Run, Sql, Work};
use crate::{Error, ErrorKind, Result};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A session that has just closed may hold the lock for a moment, so only a longer wait is logged.
const SILENT_POLL_COUNT: u32 = 5;

pub(crate) struct ExternalStatement {
    info: ConnInfo,
    sql: Sql,
    /// The two keys of the advisory lock. Neither is negative, so each equals its oid in `pg_locks`.
    lock_keys: [i32; 2],
}

impl ExternalStatement {
    /// `scope` is the host for a per-host job, else empty.
    pub(crate) fn new(info: ConnInfo, sql: Sql, job: &str, scope: &str) -> Self {
        let digest = Sha256::digest(format!("batchwarden\0{job}\0{scope}"));
        let build_key = |bytes: &[u8]| {
            bytes.iter().fold(0, |key: i32, &byte| key << 8 | i32::from(byte)) & i32::MAX
        };
        let lock_keys = [build_key(&digest[..4]), build_key(&digest[4..8])];
        Self { info: info.application_name_or("batchwarden"), sql, lock_keys }
    }

    /// Opens a session and acquires the advisory lock. Returns the session and its backend pid.
    async fn open_session(&self, run: &Run) -> Result<(Connection, i64)> {
        let session = Connection::open_external(&self.info).await?;
        let [class, object] = self.lock_keys;
        let try_lock = "select pg_catalog.pg_try_advisory_lock($1::int, $2::int)";
        let mut poll_count = 0;
        while !session.run(sql!(try_lock, class, object)).await?.decode_one::<bool>()? {
            poll_count += 1;
            if poll_count == SILENT_POLL_COUNT {
                let message = "waiting for an earlier session of this job on the database to end";
                self.sql.emit_notice(run, &format!("batchwarden: {message}\n"));
            }
            sleep(LOCK_POLL_INTERVAL).await;
        }
        let (sql, notice_run) = (self.sql.clone(), run.clone());
        session.listen(move |message| {
            if let AsyncMessage::Notice(notice) = message {
                let line = format!("{}: {}\n", notice.severity(), notice.message());
                sql.emit_notice(&notice_run, &line);
            }
        });
        let backend = Execution { session: &session, sql: &self.sql }.apply_settings(run).await?;
        Ok((session, backend))
    }

    /// Terminates `backend` from another session, if it still holds the advisory lock.
    async fn terminate_backend(&self, backend: i64) {
        let query = "select pg_catalog.pg_terminate_backend(pid, 5000) from pg_catalog.pg_locks
            where locktype = 'advisory' and pid = $1 and classid::bigint = $2 and objid::bigint = $3";
        let [class, object] = self.lock_keys;
        let terminate = async {
            let session = Connection::open_external(&self.info).await?;
            session.run(sql!(query, backend, class, object)).await?;
            session.close().await;
            Ok::<_, Error>(())
        };
        let _ = timeout(CLEANUP_TIMEOUT * 2, terminate).await;
    }
}

impl Work for ExternalStatement {
    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        let (session, backend) = tokio::select! {
            biased;
            stop = run.stopping() => return AttemptOutcome::stopped(stop),
            opened = self.open_session(run) => match opened {
                Ok(opened) => opened,
                Err(error) => return AttemptOutcome::failed(&error),
            },
        };
        let execution = Execution { session: &session, sql: &self.sql };
        let result = tokio::select! {
            biased;
            result = execution.send_all(run) => result,
            () = execution.cancel_on_stop(run) => {
                session.abort();
                Err(Error::new(ErrorKind::Unreachable, "the job's session was terminated"))
            }
        };
        let outcome = match execution.end_transaction(result).await {
            Ok(row_count) => execution.build_success(run, row_count),
            Err(error) => execution.build_failure(run, &error),
        };
        match session.is_closed() {
            true => self.terminate_backend(backend).await,
            false => session.close().await,
        }
        outcome
    }
}
