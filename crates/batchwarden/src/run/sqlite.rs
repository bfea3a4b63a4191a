//! Running a job's SQL on a SQLite file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Connection, Error::UserFunctionError, Statement, functions::FunctionFlags};

use super::{AttemptOutcome, Run, Sql, Work, sqlite_checkpoint::CheckpointFunction};
use crate::db::sqlite::write_lock::{POLL_BACKOFF, WriteLock};
use crate::db::sqlite::{Sqlite, blocking, connection::BUSY_TIMEOUT};
use crate::{ErrorKind, Result, retry::Retry};

pub(crate) struct Script {
    pub(crate) sqlite: Sqlite,
    pub(crate) sql: Sql,
}

/// The progress of an attempt, from which a retry after contention resumes.
#[derive(Default)]
struct Progress {
    /// The session of the statements that have run.
    connection: Option<Connection>,
    next_index: usize,
    row_count: u64,
    used_positions: Vec<usize>,
    /// Set once the current statement has committed, or if it began in an open transaction.
    is_unrepeatable: Arc<AtomicBool>,
}

impl Script {
    /// Runs the statements, and retries each after contention if it committed nothing.
    async fn run_with_retries(&self, run: &Run) -> Result<()> {
        let (mut attempts, mut progress) = (Retry::default().attempts(), Progress::default());
        loop {
            let (sqlite, sql, shared) = (self.sqlite.clone(), self.sql.clone(), run.clone());
            let result;
            (result, progress) = blocking(move || {
                Ok((execute_script(&sqlite, &sql, &shared, &mut progress), progress))
            })
            .await?;
            let Err(error) = result else { return Ok(()) };
            let _paused = run.pause_timeout();
            let is_rolled_back = !progress.is_unrepeatable.load(Ordering::Relaxed);
            attempts.pause_if_rolled_back(error, is_rolled_back, run.stopping()).await?;
        }
    }
}

impl Work for Script {
    const STORES_CHECKPOINT: bool = true;

    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        match (self.run_with_retries(run).await, run.stop_reason()) {
            (Ok(()), _) => AttemptOutcome::success(),
            (Err(_), Some(stop)) => AttemptOutcome::stopped(stop),
            (Err(error), None) => AttemptOutcome::failed(&error),
        }
    }
}

/// Opens a session for `run`, which sets `committed` at each commit.
fn open_session(sqlite: &Sqlite, run: &Run, committed: Arc<AtomicBool>) -> Result<Connection> {
    let mut connection = sqlite.connect()?;
    connection.commit_hook(Some(move || {
        committed.store(true, Ordering::Relaxed);
        false
    }))?;
    let (run_variables, progress_run) = (run.list_variables(), run.clone());
    let flags = FunctionFlags::SQLITE_UTF8;
    connection.create_scalar_function("current_setting", 1, flags, move |call| {
        let name: String = call.get(0)?;
        let suffix = name.strip_prefix("batchwarden.");
        match run_variables.iter().find(|(variable, _)| suffix == Some(variable.as_str())) {
            Some((_, value)) => Ok(value.clone()),
            None => Err(UserFunctionError(format!("unknown setting {name}").into())),
        }
    })?;
    connection.progress_handler(10_000, Some(move || progress_run.stop_reason().is_some()))?;
    connection.busy_handler(Some(build_busy_handler(run.clone())))?;
    Ok(connection)
}

fn execute_script(sqlite: &Sqlite, sql: &Sql, run: &Run, progress: &mut Progress) -> Result<()> {
    let connection = match progress.connection.take() {
        Some(connection) => connection,
        None => open_session(sqlite, run, progress.is_unrepeatable.clone())?,
    };
    let args = sql.resolve_args(run);
    let checkpoint_function = CheckpointFunction::default();
    if sql.database.is_none() {
        checkpoint_function.register(&connection)?;
    }
    if progress.next_index == 0 && !args.is_empty() {
        // Validation is deferred if a statement uses a table that an earlier statement creates.
        let used: Result<Vec<_>> = (sql.statements.iter())
            .map(|text| for_each_statement(&connection, text, |_, _| Ok(())))
            .collect();
        used.map_or(Ok(()), |used| Sql::check_arguments(&used.concat(), &args))?;
    }
    for (index, text) in sql.statements.iter().enumerate().skip(progress.next_index) {
        Sql::check_stop(run, index)?;
        progress.next_index = index;
        progress.is_unrepeatable.store(!connection.is_autocommit(), Ordering::Relaxed);
        match execute_statements(
            &connection,
            &sqlite.write_lock,
            &checkpoint_function,
            run,
            text,
            &args,
        ) {
            Ok((row_count, positions)) => {
                progress.row_count += row_count;
                progress.used_positions.extend(positions);
            }
            Err(error) => {
                if index > 0 && error.kind() == ErrorKind::Contention {
                    if !connection.is_autocommit() {
                        connection.execute_batch("rollback")?;
                    }
                    progress.connection = Some(connection);
                }
                return Err(sql.locate_error(error, index));
            }
        }
    }
    Sql::check_arguments(&progress.used_positions, &args)?;
    let rows = progress.row_count;
    if !connection.is_autocommit() {
        return Err(Sql::build_open_transaction_error());
    }
    if sql.is_row_count_known(rows) {
        run.set_rows(rows as i64);
    }
    Ok(())
}

/// Waits for the write lock outside the run's timeout, and aborts when the run must stop.
fn build_busy_handler(run: Run) -> impl FnMut(i32) -> bool + Send + 'static {
    let mut start = Instant::now();
    move |call_count| {
        if call_count == 0 {
            start = Instant::now();
        }
        let _paused = run.pause_timeout();
        std::thread::sleep(POLL_BACKOFF.delay(call_count.unsigned_abs() + 1));
        run.stop_reason().is_none() && start.elapsed() < BUSY_TIMEOUT
    }
}

/// Runs `text`. Returns the count of affected or returned rows, and the argument positions used.
fn execute_statements(
    connection: &Connection,
    write_lock: &WriteLock,
    checkpoint_function: &CheckpointFunction,
    run: &Run,
    text: &str,
    args: &[String],
) -> Result<(u64, Vec<usize>)> {
    let (mut returned, mut earlier_changes) = (0, connection.total_changes());
    let used = for_each_statement(connection, text, |statement, positions| {
        for (index, position) in (1..).zip(positions) {
            let arg = args
                .get(position.wrapping_sub(1))
                .ok_or_else(|| Sql::build_missing_argument_error(*position))?;
            statement.raw_bind_parameter(index, arg)?;
        }
        let reads_only = statement.readonly();
        if connection.is_autocommit()
            && let Some(pause) = write_lock.get_pause(false)
        {
            let _paused = run.pause_timeout();
            std::thread::sleep(pause);
        }
        let start = Instant::now();
        checkpoint_function.reset(!reads_only && connection.is_autocommit());
        let count = statement.raw_query().map(|_| Ok(())).count()? as u64;
        // The checkpoint's row is not part of the job's row count.
        earlier_changes += checkpoint_function.write_value(connection, run.id())?;
        if !reads_only || !connection.is_autocommit() {
            write_lock.record_use(start);
        }
        returned += if reads_only { count } else { 0 };
        Ok(())
    })?;
    Ok((returned + connection.total_changes() - earlier_changes, used))
}

/// Prepares each statement of `text`, and calls `visit` with it and the argument position of each
/// of its parameters. Returns all those positions.
fn for_each_statement(
    connection: &Connection,
    text: &str,
    mut visit: impl FnMut(&mut Statement<'_>, &[usize]) -> Result<()>,
) -> Result<Vec<usize>> {
    let (mut batch, mut used) = (Batch::new(connection, text), Vec::new());
    while let Some(mut statement) = batch.next()? {
        let positions = list_argument_positions(&statement);
        visit(&mut statement, &positions)?;
        used.extend(positions);
    }
    Ok(used)
}

/// Returns the argument position of each parameter. To SQLite `$2` is a name, and is numbered by
/// where it first appears.
pub(super) fn list_argument_positions(statement: &Statement<'_>) -> Vec<usize> {
    let parse_position = |index| statement.parameter_name(index)?[1..].parse().ok();
    (1..=statement.parameter_count()).map(|index| parse_position(index).unwrap_or(index)).collect()
}
