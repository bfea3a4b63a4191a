//! Days and instants as integers, and the supported range of years.

use std::ops::{Range, RangeInclusive};

use jiff::{Timestamp, civil::Date, tz::Offset};

/// Days since 1 January 1970.
pub type Day = i64;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// One 400-year Gregorian cycle, which bounds the cost of every search.
pub const YEARS: RangeInclusive<i16> = 1900..=2299;
/// The days of [`YEARS`].
pub const DAYS: Range<Day> = -25_567..120_530;
/// Every instant that falls on one of [`DAYS`] in some zone.
pub const INSTANTS: Range<i64> = get_covering_instants(&DAYS);

const EPOCH: Date = Date::constant(1970, 1, 1);

/// Returns a superset of the instants that fall on `days` in any zone.
pub const fn get_covering_instants(days: &Range<Day>) -> Range<i64> {
    days.start * DAY - 26 * HOUR..days.end * DAY + 26 * HOUR
}

pub fn intersect(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The second that contains `time`.
pub fn to_second(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}

pub fn to_instant(second: i64) -> Timestamp {
    Timestamp::from_second(second).expect("evaluation stays close to YEARS")
}

pub fn to_date(day: Day) -> Date {
    Offset::UTC.to_datetime(to_instant(day * DAY)).date()
}

/// Returns `None` if the date is invalid.
pub fn to_day(year: i64, month: i64, day: i64) -> Option<Day> {
    let date =
        Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(date.duration_since(EPOCH).as_secs() / DAY)
}

/// Returns the weekday index of `day`, where Monday is 0.
pub fn get_weekday(day: Day) -> i64 {
    (day + 3).rem_euclid(7)
}

/// A month, and its position in its year.
pub struct Month {
    pub number: i64,
    pub days: Range<Day>,
    pub year: Range<Day>,
}

impl Month {
    pub fn containing(day: Day) -> Self {
        let date = to_date(day);
        let get_enclosing_range = |position: i16, length: i16| {
            let first = day + 1 - Day::from(position);
            first..first + Day::from(length)
        };
        Self {
            number: date.month().into(),
            days: get_enclosing_range(date.day().into(), date.days_in_month().into()),
            year: get_enclosing_range(date.day_of_year(), date.days_in_year()),
        }
    }
}
