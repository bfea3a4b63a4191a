//! Names: of calendars, months and weekdays.

use super::clauses::{FREQUENCIES, FREQUENCY_HINT};
use super::cursor::{Cursor, Token, is_name_char};
use super::{EXAMPLES, cron::SHORTHANDS, values};
use crate::error::{Error, Span, quote, suggest};

const MAX_NAME_BYTES: usize = 128;

#[rustfmt::skip]
pub const MONTHS: [&str; 12] = [
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
    "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER",
];
pub const WEEKDAYS: [&str; 7] =
    ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];

/// Parses one of `names`, or a prefix of at least three letters, and returns its 1-based index.
pub fn parse_name_index(cursor: &mut Cursor, label: &str, names: &[&str]) -> Result<i64, Error> {
    let word = cursor.take_letters();
    let matches = |name: &&str| {
        word.text.len() >= 3 && name.get(..word.text.len()).is_some_and(|s| word.is(s))
    };
    if let Some(index) = names.iter().position(matches) {
        return Ok(index as i64 + 1);
    }
    let hint = format!("use {} to {}", &names[0][..3], &names[names.len() - 1][..3]);
    if word.text.is_empty() {
        return Err(cursor.build_error(label, &hint));
    }
    let spellings = names.iter().flat_map(|name| [&name[..3], name]);
    Err(word
        .error(format!("{} is not {label}", word.quote()), suggest(word.text, spellings, &hint)))
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub name: String,
    pub span: Span,
    /// Days to add to each of its slots.
    pub offset: i64,
    pub role: Role,
}

/// The syntactic position of a name, which determines the alternatives that an error suggests.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// After `FREQ=`.
    Frequency,
    /// As the whole schedule.
    WholeSchedule,
    InList,
}

impl Reference {
    pub fn new(name: Token, role: Role) -> Self {
        Self { name: name.text.to_owned(), span: name.span, offset: 0, role }
    }

    pub fn build_unknown_error<'a>(&self, defined: impl Iterator<Item = &'a str>) -> Error {
        let (label, built_in, fallback): (_, Vec<&'a str>, _) = match self.role {
            Role::Frequency => {
                ("frequency or calendar", FREQUENCIES.map(|(name, _)| name).into(), FREQUENCY_HINT)
            }
            Role::WholeSchedule => ("calendar", SHORTHANDS.map(|(name, _)| name).into(), EXAMPLES),
            Role::InList => ("calendar", Vec::new(), "define it, or correct the name"),
        };
        let hint = suggest(&self.name, defined.chain(built_in), fallback);
        Error::new(self.span.clone(), format!("no {label} is named {}", quote(&self.name)), hint)
    }

    /// Parses `name` or `name+OFFSET:15D`.
    pub fn parse(cursor: &mut Cursor) -> Result<Self, Error> {
        let name = cursor.take_name();
        if name.text.is_empty() {
            return Err(cursor.build_error("the name of a calendar", EXAMPLES));
        }
        if cursor.peek() == Some('-') || name.text.to_lowercase().ends_with("-offset") {
            let hint =
                "use `+OFFSET:`, or move the dates inside that calendar, as in `BYDATE=1225-2D`";
            return Err(name.error("a calendar can only be moved later", hint));
        }
        let mut reference = Self::new(name, Role::InList);
        if cursor.eat('+') {
            values::eat_keyword(cursor, "OFFSET")?;
            reference.offset = values::parse_days(cursor)?;
        }
        Ok(reference)
    }
}

/// Rejects a name that no expression could reference.
pub fn check_name(name: &str) -> Result<(), Error> {
    let reject = |reason: &str, hint: &str| {
        Err(Error::new(0..name.len(), format!("the name {} {reason}", quote(name)), hint))
    };
    if name.len() > MAX_NAME_BYTES {
        return reject("is too long", &format!("use at most {MAX_NAME_BYTES} bytes"));
    }
    if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') || !name.chars().all(is_name_char)
    {
        let hint = "begin with a letter, followed by letters, digits and `_ - . $ #`";
        return reject("cannot be written in an expression", hint);
    }
    Ok(())
}
