//! Binds an expression to series: fills in defaults from the start time, and resolves names.

use std::sync::Arc;

use jiff::{Timestamp, tz::TimeZone};

use crate::calendars::Calendars;
use crate::error::{Error, Span, quote};
use crate::eval::civil::{self, DAY, Day, HOUR, INSTANTS, MINUTE, YEARS};
use crate::eval::{
    BaseDays, Bits, DayFilter, NamedDays, NamedPeriods, Periods, Positions, Rule, Series, Stride,
    Times, TransitionPolicy, Unit, clock,
};
use crate::syntax::{ByTime, Clauses, Expression, Form, Frequency, Reference};

/// Monday 1 January 2024, whose midnight is the default start. Changing it would move the slots of
/// every rule with an INTERVAL.
const FIXED_DAY: Day = 19_723;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    /// The instant that supplies defaults, and from which intervals count.
    pub at: i64,
    is_explicit: bool,
    /// The lower bound for slots.
    floor: Option<i64>,
}

impl Start {
    pub fn from_timestamp(at: Timestamp, span: Span) -> Result<Self, Error> {
        let second = civil::to_second(at);
        if !INSTANTS.contains(&second) {
            let hint = format!("use one in the years {} to {}", YEARS.start(), YEARS.end());
            return Err(Error::new(span, format!("the start {at} is out of range"), hint));
        }
        Ok(Self { at: second, is_explicit: true, floor: Some(second) })
    }

    pub fn fixed(zone: &TimeZone) -> Self {
        Self { at: clock::wall_to_instant(zone, FIXED_DAY * DAY), is_explicit: false, floor: None }
    }

    pub fn earliest() -> Self {
        Self { at: civil::DAYS.start * DAY, is_explicit: true, floor: None }
    }

    /// The start that a rule's calendars inherit. It has no lower bound, because BYSETPOS depends
    /// on the excluded days and on the beginning of the period that contains the start.
    fn to_inherited(self) -> Self {
        Self { floor: None, ..self }
    }
}

/// Returns the series whose union is the expression. References must already be checked for cycles.
pub(crate) fn bind_series(
    expression: &Expression,
    calendars: &Calendars,
    zone: &TimeZone,
    start: Start,
) -> Result<Vec<Series>, Error> {
    let binder = Binder { calendars, zone, start };
    let rule = match &expression.form {
        Form::Union(members) => return binder.bind_union(members, start),
        Form::Clauses(clauses) => binder.bind_rule(clauses)?,
        Form::Cron(cron) => {
            Rule::daily(cron.days.clone(), cron.times.clone(), cron.transition_policy)
        }
        Form::Every(seconds) => {
            let stride = Stride::new(if start.is_explicit { start.at } else { 0 }, *seconds, 1);
            Rule::daily(Arc::default(), Times::ALL, TransitionPolicy::Elapsed(stride))
        }
    };
    Ok(vec![Series { rule, shift: 0, floor: start.floor }])
}

struct Binder<'a> {
    calendars: &'a Calendars,
    zone: &'a TimeZone,
    start: Start,
}

impl Binder<'_> {
    fn bind_union(&self, members: &[Reference], outer_start: Start) -> Result<Vec<Series>, Error> {
        let mut union = Vec::new();
        for member in members {
            let calendar = self.calendars.get(member)?;
            let start = calendar.start.unwrap_or(outer_start);
            let member_series = bind_series(&calendar.expression, self.calendars, self.zone, start);
            for mut series in member_series.map_err(|error| calendar.attribute_error(error))? {
                let shift_floor = |floor| clock::add_days(self.zone, floor, member.offset);
                series.floor = series.floor.map(shift_floor).max(outer_start.floor);
                series.shift += member.offset;
                union.push(series);
            }
        }
        union.shrink_to_fit();
        Ok(union)
    }

    fn bind_rule(&self, clauses: &Clauses) -> Result<Rule, Error> {
        let bind_calendars = |members| self.bind_union(members, self.start.to_inherited());
        let named = match clauses.uses_calendars() {
            false => None,
            true => Some(Box::new(NamedDays {
                include: bind_calendars(&clauses.include)?,
                exclude: bind_calendars(&clauses.exclude)?,
                intersect: bind_calendars(&clauses.intersect)?,
            })),
        };
        let (times, transition_policy) = self.bind_times(clauses);
        Ok(Rule {
            periods: self.bind_periods(clauses)?,
            base: self.bind_base_days(clauses)?,
            named,
            times,
            positions: clauses.positions.clone(),
            transition_policy,
        })
    }

    fn get_local_day(&self, start: Start) -> Day {
        clock::to_wall(self.zone, start.at).div_euclid(DAY)
    }

    fn bind_periods(&self, clauses: &Clauses) -> Result<Periods, Error> {
        let (interval, origin) = (clauses.interval, self.get_local_day(self.start));
        let unit = match &clauses.frequency {
            Frequency::Named(reference) => return self.bind_named(reference, clauses),
            Frequency::Elapsed(_) => return Ok(Periods::Continuous),
            Frequency::Unit(Unit::Day) if interval == 1 => return Ok(Periods::Continuous),
            Frequency::Unit(unit) => *unit,
        };
        let origin = unit.get_index(origin);
        let months = if unit == Unit::Month { clauses.days.months } else { Bits::ALL };
        let unit = if clauses.days.weeks.is_empty() { unit } else { Unit::IsoYear };
        Ok(Periods::Regular { unit, interval, origin, months })
    }

    fn bind_named(&self, reference: &Reference, clauses: &Clauses) -> Result<Periods, Error> {
        let calendar = self.calendars.get(reference)?;
        let cycle = calendar.expression.periods;
        let name = quote(&reference.name);
        for (period, span) in &clauses.by_period {
            let (message, hint) = match cycle {
                Some(cycle) if *period <= cycle => continue,
                Some(cycle) => (format!("{name} has {cycle} periods"), format!("use 1 to {cycle}")),
                None => (
                    format!("BYPERIOD requires the period count of {name}"),
                    "add a clause such as `PERIODS=4` to that calendar".to_owned(),
                ),
            };
            return Err(Error::new(span.clone(), message, hint));
        }
        Ok(Periods::Named(Box::new(NamedPeriods {
            period_starts: self
                .bind_union(std::slice::from_ref(reference), self.start.to_inherited())?,
            interval: clauses.interval,
            origin: self.get_local_day(self.start),
            cycle: cycle.unwrap_or(1),
            cycle_origin: self.get_local_day(calendar.start.unwrap_or(self.start)),
            selected: Positions::new(clauses.by_period.iter().map(|(period, _)| *period)),
        })))
    }

    fn bind_base_days(&self, clauses: &Clauses) -> Result<BaseDays, Error> {
        let mut filter = clauses.days.clone();
        let unit = match clauses.frequency {
            _ if filter.selects_days() => return Ok(BaseDays::Matching(filter)),
            Frequency::Elapsed(_) | Frequency::Unit(Unit::Day) => {
                return Ok(BaseDays::Matching(filter));
            }
            Frequency::Unit(unit) => Some(unit),
            Frequency::Named(_) => None,
        };
        let selects_whole_months = filter.months != Bits::ALL && unit != Some(Unit::Month);
        if !clauses.include.is_empty() && !selects_whole_months {
            return Ok(BaseDays::None);
        }
        match unit {
            _ if clauses.uses_calendars() => {}
            Some(unit) => self.apply_default_day(Arc::make_mut(&mut filter), unit, clauses)?,
            None => Arc::make_mut(&mut filter).first_of_period = clauses.positions.is_empty(),
        }
        Ok(BaseDays::Matching(filter))
    }

    fn apply_default_day(
        &self,
        filter: &mut DayFilter,
        unit: Unit,
        clauses: &Clauses,
    ) -> Result<(), Error> {
        let day = self.get_local_day(self.start);
        let date = civil::to_date(day);
        let example = if unit == Unit::Week {
            filter.weekdays = Bits::of([civil::get_weekday(day)]);
            "BYDAY=MON"
        } else {
            filter.month_days = Positions::new([date.day().into()]);
            if unit == Unit::Year && filter.months == Bits::ALL {
                filter.months = Bits::of([date.month().into()]);
                "BYDATE=0101"
            } else {
                "BYMONTHDAY=1"
            }
        };
        if self.start.is_explicit {
            return Ok(());
        }
        Err(Error::new(
            clauses.frequency_span.clone(),
            "the rule specifies no day, and has no start date to default to",
            format!("add a clause such as `{example}`"),
        ))
    }

    fn bind_times(&self, clauses: &Clauses) -> (Times, TransitionPolicy) {
        let unit = match clauses.frequency {
            Frequency::Elapsed(seconds) => seconds,
            _ => DAY,
        };
        // An hourly rule keeps the start's minute by elapsed time rather than by the clock, so that
        // its slots stay whole hours apart where clocks change by half an hour.
        let minute_elapses = unit == HOUR
            && self.start.is_explicit
            && clauses.minutes.is_none()
            && clauses.by_time.is_none();
        let width = if minute_elapses { MINUTE } else { unit };

        let time = clock::to_wall(self.zone, self.start.at).rem_euclid(DAY);
        let field = |values: Option<Bits>, size: i64| match values {
            Some(values) => values,
            None if size >= width => Bits::ALL,
            None => Bits::of([time / size % 60]),
        };
        let hours = field(clauses.hours, HOUR);
        let times = match &clauses.by_time {
            None => Times::grid(hours, field(clauses.minutes, MINUTE), field(clauses.seconds, 1)),
            Some(ByTime::OfDay(times)) => Times::list(times.iter().copied()),
            Some(ByTime::OfHour(times)) => {
                let hours = (0..24).filter(|hour| hours.contains(*hour));
                Times::list(hours.flat_map(|hour| times.iter().map(move |time| hour * HOUR + time)))
            }
        };
        let stride = Stride::new(self.start.at - time % width, unit * clauses.interval, width);
        let is_daily = unit == DAY;
        (times, if is_daily { TransitionPolicy::Wall } else { TransitionPolicy::Elapsed(stride) })
    }
}
