//! Job and run records, with the field names of the views and `--json`. Durations are in seconds.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use super::params::decode_params;
use super::{Definition, Level, Params, Source, Status};
use crate::db::stored_settings::with_stored_settings;

macro_rules! generate_job_record {
    ($($(#[$doc:meta])* $field:ident: $type:ident, record($key:ident: $record_type:ty),
        column $column:tt $(, clear_if $predicate:tt)?;)*) => {
        /// A job: a row of the view `job_master`, and its other stored settings.
        #[derive(Clone, Debug, Deserialize, Serialize)]
        #[non_exhaustive]
        pub struct JobRecord {
            /// The job's name.
            pub job_name: String,
            /// False after `disable`.
            pub enabled: bool,
            /// The source of the job's definition.
            pub source: Source,
            $(
                #[doc = concat!("The stored [`field@Definition::", stringify!($field), "`].")]
                pub $key: $record_type,
            )*
            /// The next slot.
            pub next_run_at: Option<Timestamp>,
            /// The creation time.
            pub created_at: Timestamp,
            /// When its definition last changed, or it was disabled or enabled.
            pub updated_at: Timestamp,
            /// The time until which its alerts are muted.
            pub muted_until: Option<Timestamp>,
            /// The retirement time.
            pub retired_at: Option<Timestamp>,
        }

        impl JobRecord {
            /// The stored settings.
            pub fn definition(&self) -> Definition {
                Definition { source: self.source, $($field: self.$key.to_setting(),)* }
            }
        }
    };
}
with_stored_settings!(generate_job_record);

/// Converts a field of [`JobRecord`] to that of [`Definition`].
trait ToSetting<T> {
    fn to_setting(&self) -> Option<T>;
}

impl<T: Clone> ToSetting<T> for Option<T> {
    fn to_setting(&self) -> Option<T> {
        self.clone()
    }
}

impl ToSetting<Duration> for Option<f64> {
    fn to_setting(&self) -> Option<Duration> {
        Duration::try_from_secs_f64((*self)?).ok()
    }
}

impl ToSetting<Level> for Level {
    fn to_setting(&self) -> Option<Level> {
        Some(*self)
    }
}

impl JobRecord {
    /// Returns how many of a job scope's latest results the alert rules need.
    pub(crate) fn get_window_size(&self) -> u32 {
        self.alert_after.unwrap_or(1).max(1).saturating_add(30)
    }

    pub(crate) fn get_grace(&self) -> SignedDuration {
        let seconds = self.grace.unwrap_or(Definition::GRACE.as_secs_f64());
        SignedDuration::try_from_secs_f64(seconds).unwrap_or(SignedDuration::MAX)
    }
}

/// A run: a row of the view `job_run`, and its progress.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct RunRecord {
    /// The run's id. Later runs have higher ones.
    pub run_id: i64,
    /// The job name.
    pub job_name: String,
    /// The name by which its scheduler knows the job.
    pub scheduler_job_name: Option<String>,
    /// The id shared by related runs.
    pub correlation_id: String,
    /// The state.
    pub status: Status,
    /// The latest attempt, from 1.
    pub attempt: u32,
    /// The slot.
    pub scheduled_at: Option<Timestamp>,
    /// The start time.
    pub started_at: Timestamp,
    /// When it ended, or was found to be lost.
    pub ended_at: Option<Timestamp>,
    /// The duration of a completed run.
    #[serde(default)]
    pub duration_sec: Option<f64>,
    /// The business date.
    pub target_date: Option<Date>,
    /// The key.
    pub target_key: Option<String>,
    /// The values of its parameters and matrix keys.
    #[serde(default, deserialize_with = "decode_params")]
    pub params: Params,
    /// The last row count that it reported.
    pub rows_processed: Option<i64>,
    /// Its command's exit code.
    pub exit_code: Option<i32>,
    /// A short code for its error, such as a SQLSTATE.
    pub error_code: Option<String>,
    /// The error message, or the reason for a skip.
    pub error_message: Option<String>,
    /// The host name.
    pub host: Option<String>,
    /// Its supervisor's process id.
    pub pid: Option<i64>,
    /// The fencing token.
    pub fence: Option<i64>,
    /// The last phase that it reported.
    pub phase: Option<String>,
    /// The total row count that it reported.
    pub rows_total: Option<i64>,
    /// The time of its last beat.
    pub last_beat_at: Option<Timestamp>,
    /// The number of slots that it represents: more than 1 for a range of missed slots.
    pub slots: i64,
    /// Whether it repeated a slot or, having none, was asked to run even if its key was done.
    pub forced: bool,
    /// When a stop was requested.
    pub stop_requested_at: Option<Timestamp>,
    /// The time of `resolve`.
    pub resolved_at: Option<Timestamp>,
    /// The resolution note.
    pub resolved_note: Option<String>,
}

impl RunRecord {
    /// Formats the parameters as `NAME="VALUE"` pairs, if there are any.
    #[doc(hidden)]
    pub fn format_params(&self) -> Option<String> {
        let pairs = self.params.iter().map(|(name, value)| format!("{name}={value:?}"));
        (!self.params.is_empty()).then(|| Vec::from_iter(pairs).join(" "))
    }

    /// The duration in seconds, up to `now` for a run in progress.
    pub fn elapsed(&self, now: Timestamp) -> f64 {
        self.ended_at.unwrap_or(now).duration_since(self.started_at).as_secs_f64().max(0.0)
    }
}
