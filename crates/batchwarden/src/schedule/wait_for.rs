//! The conditions that a scheduled job can wait for.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::civil::Date;

use crate::error::format_error_chain;
use crate::run::params::replace_placeholders;
use crate::run::{Params, Sql, has_date_placeholder};
use crate::{BoxError, Error, Result, Warden};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_DEFAULT_INTERVAL: Duration = Duration::from_secs(30);

type Check = dyn Fn(DueRun) -> BoxFuture<'static, Result<bool, BoxError>> + Send + Sync;

/// The run for which a condition is checked. It has not started, so it has no id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DueRun {
    /// The job's name.
    pub job_name: String,
    /// The business date.
    pub date: Date,
    /// The values of the job's parameters and matrix keys.
    pub params: Params,
}

impl DueRun {
    /// Replaces placeholders as [`Run::expand_placeholders`](crate::run::Run::expand_placeholders) does.
    pub fn expand_placeholders(&self, template: &str) -> String {
        replace_placeholders(template, |name| match name {
            "date" => Some(self.date.to_string()),
            name => self.params.get(name).cloned(),
        })
    }
}

#[derive(Clone)]
enum Condition {
    File(PathBuf),
    Sql(Sql),
    Closure { description: String, check: Arc<Check> },
}

/// A condition that must be true before a [`ScheduledJob`](super::ScheduledJob) starts.
///
/// The scheduler checks it in the background, so a waiting job has no run, lock or worker. If it is
/// still false at the [`timeout`](Self::timeout), the job gets a run with the status `Timeout`.
#[derive(Clone)]
#[must_use]
pub struct WaitFor {
    condition: Condition,
    pub(super) timeout: Duration,
    interval: Option<Duration>,
}

impl WaitFor {
    /// The default timeout: 12 hours.
    pub const TIMEOUT: Duration = Duration::from_hours(12);
    /// The time limit of one check: a minute. A check that exceeds it, or fails, counts as false.
    pub const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

    fn new(condition: Condition) -> Self {
        Self { condition, timeout: Self::TIMEOUT, interval: None }
    }

    /// Waits until `path` exists. Its [placeholders](DueRun::expand_placeholders) are replaced.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Condition::File(path.into()))
    }

    /// Waits until `query` returns a row whose first column is not false, zero, empty or null.
    /// Its arguments have their placeholders replaced. In its text, only `{date}` is replaced.
    pub fn sql(query: Sql) -> Self {
        Self::new(Condition::Sql(query))
    }

    /// Waits until `check` returns true. Messages name the condition by
    /// `description`, as in "waiting for the vendor's API".
    pub fn closure<F>(
        description: impl Into<String>,
        check: impl Fn(DueRun) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        let check: Arc<Check> = Arc::new(move |run| check(run).boxed());
        Self::new(Condition::Closure { description: description.into(), check })
    }

    /// Sets the maximum wait, measured from the slot, the request or the last parent's end.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the time between checks, at least 1 second. Default: 1 second for a file, and otherwise
    /// a tenth of the time waited, up to 30 seconds.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// Checks the settings, as loading the job does.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<()> {
        let message = match (&self.condition, self.interval) {
            (_, Some(interval)) if interval < MIN_INTERVAL => {
                format!("`interval` must be at least 1s, got {interval:?}")
            }
            (Condition::File(path), _) if path.as_os_str().is_empty() => "the path is empty".into(),
            (Condition::Sql(query), _) if query.statements.len() != 1 => {
                format!("the SQL must be one query, got {} statements", query.statements.len())
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(message).context("`wait_for`"))
    }

    /// Returns the texts in which every placeholder is replaced.
    pub(super) fn list_templates(&self) -> Vec<String> {
        match &self.condition {
            Condition::File(path) => Vec::from_iter(path.to_str().map(str::to_owned)),
            Condition::Sql(query) => query.args.clone(),
            Condition::Closure { .. } => Vec::new(),
        }
    }

    pub(super) fn uses_date(&self) -> bool {
        let has_date = |texts: &[String]| texts.iter().any(|text| has_date_placeholder(text));
        has_date(&self.list_templates())
            || matches!(&self.condition, Condition::Sql(query) if has_date(&query.statements))
    }

    /// Whether a check needs no connection or process.
    pub(super) fn is_inexpensive(&self) -> bool {
        matches!(self.condition, Condition::File(_))
    }

    pub(super) fn get_interval(&self, wait_time: Duration) -> Duration {
        let max_interval = if self.is_inexpensive() { MIN_INTERVAL } else { MAX_DEFAULT_INTERVAL };
        self.interval.unwrap_or((wait_time / 10).clamp(MIN_INTERVAL, max_interval))
    }

    /// Returns the object of "waiting for".
    pub(super) fn describe_condition(&self, run: &DueRun) -> String {
        match &self.condition {
            Condition::File(path) => {
                format!("the file {}", run.expand_placeholders(&path.to_string_lossy()))
            }
            Condition::Sql(_) => "its SQL condition".to_owned(),
            Condition::Closure { description, .. } => description.clone(),
        }
    }

    pub(super) async fn check_condition(
        &self,
        warden: &Warden,
        run: DueRun,
    ) -> Result<bool, String> {
        match &self.condition {
            Condition::File(path) => {
                let path =
                    path.to_str().map_or(path.clone(), |text| run.expand_placeholders(text).into());
                let result = tokio::task::spawn_blocking(move || path.try_exists()).await;
                result.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
            }
            Condition::Sql(query) => {
                let args = query.args.iter().map(|arg| run.expand_placeholders(arg));
                let query = query.clone().args(args);
                let result = query.evaluate_condition(&warden.store, run.date, Self::CHECK_TIMEOUT);
                result.await.map_err(|error| error.to_string())
            }
            Condition::Closure { check, .. } => {
                check(run).await.map_err(|error| format_error_chain(&*error))
            }
        }
    }
}

impl fmt::Debug for WaitFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitFor").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
