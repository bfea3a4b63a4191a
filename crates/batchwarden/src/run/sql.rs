//! SQL as a job's work.

use std::sync::Arc;

use super::settings::has_date_placeholder;
use super::{Job, Outcome, Run, run_locks::ExecutionSite};
use crate::{Error, ErrorKind, Result, db::Store};

/// SQL to run, by default on the store's database. No transaction block is opened around it, so a procedure
/// may commit. It sees [`Run::list_variables`] as `current_setting('batchwarden.date')` and so on.
#[derive(Clone)]
pub struct Sql {
    pub(crate) statements: Vec<String>,
    pub(crate) args: Vec<String>,
    pub(crate) database: Option<String>,
    /// PostgreSQL settings for its session.
    #[cfg(feature = "postgres")]
    pub(crate) session: Vec<(&'static str, String)>,
    on_notice: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Sql {
    /// One statement, or several if there are no arguments. On PostgreSQL they are one transaction.
    /// Rows that it returns are only counted.
    pub fn new(text: impl Into<String>) -> Self {
        Self::from_statements([text])
    }

    /// Statements that run one by one in one session, until one fails. Each commits by itself, and
    /// may use any of the arguments.
    pub fn from_statements(statements: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            statements: statements.into_iter().map(Into::into).collect(),
            args: Vec::new(),
            database: None,
            #[cfg(feature = "postgres")]
            session: Vec::new(),
            on_notice: Arc::new(|_| ()),
        }
    }

    /// Binds `$1`, `$2` and so on. Each argument has its [placeholders](Run::expand_placeholders) replaced.
    pub fn args(self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { args: args.into_iter().map(Into::into).collect(), ..self }
    }

    /// Also passes each server notice, which is part of the run's output, to `on_notice`.
    pub fn on_notice(self, on_notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_notice: Arc::new(on_notice), ..self }
    }

    pub(crate) fn has_date_argument(&self) -> bool {
        self.args.iter().any(|arg| has_date_placeholder(arg))
    }

    pub(crate) fn resolve_args(&self, run: &Run) -> Vec<String> {
        self.args.iter().map(|arg| run.expand_placeholders(arg)).collect()
    }

    /// Returns the error for an argument at `position` that has no parameter.
    pub(crate) fn build_unused_argument_error(position: usize) -> Error {
        Error::invalid(format!(
            "the SQL does not use its argument {position}; add an unquoted ${position} to it, escaped from shell expansion"
        ))
    }

    /// Returns the error for a parameter at `position` that has no argument.
    pub(crate) fn build_missing_argument_error(position: usize) -> Error {
        Error::invalid(format!("the SQL uses ${position}, but argument {position} is missing"))
    }

    pub(crate) fn build_open_transaction_error() -> Error {
        let message = "the SQL left a transaction open, which was rolled back; end it with commit";
        Error::new(ErrorKind::Failed, message)
    }

    /// Checks that the parameters at the positions `used` match `args`.
    pub(crate) fn check_arguments(used: &[usize], args: &[String]) -> Result<()> {
        if let Some(position) = used.iter().find(|position| **position > args.len()) {
            return Err(Self::build_missing_argument_error(*position));
        }
        let unused = (1..=args.len()).find(|position| !used.contains(position));
        unused.map_or(Ok(()), |position| Err(Self::build_unused_argument_error(position)))
    }

    /// Fails if the run must stop before the statement at `index`. A cancel between two is lost.
    pub(crate) fn check_stop(run: &Run, index: usize) -> Result<()> {
        let stop = run.stop_reason().filter(|_| index > 0);
        stop.map_or(Ok(()), |stop| Err(Error::new(ErrorKind::Failed, stop.to_string())))
    }

    /// Adds the statement's number to `error`, if there are several statements.
    pub(crate) fn locate_error(&self, error: Error, index: usize) -> Error {
        match self.statements.len() {
            1 => error,
            count => error.context(format_args!("statement {} of {count}", index + 1)),
        }
    }

    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) fn emit_notice(&self, run: &Run, line: &str) {
        run.log(line);
        (self.on_notice)(line);
    }
}

impl Job {
    /// Runs `sql` as this job, like [`execute`](Self::execute).
    ///
    /// On PostgreSQL the lock is on the connection that does the work, so it lasts exactly as long
    /// as the work does, even if this process exits.
    pub async fn execute_sql(mut self, sql: Sql) -> Result<Outcome> {
        let is_invalid = |text: &String| text.trim().is_empty() || text.contains('\0');
        if sql.statements.is_empty() || sql.statements.iter().any(is_invalid) {
            return Err(Error::invalid("the SQL is empty or contains a NUL character"));
        }
        self.has_date_argument = sql.has_date_argument();
        if let Some(database) = sql.database.clone() {
            return Box::pin(self.execute_external_sql(&database, sql)).await;
        }
        let plan = self.cancel.run_until_cancelled(self.build_plan()).await;
        let Some(mut plan) = plan.transpose()? else { return Ok(Outcome::Canceled) };
        plan.enabled |= plan.allows_disabled();
        match self.warden.store.clone() {
            #[cfg(feature = "postgres")]
            Store::Postgres(postgres) => {
                let session = self.wait_for_session(&postgres).await?;
                let Some(session) = session else { return Ok(Outcome::Canceled) };
                let mut work = crate::run::postgres::Statement::new(&postgres, &session, sql);
                let site = ExecutionSite::Session(postgres.clone(), session.clone());
                let outcome = self.execute_in(plan, site, &mut work).await;
                drop(work);
                // Releasing the lock reset the session. Otherwise it may still hold the lock.
                if outcome.as_ref().is_ok_and(|outcome| !matches!(outcome, Outcome::Canceled)) {
                    postgres.release_work_session(session);
                }
                outcome
            }
            #[cfg(feature = "sqlite")]
            Store::Sqlite(sqlite) => {
                let mut work = crate::run::sqlite::Script { sqlite, sql };
                self.execute_in(plan, ExecutionSite::ThisProcess, &mut work).await
            }
        }
    }
}
