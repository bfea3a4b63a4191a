//! Cron expressions: the five fields of Vixie cron with common extensions, and the prefixed dialects.

mod days;
mod dialect;
mod field;
mod hash;

use std::sync::Arc;

pub use dialect::Dialect;

use super::cursor::{Cursor, Token};
use crate::error::{Error, Span, suggest};
use crate::eval::{Bits, DayFilter, Stride, Times, TransitionPolicy};
use field::{FieldParser, HOUR, MINUTE, MONTH, SECOND};

pub const SHORTHANDS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(Clone, Debug)]
pub struct Cron {
    pub days: Arc<DayFilter>,
    pub times: Times,
    pub transition_policy: TransitionPolicy,
    /// Each item with `H` or `~`, and the values that it selects, in the order of the text.
    pub hashed_items: Vec<(Span, Vec<i64>)>,
}

/// `job_name` determines the values of `H` and `~`.
pub fn parse(mut cursor: Cursor, dialect: Dialect, job_name: &str) -> Result<Cron, Error> {
    let full_token = cursor.clone().take_rest();
    if full_token.text.starts_with('@') {
        return parse_shorthand(&full_token);
    }
    let tokens: Vec<_> = std::iter::repeat_with(|| cursor.take_field())
        .take_while(|field| !field.text.is_empty())
        .collect();
    let (second, [minute, hour, day, month, weekday], year) =
        dialect.split_fields(&tokens, &full_token)?;
    let mut parser = FieldParser { cursor, dialect, job_name, hashed_items: Vec::new() };
    let seconds = second.map_or(Ok(vec![0]), |second| parser.parse_field(&SECOND, second))?;
    let times = Times::grid(
        Bits::of(parser.parse_field(&HOUR, hour)?),
        Bits::of(parser.parse_field(&MINUTE, minute)?),
        Bits::of(seconds),
    );
    let years = year.map(|year| parser.parse_years(year)).transpose()?;
    let days = DayFilter {
        months: Bits::of(parser.parse_field(&MONTH, month)?),
        years: years.unwrap_or_default().into(),
        ..parser.parse_days(day, weekday)?
    };
    let transition_policy = if dialect.is_periodic(minute) || dialect.is_periodic(hour) {
        TransitionPolicy::Elapsed(Stride::ALL)
    } else {
        TransitionPolicy::CronFixedTime
    };
    let mut hashed_items = parser.hashed_items;
    hashed_items.sort_by_key(|(span, _)| span.start);
    Ok(Cron { days: Arc::new(days), times, transition_policy, hashed_items })
}

fn parse_shorthand(word: &Token) -> Result<Cron, Error> {
    if let Some((_, fields)) = SHORTHANDS.iter().find(|(name, _)| word.is(name)) {
        return parse(Cursor::new(fields), Dialect::Vixie, "");
    }
    if word.is("@reboot") {
        let hint = "it is valid only as a job's whole schedule, and is due once for each boot";
        return Err(word.error("`@reboot` names no time", hint));
    }
    let names = SHORTHANDS.map(|(name, _)| name);
    let fallback = format!("use one of {}", names.join(", "));
    let hint = suggest(word.text, names.into_iter().chain(["@reboot"]), &fallback);
    Err(word.error(format!("{} is not a cron shorthand", word.quote()), hint))
}
