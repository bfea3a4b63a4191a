//! A rule: the days and wall times that it selects.

use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::civil::{DAY, Day, Month, intersect};
use super::series::{Series, TransitionPolicy};
use super::{filter::DayFilter, periods::Periods, search, sets::Positions, times::Times};

#[derive(Debug)]
pub struct Rule {
    pub periods: Periods,
    pub base: BaseDays,
    pub named: Option<Box<NamedDays>>,
    pub times: Times,
    /// The values of BYSETPOS.
    pub positions: Positions,
    pub transition_policy: TransitionPolicy,
}

/// A rule's days before named calendars are included or excluded.
#[derive(Debug)]
pub enum BaseDays {
    None,
    /// The filter is shared by all the schedules that use one named calendar.
    Matching(Arc<DayFilter>),
}

#[derive(Debug)]
pub struct NamedDays {
    pub include: Vec<Series>,
    pub exclude: Vec<Series>,
    pub intersect: Vec<Series>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    EverySlot,
    /// Only which days have a slot, so the last slot of each day is sufficient.
    Days,
}

impl Rule {
    pub fn daily(
        filter: Arc<DayFilter>,
        times: Times,
        transition_policy: TransitionPolicy,
    ) -> Self {
        let (base, positions) = (BaseDays::Matching(filter), Positions::default());
        let periods = Periods::Continuous;
        Self { periods, base, named: None, times, positions, transition_policy }
    }

    /// The ranges of wall time in which the rule's times apply, in order: whole days or, under
    /// BYSETPOS, single seconds. They cover `days`, and may extend to the ends of their periods.
    pub fn list_wall_ranges(
        &self,
        days: &Range<Day>,
        zone: &TimeZone,
        detail: Detail,
    ) -> Vec<Range<i64>> {
        let periods = self.periods.list_overlapping(days, zone);
        let (Some(first), Some(last)) = (periods.first(), periods.last()) else {
            return Vec::new();
        };
        let period_span = first.start..last.end;
        let covered =
            if self.positions.is_empty() { intersect(&period_span, days) } else { period_span };
        let mut is_selected = self.build_day_predicate(&covered, zone);

        let slots_per_day = self.times.count_before(DAY);
        let (mut wall_ranges, mut selected) = (Vec::new(), Vec::new());
        for period in &periods {
            selected.clear();
            selected.extend(intersect(period, &covered).filter(|day| is_selected(*day, period)));
            if self.positions.is_empty() {
                wall_ranges.extend(selected.iter().map(|day| day * DAY..(day + 1) * DAY));
                continue;
            }
            let mut indexes = self.positions.to_indexes(selected.len() as i64 * slots_per_day);
            if detail == Detail::Days {
                let days = indexes.chunk_by(|a, b| a / slots_per_day == b / slots_per_day);
                indexes = days.filter_map(<[_]>::last).copied().collect();
            }
            for index in indexes {
                let wall = selected[(index / slots_per_day) as usize] * DAY
                    + self.times.select(index % slots_per_day);
                wall_ranges.push(wall..wall + 1);
            }
        }
        wall_ranges
    }

    fn build_day_predicate(
        &self,
        covered: &Range<Day>,
        zone: &TimeZone,
    ) -> impl FnMut(Day, &Range<Day>) -> bool {
        let find_named_days = |list: fn(&NamedDays) -> &Vec<Series>| {
            let union = self.named.as_deref().map(list).filter(|union| !union.is_empty());
            union.map(|union| search::find_days(union, zone, covered))
        };
        let included = find_named_days(|named| &named.include);
        let excluded = find_named_days(|named| &named.exclude);
        let allowed = find_named_days(|named| &named.intersect);
        let base = match &self.base {
            BaseDays::None => None,
            BaseDays::Matching(filter) => Some((filter, filter.expand_dates(covered))),
        };
        let mut month = Month::containing(covered.start);
        move |day, period| {
            let is_base_day = base.as_ref().is_some_and(|(filter, listed_days)| {
                if listed_days.as_ref().is_some_and(|listed_days| !listed_days.contains(day)) {
                    return false;
                }
                if !month.days.contains(&day) {
                    month = Month::containing(day);
                }
                filter.matches_day(day, &month, period)
            });
            (is_base_day || included.as_ref().is_some_and(|days| days.contains(day)))
                && !excluded.as_ref().is_some_and(|days| days.contains(day))
                && allowed.as_ref().is_none_or(|days| days.contains(day))
        }
    }
}
