//! The keys that decide when a due job starts: `pool`, `wait_for`, `run_if` and `deadline`.

use std::collections::BTreeMap;
use std::sync::Arc;

use batchwarden::lock::{LockName, Permit};
use batchwarden::run::{Sql, has_date_placeholder};
use batchwarden::schedule::{RunIf, ScheduledJob, WaitFor};
use batchwarden::{BoxError, Error};
use jiff::civil::Time;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::command::JobCommand;
use super::database::Databases;
use super::diagnostic::{Diagnostic, suggest_name};
use super::job::parse_optional;
use super::job_table::JobTable;
use super::sources::Sources;
use super::value::{List, Value};

/// A condition: one of `file`, `sql` and `command`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { file = \"PATH\", timeout = \"6h\" }")]
pub struct WaitForTable {
    /// A path that must exist. Placeholders are replaced as in `args`.
    file: Option<Value>,
    /// A query that must return a row whose first column is not false, zero, empty or null.
    sql: Option<Value>,
    /// A command that must exit with 0.
    command: Option<List>,
    /// The query's parameters, or the command's further arguments.
    args: Option<List>,
    /// The entry of [database] on which the query runs. Default: the job's.
    database: Option<Value>,
    /// How long to wait before the run is recorded as timed out. Default: 12h.
    timeout: Option<Value>,
    /// The time between checks. Default: 1s for a file, otherwise from 1s up to 30s.
    interval: Option<Value>,
}

impl WaitForTable {
    /// Lists the values in which placeholders are replaced.
    pub fn list_templates(&self) -> impl Iterator<Item = &Value> {
        self.file.iter().chain(self.args.iter().flat_map(List::items))
    }
}

/// The permit count of each pool, by name.
pub struct Pools(BTreeMap<String, u32>);

impl Pools {
    pub fn parse(table: &BTreeMap<String, Value>) -> Result<Self, Diagnostic> {
        let mut pools = BTreeMap::new();
        for (name, value) in table {
            LockName::new(name)
                .map_err(|error| value.build_diagnostic(error.context("invalid pool name")))?;
            pools.insert(name.clone(), value.parse_number(1..=Permit::MAX_COUNT)?);
        }
        Ok(Self(pools))
    }

    fn find_pool(&self, name_value: &Value) -> Result<(String, u32), Diagnostic> {
        let name = name_value.to_text()?;
        let Some(permits) = self.0.get(&name) else {
            let hint = suggest_name(&name, self.0.keys().map(String::as_str))
                .unwrap_or_else(|| "add it to the [pool] table".to_owned());
            return Err(name_value.build_diagnostic(format_args!("unknown pool {name:?}; {hint}")));
        };
        Ok((name, *permits))
    }
}

pub struct ControlFlowParser<'a> {
    pub pools: &'a Pools,
    pub databases: &'a Databases,
    pub sources: &'a Sources,
    pub name: &'a Spanned<String>,
    pub table: &'a JobTable,
}

impl ControlFlowParser<'_> {
    pub fn apply_keys(&self, mut job: ScheduledJob) -> Result<ScheduledJob, Diagnostic> {
        let table = self.table;
        if self.pools.0.contains_key(&job.name) {
            let message = format!("a pool and a job are both named {:?}; rename one", job.name);
            return Err(Diagnostic::new(self.name.span(), message));
        }
        if let Some(pool) = &table.pool {
            let (name, permits) = self.pools.find_pool(pool)?;
            job = job.pool(name, permits);
        }
        if let Some(run_if) = table.run_if.as_ref().filter(|_| job.after.is_empty()) {
            return Err(run_if.build_diagnostic("`run_if` requires `after`"));
        }
        job.run_if = parse_optional(&table.run_if, str::parse::<RunIf>)?.unwrap_or_default();
        job.deadline = parse_optional(&table.deadline, parse_time_of_day)?;
        if let Some(wait_table) = &table.wait_for {
            job.wait_for = Some(self.parse_wait_for(wait_table)?);
            // The library sees the placeholders of a file or a query, but not those of a command.
            let WaitForTable { command, args, .. } = wait_table.get_ref();
            for value in command.iter().chain(args).flat_map(List::items) {
                if has_date_placeholder(&value.to_text()?) {
                    job.definition.every_date.get_or_insert(true);
                }
            }
        }
        Ok(job)
    }

    fn parse_wait_for(&self, spanned: &Spanned<WaitForTable>) -> Result<WaitFor, Diagnostic> {
        let WaitForTable { file, sql, command, args, database, timeout, interval } =
            spanned.get_ref();
        let build_error = |message: &str| Diagnostic::new(spanned.span(), message).hide_value();
        let arg_texts = args.as_ref().map_or(Ok(Vec::new()), List::to_strings)?;
        if database.is_some() && sql.is_none() {
            return Err(build_error("`database` in `wait_for` requires `sql`"));
        }
        let parse_nonempty_text = |value: &Value| match value.to_text()? {
            text if text.trim().is_empty() => Err(value.build_diagnostic("the value is empty")),
            text => Ok(text),
        };
        let mut wait_for = match (file, sql, command) {
            (Some(_), None, None) if args.is_some() => {
                return Err(build_error("`args` in `wait_for` requires `sql` or `command`"));
            }
            (Some(path), None, None) => {
                let directory = &self.sources.find_file(path.span().start).directory;
                WaitFor::file(directory.join(parse_nonempty_text(path)?))
            }
            (None, Some(query), None) => {
                let text = parse_nonempty_text(query)?;
                for value in arg_texts.iter().chain([&text]) {
                    crate::secrets::register_passwords(value);
                }
                let query = Sql::new(text).args(arg_texts);
                WaitFor::sql(match database.as_ref().or(self.table.database.as_ref()) {
                    Some(name) => query.database(self.databases.read_url(name)?),
                    None => query,
                })
            }
            (None, None, Some(command)) => {
                let file = self.sources.find_file(self.name.span().start);
                let command = Arc::new(JobCommand::parse(
                    command,
                    arg_texts,
                    self.table,
                    file,
                    self.sources,
                )?);
                WaitFor::closure("its command to succeed", move |run| {
                    let command = command.clone();
                    async move { command.check_condition(run).await.map_err(BoxError::from) }
                })
            }
            _ => {
                return Err(build_error(
                    "`wait_for` takes exactly one of `file`, `sql` and `command`",
                ));
            }
        };
        if let Some(timeout) = timeout {
            wait_for = wait_for.timeout(timeout.parse_duration()?);
        }
        if let Some(interval) = interval {
            wait_for = wait_for.interval(interval.parse_duration()?);
        }
        wait_for.validate().map_err(|error| build_error(&error.to_string()))?;
        Ok(wait_for)
    }
}

fn parse_time_of_day(text: &str) -> batchwarden::Result<Time> {
    let time = ["%H:%M", "%H:%M:%S"]
        .into_iter()
        .find_map(|format| Time::strptime(format, text.trim()).ok());
    time.ok_or_else(|| {
        Error::invalid(format!("`deadline` must be a time of day, such as \"05:00\", got {text:?}"))
    })
}
