//! Running a job's SQL in a dedicated session.

mod execution;
pub(super) mod external;
pub(crate) mod logging;

use std::sync::Arc;

use bytes::BytesMut;
use tokio::time::timeout;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, SimpleQueryMessage};

use self::execution::Execution;
use self::logging::CallLog;
use super::{AttemptOutcome, Run, Sql, Status, Work};
use crate::db::postgres::work_session::CLEANUP_TIMEOUT;
use crate::db::postgres::{Connection, Postgres};
use crate::db::{error_code, sql};
use crate::{BoxError, Error, ErrorKind, Result};

pub(crate) struct Statement {
    store: Postgres,
    session: Arc<Connection>,
    sql: Sql,
    calls: Arc<CallLog>,
}

impl Statement {
    pub(crate) fn new(store: &Postgres, session: &Arc<Connection>, sql: Sql) -> Self {
        Self { store: store.clone(), session: session.clone(), sql, calls: Arc::default() }
    }

    fn get_execution(&self) -> Execution<'_> {
        Execution { session: &self.session, sql: &self.sql }
    }

    /// Routes the session's notices to `run`, applies its settings, and returns the backend pid.
    async fn configure_session(&self, run: &Run) -> Result<i64> {
        let (sql, calls, notice_run) = (self.sql.clone(), self.calls.clone(), run.clone());
        self.session.listen(move |message| {
            if let AsyncMessage::Notice(notice) = message
                && !calls.handle_notice(&notice_run, &notice)
            {
                let line = format!("{}: {}\n", notice.severity(), notice.message());
                sql.emit_notice(&notice_run, &line);
            }
        });
        self.get_execution().apply_settings(run).await
    }

    /// Whether every `finish_success` of the run itself was rolled back. False if the SQL has reset
    /// the session's settings, which erases the evidence.
    async fn is_success_rolled_back(&self) -> Result<bool> {
        let probe = "select where pg_catalog.current_setting('batchwarden.run_id', true) not in
            ('', coalesce(pg_catalog.current_setting('batchwarden.succeeded_run_id', true), ''))";
        let replies = self.session.client().simple_query(probe).await?;
        Ok(replies.iter().any(|reply| matches!(reply, SimpleQueryMessage::Row(_))))
    }

    /// Cancels the statement when the run must stop, then terminates `backend`. Completes only if
    /// the session survives both.
    async fn enforce_stop(&self, run: &Run, backend: i64) {
        self.get_execution().cancel_on_stop(run).await;
        // The run's own row shows that the pid is still this session's.
        let query = "select pg_catalog.pg_terminate_backend($1::int, 5000) from batchwarden.run
             where run_id = $2 and batchwarden.is_alive(holder)";
        let _ =
            timeout(CLEANUP_TIMEOUT * 2, self.store.query(sql!(query, backend, run.id()))).await;
    }

    async fn try_attempt(&self, run: &Run) -> Result<AttemptOutcome> {
        let (backend, execution) = (self.configure_session(run).await?, self.get_execution());
        let result = tokio::select! {
            biased;
            result = execution.send_all(run) => result,
            () = self.enforce_stop(run, backend) => {
                self.session.abort();
                Err(Error::new(ErrorKind::Unreachable, "the job's session was terminated"))
            }
        };
        let rows = execution.end_transaction(result).await?;
        if self.calls.is_awaiting_commit() && self.is_success_rolled_back().await? {
            let message = "its transaction was rolled back after finish_success";
            let error_code = Some(error_code::TRANSACTION_ROLLBACK.into());
            let failure = AttemptOutcome::new(Status::Failed, message);
            return Ok(AttemptOutcome { error_code, ..failure });
        }
        Ok(execution.build_success(run, rows))
    }

    async fn execute_attempt(&self, run: &Run) -> AttemptOutcome {
        let outcome = self.try_attempt(run).await;
        outcome.unwrap_or_else(|error| self.get_execution().build_failure(run, &error))
    }
}

impl Work for Statement {
    const STORES_CHECKPOINT: bool = true;

    /// Closing the session released the lock.
    fn can_retry(&self) -> bool {
        !self.session.is_closed()
    }

    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        self.calls = Arc::default();
        let ending = self.calls.record_attempt(&self.store, run, self.execute_attempt(run)).await;
        if ending.status != Status::Success {
            self.store.reset_work_session(&self.session).await;
        }
        ending
    }
}

/// An argument as text, which the server reads as whatever type the statement needs.
#[derive(Debug)]
pub(crate) struct Literal<'a>(pub(crate) Option<&'a str>);

impl ToSql for Literal<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        self.0.to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
