//! The public schedule type and its queries.

use std::sync::Arc;

use jiff::{Timestamp, tz::TimeZone};

use crate::bind::{self, Start};
use crate::calendars::Calendars;
use crate::date_expression::{Recurrence, is_date_expression};
use crate::error::Error;
use crate::eval::civil::{to_instant, to_second};
use crate::eval::{Series, search};
use crate::syntax::Expression;

/// The slots of one expression in one zone.
///
/// It owns the data that it needs from named calendars, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Schedule {
    slots: Slots,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Slots {
    Union(Arc<[Series]>),
    Recurrence(Arc<Recurrence>),
}

impl Schedule {
    /// Parses a cron line, an `every` interval, a calendar expression or a date expression.
    ///
    /// No slot is before `start`. A calendar expression takes omitted fields from `start`, and
    /// intervals count from it. Without `start`, omitted times are zero, intervals count from a
    /// fixed midnight, and an expression whose day depends on `start` is rejected. An expression
    /// that never matches is also rejected.
    ///
    /// The first slot of a date expression is `start`, and it computes each later slot with the
    /// previous one as `sysdate`. It is rejected if any result would not be later than `sysdate`.
    pub fn parse(
        expression: &str,
        calendars: &Calendars,
        zone: TimeZone,
        start: Option<Timestamp>,
    ) -> Result<Self, Error> {
        let build = || {
            let parsed = Expression::parse(expression)?;
            calendars.check_references(&parsed)?;
            let start = start.map_or(Ok(Start::fixed(&zone)), |at| {
                Start::from_timestamp(at, parsed.span.clone())
            })?;
            let union = bind::bind_series(&parsed, calendars, &zone, start)?;
            match search::find_first(&union, &zone, start.at..i64::MAX) {
                Some(_) => Ok(union.into()),
                None => Err(parsed.build_no_match_error()),
            }
        };
        let build_recurrence = || {
            let start = start.map_or(Ok(Start::fixed(&zone)), |at| {
                Start::from_timestamp(at, 0..expression.len())
            })?;
            Recurrence::build(expression, &zone, start.at).map(Arc::new)
        };
        // A named calendar, which may be called `now` or `sysdate`, takes precedence.
        let slots = match build() {
            Err(_) if is_date_expression(expression) => build_recurrence().map(Slots::Recurrence),
            union => union.map(Slots::Union),
        };
        Ok(Self { slots: slots.map_err(|error| error.with_source(expression, None))?, zone })
    }

    /// The zone whose clock the schedule follows.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first slot strictly after `time`, or `None` if there is none.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let second = to_second(time);
        let slot = match &self.slots {
            Slots::Union(union) => search::find_first(union, &self.zone, second + 1..i64::MAX),
            Slots::Recurrence(recurrence) => recurrence.find_next(second),
        };
        slot.map(to_instant)
    }

    /// The slots strictly after `time`, in strictly increasing order.
    pub fn iter_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> + use<> {
        let (schedule, mut time) = (self.clone(), time);
        std::iter::from_fn(move || {
            time = schedule.next_after(time)?;
            Some(time)
        })
    }

    /// The last slot that is not after `time`, or `None` when there has been none.
    pub fn latest_at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        let second = to_second(time);
        let slot = match &self.slots {
            Slots::Union(union) => search::find_last(union, &self.zone, i64::MIN..second + 1),
            Slots::Recurrence(recurrence) => recurrence.find_latest(second),
        };
        slot.map(to_instant)
    }

    /// Counts the slots in the interval `(after, through]`.
    ///
    /// The cost is proportional to the number of days, not of slots.
    ///
    /// ```
    /// use batchwarden_calendar::{Calendars, Schedule, zone};
    ///
    /// let schedule = Schedule::parse("FREQ=SECONDLY", &Calendars::new(), zone("UTC")?, None)?;
    /// let missed = schedule.count_between("2027-01-01T00:00Z".parse()?, "2028-01-01T00:00Z".parse()?);
    /// assert_eq!(missed, 365 * 86_400);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn count_between(&self, after: Timestamp, through: Timestamp) -> u64 {
        let instants = to_second(after) + 1..to_second(through) + 1;
        match &self.slots {
            Slots::Union(union) => search::count_slots(union, &self.zone, instants),
            Slots::Recurrence(recurrence) => recurrence.count_slots(instants),
        }
    }
}
