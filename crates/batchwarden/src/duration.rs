//! Parsing of durations such as `90s`, `5m`, `1h30m` and `30d`.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::runtime::constants::MAX_DURATION_DAYS;
use crate::{Error, Result};

/// The longest duration that any setting accepts: 100 years.
pub const MAX: Duration = Duration::from_hours(MAX_DURATION_DAYS * 24);

/// Parses a duration. A number with no unit is seconds, and a day is 24 hours.
///
/// ```
/// # use std::time::Duration;
/// assert_eq!(batchwarden::duration::parse("1h30m")?, Duration::from_mins(90));
/// assert_eq!(batchwarden::duration::parse("0.5")?, Duration::from_millis(500));
/// assert!(batchwarden::duration::parse("soon").is_err());
/// # Ok::<(), batchwarden::Error>(())
/// ```
pub fn parse(text: &str) -> Result<Duration> {
    let normalized = text.trim().to_lowercase();
    let duration = match normalized.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => normalized
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok(),
    };
    duration.filter(|duration| *duration <= MAX).ok_or_else(|| {
        Error::invalid(format!(
            "{text:?} is not a duration from 0 to 36500d; expected a value such as 90s, 5m, 1h30m or 30d"
        ))
    })
}
