//! Parses the three languages into an [`Expression`] that depends on no start, zone or calendar.

mod clauses;
mod cron;
mod cursor;
mod every;
mod names;
mod values;

pub use clauses::{ByTime, Clauses, Frequency};
pub use names::{Reference, check_name};

use crate::error::{Error, Span};
use cron::Dialect;
use cursor::Cursor;

const MAX_BYTES: usize = 16 * 1024;
const EXAMPLES: &str =
    "write cron (`30 2 * * *`), an interval (`every 90m`) or a calendar (`FREQ=DAILY;BYHOUR=2`)";

#[derive(Clone, Debug)]
pub struct Expression {
    pub form: Form,
    /// PERIODS: the length of a cycle, when the expression serves as a frequency.
    pub periods: Option<i64>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Form {
    Cron(cron::Cron),
    /// Seconds between slots.
    Every(i64),
    Clauses(Box<Clauses>),
    Union(Vec<Reference>),
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_for_job(text, "")
    }

    /// `job_name` determines the values of cron's `H` and `~`.
    pub fn parse_for_job(text: &str, job_name: &str) -> Result<Self, Error> {
        if text.len() > MAX_BYTES {
            let message = format!("the expression is longer than {MAX_BYTES} bytes");
            let excess = text.floor_char_boundary(MAX_BYTES)..text.len();
            return Err(Error::new(excess, message, "split it into named calendars"));
        }
        let mut cursor = Cursor::new(text);
        let span = cursor.clone().take_rest().span;
        let mut lookahead = cursor.clone();
        lookahead.eat('@');
        let word = lookahead.take_name();
        let parse_cron = |cursor, dialect| {
            cron::parse(cursor, dialect, job_name).map(|cron| (Form::Cron(cron), None))
        };

        let (form, periods) = match cursor.peek() {
            None => return Err(Error::new(span, "the schedule is empty", EXAMPLES)),
            _ if word.is("every") => (Form::Every(every::parse(lookahead.take_rest())?), None),
            Some('0'..='9') if every::is_pg_cron_interval(lookahead.clone()) => {
                (Form::Every(every::parse_pg_cron_interval(&word)?), None)
            }
            Some('@' | '*' | '?' | '~' | '0'..='9') => parse_cron(cursor, Dialect::Vixie)?,
            // `holidays-OFFSET:1D` is an invalid reference, not a prefix.
            _ if !word.text.contains('-') && lookahead.eat(':') => {
                parse_cron(lookahead, Dialect::from_prefix(&word)?)?
            }
            _ if lookahead.eat('=') => {
                let clauses = clauses::parse(cursor)?;
                let periods = clauses.periods;
                (Form::Clauses(Box::new(clauses)), periods)
            }
            _ => match clauses::parse_union(cursor.clone()) {
                Ok((members, periods)) => (Form::Union(members), periods),
                // `H` is also a valid name of a calendar.
                Err(_) if word.text == "H" => parse_cron(cursor, Dialect::Vixie)?,
                Err(error) => return Err(error),
            },
        };
        Ok(Self { form, periods, span })
    }

    /// Each cron item with `H` or `~`, and the values that it selects, in the order of the text.
    pub fn get_hashed_items(&self) -> &[(Span, Vec<i64>)] {
        match &self.form {
            Form::Cron(cron) => &cron.hashed_items,
            _ => &[],
        }
    }

    pub fn list_references(&self) -> Vec<&Reference> {
        match &self.form {
            Form::Cron(_) | Form::Every(_) => Vec::new(),
            Form::Union(members) => members.iter().collect(),
            Form::Clauses(clauses) => clauses.list_references().collect(),
        }
    }

    /// The evaluation cost as a number of simple rules, excluding referenced calendars.
    pub fn estimate_cost(&self) -> usize {
        match &self.form {
            Form::Clauses(clauses) => 1 + clauses.positions.len() / 5,
            _ => 1,
        }
    }

    /// Whether the existence of a slot is independent of the start, the zone and other calendars.
    pub fn is_self_contained(&self) -> bool {
        match &self.form {
            Form::Cron(_) | Form::Every(_) => true,
            Form::Union(_) => false,
            Form::Clauses(clauses) => {
                clauses.interval == 1 && clauses.list_references().next().is_none()
            }
        }
    }

    pub fn build_no_match_error(&self) -> Error {
        let (reason, hint) = match &self.form {
            Form::Cron(cron) if !cron.days.years.is_empty() => (
                "none of its years has such a day at or after its start",
                "choose a later year, or a day that exists",
            ),
            Form::Cron(_) => (
                "none of its months has such a day",
                "choose a day that exists; the last of each month is `L`",
            ),
            Form::Clauses(clauses) if clauses.interval > 1 => (
                "no time satisfies all clauses in the periods that INTERVAL selects",
                "remove or widen a clause, or move the start",
            ),
            _ => (
                "no time at or after its start satisfies all clauses",
                "look for clauses that exclude each other, and for dates before the start",
            ),
        };
        Error::new(self.span.clone(), format!("the schedule never matches: {reason}"), hint)
    }
}
