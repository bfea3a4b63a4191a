//! The stored definitions of jobs.

use std::sync::LazyLock;

use jiff::Timestamp;

use crate::Result;
use crate::db::stored_settings::{build_job_upsert, with_stored_settings};
use crate::db::{Param, Statement, Store, Value, sql};
use crate::run::{Definition, Level, PendingSettings, records::JobRecord};

macro_rules! read_column {
    ($column:ident) => {
        stringify!($column)
    };
    ($column:ident, $default:literal) => {
        concat!("coalesce(", stringify!($column), ", ", $default, ")")
    };
}

macro_rules! generate_statements {
    ($($(#[$doc:meta])* $field:ident: $type:ident, record($key:ident: $record_type:ty),
        column($column:ident $(, $default:literal)?) $(, clear_if $predicate:tt)?;)*) => {
        /// The columns of a [`JobRecord`].
        pub(crate) const JOB_COLUMNS: &str = concat!(
            "job_name, enabled, source, next_run_at, created_at, updated_at, muted_until, retired_at",
            $(", ", read_column!($column $(, $default)?), " as ", stringify!($key),)*
        );

        /// Returns the statement that replaces the definition of the job `name`.
        pub(crate) fn define(name: &str, definition: &Definition) -> Statement {
            static UPSERT: LazyLock<String> = LazyLock::new(|| {
                let indexes = 4..4 + [$(stringify!($column)),*].len();
                let parameters: Vec<_> = indexes.map(|index| format!("${index}")).collect();
                format!(
                    build_job_upsert!([$($column)*], "batchwarden.plus(batchwarden.now(), $1), $2, $3, {}"),
                    parameters.join(", ")
                )
            });
            let (prune_period, source) = (definition.get_prune_period(), definition.source.as_str());
            sql!(UPSERT.as_str(), prune_period, name, source, $(definition.$field),*)
        }
    };
}
with_stored_settings!(generate_statements);

impl Param for Level {
    fn value(this: Option<&Self>) -> Value {
        str::value(this.map(|level| level.as_str()))
    }
}

/// The state that a run reads before it starts.
#[derive(Default)]
pub(crate) struct PreflightState {
    pub(crate) now: Timestamp,
    pub(crate) prune: bool,
    pub(crate) job: Option<JobRecord>,
    pub(crate) pending_settings: PendingSettings,
}

impl Store {
    pub(crate) async fn read_preflight_state(&self, name: &str) -> Result<PreflightState> {
        let query = "select batchwarden.now(), coalesce((select min(prune_at) from batchwarden.job) <= batchwarden.now(), false)
                 or exists (select 1 from batchwarden.run where status = 'RUNNING' and not batchwarden.is_alive(holder)),
                 (select pending_settings from batchwarden.job where job_name = $1)";
        let (now, prune, pending): (_, _, Option<String>) =
            self.fetch_one(sql!(query, name)).await?;
        let pending_settings = PendingSettings::parse(pending.as_deref());
        Ok(PreflightState { now, prune, job: self.job(name).await?, pending_settings })
    }

    pub(crate) async fn job(&self, name: &str) -> Result<Option<JobRecord>> {
        let query = format!("select {JOB_COLUMNS} from batchwarden.job where job_name = $1");
        self.fetch_optional(sql!(query, name)).await
    }

    /// Lists all jobs, newest first.
    pub(crate) async fn jobs(&self) -> Result<Vec<JobRecord>> {
        let query =
            format!("select {JOB_COLUMNS} from batchwarden.job order by created_at desc, job_name");
        self.fetch(sql!(query)).await
    }

    /// Sets `enabled`. Returns false if the job `name` does not exist.
    pub(crate) async fn set_enabled(&self, name: &str, enabled: bool) -> Result<bool> {
        let query = "update batchwarden.job set enabled = $2, updated_at = batchwarden.now() where job_name = $1";
        Ok(self.write(sql!(query, name, enabled)).await?.changed > 0)
    }
}

/// Returns the statement that makes the job date-partitioned, unless it has an `every_date`.
pub(crate) fn infer_every_date(name: &str) -> Statement {
    sql!(
        "update batchwarden.job set every_date = true where job_name = $1 and every_date is null",
        name
    )
}

pub(crate) fn set_pending_settings(name: &str, pending: &PendingSettings) -> Statement {
    let query = "update batchwarden.job set pending_settings = $2 where job_name = $1";
    sql!(query, name, pending.to_column())
}
