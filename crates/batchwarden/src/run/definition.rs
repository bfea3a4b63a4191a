//! A job's stored definition, and how a call's settings are merged into it.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::db::stored_settings::with_stored_settings;
use crate::runtime::constants::{DEFAULT_KEEP_DAYS, DEFAULT_KEEP_FAILED_DAYS};
use crate::runtime::setters::define_setters;
use crate::{Error, Result};

/// The source of a job's definition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Source {
    /// The flags of `batchwarden run`.
    Flags,
    /// A program that uses this library.
    #[default]
    Library,
    /// A jobs file.
    File,
    /// A call in SQL.
    Sql,
}

impl Source {
    /// The name that the store and `--json` use.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The severity of an alert.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[derive(Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// Informational.
    Info,
    /// Requires operator attention.
    #[default]
    Warn,
    /// Requires immediate operator attention.
    Critical,
}

impl Level {
    /// The name that the store and `--json` use.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "info" => Ok(Self::Info),
            "warn" | "warning" => Ok(Self::Warn),
            "critical" => Ok(Self::Critical),
            _ => {
                Err(Error::invalid(format!("{text:?} is not a level; use info, warn or critical")))
            }
        }
    }
}

macro_rules! generate_definition {
    ($($(#[$doc:meta])* $field:ident: $type:ident, record $record:tt, column $column:tt
        $(, clear_if($predicate:path))?;)*) => {
        /// The settings that are stored with a job, for monitoring and pruning.
        ///
        /// A run changes only the settings that it specifies, so a manual run does not erase those
        /// set by cron. An `expected`, `sla` or `stall` of zero clears that setting. From
        /// [`Source::Flags`], a change that moves dates, deletes history or weakens alerts persists
        /// only once calls have repeated it for an hour.
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Definition {
            /// The source of the definition. A run does not change a job that a file or SQL defined.
            pub source: Source,
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Definition {
            define_setters!(source: Source, $($field: $type),*);

            /// Takes each setting that `self` omits from `fallback`.
            pub(crate) fn fill_from(self, fallback: Self) -> Self {
                Self { source: self.source, $($field: self.$field.or(fallback.$field),)* }
            }

            /// Returns `stored`, with each setting that `self` specifies replaced or cleared.
            pub(crate) fn merge_with_fallback(&self, stored: &Self) -> Self {
                let mut merged = self.clone().fill_from(stored.clone()).source(stored.source);
                $($(merged.$field.take_if(|value| $predicate(value));)?)*
                merged
            }
        }
    };
}
with_stored_settings!(generate_definition);

impl Definition {
    /// Five minutes.
    pub const GRACE: Duration = Duration::from_mins(5);
    /// 30 days.
    pub const KEEP: Duration = Duration::from_hours(DEFAULT_KEEP_DAYS * 24);
    /// 180 days.
    pub const KEEP_FAILED: Duration = Duration::from_hours(DEFAULT_KEEP_FAILED_DAYS * 24);

    /// Returns the retention periods of successful or skipped runs, and of all other runs.
    pub(crate) fn get_retention(&self) -> (Duration, Duration) {
        let keep = self.keep.unwrap_or(Self::KEEP);
        (keep, self.keep_failed.unwrap_or(Self::KEEP_FAILED.max(keep)))
    }

    /// Returns the maximum interval between prunings of the job's history.
    pub(crate) fn get_prune_period(&self) -> Duration {
        let (success_retention, other) = self.get_retention();
        (success_retention.min(other) / 4).min(Duration::from_hours(6))
    }
}
