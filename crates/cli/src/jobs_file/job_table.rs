//! The keys of a `[job.NAME]` table, and the flags of `run` for those that are stored with the job.
//! The doc comments of the keys are the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use batchwarden::duration;
use batchwarden::run::{Definition, Level, Source};
use schemars::JsonSchema;
use serde::Deserialize;

use super::control_flow::WaitForTable;
use super::diagnostic::Diagnostic;
use super::params::{Matrix, ParamTable, ParamTables};
use super::tables::Variables;
use super::value::{List, Value};

/// Each row of `stored` is a field of [`Definition`]. `key` has its TOML type and the function that
/// parses it, and `flag` has its help text and its other clap attributes.
macro_rules! generate_job_table {
    (
        keys { $($other_keys:tt)* }
        stored { $(
            $(#[$($attribute:tt)*])*
            $field:ident: $type:ident, key($key_type:ident, $parse:expr), flag($($flag:tt)*);
        )* }
    ) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct JobTable {
            $($other_keys)*
            $($(#[$($attribute)*])* $field: Option<$key_type>,)*
        }

        impl JobTable {
            pub fn parse_definition(&self) -> Result<Definition, Diagnostic> {
                let mut definition = Definition::default().source(Source::File);
                $(definition.$field = self.$field.as_ref().map($parse).transpose()?;)*
                Ok(definition)
            }
        }

        #[derive(clap::Args)]
        #[command(next_help_heading = "Stored with the job, until given again")]
        pub struct DefinitionFlags {
            $(#[arg(long, help = $($flag)*)] $field: Option<$type>,)*
        }

        impl DefinitionFlags {
            pub fn into_definition(self) -> Definition {
                let mut definition = Definition::default().source(Source::Flags);
                $(definition.$field = self.$field;)*
                definition
            }
        }
    };
}

generate_job_table! {
    keys {
        /// The command. A string is passed to sh -c; an array is executed as it is.
        pub command: Option<List>,
        /// SQL to run: one string, or an array of statements that run one by one.
        pub sql: Option<List>,
        /// The entry of [database] on which the SQL runs. Default: the store's database.
        pub database: Option<Value>,
        /// The SQL's parameters, or the command's further arguments. {date} becomes the business date, and {NAME} a parameter or matrix value.
        pub args: Option<List>,
        /// Makes one job, named NAME[VALUE], for each value or combination of values.
        #[schemars(with = "Option<BTreeMap<String, List>>")]
        pub matrix: Option<Matrix>,
        /// The parameters that `trigger --param` may set.
        #[schemars(with = "Option<BTreeMap<String, ParamTable>>")]
        pub params: Option<ParamTables>,
        /// The user that runs the command, when `serve` runs as root.
        pub user: Option<Value>,
        /// The command's working directory. Default: the jobs file's.
        pub cwd: Option<Value>,
        /// Variables for the command. { env = "NAME" } and { file = "PATH" } read a secret, which is masked.
        pub env: Option<Variables>,
        /// Cron, `every 90m` or a calendar expression. With `after`, it means "not before".
        pub schedule: Option<Value>,
        /// The zone of the schedule and of dates. Default: the file's, else the one recorded with the job, else the host's.
        pub tz: Option<Value>,
        /// No slot lies before this time, and intervals count from it.
        pub start: Option<Value>,
        /// No slot lies after this time.
        pub end: Option<Value>,
        /// Parents that must all succeed for the same date. The name of a matrix means every instance.
        pub after: Option<List>,
        /// Which results of the parents start the job: success, failure or always. Default: success.
        #[schemars(extend("enum" = ["success", "failure", "always"]))]
        pub run_if: Option<Value>,
        /// A file, a query or a command that each run waits for, unless it is forced.
        #[schemars(with = "Option<WaitForTable>")]
        pub wait_for: Option<toml::Spanned<WaitForTable>>,
        /// The entry of [pool] whose permit each run needs.
        pub pool: Option<Value>,
        /// Alert if a slot has not succeeded by this time of day, in the job's zone.
        pub deadline: Option<Value>,
        /// The slots to run after downtime: none, latest or all. Default: latest.
        #[schemars(extend("enum" = ["none", "latest", "all"]))]
        pub catch_up: Option<Value>,
        /// The maximum number of missed slots that catch_up = "all" runs. Default: 100.
        pub max_catch_up: Option<Value>,
        /// The start order when all workers are busy, from 1 (first) to 5. Default: 3.
        pub priority: Option<Value>,
        /// How long a slot may wait for the lock, or `forever`. Default: 0.
        pub wait: Option<Value>,
        /// How long each attempt may take.
        pub timeout: Option<Value>,
        /// How long after TERM to send KILL. Default: 10s.
        pub kill_after: Option<Value>,
        /// Kill the processes that outlive the command, instead of waiting for them. Default: false.
        pub kill_orphans: Option<bool>,
        /// Further attempts after a failure or a timeout. Default: 0.
        pub retries: Option<Value>,
        /// The wait before the first retry; it doubles, with jitter. Default: 1s.
        pub backoff: Option<Value>,
        /// The longest wait between attempts. Default: 5m.
        pub max_backoff: Option<Value>,
        /// The delay before another host takes over a dead host's lock. Default: 60s.
        pub lease: Option<Value>,
        /// A fixed business date. Default: the slot's local date.
        pub date: Option<Value>,
        /// Moves the business date, as in "-1 month".
        pub date_offset: Option<Value>,
        /// A key that has succeeded is not run again. {date} becomes the business date.
        pub key: Option<Value>,
        /// Each host has its own lock and slots, for work on local files.
        pub per_host: Option<bool>,
        /// How much of a run's output is stored, besides its head and tail. Default: 100MiB.
        pub max_output: Option<Value>,
    }
    stored {
        /// Alert when a start is later than this. Default: 5m.
        grace: Duration, key(Value, Value::parse_duration),
            flag("Alert when a start is later than this [default: 5m]",
                value_name = "DURATION", value_parser = duration::parse);
        /// Alert when a run takes longer than this.
        sla: Duration, key(Value, Value::parse_duration),
            flag("Alert when a run takes longer than this; 0 for never",
                value_name = "DURATION", value_parser = duration::parse, display_order = 0);
        /// Alert when beats are further apart than this.
        stall: Duration, key(Value, Value::parse_duration),
            flag("Alert when beats are further apart than this; 0 for never",
                value_name = "DURATION", value_parser = duration::parse, display_order = 1);
        /// The number of consecutive failures that raises an alert. Default: 1.
        alert_after: u32, key(Value, |value| value.parse_number(1..=u32::MAX)),
            flag("Failures in a row before an alert [default: 1]",
                value_name = "N", value_parser = clap::value_parser!(u32).range(1..));
        /// The level of the job's alerts. Default: warn.
        #[schemars(extend("enum" = ["info", "warn", "critical"]))]
        alert_level: Level, key(Value, |value| value.parse(str::parse::<Level>)),
            flag("info, warn or critical [default: warn]", value_name = "LEVEL");
        /// Keeps each failed date's alert open until that date succeeds. Default: true with a date_offset,
        /// or {date} in key or args.
        every_date: bool, key(bool, |value| Ok::<_, Diagnostic>(*value)),
            flag("Keep each failed date's alert open until that date succeeds [default: true with \
                  --date-offset, or {date} in --key or --arg]",
                value_name = "BOOLEAN", num_args = 0..=1, default_missing_value = "true");
        /// How long successful and skipped runs are kept. Default: 30d.
        keep: Duration, key(Value, Value::parse_duration),
            flag("How long to keep successful runs [default: 30d]",
                value_name = "DURATION", value_parser = duration::parse);
        /// How long other runs are kept. Default: 180d.
        keep_failed: Duration, key(Value, Value::parse_duration),
            flag("How long to keep other runs [default: 180d]",
                value_name = "DURATION", value_parser = duration::parse);
        /// How long a run usually takes.
        expected: Duration, key(Value, Value::parse_duration),
            flag("How long a run usually takes", value_name = "DURATION", value_parser = duration::parse);
        /// A name shared by related jobs.
        group: String, key(Value, Value::to_verbatim_text),
            flag("A name shared by related jobs", value_name = "NAME");
        /// The team that owns the job.
        owner_team: String, key(Value, Value::to_verbatim_text),
            flag("The team that owns the job", value_name = "NAME");
        /// A human-readable name.
        display_name: String, key(Value, Value::to_verbatim_text),
            flag("A human-readable name", value_name = "TEXT");
    }
}
