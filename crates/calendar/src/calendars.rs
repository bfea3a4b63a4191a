//! Named calendars, and validation of their references.

use std::collections::BTreeMap;

use jiff::{Timestamp, tz::TimeZone};

use crate::bind::{self, Start};
use crate::error::{Error, quote};
use crate::eval::{civil::to_instant, search};
use crate::syntax::{self, Expression, Reference};

const MAX_CALENDARS: usize = 10_000;
const MAX_DEPTH: usize = 10;
/// A calendar counts once per reference path, since it is evaluated once per path.
const MAX_USES: usize = 250;
const MAX_USED_BYTES: usize = 128 * 1024;

/// Named calendars for schedules to refer to. Letter case does not matter in a name.
///
/// Define them in any order, then validate their references with [`check`](Self::check).
///
/// ```
/// use batchwarden_calendar::Calendars;
///
/// let mut calendars = Calendars::new();
/// calendars.define("holidays", "new_year, chrismas", None)?;
/// calendars.define("new_year", "FREQ=YEARLY;BYDATE=0101", None)?;
/// calendars.define("christmas", "FREQ=YEARLY;BYDATE=1225", None)?;
///
/// let error = calendars.check().unwrap_err();
/// assert_eq!((error.calendar(), error.span()), (Some("holidays"), 10..18));
/// assert_eq!(error.hint(), "did you mean `christmas`?");
/// # Ok::<(), batchwarden_calendar::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Calendars(BTreeMap<String, Calendar>);

#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    name: String,
    text: String,
    pub expression: Expression,
    pub start: Option<Start>,
}

impl Calendar {
    pub fn attribute_error(&self, error: Error) -> Error {
        error.with_source(&self.text, Some(&self.name))
    }
}

impl Calendars {
    /// Creates an empty set of calendars.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a calendar, which cannot be a date expression. With no `start`, it inherits the
    /// start of the expression that references it. On error, `self` is unchanged.
    pub fn define(
        &mut self,
        name: &str,
        expression: &str,
        start: Option<Timestamp>,
    ) -> Result<(), Error> {
        self.check_new_name(name).map_err(|error| error.with_source(name, Some(name)))?;
        let parse_calendar = || {
            let parsed = Expression::parse(expression)?;
            if let Some((span, _)) = parsed.get_hashed_items().first() {
                let message = "`H` and `~` depend on a job's name, so a calendar cannot use them";
                return Err(Error::new(span.clone(), message, "write a fixed value"));
            }
            let start =
                start.map(|at| Start::from_timestamp(at, parsed.span.clone())).transpose()?;
            self.check_has_days(&parsed)?;
            Ok(Calendar { name: name.into(), text: expression.into(), expression: parsed, start })
        };
        let calendar =
            parse_calendar().map_err(|error: Error| error.with_source(expression, Some(name)))?;
        self.0.insert(name.to_lowercase(), calendar);
        Ok(())
    }

    /// Rejects unknown names, cycles, and references that exceed the depth or size limits.
    ///
    /// [`Schedule::parse`](crate::Schedule::parse) checks only the calendars that it uses, so an
    /// invalid calendar affects only the schedules that depend on it.
    pub fn check(&self) -> Result<(), Error> {
        self.0.values().try_for_each(|calendar| {
            let mut visitor =
                Visitor { calendars: self, path: vec![&calendar.name], use_count: 0, bytes: 0 };
            visitor.visit(&calendar.expression).map_err(|error| calendar.attribute_error(error))
        })
    }

    /// The name, expression and start of each calendar that `expression` uses transitively: all
    /// that must be stored with it to parse it again. Errors are left for
    /// [`Schedule::parse`](crate::Schedule::parse) to report.
    pub fn used_by(&self, expression: &str) -> Vec<(String, String, Option<Timestamp>)> {
        let Ok(parsed) = Expression::parse(expression) else { return Vec::new() };
        let (mut used, mut pending) = (BTreeMap::new(), parsed.list_references());
        while let Some(reference) = pending.pop() {
            if let Ok(calendar) = self.get(reference)
                && used.insert(&calendar.name, calendar).is_none()
            {
                pending.extend(calendar.expression.list_references());
            }
        }
        let start = |calendar: &Calendar| calendar.start.map(|start| to_instant(start.at));
        used.into_values()
            .map(|entry| (entry.name.clone(), entry.text.clone(), start(entry)))
            .collect()
    }

    pub(crate) fn check_references(&self, expression: &Expression) -> Result<(), Error> {
        Visitor { calendars: self, path: Vec::new(), use_count: 0, bytes: 0 }.visit(expression)
    }

    pub(crate) fn get(&self, reference: &Reference) -> Result<&Calendar, Error> {
        self.0.get(&reference.name.to_lowercase()).ok_or_else(|| {
            let names = self.0.values().map(|calendar| calendar.name.as_str());
            reference.build_unknown_error(names)
        })
    }

    fn check_new_name(&self, name: &str) -> Result<(), Error> {
        syntax::check_name(name)?;
        let reject = |message: String, hint| Err(Error::new(0..name.len(), message, hint));
        if let Some(existing) = self.0.get(&name.to_lowercase()) {
            let message = format!("a calendar named {} is defined already", quote(&existing.name));
            return reject(message, "rename one of them; names are case-insensitive");
        }
        if self.0.len() == MAX_CALENDARS {
            let message = format!("more than {MAX_CALENDARS} calendars");
            return reject(message, "merge or remove calendars");
        }
        Ok(())
    }

    /// A schedule that excludes an empty calendar still matches, so the error would go undetected.
    fn check_has_days(&self, expression: &Expression) -> Result<(), Error> {
        if !expression.is_self_contained() {
            return Ok(());
        }
        let start = Start::earliest();
        let union = bind::bind_series(expression, self, &TimeZone::UTC, start)?;
        let first = search::find_first(&union, &TimeZone::UTC, start.at..i64::MAX);
        first.map(drop).ok_or_else(|| expression.build_no_match_error())
    }
}

/// Traverses every reference that evaluation would.
struct Visitor<'a> {
    calendars: &'a Calendars,
    path: Vec<&'a str>,
    use_count: usize,
    bytes: usize,
}

impl Visitor<'_> {
    fn visit(&mut self, expression: &Expression) -> Result<(), Error> {
        for reference in expression.list_references() {
            let calendar = self.calendars.get(reference)?;
            let reject =
                |message: String, hint| Err(Error::new(reference.span.clone(), message, hint));
            if let Some(first) = self.path.iter().position(|name| *name == calendar.name) {
                let cycle = format!("{} -> {}", self.path[first..].join(" -> "), calendar.name);
                let message = format!("calendars have a circular reference: {cycle}");
                return reject(message, "remove one of these references");
            }
            if self.path.len() == MAX_DEPTH {
                let message = format!("calendars are nested more than {MAX_DEPTH} deep");
                return reject(message, "reference the nested calendars directly");
            }
            self.use_count += calendar.expression.estimate_cost();
            self.bytes += calendar.text.len();
            if self.use_count > MAX_USES || self.bytes > MAX_USED_BYTES {
                let message = format!(
                    "one expression may use calendars {MAX_USES} times, and {MAX_USED_BYTES} bytes \
                     of them, counting those used by others"
                );
                return reject(message, "merge some into one BYDATE list, and name each only once");
            }
            self.path.push(&calendar.name);
            self.visit(&calendar.expression).map_err(|error| calendar.attribute_error(error))?;
            self.path.pop();
        }
        Ok(())
    }
}
