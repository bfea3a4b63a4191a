//! The values of a date expression, and their conversions. Errors are messages without a span.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use jiff::tz::Offset;

use super::interval::Interval;
use crate::error::quote;
use crate::eval::civil::{DAY, to_instant};

/// The years 1000 to 8999, as days. A result after the last supported year ends the schedule.
const DATE_RANGE: Range<i64> = -354_285..2_567_655;

#[derive(Clone)]
pub(super) enum Value {
    /// Wall-clock time, in seconds since 1970.
    Date(i64),
    Number(f64),
    Interval(Interval),
    Text(Rc<str>),
    Boolean(bool),
}

impl Value {
    /// Rounds `seconds` to a whole second, as Oracle's DATE does.
    pub fn from_seconds(seconds: f64) -> Result<Self, String> {
        let rounded = seconds.round() as i64;
        match seconds.is_finite() && DATE_RANGE.contains(&rounded.div_euclid(DAY)) {
            true => Ok(Self::Date(rounded)),
            false => Err("the date is not in the years 1000 to 8999".to_owned()),
        }
    }

    /// Text converts implicitly, as in Oracle.
    pub fn to_number(&self) -> Result<f64, String> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        };
        number.filter(|n| n.is_finite()).ok_or_else(|| format!("expected a number, found {self}"))
    }

    /// A number is a count of days.
    pub fn to_interval(&self) -> Result<Interval, String> {
        let interval = match (self, self.to_number()) {
            (Self::Interval(interval), _) => Some(*interval),
            (_, Ok(days)) => Some(Interval { months: 0.0, seconds: days * DAY as f64 }),
            (Self::Text(text), _) => Interval::parse_units(text),
            _ => None,
        };
        interval.ok_or_else(|| format!("expected a number of days or an interval, found {self}"))
    }

    pub fn compare(&self, other: &Self) -> Result<Ordering, String> {
        Ok(match (self, other) {
            (Self::Date(left), Self::Date(right)) => left.cmp(right),
            (Self::Text(left), Self::Text(right)) => left.cmp(right),
            (Self::Boolean(left), Self::Boolean(right)) => left.cmp(right),
            _ => {
                let (Ok(left), Ok(right)) = (self.to_number(), other.to_number()) else {
                    return Err(format!("cannot compare {self} with {other}"));
                };
                // Adding zero normalizes a negative zero.
                (round_off_error(left - right) + 0.0).total_cmp(&0.0)
            }
        })
    }
}

/// Removes the floating-point error from a result that is nearly an integer, such as `1/49 * 49`.
pub(super) fn round_off_error(number: f64) -> f64 {
    if (number - number.round()).abs() < 1e-9 { number.round() } else { number }
}

pub(super) fn format_date(wall_time: i64, format: &str) -> String {
    Offset::UTC.to_datetime(to_instant(wall_time)).strftime(format).to_string()
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Date(time) => write!(f, "the date {}", format_date(*time, "%Y-%m-%d %H:%M:%S")),
            Self::Number(number) => write!(f, "the number {number:?}"),
            Self::Interval(_) => f.write_str("an interval"),
            Self::Text(text) => write!(f, "the string {}", quote(text)),
            Self::Boolean(_) => f.write_str("a condition"),
        }
    }
}
