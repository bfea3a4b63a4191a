//! Oracle's calendar language: `FREQ=` with its clauses, or a list of named calendars.

use std::sync::Arc;

use super::cursor::{Cursor, Token};
use super::names::{Reference, Role};
use super::{EXAMPLES, values};
use crate::error::{Error, Span, suggest};
use crate::eval::civil::{HOUR, MINUTE};
use crate::eval::{Bits, DayFilter, Positions, Unit};

pub const FREQUENCIES: [(&str, Frequency); 7] = [
    ("YEARLY", Frequency::Unit(Unit::Year)),
    ("MONTHLY", Frequency::Unit(Unit::Month)),
    ("WEEKLY", Frequency::Unit(Unit::Week)),
    ("DAILY", Frequency::Unit(Unit::Day)),
    ("HOURLY", Frequency::Elapsed(HOUR)),
    ("MINUTELY", Frequency::Elapsed(MINUTE)),
    ("SECONDLY", Frequency::Elapsed(1)),
];
pub const FREQUENCY_HINT: &str =
    "use YEARLY, MONTHLY, WEEKLY, DAILY, HOURLY, MINUTELY, SECONDLY or the name of a calendar";

#[rustfmt::skip]
const CLAUSES: [&str; 17] = [
    "INTERVAL", "BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYMONTHDAY", "BYDATE", "BYDAY", "BYHOUR",
    "BYMINUTE", "BYSECOND", "BYTIME", "BYSETPOS", "INCLUDE", "EXCLUDE", "INTERSECT", "PERIODS",
    "BYPERIOD",
];
const REPEATABLE: [&str; 3] = ["INCLUDE", "EXCLUDE", "INTERSECT"];
const MAX_INTERVAL: i64 = 999_999_999;
const MAX_PERIODS: i64 = 100;
const MAX_POSITIONS: usize = 100;

#[derive(Clone, Debug)]
pub enum Frequency {
    Unit(Unit),
    /// The length of the unit, in seconds.
    Elapsed(i64),
    Named(Reference),
}

/// BYTIME, in seconds.
#[derive(Clone, Debug)]
pub enum ByTime {
    OfDay(Vec<i64>),
    OfHour(Vec<i64>),
}

/// A parsed rule, before defaults are applied.
#[derive(Clone, Debug)]
pub struct Clauses {
    pub frequency: Frequency,
    pub frequency_span: Span,
    pub interval: i64,
    pub days: Arc<DayFilter>,
    pub hours: Option<Bits>,
    pub minutes: Option<Bits>,
    pub seconds: Option<Bits>,
    pub by_time: Option<ByTime>,
    pub positions: Positions,
    pub include: Vec<Reference>,
    pub exclude: Vec<Reference>,
    pub intersect: Vec<Reference>,
    pub periods: Option<i64>,
    pub by_period: Vec<(i64, Span)>,
}

/// Parses `FREQ=...` and its clauses.
pub fn parse(mut cursor: Cursor) -> Result<Clauses, Error> {
    let mut clauses = Clauses::with_frequency(&mut cursor)?;
    let mut parsed_names: Vec<Token> = Vec::new();
    let mut weekdays = Vec::new();
    while let Some(name) = parse_clause_name(&mut cursor)? {
        let is_repeat =
            name.is("FREQ") || parsed_names.iter().any(|previous| previous.is(name.text));
        if is_repeat && !REPEATABLE.iter().any(|clause| name.is(clause)) {
            let message = format!("{} is specified twice", name.quote());
            return Err(name.error(message, "keep one, with commas between its values"));
        }
        if name.is("BYDAY") {
            weekdays = cursor.parse_list(values::parse_weekday)?;
        } else {
            clauses.parse_clause(&name, &mut cursor)?;
        }
        parsed_names.push(name);
    }
    clauses.set_weekdays(&weekdays, parsed_names.iter().any(|name| name.is("BYMONTH")))?;
    parsed_names.iter().try_for_each(|name| clauses.check_compatible(name))?;
    Ok(clauses)
}

/// Parses a list of named calendars, and its PERIODS.
pub fn parse_union(mut cursor: Cursor) -> Result<(Vec<Reference>, Option<i64>), Error> {
    let mut members = cursor.parse_list(Reference::parse)?;
    if let [member] = members.as_mut_slice() {
        member.role = Role::WholeSchedule;
        if cursor.peek().is_some_and(|next| next != ';') {
            let span = member.span.start..cursor.take_rest().span.end;
            return Err(Error::new(span, "the expression is not a schedule", EXAMPLES));
        }
    }
    let mut periods = None;
    while let Some(name) = parse_clause_name(&mut cursor)? {
        if !name.is("PERIODS") || periods.is_some() {
            let message = "a list of calendars takes one PERIODS and no other clause";
            let hint = "write a rule, as in `FREQ=DAILY;INTERSECT=a,b;BYHOUR=9`";
            return Err(name.error(message, hint));
        }
        periods = Some(cursor.parse_number("PERIODS", 1..=MAX_PERIODS)?);
    }
    Ok((members, periods))
}

/// Parses `NAME=` after a separator. Returns `None` at the end of the input.
fn parse_clause_name<'a>(cursor: &mut Cursor<'a>) -> Result<Option<Token<'a>>, Error> {
    const HINT: &str =
        "put `;` between clauses and `,` between values, as in `BYHOUR=9,17;BYMINUTE=0`";
    if cursor.peek().is_some() {
        cursor.expect(';', HINT)?;
    }
    if cursor.peek().is_none() {
        return Ok(None);
    }
    let name = cursor.take_letters();
    if name.text.is_empty() {
        return Err(cursor.build_error("a clause", HINT));
    }
    cursor.expect('=', HINT)?;
    Ok(Some(name))
}

impl Clauses {
    pub fn uses_calendars(&self) -> bool {
        !(self.include.is_empty() && self.exclude.is_empty() && self.intersect.is_empty())
    }

    pub fn list_references(&self) -> impl Iterator<Item = &Reference> {
        let frequency = match &self.frequency {
            Frequency::Named(reference) => Some(reference),
            _ => None,
        };
        frequency.into_iter().chain(&self.include).chain(&self.exclude).chain(&self.intersect)
    }

    fn with_frequency(cursor: &mut Cursor) -> Result<Self, Error> {
        let keyword = cursor.take_name();
        if !keyword.is("FREQ") {
            let message = "a calendar expression must begin with `FREQ=`";
            return Err(keyword.error(message, "expected a value such as `FREQ=DAILY;BYHOUR=2`"));
        }
        cursor.eat('=');
        let name = cursor.take_name();
        if name.text.is_empty() {
            return Err(cursor.build_error("a frequency", FREQUENCY_HINT));
        }
        let built_in = FREQUENCIES.into_iter().find(|(word, _)| name.is(word));
        Ok(Self {
            frequency_span: keyword.span.start..name.span.end,
            frequency: match built_in {
                Some((_, frequency)) => frequency,
                None => Frequency::Named(Reference::new(name, Role::Frequency)),
            },
            interval: 1,
            days: Arc::default(),
            hours: None,
            minutes: None,
            seconds: None,
            by_time: None,
            positions: Positions::default(),
            include: Vec::new(),
            exclude: Vec::new(),
            intersect: Vec::new(),
            periods: None,
            by_period: Vec::new(),
        })
    }

    /// Parses the values of any clause except BYDAY, which is validated after all of them.
    fn parse_clause(&mut self, name: &Token, cursor: &mut Cursor) -> Result<(), Error> {
        let positions = |cursor: &mut Cursor, label, max_value| {
            cursor.parse_list(|cursor| values::parse_position(cursor, label, max_value))
        };
        let numbers = |cursor: &mut Cursor, label, max_value| {
            let values = cursor.parse_list(|cursor| cursor.parse_number(label, 0..=max_value));
            values.map(|values| Some(Bits::of(values)))
        };
        let days = Arc::make_mut(&mut self.days);
        match name.text.to_ascii_uppercase().as_str() {
            "INTERVAL" => self.interval = cursor.parse_number("INTERVAL", 1..=MAX_INTERVAL)?,
            "BYMONTH" => days.months = Bits::of(cursor.parse_list(values::parse_month)?),
            "BYWEEKNO" => days.weeks = Positions::new(positions(cursor, "a week", 53)?),
            "BYYEARDAY" => {
                days.year_days = Positions::new(positions(cursor, "a day of the year", 366)?)
            }
            "BYMONTHDAY" => {
                days.month_days = Positions::new(positions(cursor, "a day of the month", 31)?)
            }
            "BYDATE" => days.dates = cursor.parse_list(values::parse_date)?.into(),
            "BYHOUR" => self.hours = numbers(cursor, "an hour", 23)?,
            "BYMINUTE" => self.minutes = numbers(cursor, "a minute", 59)?,
            "BYSECOND" => self.seconds = numbers(cursor, "a second", 59)?,
            "BYTIME" => self.by_time = Some(values::parse_times(cursor)?),
            "BYSETPOS" => {
                let ordinals = positions(cursor, "a position", 9_999)?;
                if ordinals.len() > MAX_POSITIONS {
                    let message = format!("BYSETPOS has more than {MAX_POSITIONS} positions");
                    return Err(name.error(message, "narrow the other clauses instead"));
                }
                self.positions = Positions::new(ordinals);
            }
            "INCLUDE" => self.include.extend(cursor.parse_list(Reference::parse)?),
            "EXCLUDE" => self.exclude.extend(cursor.parse_list(Reference::parse)?),
            "INTERSECT" => self.intersect.extend(cursor.parse_list(Reference::parse)?),
            "PERIODS" => self.periods = Some(cursor.parse_number("PERIODS", 1..=MAX_PERIODS)?),
            "BYPERIOD" => {
                self.by_period = cursor.parse_list(|cursor| {
                    let start = cursor.position();
                    let period = cursor.parse_number("a period", 1..=MAX_PERIODS)?;
                    Ok((period, cursor.slice_from(start).span))
                })?;
            }
            _ => {
                let hint = suggest(name.text, CLAUSES, &format!("use {}", CLAUSES.join(", ")));
                return Err(name.error(format!("{} is not a clause", name.quote()), hint));
            }
        }
        Ok(())
    }

    fn set_weekdays(
        &mut self,
        weekdays: &[values::Weekday],
        has_months: bool,
    ) -> Result<(), Error> {
        if weekdays.is_empty() {
            return Ok(());
        }
        let (of_month, max_value) = match self.frequency {
            Frequency::Unit(Unit::Month) => (true, 5),
            Frequency::Unit(Unit::Year) if has_months => (true, 5),
            Frequency::Unit(Unit::Year) | Frequency::Named(_) => (false, 53),
            _ => (false, 0),
        };
        if let Some(item) =
            weekdays.iter().find(|item| item.nth.is_some_and(|nth| nth.abs() > max_value))
        {
            let (message, hint) = match of_month {
                true => ("no month has that many of one weekday", "use 1 to 5, or -1 to -5"),
                false => (
                    "a numbered weekday needs a month, a year or a named period to count in",
                    "use `FREQ=MONTHLY` or `FREQ=YEARLY`, or omit the ordinal",
                ),
            };
            return Err(Error::new(item.span.clone(), message, hint));
        }
        let collect_ordinals = |day| {
            let ordinals =
                weekdays.iter().filter(|item| item.day == day).filter_map(|item| item.nth);
            (day, Positions::new(ordinals))
        };
        let days = Arc::make_mut(&mut self.days);
        days.weekdays =
            Bits::of(weekdays.iter().filter(|item| item.nth.is_none()).map(|item| item.day));
        days.nth_weekdays =
            (0..7).map(collect_ordinals).filter(|(_, ordinals)| !ordinals.is_empty()).collect();
        days.nth_of_month = of_month;
        Ok(())
    }

    /// Rejects a clause that is incompatible with the frequency or the other clauses.
    fn check_compatible(&self, name: &Token) -> Result<(), Error> {
        use Frequency::{Named, Unit as Per};
        let (reason, hint) = match (name.text.to_ascii_uppercase().as_str(), &self.frequency) {
            ("BYWEEKNO", Per(Unit::Year)) => return Ok(()),
            ("BYWEEKNO", _) => ("counts weeks within a year", "use `FREQ=YEARLY`"),
            ("BYSETPOS", Per(Unit::Year | Unit::Month) | Named(_)) => return Ok(()),
            ("BYSETPOS", _) => (
                "counts within a month, a year or a named period",
                "use `FREQ=MONTHLY`, `FREQ=YEARLY` or the name of a calendar",
            ),
            ("BYPERIOD", Named(_)) => return Ok(()),
            ("BYPERIOD", _) => {
                ("selects periods of a named frequency", "name a calendar after `FREQ=`")
            }
            ("BYMINUTE" | "BYSECOND", _) if self.by_time.is_some() => {
                ("conflicts with BYTIME", "remove one of the clauses")
            }
            ("BYHOUR", _) if matches!(self.by_time, Some(ByTime::OfDay(_))) => {
                ("conflicts with BYTIME", "remove one of the clauses, or write the times as mmss")
            }
            _ => return Ok(()),
        };
        Err(name.error(format!("{} {reason}", name.quote()), hint))
    }
}
