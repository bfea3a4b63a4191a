//! Times and intervals. Arithmetic on a time becomes SQL, so `SYSDATE` is the time when the script runs.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::Result;
use super::lexer::truncate_text;

pub const SECONDS_PER_DAY: f64 = 86_400.0;
const MAX_INTERVAL_YEARS: f64 = 10_000.0;
const YEAR_MONTH_FIELDS: &[(&str, f64)] = &[("YEAR", 12.0), ("MONTH", 1.0)];
const DAY_SECOND_FIELDS: &[(&str, f64)] =
    &[("DAY", SECONDS_PER_DAY), ("HOUR", 3600.0), ("MINUTE", 60.0), ("SECOND", 1.0)];
const WEEKDAYS: [&str; 7] =
    ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];

#[derive(Clone)]
pub struct Zone {
    /// An IANA name in its canonical case, or `+HH:MM`.
    pub name: String,
    rules: TimeZone,
}

#[derive(Clone)]
pub struct Time {
    /// The SQL of the wall-clock time, as a `timestamp`.
    pub local_sql: String,
    /// `None` for the session's zone.
    pub zone: Option<Zone>,
    /// The wall-clock time, if it is a constant.
    pub literal: Option<DateTime>,
}

#[derive(Clone, Copy)]
pub enum Interval {
    Months(f64),
    Seconds(f64),
}

impl Zone {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let zone = match text.starts_with(char::is_alphabetic) {
            true => TimeZone::get(text)
                .ok()
                .and_then(|rules| Some(Self { name: rules.iana_name()?.to_owned(), rules })),
            false => Self::parse_offset(text),
        };
        zone.ok_or_else(|| format!("{:?} is not a time zone region or offset", truncate_text(text)))
    }

    fn parse_offset(text: &str) -> Option<Self> {
        let (sign, factor) = if text.starts_with('-') { ('-', -60) } else { ('+', 60) };
        let digits = text.strip_prefix(sign).unwrap_or(text);
        let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
        let hours = hours.parse::<u8>().ok().filter(|hours| *hours <= 14)?;
        let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
        let offset = Offset::from_seconds((i32::from(hours) * 60 + i32::from(minutes)) * factor);
        Some(Self {
            name: format!("{sign}{hours:02}:{minutes:02}"),
            rules: offset.ok()?.to_time_zone(),
        })
    }

    /// PostgreSQL reverses the sign of an offset that is text, but not that of an interval.
    fn to_sql(&self) -> String {
        let prefix = if self.name.starts_with(['+', '-']) { "interval " } else { "" };
        format!("{prefix}'{}'", self.name)
    }
}

impl Time {
    pub fn from_sql(local_sql: impl Into<String>) -> Self {
        Self { local_sql: local_sql.into(), zone: None, literal: None }
    }

    pub fn from_literal(literal: DateTime, zone: Option<Zone>) -> Self {
        Self {
            local_sql: format!("timestamp '{}'", literal.strftime("%F %T")),
            zone,
            literal: Some(literal),
        }
    }

    /// Keeps the wall-clock time, and replaces the zone.
    pub fn with_zone(self, zone: Option<Zone>) -> Self {
        Self { zone, ..self }
    }

    /// Returns the same instant in `zone`.
    pub fn convert_to_zone(&self, zone: Zone) -> Self {
        let sql = format!("({} at time zone {})", self.to_instant_sql(), zone.to_sql());
        Self::from_sql(sql).with_zone(Some(zone))
    }

    /// Returns the latest instant that a constant can denote, in any session.
    pub fn get_latest_instant(&self) -> Option<Timestamp> {
        let rules = match &self.zone {
            Some(zone) => zone.rules.clone(),
            None => Offset::constant(-12).to_time_zone(),
        };
        rules.to_timestamp(self.literal?).ok()
    }

    /// Returns a `timestamptz` if the time has a zone, and otherwise a `timestamp`.
    pub fn to_sql(&self) -> String {
        if self.zone.is_some() { self.to_instant_sql() } else { self.local_sql.clone() }
    }

    pub fn to_instant_sql(&self) -> String {
        match &self.zone {
            Some(zone) => format!("({} at time zone {})", self.local_sql, zone.to_sql()),
            None => format!("{}::timestamptz", self.local_sql),
        }
    }

    /// Returns SQL for `start_date`, which must be text to retain a zone.
    pub fn to_start_date_sql(&self) -> String {
        match (&self.zone, self.literal) {
            (Some(zone), Some(literal)) => format!("'{} {}'", literal.strftime("%F %T"), zone.name),
            (Some(zone), None) => {
                format!("to_char({}, 'YYYY-MM-DD HH24:MI:SS') || ' {}'", self.local_sql, zone.name)
            }
            (None, _) => self.to_instant_sql(),
        }
    }

    /// As in Oracle, a time with a zone advances by elapsed time.
    pub fn add_interval(self, interval: Interval) -> Self {
        let sql = match (&self.zone, interval) {
            (Some(zone), Interval::Seconds(seconds)) => format!(
                "(({} + interval '{seconds} seconds') at time zone {})",
                self.to_instant_sql(),
                zone.to_sql()
            ),
            _ => format!("({} + {})", self.local_sql, interval.to_sql()),
        };
        Self::from_sql(sql).with_zone(self.zone)
    }

    /// The last day of a month maps to the last day of the resulting month.
    pub fn add_months(&self, month_count: f64) -> Result<Self> {
        let (time, months) =
            (&self.local_sql, Interval::Months(1.0).multiply(month_count.trunc())?.to_sql());
        Ok(Self::from_sql(format!(
            "(case extract(day from {time} + interval '1 day') \
             when 1 then {time} + interval '1 day' + {months} - interval '1 day' else {time} + {months} end)"
        )))
    }

    pub fn get_last_day(&self) -> Self {
        let time = &self.local_sql;
        Self::from_sql(format!(
            "((date_trunc('month', {time}) + interval '1 month -1 day')::date + {time}::time)"
        ))
    }

    pub fn get_next_day(&self, weekday: &str) -> Result<Self> {
        let weekday = weekday.trim().to_ascii_uppercase();
        let index =
            WEEKDAYS.iter().position(|name| weekday.len() >= 3 && name.starts_with(&weekday));
        let index = index.ok_or("NEXT_DAY needs the English name of a weekday")?;
        let time = &self.local_sql;
        Ok(Self::from_sql(format!(
            "({time} + (({} - extract(isodow from {time})::integer) % 7 + 1) * interval '1 day')",
            index + 7
        )))
    }

    pub fn truncate_to(&self, unit: &str) -> Result<Self> {
        let field = match unit.trim().to_ascii_uppercase().as_str() {
            "MI" => "minute",
            "HH" | "HH12" | "HH24" => "hour",
            "DD" | "DDD" | "J" => "day",
            "IW" => "week",
            "MM" | "MON" | "MONTH" | "RM" => "month",
            "Q" => "quarter",
            "Y" | "YY" | "YYY" | "YYYY" | "YEAR" => "year",
            _ => return Err(format!("the TRUNC unit {:?} is not supported", truncate_text(unit))),
        };
        Ok(Self::from_sql(format!("date_trunc('{field}', {})", self.local_sql)))
    }
}

impl Interval {
    /// Parses the text of `INTERVAL 'text' first_field TO last_field`.
    pub fn parse(text: &str, first_field: &str, last_field: &str) -> Result<Self> {
        let build_error = || "the interval does not match its fields".to_owned();
        let (unit, fields) = match first_field {
            "YEAR" | "MONTH" => (Self::Months(1.0), YEAR_MONTH_FIELDS),
            _ => (Self::Seconds(1.0), DAY_SECOND_FIELDS),
        };
        let find_field = |name| fields.iter().position(|field| field.0 == name);
        let range = find_field(first_field).zip(find_field(last_field));
        let fields =
            range.and_then(|(first, last)| fields.get(first..=last)).ok_or_else(build_error)?;
        let text = text.trim();
        let numbers: Vec<_> =
            text.strip_prefix('-').unwrap_or(text).split([' ', ':', '-']).collect();
        if numbers.len() != fields.len() {
            return Err(build_error());
        }
        let mut total = 0.0;
        for (number, (_, unit_count)) in numbers.iter().zip(fields) {
            total += number.parse::<f64>().map_err(|_| build_error())? * unit_count;
        }
        unit.multiply(if text.starts_with('-') { -total } else { total })
    }

    /// The result is rounded to whole months or seconds.
    pub fn multiply(self, factor: f64) -> Result<Self> {
        let (interval, year_count) = match self {
            Self::Months(count) => (Self::Months((count * factor).round()), count * factor / 12.0),
            Self::Seconds(count) => {
                (Self::Seconds((count * factor).round()), count * factor / SECONDS_PER_DAY / 366.0)
            }
        };
        match year_count.abs() <= MAX_INTERVAL_YEARS {
            true => Ok(interval),
            false => Err(format!("an interval may have at most {MAX_INTERVAL_YEARS} years")),
        }
    }

    /// Uses the largest unit that divides the interval.
    pub fn to_sql(self) -> String {
        let (count, fields) = match self {
            Self::Months(count) => (count, YEAR_MONTH_FIELDS),
            Self::Seconds(count) => (count, DAY_SECOND_FIELDS),
        };
        let field = fields.iter().find(|field| count % field.1 == 0.0);
        let (name, unit_count) = field.unwrap_or(&fields[fields.len() - 1]);
        format!("interval '{} {}'", count / unit_count, name.to_ascii_lowercase())
    }
}
