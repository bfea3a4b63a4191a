//! The dates of a date-partitioned job that an alert keeps open.

use std::collections::BTreeMap;

use jiff::civil::Date;

use crate::alert::Alert;
use crate::internal::format_quantity;

/// How many dates a message names, and how many [`Alert::dates`] holds.
const MAX_NAMED_DATES: usize = 10;
const MAX_LISTED_DATES: usize = 366;

/// For each open date, the id of the first run that left it open.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenDates(BTreeMap<Date, i64>);

impl OpenDates {
    /// `dated_runs` are pairs of a date and a run id, newest run first.
    pub(super) fn new(dated_runs: impl Iterator<Item = (Date, i64)>) -> Self {
        Self(dated_runs.collect())
    }

    pub(super) fn add_to(&self, mut alert: Alert) -> Alert {
        let labels: Vec<_> = self.0.keys().take(MAX_NAMED_DATES).map(Date::to_string).collect();
        match &labels[..] {
            [] => {}
            [date] => alert.message += &format!("; the date {date} is not done"),
            _ => {
                let ellipsis = if self.0.len() > labels.len() { ", ..." } else { "" };
                let date_count = format_quantity(self.0.len(), "date");
                alert.message +=
                    &format!("; {date_count} are not done: {}{ellipsis}", labels.join(", "));
            }
        }
        alert.dates = self.0.keys().take(MAX_LISTED_DATES).copied().collect();
        alert.newest_date_run_id = self.0.values().copied().max().unwrap_or(0);
        alert
    }
}
