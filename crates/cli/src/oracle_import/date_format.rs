//! Oracle's datetime format models, as in `TO_DATE`.

use jiff::civil::DateTime;

use super::Result;
use super::lexer::{measure_prefix, truncate_text};
use super::time::{Time, Zone};

/// An element precedes those that are a prefix of it.
const ELEMENTS: [&str; 23] = [
    "YYYY", "RRRR", "YY", "RR", "MONTH", "MON", "MM", "DD", "HH24", "HH12", "HH", "MI", "SS", "FF",
    "X", "A.M.", "P.M.", "AM", "PM", "TZR", "TZD", "TZH:TZM", "TZH",
];
/// The elements that have the same meaning in PostgreSQL.
const PORTABLE_ELEMENTS: [&str; 6] = ["YYYY", "MM", "DD", "HH24", "MI", "SS"];
const MONTHS: [&str; 12] = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];

#[derive(Default)]
struct Fields {
    year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    hour: i8,
    minute: i8,
    second: i8,
    is_12_hour: bool,
    is_pm: bool,
    zone: String,
}

pub fn parse_with_format(text: &str, format: &str) -> Result<Time> {
    let elements = parse_format(format)?;
    let fields = Fields::parse(text, &elements).ok_or_else(|| {
        format!("{:?} does not match the format {:?}", truncate_text(text), truncate_text(format))
    })?;
    let literal = fields.build_datetime().ok_or_else(|| {
        format!("{:?} is not a valid time with a year and a month", truncate_text(text))
    })?;
    let zone = (!fields.zone.is_empty()).then(|| Zone::parse(&fields.zone)).transpose()?;
    Ok(Time::from_literal(literal, zone))
}

/// Parses a time whose meaning does not depend on the session's NLS settings.
pub fn parse_without_format(text: &str) -> Result<Time> {
    let digit_count = measure_prefix(text.trim_start(), |c| c.is_ascii_digit());
    let has_month_name = text.trim_start()[digit_count..].chars().take(2).any(char::is_alphabetic);
    let date_formats: &[&str] = match digit_count {
        4 => &["YYYY-MM-DD"],
        _ if has_month_name => &["DD-MON-RR"],
        _ => &["DD-MM-YYYY", "MM-DD-YYYY"],
    };
    let has_meridian = text.to_ascii_uppercase().split(' ').any(|word| matches!(word, "AM" | "PM"));
    let time_format = if has_meridian { "HH:MI:SSXFF AM TZR" } else { "HH24:MI:SSXFF TZR" };
    let formats = date_formats.iter().map(|date_format| format!("{date_format} {time_format}"));
    let mut times = formats.filter_map(|format| parse_with_format(text, &format).ok());
    let time = times.next().filter(|time| times.all(|other| other.literal == time.literal));
    time.ok_or_else(|| {
        format!(
            "the time {:?} depends on NLS settings; use TO_DATE with a format",
            truncate_text(text)
        )
    })
}

/// Checks that PostgreSQL's `to_char` and `to_timestamp` read `format` as Oracle does.
pub fn check_portable_format(format: &str) -> Result<()> {
    match parse_format(format)?.iter().all(|element| PORTABLE_ELEMENTS.contains(element)) {
        true => Ok(()),
        false => Err(format!("the format of a computed time may have only {PORTABLE_ELEMENTS:?}")),
    }
}

/// Returns the elements without punctuation, which matches any punctuation.
fn parse_format(format: &str) -> Result<Vec<&'static str>> {
    let uppercase_format = format.to_ascii_uppercase();
    let (mut remainder, mut elements) = (uppercase_format.as_str(), Vec::new());
    loop {
        remainder = remainder.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '"');
        if remainder.is_empty() {
            return Ok(elements);
        }
        let mut candidates = ELEMENTS.iter().chain(&["\"T\""]);
        let element = candidates.find(|element| remainder.starts_with(**element));
        let Some(element) = element.filter(|_| elements.len() < ELEMENTS.len()) else {
            return Err(format!("the format {:?} is not supported", truncate_text(format)));
        };
        remainder = &remainder[element.len()..];
        if *element == "FF" {
            remainder = remainder.trim_start_matches(|c: char| c.is_ascii_digit());
        }
        elements.push(*element);
    }
}

impl Fields {
    /// As in Oracle, `text` may end before the elements of the time of day.
    fn parse(text: &str, elements: &[&str]) -> Option<Self> {
        let uppercase_text = text.to_ascii_uppercase();
        let (mut input, mut fields) = (uppercase_text.trim(), Self::default());
        for element in elements {
            if !element.starts_with("TZ") && !matches!(*element, "X" | "FF") {
                input = input.trim_start_matches(|c: char| !c.is_alphanumeric());
            }
            if !input.is_empty() {
                fields.read_element(element, &mut input)?;
            }
        }
        input.is_empty().then_some(fields)
    }

    fn read_element(&mut self, element: &str, input: &mut &str) -> Option<()> {
        match element {
            "YYYY" => self.year = Some(read_number(input, 4).filter(|year| *year >= 1000)?),
            "YY" | "RR" | "RRRR" => {
                // `YYMMDD` has no separator after its two digits.
                let digit_count = measure_prefix(input, |c| c.is_ascii_digit());
                let max_digits = if element == "RRRR" || digit_count == 4 { 4 } else { 2 };
                self.year = Some(match read_number(input, max_digits)? {
                    year @ 50..100 if element != "YY" => year + 1900,
                    year @ ..100 => year + 2000,
                    year => year,
                });
            }
            "MM" if input.starts_with(|c: char| c.is_ascii_digit()) => {
                self.month = Some(read_number(input, 2)?);
            }
            "MM" | "MON" | "MONTH" => {
                let name = read_prefix(input, char::is_alphabetic);
                let index =
                    MONTHS.iter().position(|month| name == *month || name == &month[..3])?;
                self.month = Some(index as i8 + 1);
            }
            "DD" => self.day = Some(read_number(input, 2)?),
            "HH24" | "HH12" | "HH" => {
                (self.hour, self.is_12_hour) = (read_number(input, 2)?, element != "HH24");
            }
            "MI" => self.minute = read_number(input, 2)?,
            "SS" => self.second = read_number(input, 2)?,
            // Schedules have no fractions of a second.
            "X" | "FF" => {
                *input = input.strip_prefix(['.', ',', ':']).unwrap_or(input);
                read_prefix(input, |c| c.is_ascii_digit());
            }
            "A.M." | "P.M." | "AM" | "PM" => {
                let meridian =
                    read_prefix(input, |c| c.is_alphabetic() || c == '.').replace('.', "");
                self.is_pm = ["AM", "PM"].iter().position(|name| *name == meridian)? == 1;
            }
            "\"T\"" => *input = input.strip_prefix('T')?,
            _ => {
                *input = input.trim_start();
                let word = read_prefix(input, |c| !c.is_whitespace());
                if element != "TZD" {
                    self.zone = word.to_owned();
                }
            }
        }
        Some(())
    }

    fn build_datetime(&self) -> Option<DateTime> {
        let hour = match (self.is_12_hour, self.hour) {
            (true, 1..=12) => self.hour % 12 + 12 * i8::from(self.is_pm),
            (false, hour) if !self.is_pm => hour,
            _ => return None,
        };
        let (year, month, day) = (self.year?, self.month?, self.day.unwrap_or(1));
        DateTime::new(year, month, day, hour, self.minute, self.second, 0).ok()
    }
}

fn read_prefix<'a>(input: &mut &'a str, predicate: impl Fn(char) -> bool) -> &'a str {
    let (prefix, remainder) = input.split_at(measure_prefix(input, predicate));
    *input = remainder;
    prefix
}

fn read_number<T: std::str::FromStr>(input: &mut &str, max_digits: usize) -> Option<T> {
    let digit_count = measure_prefix(input, |c| c.is_ascii_digit()).min(max_digits);
    let (digits, remainder) = input.split_at(digit_count);
    *input = remainder;
    digits.parse().ok()
}
