//! How a frequency divides days into periods, and which periods a rule selects.

use std::ops::Range;

use jiff::tz::TimeZone;

use super::civil::{self, DAYS, Day, intersect};
use super::sets::{Bits, Positions};
use super::{search, series::Series};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Day,
    Week,
    Month,
    Year,
    IsoYear,
}

impl Unit {
    /// The index of the period that contains `day`.
    pub fn get_index(self, day: Day) -> i64 {
        let date = civil::to_date(day);
        match self {
            Self::Day => day,
            Self::Week => (day + 3).div_euclid(7),
            Self::Month => i64::from(date.year()) * 12 + i64::from(date.month()) - 1,
            Self::Year => date.year().into(),
            Self::IsoYear => date.iso_week_date().year().into(),
        }
    }

    fn get_first_day(self, index: i64) -> Day {
        let day =
            |year, month, day| civil::to_day(year, month, day).expect("a year close to YEARS");
        match self {
            Self::Day => index,
            Self::Week => index * 7 - 3,
            Self::Month => day(index / 12, index % 12 + 1, 1),
            Self::Year => day(index, 1, 1),
            Self::IsoYear => day(index, 1, 4) - civil::get_weekday(day(index, 1, 4)),
        }
    }
}

#[derive(Debug)]
pub enum Periods {
    /// One unbounded period, with no interval or positions.
    Continuous,
    /// Every `interval`-th unit from index `origin`. Monthly periods must also be in `months`.
    Regular {
        unit: Unit,
        interval: i64,
        origin: i64,
        months: Bits,
    },
    Named(Box<NamedPeriods>),
}

impl Periods {
    /// The selected periods that overlap `days`, unclipped and in order.
    pub fn list_overlapping(&self, days: &Range<Day>, zone: &TimeZone) -> Vec<Range<Day>> {
        match self {
            Self::Continuous => vec![days.clone()],
            Self::Named(named) => named.list_overlapping(days, zone),
            &Self::Regular { unit, interval, origin, months } => {
                let first = unit.get_index(days.start);
                (first + (origin - first).rem_euclid(interval)..=unit.get_index(days.end - 1))
                    .step_by(interval as usize)
                    .filter(|index| months.contains(index.rem_euclid(12) + 1))
                    .map(|index| unit.get_first_day(index)..unit.get_first_day(index + 1))
                    .collect()
            }
        }
    }
}

/// Periods that run from each day of a calendar up to its next.
#[derive(Debug)]
pub struct NamedPeriods {
    pub period_starts: Vec<Series>,
    pub interval: i64,
    /// INTERVAL counts from the period that contains this day.
    pub origin: Day,
    pub cycle: i64,
    /// Period 1 of a cycle is the first to begin on or after this day.
    pub cycle_origin: Day,
    pub selected: Positions,
}

impl NamedPeriods {
    fn list_overlapping(&self, days: &Range<Day>, zone: &TimeZone) -> Vec<Range<Day>> {
        let mut required_days = days.clone();
        if self.interval > 1 || !self.selected.is_empty() {
            required_days.start = required_days.start.min(self.origin).min(self.cycle_origin);
            required_days.end = required_days.end.max(self.origin).max(self.cycle_origin);
        }
        let period_starts = self.find_period_starts(&required_days, zone);
        let count_starts_before = |day| period_starts.partition_point(|start| *start < day) as i64;
        let origin = (count_starts_before(self.origin + 1) - 1).max(0);
        let cycle_origin = count_starts_before(self.cycle_origin);
        (0..)
            .zip(period_starts.windows(2))
            .filter(|(index, _)| (index - origin) % self.interval == 0)
            .filter(|(index, _)| {
                self.selected
                    .matches_index((index - cycle_origin).rem_euclid(self.cycle), self.cycle)
            })
            .map(|(_, pair)| pair[0]..pair[1])
            .filter(|period| !intersect(period, days).is_empty())
            .collect()
    }

    /// The period starts within `days`, plus at least one on each side if it exists.
    fn find_period_starts(&self, days: &Range<Day>, zone: &TimeZone) -> Vec<Day> {
        const SEARCH_MARGIN_DAYS: i64 = 400;
        let find_starts = |range| search::find_days(&self.period_starts, zone, range).to_vec();
        let initial_range =
            intersect(&(days.start - SEARCH_MARGIN_DAYS..days.end + SEARCH_MARGIN_DAYS), &DAYS);
        let period_starts = find_starts(&initial_range);
        let has_lower_bound = period_starts.first().is_some_and(|first| *first <= days.start);
        let has_upper_bound = period_starts.last().is_some_and(|last| *last >= days.end);
        let start = if has_lower_bound { initial_range.start } else { DAYS.start };
        let extended_range = start..if has_upper_bound { initial_range.end } else { DAYS.end };
        if extended_range == initial_range { period_starts } else { find_starts(&extended_range) }
    }
}
