//! The definition of a scheduled job.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use jiff::civil::Time;

use super::{Rule, RunIf, WaitFor, digest::compute_digest, matrix::Parameters, pools::Pool};
use crate::run::{Definition, Job, Outcome, Run, Settings, Sql, has_date_placeholder};
use crate::{BoxError, Result};

/// The code that a scheduled job executes.
#[derive(Clone)]
pub struct Action {
    pub(super) execute: Arc<dyn Fn(Job) -> BoxFuture<'static, Result<Outcome>> + Send + Sync>,
    /// Whether the action needs a dedicated session on the store.
    pub(super) is_sql: bool,
    pub(super) sql_args: Vec<String>,
}

impl Action {
    /// Calls `work` for each attempt, as [`Job::run`] does.
    pub fn closure<F>(work: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let work = Arc::new(work);
        Self::with(move |job| {
            let work = work.clone();
            job.run_closure(move |run| work(run)).map(|ended| Ok(ended?.0))
        })
    }

    /// Runs `sql`, as [`Job::execute_sql`] does.
    pub fn sql(sql: Sql) -> Self {
        let (is_sql, sql_args) = (sql.database.is_none(), sql.args.clone());
        let action = Self::with(move |job| job.execute_sql(sql.clone()));
        Self { is_sql, sql_args, ..action }
    }

    /// Creates a custom action. `execute` receives the `Job` configured for one run and must run it.
    pub fn with<F>(execute: impl Fn(Job) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        Self {
            execute: Arc::new(move |job| execute(job).boxed()),
            is_sql: false,
            sql_args: Vec::new(),
        }
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Action")
    }
}

/// Which overdue slots still run. The others are recorded as missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CatchUp {
    /// No slot that was due while no scheduler was running.
    None,
    /// Only the latest overdue slot.
    #[default]
    Latest,
    /// At most this number of the latest overdue slots, oldest first.
    All(u32),
}

impl CatchUp {
    /// The default limit for [`CatchUp::All`].
    pub const LIMIT: u32 = 100;
    /// The maximum limit.
    pub const MAX_LIMIT: u32 = 10_000;
}

/// A job for a [`Scheduler`](super::Scheduler). With no rule and no parents it runs only on request.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a job does nothing until a scheduler loads it"]
pub struct ScheduledJob {
    /// The job's name.
    pub name: String,
    /// The action to execute.
    pub action: Action,
    /// The schedule. For a job with parents, this means "not before".
    pub rule: Option<Rule>,
    /// Its parents, whose results for a date decide whether it runs for that date.
    pub after: Vec<String>,
    /// Which results of its parents start it. Default: all have succeeded.
    pub run_if: RunIf,
    /// The condition that it waits for before each run.
    pub wait_for: Option<WaitFor>,
    /// The time of day, in its zone, by which each slot must have succeeded.
    pub deadline: Option<Time>,
    pub(super) pool: Option<Pool>,
    /// The catch-up policy after downtime. Default: the latest slot.
    pub catch_up: CatchUp,
    /// A slot that cannot start within this time is skipped. Default: no limit.
    pub start_within: Option<Duration>,
    /// When all workers are busy, lower numbers start first. Default: 3.
    pub priority: u8,
    /// The run settings. `wait` is the lock timeout, measured from the slot time.
    pub settings: Settings,
    /// The stored definition. `tz` is the rule's zone (default: the stored zone, else the host's).
    pub definition: Definition,
    /// The digest set by `with_fingerprint`, or empty.
    pub(super) work: String,
    pub(super) parameters: Parameters,
}

impl ScheduledJob {
    /// Creates the job `name` with default settings.
    pub fn new(name: impl Into<String>, action: Action) -> Self {
        Self {
            name: name.into(),
            action,
            rule: None,
            after: Vec::new(),
            run_if: RunIf::default(),
            wait_for: None,
            deadline: None,
            pool: None,
            catch_up: CatchUp::default(),
            start_within: None,
            priority: 3,
            settings: Settings::default(),
            definition: Definition::default(),
            work: String::new(),
            parameters: Parameters::default(),
        }
    }

    /// Sets the rule: an expression, or a [`Rule`].
    pub fn schedule(self, rule: impl Into<Rule>) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    /// Sets the zone, by name.
    pub fn tz(mut self, zone: impl Into<String>) -> Self {
        self.definition.tz = Some(zone.into());
        self
    }

    /// Sets the parents.
    pub fn after(self, parents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { after: parents.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets which results of its parents start it.
    pub fn run_if(self, run_if: RunIf) -> Self {
        Self { run_if, ..self }
    }

    /// Makes each run wait for `condition`, unless a request forces it.
    pub fn wait_for(self, condition: WaitFor) -> Self {
        Self { wait_for: Some(condition), ..self }
    }

    /// Raises the alert `past_deadline` if a slot has not succeeded by the next `time` in the job's
    /// zone. A job with no schedule has the slots of its ancestors.
    pub fn deadline(self, time: Time) -> Self {
        Self { deadline: Some(time), ..self }
    }

    /// Makes each run hold one of the `permits` [permits](crate::lock::Lock::acquire_permit) of
    /// `name`, which all hosts share. A run that waits for one occupies no worker.
    pub fn pool(self, name: impl Into<String>, permits: u32) -> Self {
        Self { pool: Some(Pool { name: name.into(), permits }), ..self }
    }

    /// Sets the catch-up policy.
    pub fn catch_up(self, catch_up: CatchUp) -> Self {
        Self { catch_up, ..self }
    }

    /// Sets a description of the action, so that loading warns if another job set has the same job
    /// name with a different description. Only a digest of `description` is stored.
    pub fn with_fingerprint(self, description: &str) -> Self {
        Self { work: compute_digest(&format!("{}\0{description}", self.name)), ..self }
    }

    /// Sets [`field@Definition::every_date`].
    pub fn every_date(mut self, every_date: bool) -> Self {
        self.definition.every_date = Some(every_date);
        self
    }

    pub(super) fn infer_every_date(&mut self) {
        let has_date_argument = self.action.sql_args.iter().any(|arg| has_date_placeholder(arg));
        if has_date_argument
            || self.settings.uses_date()
            || self.wait_for.as_ref().is_some_and(WaitFor::uses_date)
        {
            self.definition.every_date.get_or_insert(true);
        }
    }

    /// Applies each of `settings` that differs from its default. The others keep their values.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: settings.fill_from(self.settings), ..self }
    }
}
