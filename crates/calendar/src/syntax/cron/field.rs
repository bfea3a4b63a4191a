//! One cron field: a list of values, ranges and steps.

use std::ops::RangeInclusive;

use super::{Dialect, hash::compute_hash};
use crate::error::{Error, Span};
use crate::eval::civil::YEARS;
use crate::syntax::cursor::{Cursor, Token};
use crate::syntax::names::{self, MONTHS, WEEKDAYS};

/// The discriminant selects the hash of `H` and `~`, so it must not change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Second = 0,
    Minute = 1,
    Hour = 2,
    Day = 3,
    Month = 4,
    Weekday = 5,
    Year = 6,
}

pub struct Field {
    unit: Unit,
    label: &'static str,
    values: RangeInclusive<i64>,
    /// The number of values after which the field wraps around.
    cycle: i64,
    /// Whether a step larger than `cycle` is accepted. It selects only the first value of its range.
    allows_large_step: bool,
}

pub const SECOND: Field = Field::new(Unit::Second, "a second", 0..=59, 60);
pub const MINUTE: Field = Field::new(Unit::Minute, "a minute", 0..=59, 60);
pub const HOUR: Field = Field::new(Unit::Hour, "an hour", 0..=23, 24);
pub const DAY: Field = Field::new(Unit::Day, "a day of the month", 1..=31, 31);
pub const MONTH: Field = Field::new(Unit::Month, "a month", 1..=12, 12);
pub const WEEKDAY: Field = Field::new(Unit::Weekday, "a weekday", 0..=7, 7);
pub const QUARTZ_WEEKDAY: Field = Field::new(Unit::Weekday, "a Quartz weekday", 1..=7, 7);
const YEAR: Field = Field::new(Unit::Year, "a year", 1970..=*YEARS.end() as i64, 330);

/// The last day that every month has.
const MAX_HASHED_DAY: i64 = 28;

impl Field {
    const fn new(unit: Unit, label: &'static str, values: RangeInclusive<i64>, cycle: i64) -> Self {
        Self { unit, label, values, cycle, allows_large_step: false }
    }

    pub fn with_large_step(self, allows_large_step: bool) -> Self {
        Self { allows_large_step, ..self }
    }

    /// Lists the values from `first` to `last`, wrapping around if `last` is the smaller.
    fn list_values(&self, first: i64, last: i64) -> Vec<i64> {
        if first <= last {
            return (first..=last).collect();
        }
        let min_value = *self.values.start();
        let wrap_value = |value| (value - min_value) % self.cycle + min_value;
        (first..=last + self.cycle).map(wrap_value).collect()
    }

    fn parse_step(&self, cursor: &mut Cursor) -> Result<usize, Error> {
        let start = cursor.position();
        let range_hint = || format!("use 1 to {}", self.cycle);
        let step = cursor
            .parse_number("a step", 0..=i64::MAX)
            .map_err(|error| Error::new(error.span(), error.message(), range_hint()))?;
        let (reason, hint) = match step {
            0 => ("never advances".to_owned(), range_hint()),
            _ if step <= self.cycle || self.allows_large_step => return Ok(step as usize),
            _ => (
                format!("is too large, as the field wraps around after {}", self.cycle),
                match self.unit {
                    Unit::Second => format!("write `every {step}s`"),
                    Unit::Minute => format!("write `every {step}m`"),
                    Unit::Hour => format!("write `every {step}h`"),
                    Unit::Day | Unit::Weekday => format!("write `FREQ=DAILY;INTERVAL={step}`"),
                    Unit::Month => format!("write `FREQ=MONTHLY;INTERVAL={step};BYMONTHDAY=1`"),
                    Unit::Year => range_hint(),
                },
            ),
        };
        Err(cursor.slice_from(start).error(format!("a step of {step} {reason}"), hint))
    }
}

pub struct FieldParser<'a> {
    /// A cursor over the whole expression.
    pub cursor: Cursor<'a>,
    pub dialect: Dialect,
    pub job_name: &'a str,
    pub hashed_items: Vec<(Span, Vec<i64>)>,
}

/// Splits a field at its commas.
pub fn split_items<'a>(field: &Token<'a>) -> impl Iterator<Item = Token<'a>> + use<'a> {
    let mut next_start = field.span.start;
    field.text.split(',').map(move |text| {
        let span = next_start..next_start + text.len();
        next_start = span.end + 1;
        Token { text, span }
    })
}

/// Rejects any text that remains in an item.
pub fn expect_item_end(cursor: &mut Cursor) -> Result<(), Error> {
    let hint = match cursor.peek() {
        None => return Ok(()),
        Some('L' | 'W' | '#') => "the day fields take `L`, `L-2`, `LW`, `15W`, `5L` and `5#2`",
        Some(_) => "a field is a list like `1,15`, `9-17` or `*/5`",
    };
    Err(cursor.build_error("`,`", hint))
}

impl FieldParser<'_> {
    pub fn parse_field(&mut self, field: &Field, token: &Token) -> Result<Vec<i64>, Error> {
        let mut values = Vec::new();
        for item in split_items(token) {
            values.extend(self.parse_item(field, &item)?);
        }
        Ok(values)
    }

    /// Returns the selected years in ascending order, or an empty list for every year.
    pub fn parse_years(&mut self, token: &Token) -> Result<Vec<i64>, Error> {
        if matches!(token.text, "*" | "?") {
            return Ok(Vec::new());
        }
        let mut years = self.parse_field(&YEAR, token)?;
        years.sort_unstable();
        years.dedup();
        Ok(years)
    }

    pub fn parse_item(&mut self, field: &Field, item: &Token) -> Result<Vec<i64>, Error> {
        let cursor = &mut self.cursor.with_token(item);
        let is_hashed = item.text.starts_with('H') || item.text.contains('~');
        let (first, last) = match is_hashed {
            true if self.dialect != Dialect::Vixie => {
                let hint = "remove the prefix and give five fields, or write a fixed value";
                return Err(item.error("this dialect has no `H` or `~`", hint));
            }
            true => self.parse_hashed_range(field, cursor)?,
            false => self.parse_range(field, cursor, item)?,
        };
        if field.unit == Unit::Year && first > last {
            let message = format!("the range {} is descending", item.quote());
            return Err(item.error(message, format!("write `{last}-{first}`")));
        }
        let step = cursor.eat('/').then(|| field.parse_step(cursor)).transpose()?;
        expect_item_end(cursor)?;
        if step.is_some_and(|step| step > 1)
            && self.dialect == Dialect::Quartz
            && item.text.starts_with(char::is_alphabetic)
        {
            let hint = "remove the step to keep Quartz's times, or write numbers to apply it";
            return Err(item.error("Quartz ignores a step after a name", hint));
        }
        let range = field.list_values(first, last);
        if !is_hashed {
            return Ok(range.into_iter().step_by(step.unwrap_or(1)).collect());
        }
        let step = step.unwrap_or(range.len()).min(range.len());
        let offset = compute_hash(self.job_name, field.unit as u64) % step as u64;
        let values: Vec<_> = range.into_iter().skip(offset as usize).step_by(step).collect();
        self.hashed_items.push((item.span.clone(), values.clone()));
        Ok(values)
    }

    fn parse_range(
        &self,
        field: &Field,
        cursor: &mut Cursor,
        item: &Token,
    ) -> Result<(i64, i64), Error> {
        let is_weekday = field.unit == Unit::Weekday;
        let (min_value, max_value) = match self.dialect {
            Dialect::Spring if is_weekday => (1, 7),
            Dialect::Supercronic if is_weekday => (0, 6),
            _ => field.values.clone().into_inner(),
        };
        if item.text == "?" && cursor.eat('?') {
            if is_weekday || field.unit == Unit::Day || self.dialect == Dialect::Supercronic {
                return Ok((min_value, max_value));
            }
            return Err(item.error(format!("`?` is not valid as {}", field.label), "write `*`"));
        }
        if cursor.eat('*') || self.dialect == Dialect::Quartz && cursor.peek() == Some('/') {
            return Ok((min_value, max_value));
        }
        let from = self.parse_value(field, cursor)?;
        // Outside Quartz, Sunday is both 0 and 7: use the value that makes the range ascending.
        let has_two_sundays = is_weekday && self.dialect != Dialect::Quartz;
        let first = if has_two_sundays { from % 7 } else { from };
        if !cursor.eat('-') {
            return Ok(match cursor.peek() {
                Some('/') if self.dialect == Dialect::Spring => (from, max_value),
                Some('/') => (first, max_value),
                _ => (first, first),
            });
        }
        Ok(match self.parse_value(field, cursor)? {
            to if !has_two_sundays => (first, to),
            7 if from == 7 && self.dialect != Dialect::Spring => (7, 7),
            7 if from == 0 && self.dialect == Dialect::Supercronic => {
                let hint = "write `0` to keep its times, or `*` for every day";
                return Err(item.error("supercronic reads this range as Sunday only", hint));
            }
            0 if first > 0 => (first, 7),
            to => (first, to),
        })
    }

    /// Parses Jenkins's `H` and `H(1-5)`, and cronie's `1~5`, in which each bound is optional.
    fn parse_hashed_range(&self, field: &Field, cursor: &mut Cursor) -> Result<(i64, i64), Error> {
        const HINT: &str = "write `H`, `H(0-29)`, `H/15` or `0~29`";
        let (mut first, mut last) = (*field.values.start(), None);
        if !cursor.eat('H') {
            if cursor.peek() != Some('~') {
                first = self.parse_value(field, cursor)?;
            }
            cursor.expect('~', HINT)?;
            if cursor.peek().is_some_and(|next| next != '/') {
                last = Some(self.parse_value(field, cursor)?);
            }
        } else if cursor.eat('(') {
            first = self.parse_value(field, cursor)?;
            cursor.expect('-', HINT)?;
            last = Some(self.parse_value(field, cursor)?);
            cursor.expect(')', HINT)?;
        }
        let default_last = match field.unit {
            Unit::Day if first <= MAX_HASHED_DAY => MAX_HASHED_DAY,
            Unit::Weekday if first == 0 => 6,
            _ => *field.values.end(),
        };
        Ok((first, last.unwrap_or(default_last)))
    }

    pub fn parse_value(&self, field: &Field, cursor: &mut Cursor) -> Result<i64, Error> {
        let is_name = cursor.peek().is_some_and(char::is_alphabetic);
        match field.unit {
            Unit::Month if is_name => names::parse_name_index(cursor, field.label, &MONTHS),
            Unit::Weekday if is_name => {
                let number = names::parse_name_index(cursor, field.label, &WEEKDAYS)?;
                Ok(if self.dialect == Dialect::Quartz { number % 7 + 1 } else { number })
            }
            _ => cursor.parse_number(field.label, field.values.clone()),
        }
    }
}
