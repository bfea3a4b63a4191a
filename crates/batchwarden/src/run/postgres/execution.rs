//! Sending a job's statements on a session, of the store or of another database.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::sleep;
use tokio_postgres::types::Type;
use tokio_postgres::{Column, SimpleQueryMessage};

use super::Literal;
use crate::db::postgres::Connection;
use crate::db::postgres::commit_detection::{TransactionCounter, TransactionScope};
use crate::db::postgres::settings::DISABLE_TRANSACTION_TIMEOUT;
use crate::db::{error_code, sql};
use crate::internal::api_name::SEVERAL_STATEMENTS;
use crate::retry::Retry;
use crate::run::{AttemptOutcome, Run, Sql, Status};
use crate::runtime::sql_text::find_parameters;
use crate::{Error, ErrorKind, Result};

/// A prepared statement and its arguments.
type Bound<'a> = (tokio_postgres::Statement, &'a [String]);

pub(super) struct Execution<'s> {
    pub(super) session: &'s Connection,
    pub(super) sql: &'s Sql,
}

impl Execution<'_> {
    /// Sets the run's metadata as session settings, and returns the backend pid.
    pub(super) async fn apply_settings(&self, run: &Run) -> Result<i64> {
        let add_prefix = |(name, value): (String, String)| (format!("batchwarden.{name}"), value);
        let run_variables = run.list_variables().into_iter().map(add_prefix);
        let overrides =
            self.sql.session.iter().map(|(name, value)| (name.to_string(), value.clone()));
        let settings: serde_json::Value = run_variables.chain(overrides).collect();
        let query = format!(
            "select pg_catalog.pg_backend_pid(), pg_catalog.set_config(key, value, false),
                        ({DISABLE_TRANSACTION_TIMEOUT})
                 from pg_catalog.json_each_text($1::json)"
        );
        Ok(self.session.run(sql!(query, settings.to_string())).await?.first()?.unwrap_or_default())
    }

    /// Prepares `text` and selects its arguments, unless it takes none.
    async fn bind_args<'a>(&self, text: &str, args: &'a [String]) -> Result<Option<Bound<'a>>> {
        let (positions, mut args) = (find_parameters(text), args);
        if self.sql.statements.len() > 1 {
            args = &args[..args.len().min(positions.last().copied().unwrap_or(0))];
        }
        if args.is_empty() {
            return Ok(None);
        }
        // The server infers each type, but cannot for a parameter that only another statement uses.
        let is_skipped = |n| self.sql.statements.len() > 1 && !positions.contains(&n);
        let last_skipped = (1..=args.len()).rfind(|n| is_skipped(*n)).unwrap_or(0);
        let declared: Vec<_> = (1..=last_skipped)
            .map(|n| if is_skipped(n) { Type::TEXT } else { Type::UNKNOWN })
            .collect();
        let prepared = self.session.client().prepare_typed(text, &declared).await?;
        // The driver looks up other types with a cached statement, which a reset deallocates.
        let mut types =
            prepared.params().iter().chain(prepared.columns().iter().map(Column::type_));
        if types.any(|data_type| Type::from_oid(data_type.oid()).is_none()) {
            self.session.mark_single_use();
        }
        Ok(Some((prepared, args)))
    }

    /// Runs the statements in order, and returns the number of rows affected or returned.
    pub(super) async fn send_all(&self, run: &Run) -> Result<u64> {
        let (statements, args) = (&self.sql.statements, self.sql.resolve_args(run));
        if statements.len() > 1 && !args.is_empty() {
            let used: BTreeSet<_> =
                statements.iter().flat_map(|text| find_parameters(text)).collect();
            Sql::check_arguments(&Vec::from_iter(used), &args)?;
        }
        let mut row_count = 0;
        for index in 0..statements.len() {
            Sql::check_stop(run, index)?;
            let result = self.send_with_retries(run, index, &args).await;
            row_count += result.map_err(|error| self.sql.locate_error(error, index))?;
        }
        Ok(row_count)
    }

    /// Runs the statement at `index`, and retries after contention if it committed nothing.
    async fn send_with_retries(&self, run: &Run, index: usize, args: &[String]) -> Result<u64> {
        let (text, mut attempts) = (&self.sql.statements[index], Retry::default().attempts());
        loop {
            let bound = self.bind_args(text, args).await?;
            let (counter, result) = tokio::join!(
                biased;
                TransactionCounter::before(self.session, text, index == 0),
                self.send_statement(text, bound.as_ref())
            );
            let error = match result {
                Ok(row_count) => return Ok(row_count),
                Err(error) => explain_transaction_block(error, text),
            };
            let is_rolled_back = error.kind() == ErrorKind::Contention
                && counter.roll_back(self.session, &format!("{text}\n{}", args.join("\n"))).await;
            attempts.pause_if_rolled_back(error, is_rolled_back, run.stopping()).await?;
        }
    }

    /// Runs `text`, and returns the number of rows affected or returned.
    async fn send_statement(&self, text: &str, bound: Option<&Bound<'_>>) -> Result<u64> {
        let client = self.session.client();
        if let Some((prepared, args)) = bound {
            if prepared.params().len() < args.len() {
                return Err(Sql::build_unused_argument_error(prepared.params().len() + 1));
            }
            let args: Vec<_> = args.iter().map(|arg| Literal(Some(arg))).collect();
            let mut rows = pin!(client.query_raw(prepared, args).await?);
            while rows.try_next().await?.is_some() {}
            return Ok(rows.rows_affected().unwrap_or(0));
        }
        let mut replies = pin!(client.simple_query_raw(text).await?);
        let mut count = 0;
        while let Some(reply) = replies.try_next().await? {
            if let SimpleQueryMessage::CommandComplete(rows) = reply {
                count += rows;
            }
        }
        Ok(count)
    }

    /// Rolls back a transaction that the SQL left open, and returns whether there was one.
    async fn roll_back_transaction(&self) -> Result<bool> {
        // Only in a transaction's first statement are the two times equal.
        let probe = "select where pg_catalog.now() <> pg_catalog.statement_timestamp()";
        let open = match self.session.client().simple_query(probe).await.map_err(Error::from) {
            Ok(replies) => replies.iter().any(|reply| matches!(reply, SimpleQueryMessage::Row(_))),
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
            Err(_) => true,
        };
        if open {
            self.session.listen(|_| ());
            self.session.execute_script("rollback").await?;
        }
        Ok(open)
    }

    /// Cancels the statement when the run must stop. Completes when the session must be terminated.
    pub(super) async fn cancel_on_stop(&self, run: &Run) {
        run.stopping().await;
        // A cancel that arrives before the statement has begun is lost, so it is repeated.
        let cancel = async {
            loop {
                let _ = self.session.cancel().await;
                sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::select! { _ = run.wait_for_timeout() => {}, () = cancel => {} }
    }

    /// Returns `result`, the row count of the statements, unless they left a transaction open.
    pub(super) async fn end_transaction(&self, result: Result<u64>) -> Result<u64> {
        // After a failure, the probe also shows whether the session is still connected.
        let is_self_contained =
            |text: &String| TransactionScope::of(text) != TransactionScope::Unrestricted;
        let has_ended = result.is_ok() && self.sql.statements.iter().all(is_self_contained);
        let was_open = if has_ended { Ok(false) } else { self.roll_back_transaction().await };
        let rows = result?;
        if was_open? {
            return Err(Sql::build_open_transaction_error());
        }
        Ok(rows)
    }

    pub(super) fn build_success(&self, run: &Run, rows: u64) -> AttemptOutcome {
        if self.sql.is_row_count_known(rows) && run.rows().is_none() {
            run.set_rows(rows as i64);
        }
        AttemptOutcome::success()
    }

    pub(super) fn build_failure(&self, run: &Run, error: &Error) -> AttemptOutcome {
        if let Some(stop) = run.stop_reason() {
            return AttemptOutcome::stopped(stop);
        }
        // The server closes a session that does not send the rows of a COPY.
        if self.session.is_closed() && error.kind() != ErrorKind::Unsupported {
            let error_message =
                Some(format!("the connection broke, so what the SQL did is unknown: {error}"));
            let failure = AttemptOutcome::failed(error);
            return AttemptOutcome { status: Status::Lost, error_message, ..failure };
        }
        AttemptOutcome::failed(error)
    }
}

/// Adds the remedy for a statement that cannot share a transaction with the others in `text`.
fn explain_transaction_block(error: Error, text: &str) -> Error {
    let has_several = text.trim().trim_end_matches(';').contains(';');
    match error.code() {
        Some(error_code::ACTIVE_TRANSACTION | error_code::INVALID_TRANSACTION_TERMINATION) if has_several => error.with_hint(
            format!("one SQL string is one transaction, so pass each statement by itself: {SEVERAL_STATEMENTS}"),
        ),
        _ => error,
    }
}
