//! The date clauses of a rule, as one predicate on a day.

use std::ops::Range;

use super::civil::{self, Day, Month};
use super::sets::{Bits, DaySet, Positions};

#[derive(Clone, Debug)]
pub struct DayFilter {
    /// In ascending order. An empty list matches every year.
    pub years: Box<[i64]>,
    pub months: Bits,
    /// Weeks of the period, which is then an ISO year.
    pub weeks: Positions,
    pub year_days: Positions,
    pub month_days: Positions,
    /// Cron's `W`: days of the month, of which -1 is the last, that match on the nearest day from
    /// Monday to Friday in the same month.
    pub workday_anchors: Box<[i64]>,
    pub dates: Box<[DateRange]>,
    /// Weekdays that match in every week; Monday is 0.
    pub weekdays: Bits,
    /// Weekdays that match only in some weeks.
    pub nth_weekdays: Box<[(i64, Positions)]>,
    /// Whether `nth_weekdays` counts within the month instead of the period.
    pub nth_of_month: bool,
    /// Cron's rule: a match of either the day of the month or the weekday is sufficient.
    pub either_day: bool,
    pub first_of_period: bool,
}

impl Default for DayFilter {
    /// Matches every day.
    fn default() -> Self {
        Self {
            years: Box::default(),
            months: Bits::ALL,
            weeks: Positions::default(),
            year_days: Positions::default(),
            month_days: Positions::default(),
            workday_anchors: Box::default(),
            dates: Box::default(),
            weekdays: Bits::ALL,
            nth_weekdays: Box::default(),
            nth_of_month: false,
            either_day: false,
            first_of_period: false,
        }
    }
}

/// One item of BYDATE.
#[derive(Clone, Debug)]
pub struct DateRange {
    /// `None` matches every year.
    pub year: Option<i64>,
    pub month: i64,
    pub day: i64,
    /// The selected days, as offsets from that date.
    pub relative: Range<i64>,
}

impl DayFilter {
    /// Whether any clause is finer than a month.
    pub fn selects_days(&self) -> bool {
        let positions = [&self.weeks, &self.year_days, &self.month_days];
        self.weekdays != Bits::ALL
            || !self.dates.is_empty()
            || positions.iter().any(|clause| !clause.is_empty())
    }

    /// The days of `range` that BYDATE lists, if there is such a clause.
    pub fn expand_dates(&self, range: &Range<Day>) -> Option<DaySet> {
        if self.dates.is_empty() {
            return None;
        }
        let get_year = |day| i64::from(civil::to_date(day).year());
        let mut listed_days = DaySet::empty(range);
        for DateRange { year, month, day, relative } in &self.dates {
            let years = match year {
                Some(year) => *year..=*year,
                None => get_year(range.start - relative.end)..=get_year(range.end - relative.start),
            };
            for date in years.filter_map(|year| civil::to_day(year, *month, *day)) {
                listed_days.insert(date + relative.start..date + relative.end);
            }
        }
        Some(listed_days)
    }

    /// Applies every clause except BYDATE.
    pub fn matches_day(&self, day: Day, month: &Month, period: &Range<Day>) -> bool {
        let matches_day_in = |days: &Range<Day>, selected: &Positions| {
            selected.matches_index(day - days.start, days.end - days.start)
        };
        let matches_week_in = |days: &Range<Day>, selected: &Positions| {
            let week_index = (day - days.start) / 7;
            selected.matches_index(week_index, week_index + 1 + (days.end - 1 - day) / 7)
        };
        let matches_year = || self.years.binary_search(&civil::to_date(day).year().into()).is_ok();
        if !self.months.contains(month.number) || !(self.years.is_empty() || matches_year()) {
            return false;
        }
        let weekday = civil::get_weekday(day);
        let counting_range = if self.nth_of_month { &month.days } else { period };
        let by_weekday = self.weekdays.contains(weekday)
            || self.nth_weekdays.iter().any(|(nth_weekday, nth)| {
                *nth_weekday == weekday && matches_week_in(counting_range, nth)
            });
        if self.either_day {
            return by_weekday || self.matches_month_day(day, &month.days);
        }
        by_weekday
            && self.matches_month_day(day, &month.days)
            && matches_day_in(&month.year, &self.year_days)
            && matches_week_in(period, &self.weeks)
            && (!self.first_of_period || day == period.start)
    }

    fn matches_month_day(&self, day: Day, month: &Range<Day>) -> bool {
        let is_listed = self.month_days.matches_index(day - month.start, month.end - month.start);
        if self.workday_anchors.is_empty() {
            return is_listed;
        }
        let is_nearest = |anchor: &i64| find_nearest_workday(*anchor, month) == Some(day);
        is_listed && !self.month_days.is_empty() || self.workday_anchors.iter().any(is_nearest)
    }
}

/// Returns `None` if `month` has no day at `position`.
fn find_nearest_workday(position: i64, month: &Range<Day>) -> Option<Day> {
    const SATURDAY: i64 = 5;
    const SUNDAY: i64 = 6;
    let anchor = if position > 0 { month.start + position - 1 } else { month.end + position };
    month.contains(&anchor).then(|| match civil::get_weekday(anchor) {
        SATURDAY if anchor == month.start => anchor + 2,
        SATURDAY => anchor - 1,
        SUNDAY if anchor == month.end - 1 => anchor - 2,
        SUNDAY => anchor + 1,
        _ => anchor,
    })
}
