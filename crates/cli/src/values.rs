//! Parsers for flag values.

use std::time::Duration;

use batchwarden::{Error, Result, calendar, duration, lock::Wait};
use jiff::civil::{Date, DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime, tz::TimeZone};

/// A nonzero duration.
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let build_error =
        || Error::invalid("a timeout of 0 would fail every attempt; omit --timeout for no limit");
    Some(duration::parse(text)?).filter(|limit| !limit.is_zero()).ok_or_else(build_error)
}

/// A duration, or `forever`.
pub fn parse_wait(text: &str) -> Result<Wait> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Wait::Forever);
    }
    let limit = duration::parse(text).map_err(|error| error.with_hint("or forever"))?;
    Ok(if limit.is_zero() { Wait::No } else { Wait::For(limit) })
}

/// A date in any unambiguous format.
pub fn parse_date(text: &str) -> Result<Date> {
    const FORMATS: [&str; 7] =
        ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y"];
    let mut candidates = FORMATS.iter().filter_map(|form| Date::strptime(form, text.trim()).ok());
    let is_unambiguous = |date: &Date| {
        date.year() >= 1000 && (text.len() == 8 || !text.bytes().all(|b| b.is_ascii_digit()))
    };
    candidates.find(is_unambiguous).ok_or_else(|| {
        Error::invalid(format!(
            "{text:?} is not a date, or is ambiguous; expected a value such as 2027-01-31"
        ))
    })
}

/// A time with an offset, or a local time in `zone`. A date alone means the start of that day.
pub fn parse_instant(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    let text = text.trim();
    let explicit = text.parse().or_else(|_| text.parse().map(|at: ZonedDateTime| at.timestamp()));
    let parse_local = || {
        let parse_with_time = || {
            let (day, time) = text.rsplit_once(' ')?;
            let padding = if time.find(':')? == 1 { "0" } else { "" };
            Some(parse_date(day).ok()?.to_datetime(format!("{padding}{time}").parse().ok()?))
        };
        let day = || Some(parse_date(text).ok()?.to_datetime(Time::midnight()));
        zone.to_timestamp(text.parse::<DateTime>().ok().or_else(parse_with_time).or_else(day)?).ok()
    };
    explicit.ok().or_else(parse_local).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a time, or is ambiguous")).with_hint(
            "expected a value such as 2027-01-31, '2027-01-31 02:00' or 2027-01-31T02:00:00+09:00",
        )
    })
}

pub fn parse_date_offset(text: &str) -> Result<Span> {
    text.trim().to_lowercase().parse().map_err(|_| {
        Error::invalid(format!(
            "{text:?} is not a date offset; expected a value such as -1 day or -1 month"
        ))
    })
}

pub fn parse_zone(text: &str) -> Result<TimeZone> {
    Ok(calendar::zone(text)?)
}

/// `NAME=VALUE`.
pub fn parse_variable(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) =
        pair.ok_or_else(|| Error::invalid("expected a variable in the form NAME=VALUE"))?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A number of bytes, with an optional unit: `kB` to `TB` are decimal, and `KiB` to `TiB` or `K` to
/// `T` are binary.
pub fn parse_size(text: &str) -> Result<u64> {
    let lowercase = text.trim().to_lowercase();
    let (number, unit) = lowercase.split_at(lowercase.trim_end_matches(char::is_alphabetic).len());
    let scale = match unit.as_bytes() {
        [] | [b'b'] => Some(1.0),
        [prefix, suffix @ ..] => {
            let exponent = b"kmgt".iter().position(|known| known == prefix);
            let base = match suffix {
                b"" | b"ib" => Some(1024_f64),
                b"b" => Some(1000.0),
                _ => None,
            };
            base.zip(exponent).map(|(base, exponent)| base.powi(exponent as i32 + 1))
        }
    };
    let bytes = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    let bytes = bytes.filter(|bytes| (0.0..i64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes.round() as u64).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a size; expected a value such as 500kB or 100MiB"))
    })
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn units_are_decimal_or_binary() {
        for (text, expected) in
            [("0", 0), ("12B", 12), ("5 MB", 5_000_000), ("1.5KiB", 1536), ("2g", 2 << 30)]
        {
            assert_eq!(parse_size(text).unwrap(), expected, "{text}");
        }
        for text in ["", "MiB", "-1", "1 parsec", "inf", "1e30", "5月"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
