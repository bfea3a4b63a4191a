//! The duration in `every 90m`, and in pg_cron's `30 seconds`.

use jiff::{SignedDuration, Span, SpanRelativeTo};

use super::cursor::{Cursor, Token};
use crate::error::Error;
use crate::eval::civil::DAY;

const MAX_DAYS: i64 = 3_660;

/// The duration in seconds.
pub fn parse(token: Token) -> Result<i64, Error> {
    let reject = |reason: &str, hint: &str| {
        Err(token.error(format!("the interval {} {reason}", token.quote()), hint))
    };
    let duration = match (token.text.parse::<i64>(), token.text.parse::<Span>()) {
        (Ok(seconds), _) => Some(SignedDuration::from_secs(seconds)),
        (_, Ok(span)) if span.get_years() != 0 || span.get_months() != 0 => {
            let hint = "use a calendar, as in `FREQ=MONTHLY;BYMONTHDAY=1`";
            return reject("has no fixed length", hint);
        }
        (_, Ok(span)) => span.to_duration(SpanRelativeTo::days_are_24_hours()).ok(),
        _ => None,
    };
    let Some(duration) = duration else {
        let hint = "expected a value such as `every 45s`, `every 1h30m` or `every 2d`, with units in lower case";
        return reject("is not a duration", hint);
    };
    if duration.subsec_nanos() != 0 || !(1..=MAX_DAYS * DAY).contains(&duration.as_secs()) {
        return reject("is out of range", &format!("use whole seconds, from 1s to {MAX_DAYS}d"));
    }
    Ok(duration.as_secs())
}

/// Whether the text after an expression's first word is the unit of a pg_cron interval.
pub fn is_pg_cron_interval(mut remainder: Cursor) -> bool {
    let unit = remainder.take_rest();
    unit.is("second") || unit.is("seconds")
}

/// Parses the number in `30 seconds`.
pub fn parse_pg_cron_interval(number: &Token) -> Result<i64, Error> {
    number.text.parse().ok().filter(|seconds| (1..60).contains(seconds)).ok_or_else(|| {
        let message = format!("a pg_cron interval must be 1 to 59 seconds, got {}", number.quote());
        number.error(message, "for a longer interval use `every`, as in `every 90s`")
    })
}
