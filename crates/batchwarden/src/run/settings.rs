//! The settings of one call of a job.

use std::time::Duration;

use jiff::{Span, Timestamp, civil::Date, tz::TimeZone};

use crate::runtime::{constants::MAX_KEY_BYTES, setters::define_setters};
use crate::{Error, Result, lock::Wait, retry::Backoff};

const DATE_PLACEHOLDER: &str = "{date}";

/// The settings that govern a run. What is stored with the job is its
/// [`Definition`](super::Definition).
///
/// ```
/// # use std::time::Duration;
/// let settings = batchwarden::run::Settings::default().retries(2).lease(Duration::from_secs(10));
/// assert_eq!(settings.retries, 2);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How long to wait for the lock. Default: no wait.
    pub wait: Wait,
    /// How long each attempt may take. Default: no limit.
    pub timeout: Option<Duration>,
    /// How long work may continue after a stop signal before it is killed. Default: 10s.
    pub kill_after: Duration,
    /// Further attempts after a failure or a timeout, under the same lock. Default: none.
    pub retries: u32,
    /// The wait between attempts. Default: from 1s up to 5m.
    pub backoff: Backoff,
    /// The maximum time until another host can acquire the lock after a crash. Default: 60s.
    pub lease: Duration,
    /// The business date. Default: the slot's local date, else today, moved by `date_offset`.
    pub date: Option<Date>,
    /// Moves the default business date. It does not move a `date` that was given.
    pub date_offset: Span,
    /// A key that has succeeded is not run again. `{date}` in it becomes the business date.
    pub key: Option<String>,
    /// Gives each host its own lock, slots and keys.
    pub per_host: bool,
    /// The time zone of business dates. Default: the one recorded with the job, else the host's.
    pub tz: Option<TimeZone>,
    /// How many bytes of a run's output are stored, besides its head and tail. Default: 100 MiB.
    pub max_output: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wait: Wait::No,
            timeout: None,
            kill_after: Duration::from_secs(10),
            retries: 0,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_mins(5)),
            lease: Duration::from_secs(60),
            date: None,
            date_offset: Span::new(),
            key: None,
            per_host: false,
            tz: None,
            max_output: 100 << 20,
        }
    }
}

impl Settings {
    define_setters! {
        wait: Wait, timeout: Duration, kill_after: Duration, retries: u32, backoff: Backoff,
        lease: Duration, date: Date, date_offset: Span, key: String, per_host: bool, tz: TimeZone,
        max_output: u64,
    }

    /// Takes each setting that has its default value from `fallback`.
    pub(crate) fn fill_from(self, fallback: Self) -> Self {
        fn select_value<T: PartialEq>(value: T, default: T, fallback: T) -> T {
            if value == default { fallback } else { value }
        }
        let default = Self::default();
        let date_offset = Some(self.date_offset).filter(|offset| !offset.is_zero());
        Self {
            wait: select_value(self.wait, default.wait, fallback.wait),
            timeout: self.timeout.or(fallback.timeout),
            kill_after: select_value(self.kill_after, default.kill_after, fallback.kill_after),
            retries: select_value(self.retries, default.retries, fallback.retries),
            backoff: select_value(self.backoff, default.backoff, fallback.backoff),
            lease: select_value(self.lease, default.lease, fallback.lease),
            date: self.date.or(fallback.date),
            date_offset: date_offset.unwrap_or(fallback.date_offset),
            key: self.key.or(fallback.key),
            per_host: self.per_host || fallback.per_host,
            tz: self.tz.or(fallback.tz),
            max_output: select_value(self.max_output, default.max_output, fallback.max_output),
        }
    }

    /// Validates the settings.
    pub fn check(&self) -> Result<()> {
        let offset = &self.date_offset;
        let days_only = Span::new().years(offset.get_years()).months(offset.get_months());
        let days_only = days_only.weeks(offset.get_weeks()).days(offset.get_days());
        let is_invalid_key =
            |key: &str| key.is_empty() || key.len() > MAX_KEY_BYTES || key.contains('\0');
        let message = if self.lease < Duration::from_secs(1) {
            format!("the lease must be at least 1s, got {:?}", self.lease)
        } else if self.timeout == Some(Duration::ZERO) {
            "a timeout of 0 would stop every run immediately; omit it for no limit".to_owned()
        } else if days_only != offset.fieldwise() {
            format!("the date offset must be in whole days, such as -1 day, got {offset:#}")
        } else if self.key.as_deref().is_some_and(is_invalid_key) {
            format!("a key must have 1 to {MAX_KEY_BYTES} bytes, and no NUL")
        } else {
            return Ok(());
        };
        Err(Error::invalid(message))
    }

    /// Whether these settings make a job date-partitioned by default.
    pub(crate) fn uses_date(&self) -> bool {
        !self.date_offset.is_zero() || self.key.as_deref().is_some_and(has_date_placeholder)
    }

    /// The business date of a run that is due at `due`, where dates begin in `tz`.
    pub fn business_date(&self, due: Timestamp, tz: &TimeZone) -> Result<Date> {
        let offset = self.date_offset;
        match self.date {
            Some(date) => Ok(date),
            None => tz.to_datetime(due).date().checked_add(offset).map_err(|_| {
                Error::invalid(format!("the date offset {offset:#} moves the date out of range"))
            }),
        }
    }
}

/// Whether [`with_date`] changes `template`.
pub fn has_date_placeholder(template: &str) -> bool {
    template.contains(DATE_PLACEHOLDER)
}

/// Replaces each `{date}` in `template` with `date`.
pub fn with_date(template: &str, date: Date) -> String {
    template.replace(DATE_PLACEHOLDER, &date.to_string())
}
