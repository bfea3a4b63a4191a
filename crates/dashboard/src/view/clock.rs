//! Instants, by the store's clock and in the server's time zone.

use askama::Template;
use batchwarden::history::RunRecord;
use batchwarden::internal::{format_age, format_seconds};
use batchwarden::run::Status;
use jiff::{Timestamp, tz::TimeZone};

pub struct Clock {
    pub now: Timestamp,
    pub zone: TimeZone,
}

/// An abbreviated instant, with the full form as a tooltip.
#[derive(Template)]
#[template(
    source = r#"<time datetime="{{ instant }}" title="{{ full }}">{{ text }}</time>"#,
    ext = "html"
)]
pub struct FormattedInstant {
    instant: Timestamp,
    full: String,
    pub text: String,
}

impl Clock {
    pub fn format(&self, instant: Timestamp, pattern: &str) -> String {
        instant.to_zoned_datetime(self.zone.clone()).strftime(pattern).to_string()
    }

    /// Formats the time of day, preceded by the parts of the date that differ from today.
    pub fn format_time(&self, instant: &Timestamp) -> FormattedInstant {
        let [day, today] = [*instant, self.now].map(|time| self.zone.to_datetime(time).date());
        let pattern = match (day == today, day.year() == today.year()) {
            (true, _) => "%H:%M:%S",
            (_, true) => "%a %-d %b, %H:%M",
            _ => "%-d %b %Y, %H:%M",
        };
        self.build_instant(*instant, self.format(*instant, pattern))
    }

    /// `5m ago`, `in 2h 10m`.
    pub fn format_relative(&self, instant: &Timestamp) -> FormattedInstant {
        let age_seconds = self.now.duration_since(*instant).as_secs();
        let rounded = if age_seconds.abs() < 300 { age_seconds } else { age_seconds / 60 * 60 };
        self.build_instant(*instant, format_age(rounded))
    }

    /// Like [`Self::format_relative`], for a slot, which may be overdue.
    pub fn format_due(&self, slot: &Timestamp) -> FormattedInstant {
        let formatted = self.format_relative(slot);
        let prefix = if *slot < self.now { "due " } else { "" };
        FormattedInstant { text: format!("{prefix}{}", formatted.text), ..formatted }
    }

    /// Formats the duration of `run` so far. Empty if it never started.
    pub fn format_elapsed(&self, run: &RunRecord) -> String {
        match run.status {
            Status::Skipped | Status::Missed => String::new(),
            Status::Running => format_seconds(run.elapsed(self.now).floor().max(1.0)),
            _ => format_seconds(run.elapsed(self.now)),
        }
    }

    pub fn is_future(&self, instant: &Option<Timestamp>) -> bool {
        instant.is_some_and(|instant| instant > self.now)
    }

    pub fn format_zone(&self) -> String {
        self.format(self.now, "%Z")
    }

    fn build_instant(&self, instant: Timestamp, text: String) -> FormattedInstant {
        FormattedInstant { instant, full: self.format(instant, "%a %Y-%m-%d %H:%M:%S %Z"), text }
    }
}
