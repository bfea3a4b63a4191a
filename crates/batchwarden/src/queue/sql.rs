//! A handler that is one SQL statement.

use std::time::Duration;

use serde_json::value::RawValue;

use super::{Queue, Task, later};
use crate::runtime::sql_text::get_first_keyword;
use crate::{BoxError, Error, ErrorKind, Result, db::Store, retry::Retry};

/// The requeue delay when no session could be opened for a task.
#[cfg(feature = "postgres")]
const NO_SESSION_DELAY: Duration = Duration::from_secs(1);

/// One statement that handles tasks, each in the transaction that completes it, so that it takes
/// effect exactly once. Contention is retried within the attempt.
///
/// ```no_run
/// # async fn example(queue: batchwarden::queue::Queue) -> batchwarden::Result<()> {
/// let statement = queue.sql_handler("call send_invoice(($1 ->> 'id')::bigint)").await?;
/// queue.worker(async |task| statement.run(&task).await).concurrency(4).run().await?;
/// # Ok(()) }
/// ```
pub struct SqlHandler(Backend);

enum Backend {
    #[cfg(feature = "postgres")]
    Postgres(crate::queue::postgres::Handler),
    #[cfg(feature = "sqlite")]
    Sqlite(crate::queue::sqlite::Handler),
}

impl Queue {
    /// Checks `statement`, whose `$1` is the payload: jsonb on PostgreSQL, JSON text on SQLite.
    pub async fn sql_handler(&self, statement: &str) -> Result<SqlHandler> {
        match get_first_keyword(statement).as_str() {
            "" => {
                let message =
                    "the statement is empty, and would complete every task with no effect";
                return Err(Error::invalid(message));
            }
            keyword @ ("begin" | "start" | "commit" | "end" | "rollback" | "abort") => {
                return Err(Error::invalid(format!(
                    "the statement runs in the task's own transaction, so it cannot be `{keyword}`"
                )));
            }
            _ => {}
        }
        let prepared = match self.store()? {
            #[cfg(feature = "postgres")]
            Store::Postgres(store) => store.sql_handler(statement).await.map(Backend::Postgres),
            #[cfg(feature = "sqlite")]
            Store::Sqlite(store) => store.sql_handler(statement).await.map(Backend::Sqlite),
        };
        prepared.map(SqlHandler).map_err(|error| match error.kind() {
            ErrorKind::Store | ErrorKind::Invalid => {
                error.with_kind(ErrorKind::Invalid).context("the statement cannot be used")
            }
            _ => error,
        })
    }
}

impl SqlHandler {
    /// Runs the statement for `task`. Dropping the future cancels it.
    ///
    /// The wait for a connection, or for SQLite's write lock, does not count towards the worker's
    /// timeout. If the worker stops meanwhile, the task is requeued without using an attempt.
    pub async fn run(&self, task: &Task<Box<RawValue>>) -> Result<(), BoxError> {
        let retry = Retry::default();
        let mut attempts = retry.attempts();
        loop {
            match self.execute_once(task, &retry).await {
                Ok(Execution::Committed) => break,
                Ok(Execution::NotStarted { delay }) => return Err(later(delay)),
                Err(error) => attempts.pause(error).await?,
            }
        }
        task.lease.set_committed(task.id, true);
        Ok(())
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    async fn execute_once(&self, task: &Task<Box<RawValue>>, retry: &Retry) -> Result<Execution> {
        let (payload, stopping) = (task.payload.get(), &task.lease.stopping);
        let paused_timeout = task.pause_timeout();
        match &self.0 {
            #[cfg(feature = "postgres")]
            Backend::Postgres(handler) => {
                let session = match stopping.run_until_cancelled(handler.acquire_session()).await {
                    None => return Ok(Execution::NotStarted { delay: Duration::ZERO }),
                    Some(Err(error)) if error.kind() == ErrorKind::Unreachable => {
                        tracing::warn!("task {} is requeued: {error}", task.id);
                        return Ok(Execution::NotStarted { delay: NO_SESSION_DELAY });
                    }
                    Some(session) => session?,
                };
                drop(paused_timeout);
                handler.run(session, retry, task.begin_completion(), payload).await?;
            }
            #[cfg(feature = "sqlite")]
            Backend::Sqlite(handler) => {
                let on_start = move || drop(paused_timeout);
                if !handler.run(task.begin_completion(), payload, stopping, on_start).await? {
                    return Ok(Execution::NotStarted { delay: Duration::ZERO });
                }
            }
        }
        Ok(Execution::Committed)
    }
}

/// `NotStarted` requeues the task with `delay`.
enum Execution {
    Committed,
    NotStarted { delay: Duration },
}
