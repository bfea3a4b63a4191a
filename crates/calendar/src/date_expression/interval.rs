//! Intervals, in the notations of Oracle and PostgreSQL.

use crate::eval::civil::{DAY, HOUR, MINUTE};

/// The fields of an SQL interval, from the most significant.
pub(super) const FIELD_NAMES: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];

#[derive(Clone, Copy, Default)]
pub(super) struct Interval {
    pub months: f64,
    pub seconds: f64,
}

impl Interval {
    /// Returns `count` times `unit`, which may be plural, or `None` if the unit is unknown.
    pub fn from_unit(count: f64, unit: &str) -> Option<Self> {
        let unit = unit.to_ascii_lowercase();
        let (months, seconds) = match unit.strip_suffix('s').unwrap_or(&unit) {
            "year" => (12, 0),
            "month" | "mon" => (1, 0),
            "week" => (0, 7 * DAY),
            "day" | "d" => (0, DAY),
            "hour" | "hr" | "h" => (0, HOUR),
            "minute" | "min" | "m" => (0, MINUTE),
            "second" | "sec" => (0, 1),
            "" if unit == "s" => (0, 1),
            _ => return None,
        };
        Some(Self { months: f64::from(months), seconds: seconds as f64 }.scale(count))
    }

    /// Parses the string of an SQL literal such as `'1 02:30' day to minute`.
    pub fn parse_fields(text: &str, first_field: &str, last_field: &str) -> Option<Self> {
        let find_index = |field: &str| FIELD_NAMES.iter().position(|name| *name == field);
        let fields = FIELD_NAMES.get(find_index(first_field)?..=find_index(last_field)?)?;
        let text = text.trim();
        let mut counts = text.strip_prefix(['+', '-']).unwrap_or(text).split([' ', ':', '-']);
        let total = fields.iter().try_fold(Self::default(), |total, field| {
            Some(total.plus(Self::from_unit(counts.next()?.parse().ok()?, field)?))
        })?;
        counts.next().is_none().then(|| total.scale(if text.starts_with('-') { -1.0 } else { 1.0 }))
    }

    /// Parses PostgreSQL's notation, such as `1 day 2 hours` or `1 day 02:00`.
    pub fn parse_units(text: &str) -> Option<Self> {
        let (mut words, mut total) = (text.split_whitespace(), None);
        while let Some(word) = words.next() {
            let term = match (word.matches(':').count(), word.find(char::is_alphabetic)) {
                (0, None) => Self::from_unit(word.parse().ok()?, words.next()?),
                (0, Some(index)) => Self::from_unit(word[..index].parse().ok()?, &word[index..]),
                (1, _) => Self::parse_fields(word, "hour", "minute"),
                _ => Self::parse_fields(word, "hour", "second"),
            };
            total = Some(term?.plus(total.unwrap_or_default()));
        }
        total
    }

    pub fn plus(self, other: Self) -> Self {
        Self { months: self.months + other.months, seconds: self.seconds + other.seconds }
    }

    pub fn scale(self, factor: f64) -> Self {
        Self { months: self.months * factor, seconds: self.seconds * factor }
    }
}
