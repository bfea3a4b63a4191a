//! Reference evaluators, independent of the crate, that iterate over every day or every second.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

use crate::model::{FISCAL_PERIODS, Freq, Rule, Use};
use crate::support::add_seconds;

/// Evaluates over the days `first` to `last`. Results are invalid near the bounds, where periods and
/// offsets are truncated, so callers leave a margin.
pub struct BruteForce {
    pub zone: TimeZone,
    pub first: Date,
    pub last: Date,
}

fn allows_value(values: &[i64], value: impl Into<i64>) -> bool {
    values.is_empty() || values.contains(&value.into())
}

fn allows_position(positions: &[i64], position: impl Into<i64>, of: impl Into<i64>) -> bool {
    let position = position.into();
    allows_value(positions, position) || positions.contains(&(position - of.into() - 1))
}

fn count_days_between(from: Date, to: Date) -> i64 {
    to.duration_since(from).as_hours() / 24
}

impl BruteForce {
    fn iter_days(&self) -> impl Iterator<Item = Date> {
        self.first.series(1.day()).take_while(|day| *day <= self.last)
    }

    /// The slots of a daily or coarser rule, moved `offset` days, from its start on.
    pub fn list_slots(&self, rule: &Rule, start: Timestamp, offset: i64) -> BTreeSet<Timestamp> {
        let wall_times = self.list_wall_times(rule, start).into_iter();
        let floor = self.resolve_instant(self.zone.to_datetime(start) + offset.days(), true);
        let floor = if offset == 0 { start } else { floor };
        wall_times
            .map(|wall| self.resolve_instant(wall + offset.days(), false))
            .filter(|slot| *slot >= floor)
            .collect()
    }

    fn resolve_instant(&self, wall: DateTime, is_start: bool) -> Timestamp {
        let ambiguous_time = self.zone.to_ambiguous_timestamp(wall);
        if is_start || !matches!(ambiguous_time.offset(), AmbiguousOffset::Gap { .. }) {
            return ambiguous_time.compatible().unwrap();
        }
        let mut instants =
            (0..).map(|seconds| add_seconds(ambiguous_time.earlier().unwrap(), seconds));
        instants.find(|tick| self.zone.to_datetime(*tick) > wall).unwrap()
    }

    /// The slots of an hourly or finer rule, up to `until`.
    pub fn list_elapsed_slots(
        &self,
        rule: &Rule,
        start: Timestamp,
        until: Timestamp,
    ) -> BTreeSet<Timestamp> {
        let days: BTreeSet<_> = self.list_periods(rule, start).into_iter().flatten().collect();
        let origin = self.zone.to_datetime(start);
        let (minute, second) = (i64::from(origin.minute()), i64::from(origin.second()));
        let (unit, into_unit) = match rule.freq {
            Freq::Hourly => (3600, minute * 60 + second),
            Freq::Minutely => (60, second),
            _ => (1, 0),
        };
        let is_match = |elapsed: &i64| {
            if (elapsed + into_unit) / unit % rule.interval != 0 {
                return false;
            }
            let wall = self.zone.to_datetime(add_seconds(start, *elapsed));
            let by_minute = match rule.freq {
                Freq::Hourly if rule.minutes.is_empty() => (elapsed + second) % 3600 < 60,
                _ => allows_value(&rule.minutes, wall.minute()),
            };
            by_minute && allows_value(&rule.hours, wall.hour()) && days.contains(&wall.date())
        };
        let seconds =
            if rule.seconds.is_empty() && unit > 1 { &vec![second] } else { &rule.seconds };
        (0..=until.as_second() - start.as_second())
            .filter(|elapsed| allows_value(seconds, (second + elapsed) % 60))
            .filter(is_match)
            .map(|elapsed| add_seconds(start, elapsed))
            .collect()
    }

    fn list_wall_times(&self, rule: &Rule, start: Timestamp) -> Vec<DateTime> {
        let origin = self.zone.to_datetime(start);
        let or = |values: &[i64], default: i8| match values {
            [] => vec![default],
            _ => values.iter().map(|value| *value as i8).collect(),
        };
        let mut times = BTreeSet::new();
        for hour in or(&rule.hours, origin.hour()) {
            for minute in or(&rule.minutes, origin.minute()) {
                let seconds = or(&rule.seconds, origin.second());
                times.extend(
                    seconds.iter().map(|second| Time::new(hour, minute, *second, 0).unwrap()),
                );
            }
        }
        let mut selected_times = Vec::new();
        for days in self.list_periods(rule, start) {
            let all = days.iter().flat_map(|day| times.iter().map(|time| day.to_datetime(*time)));
            let count = (days.len() * times.len()) as i64;
            let positioned_times = all
                .zip(1..)
                .filter(|(_, position)| allows_position(&rule.positions, *position, count));
            selected_times.extend(positioned_times.map(|(wall, _)| wall));
        }
        selected_times
    }

    fn list_named_days<'a>(
        &self,
        uses: impl IntoIterator<Item = &'a Use>,
        outer: Timestamp,
    ) -> BTreeSet<Date> {
        let mut days = BTreeSet::new();
        for named in uses {
            let wall_times = self.list_wall_times(&named.rule, named.start.unwrap_or(outer));
            let floor = named.start.map(|start| self.zone.to_datetime(start));
            let started = wall_times.into_iter().filter(|wall| Some(*wall) >= floor);
            days.extend(started.map(|wall| wall.date() + named.offset.days()));
        }
        days
    }

    /// The selected days of each selected period.
    fn list_periods(&self, rule: &Rule, start: Timestamp) -> Vec<Vec<Date>> {
        let origin = self.zone.to_datetime(start).date();
        let period_starts = Vec::from_iter(self.list_named_days(rule.fiscal.as_deref(), start));
        let started =
            |day: Date| period_starts.iter().filter(|beginning| **beginning <= day).count() as i64;
        let number = |day: Date| match rule.freq {
            Freq::Fiscal => started(day) - started(origin).max(1),
            Freq::Yearly if rule.weeks.is_empty() => (day.year() - origin.year()).into(),
            Freq::Yearly => (day.iso_week_date().year() - origin.year()).into(),
            Freq::Monthly => {
                i64::from((day.year() - origin.year()) * 12)
                    + i64::from(day.month() - origin.month())
            }
            Freq::Weekly => (count_days_between(origin, day)
                + i64::from(origin.weekday().to_monday_zero_offset()))
            .div_euclid(7),
            _ => count_days_between(origin, day),
        };
        let is_selected = |day: &Date| match &rule.fiscal {
            Some(fiscal) => {
                let cycle_start = self.zone.to_datetime(fiscal.start.unwrap_or(start)).date();
                let in_cycle =
                    (started(*day) - 1 - started(cycle_start - 1.day())).rem_euclid(FISCAL_PERIODS);
                started(*day) > 0 && allows_value(&rule.by_period, in_cycle + 1)
            }
            None => rule.freq != Freq::Monthly || allows_value(&rule.months, day.month()),
        };
        let mut periods: BTreeMap<i64, Vec<Date>> = BTreeMap::new();
        for day in self.iter_days().filter(is_selected) {
            periods.entry(number(day)).or_default().push(day);
        }

        let [included, excluded, allowed] = [&rule.include, &rule.exclude, &rule.intersect]
            .map(|uses| self.list_named_days(uses, start));
        let listed_dates = self.expand_dates(rule);
        let select_days = |period: &Vec<Date>| {
            let is_base_day = |day: &Date| {
                (rule.dates.is_empty() || listed_dates.contains(day))
                    && matches_clauses(rule, *day, period)
                    && matches_defaults(rule, *day, period, origin)
            };
            let days =
                period.iter().copied().filter(|day| is_base_day(day) || included.contains(day));
            days.filter(|day| !excluded.contains(day))
                .filter(|day| rule.intersect.is_empty() || allowed.contains(day))
                .collect()
        };
        let selected_periods =
            periods.iter().filter(|(n, _)| rule.freq < Freq::Daily || *n % rule.interval == 0);
        selected_periods.map(|(_, period)| select_days(period)).collect()
    }

    fn expand_dates(&self, rule: &Rule) -> BTreeSet<Date> {
        let mut listed_dates = BTreeSet::new();
        for year in self.first.year() - 1..=self.last.year() + 1 {
            for (month, day, modifier) in &rule.dates {
                let Ok(date) = Date::new(year, *month as i8, *day as i8) else { continue };
                let (first, length) = match *modifier {
                    None => (0, 1),
                    Some(("+", n)) => (n, 1),
                    Some(("-OFFSET:", n)) => (-n, 1),
                    Some(("+SPAN:", n)) => (0, n),
                    Some(("-SPAN:", n)) => (1 - n, n),
                    Some((_, n)) => (-((n | 1) - 1) / 2, n | 1),
                };
                listed_dates.extend((date + first.days()).series(1.day()).take(length as usize));
            }
        }
        listed_dates
    }
}

fn matches_clauses(rule: &Rule, day: Date, period: &[Date]) -> bool {
    let by_weekday = |&(nth, weekday): &(i64, i64)| {
        if i64::from(day.weekday().to_monday_zero_offset()) != weekday {
            return false;
        }
        let in_month = rule.freq == Freq::Yearly && !rule.months.is_empty();
        let period_days: Vec<_> = match in_month {
            _ if nth == 0 => return true,
            true => {
                day.first_of_month().series(1.day()).take(day.days_in_month() as usize).collect()
            }
            false => period.to_vec(),
        };
        let period_days: Vec<_> =
            period_days.iter().filter(|peer| peer.weekday() == day.weekday()).collect();
        let position = period_days.iter().position(|peer| **peer == day).unwrap() + 1;
        allows_position(&[nth], position as i64, period_days.len() as i64)
    };
    let by_week = || {
        let week = day.iso_week_date();
        allows_position(&rule.weeks, week.week(), week.weeks_in_year())
    };
    allows_value(&rule.months, day.month())
        && allows_position(&rule.month_days, day.day(), day.days_in_month())
        && allows_position(&rule.year_days, day.day_of_year(), day.days_in_year())
        && (rule.weeks.is_empty() || by_week())
        && (rule.weekdays.is_empty() || rule.weekdays.iter().any(by_weekday))
}

fn matches_defaults(rule: &Rule, day: Date, period: &[Date], origin: Date) -> bool {
    let day_clauses = rule.weeks.len()
        + rule.year_days.len()
        + rule.month_days.len()
        + rule.dates.len()
        + rule.weekdays.len();
    match rule.freq {
        freq if freq <= Freq::Daily || day_clauses > 0 => true,
        freq if !rule.include.is_empty() => freq != Freq::Monthly && !rule.months.is_empty(),
        _ if rule.iter_uses().next().is_some() => true,
        Freq::Weekly => day.weekday() == origin.weekday(),
        Freq::Fiscal => day == period[0] || !rule.positions.is_empty(),
        Freq::Yearly if rule.months.is_empty() => {
            (day.month(), day.day()) == (origin.month(), origin.day())
        }
        _ => day.day() == origin.day(),
    }
}

/// When a cron daemon that wakes each minute would start a job. It stores the latest wall time
/// that it has processed, to compensate for small offset changes if the job has a fixed time.
pub fn simulate_cron_daemon(
    zone: &TimeZone,
    (after, through): (Timestamp, Timestamp),
    has_fixed_time: bool,
    matches: impl Fn(DateTime) -> bool,
) -> BTreeSet<Timestamp> {
    let mut last_processed = zone.to_datetime(after);
    let mut starts = BTreeSet::new();
    for now in
        (1..).map(|minutes| add_seconds(after, 60 * minutes)).take_while(|now| *now <= through)
    {
        let wall = zone.to_datetime(now);
        let offset_change = wall.duration_since(last_processed).as_mins() - 1;
        if !has_fixed_time || offset_change.abs() >= 180 {
            last_processed = wall - 1.minute();
        }
        while last_processed < wall {
            last_processed += 1.minute();
            if matches(last_processed) {
                starts.insert(now);
            }
        }
    }
    starts
}
