//! Parsers for the values of Oracle's clauses.

use std::ops::Range;

use super::clauses::ByTime;
use super::cursor::Cursor;
use super::names::{self, MONTHS, WEEKDAYS};
use crate::error::{Error, Span};
use crate::eval::DateRange;
use crate::eval::civil::{self, HOUR, MINUTE, YEARS};

const MAX_DAYS: i64 = 376;

/// Parses a 1-based position. A negative one counts from the end.
pub fn parse_position(cursor: &mut Cursor, label: &str, max_value: i64) -> Result<i64, Error> {
    let is_negative = !cursor.eat('+') && cursor.eat('-');
    let ordinal = cursor.parse_number(label, 1..=max_value).map_err(|error| {
        let hint = format!("use 1 to {max_value}, or -1 to -{max_value} to count from the end");
        Error::new(error.span(), error.message(), hint)
    })?;
    Ok(if is_negative { -ordinal } else { ordinal })
}

pub fn parse_month(cursor: &mut Cursor) -> Result<i64, Error> {
    if cursor.peek().is_some_and(char::is_alphabetic) {
        return names::parse_name_index(cursor, "a month", &MONTHS);
    }
    cursor.parse_number("a month", 1..=12)
}

/// One item of BYDAY.
pub struct Weekday {
    /// Monday is 0.
    pub day: i64,
    pub nth: Option<i64>,
    pub span: Span,
}

pub fn parse_weekday(cursor: &mut Cursor) -> Result<Weekday, Error> {
    let start = cursor.position();
    let has_ordinal = matches!(cursor.peek(), Some('+' | '-' | '0'..='9'));
    let nth = has_ordinal.then(|| parse_position(cursor, "a weekday's number", 53)).transpose()?;
    let day = names::parse_name_index(cursor, "a weekday", &WEEKDAYS)? - 1;
    Ok(Weekday { day, nth, span: cursor.slice_from(start).span })
}

/// Consumes `word:` if it is next.
pub fn eat_keyword(cursor: &mut Cursor, word: &str) -> Result<bool, Error> {
    if !cursor.clone().take_letters().is(word) {
        return Ok(false);
    }
    cursor.take_letters();
    cursor.expect(':', &format!("expected a value such as `{word}:5D`"))?;
    Ok(true)
}

/// Parses `5D` or `2W`.
pub fn parse_days(cursor: &mut Cursor) -> Result<i64, Error> {
    const HINT: &str = "write days as `5D`, or weeks as `2W`";
    let start = cursor.position();
    if !cursor.peek().is_some_and(|next| next.is_ascii_digit()) {
        return Err(cursor.build_error("a number of days or weeks", HINT));
    }
    let count = cursor.parse_number("a number of days or weeks", 1..=MAX_DAYS)?;
    let days = match ['D', 'd', 'W', 'w'].into_iter().find(|unit| cursor.eat(*unit)) {
        Some('D' | 'd') => count,
        Some(_) => count * 7,
        None => return Err(cursor.build_error("`D` or `W`", HINT)),
    };
    if days > MAX_DAYS {
        let hint = format!("use at most {MAX_DAYS}D or {}W", MAX_DAYS / 7);
        return Err(cursor.slice_from(start).error(format!("{count} weeks is too long"), hint));
    }
    Ok(days)
}

/// Parses `[YYYY]MMDD`, with its offset or span.
pub fn parse_date(cursor: &mut Cursor) -> Result<DateRange, Error> {
    const HINT: &str = "write MMDD or YYYYMMDD with nothing between, as in `1225` or `20271225`";
    const LEAP_YEAR: i64 = 2000;
    let digits = cursor.take_digits();
    if digits.text.is_empty() {
        return Err(cursor.build_error("a date", HINT));
    }
    let number = digits.text.parse().unwrap_or(i64::MAX);
    let year = (digits.text.len() == 8).then_some(number / 10_000);
    let (month, day) = (number / 100 % 100, number % 100);
    let is_valid = civil::to_day(year.unwrap_or(LEAP_YEAR), month, day).is_some();
    if !is_valid || ![4, 8].contains(&digits.text.len()) {
        return Err(digits.error(format!("{} is not a date", digits.quote()), HINT));
    }
    if year.is_some_and(|year| !YEARS.contains(&(year as i16))) {
        let hint = format!("use the years {} to {}", YEARS.start(), YEARS.end());
        return Err(digits.error(format!("{} is out of range", digits.quote()), hint));
    }
    Ok(DateRange { year, month, day, relative: parse_relative_days(cursor)? })
}

fn parse_relative_days(cursor: &mut Cursor) -> Result<Range<i64>, Error> {
    let Some(sign) = ['+', '-', '^'].into_iter().find(|sign| cursor.eat(*sign)) else {
        return Ok(0..1);
    };
    if eat_keyword(cursor, "SPAN")? {
        let length = parse_days(cursor)?;
        return Ok(match sign {
            '+' => 0..length,
            '-' => 1 - length..1,
            _ => -(length / 2)..length / 2 + 1,
        });
    }
    if sign == '^' {
        let hint = "only a span can be centred, as in `0201^SPAN:1W`";
        return Err(cursor.build_error("`SPAN:`", hint));
    }
    eat_keyword(cursor, "OFFSET")?;
    let offset = if sign == '-' { -parse_days(cursor)? } else { parse_days(cursor)? };
    Ok(offset..offset + 1)
}

/// Parses the BYTIME list, whose items must all have the same length.
pub fn parse_times(cursor: &mut Cursor) -> Result<ByTime, Error> {
    const HINT: &str = "write every time as hhmmss, as in `093000`, or every time as mmss";
    let length = cursor.clone().take_digits().text.len();
    let times = cursor.parse_list(|cursor| {
        let digits = cursor.take_digits();
        let number = digits.text.parse::<i64>().unwrap_or(i64::MAX);
        let (hour, minute, second) = (number / 10_000, number / 100 % 100, number % 100);
        match digits.text.len() {
            0 => Err(cursor.build_error("a time", HINT)),
            width @ (4 | 6) if width == length && hour < 24 && minute < 60 && second < 60 => {
                Ok(hour * HOUR + minute * MINUTE + second)
            }
            _ => Err(digits.error(format!("{} is not a valid time here", digits.quote()), HINT)),
        }
    })?;
    Ok(if length == 4 { ByTime::OfHour(times) } else { ByTime::OfDay(times) })
}
