//! Schedule rules, their stored form, and the slots that they produce.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::calendar::{self, Calendars, Schedule};
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

const MAX_CACHED_TIMETABLES: usize = 256;

/// A schedule expression and the other inputs that determine its slots, except the time zone.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Rule {
    expression: String,
    /// The name, expression and start of each referenced calendar.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    calendars: Vec<(String, String, Option<Timestamp>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Timestamp>,
}

impl Rule {
    /// Creates a rule from a cron, `every` or calendar expression, as parsed by [`calendar`], or
    /// from `@reboot`.
    pub fn new(expression: impl Into<String>) -> Self {
        Self { expression: expression.into(), calendars: Vec::new(), start: None, end: None }
    }

    /// One slot: the first whole second that is not before `instant`.
    pub fn once(instant: Timestamp) -> Self {
        let second = instant.as_second() + i64::from(instant.subsec_nanosecond() > 0);
        let slot = Timestamp::from_second(second).unwrap_or(instant);
        Self::new("every 1s").starting(slot).ending(slot)
    }

    /// Copies the definitions in `calendars` that the expression references.
    pub fn calendars(self, calendars: &Calendars) -> Self {
        Self { calendars: calendars.used_by(&self.expression), ..self }
    }

    /// Excludes slots before `start`, which also supplies the fields that the expression omits.
    pub fn starting(self, start: Timestamp) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Excludes slots after `end`.
    pub fn ending(self, end: Timestamp) -> Self {
        Self { end: Some(end), ..self }
    }

    /// The expression as it was written.
    pub fn expression(&self) -> &str {
        &self.expression
    }

    /// Whether the expression is `@reboot`, which is due once for each boot of each host.
    pub fn is_reboot(&self) -> bool {
        self.expression.trim().eq_ignore_ascii_case("@reboot")
    }

    /// Replaces cron's `H` and `~` with the values for `job_name`, as a scheduler does.
    pub fn resolve_hashed_fields(mut self, job_name: &str) -> Result<Self> {
        if self.expression.contains(['H', '~']) {
            self.expression = calendar::resolve_hashed_fields(&self.expression, job_name)?;
        }
        Ok(self)
    }

    /// The rule's slots in the zone called `zone`. `@reboot` has none that can be computed.
    pub fn resolve(&self, zone: &str) -> Result<ResolvedSchedule> {
        let mut calendars = Calendars::new();
        for (name, expression, start) in &self.calendars {
            calendars.define(name, expression, *start)?;
        }
        let zone = calendar::zone(zone)?;
        let schedule = if !self.is_reboot() {
            Some(Schedule::parse(&self.expression, &calendars, zone.clone(), self.start)?)
        } else if self.start.or(self.end).is_some() {
            return Err(Error::invalid("an `@reboot` schedule cannot have a start or an end"));
        } else {
            None
        };
        let end = self.end.unwrap_or(Timestamp::MAX);
        Ok(ResolvedSchedule { schedule, zone, end, last_lookup: Arc::default() })
    }

    pub(crate) fn to_stored(&self, zone: &str) -> String {
        serde_json::json!({ "zone": zone, "rule": self }).to_string()
    }
}

impl From<&str> for Rule {
    fn from(expression: &str) -> Self {
        Self::new(expression)
    }
}

/// The slots of a [`Rule`] in one zone.
#[derive(Clone, Debug)]
pub struct ResolvedSchedule {
    /// `None` for `@reboot`.
    schedule: Option<Schedule>,
    zone: TimeZone,
    end: Timestamp,
    /// The last argument and result of `next_after`, which jobs that are due together share.
    last_lookup: Arc<Mutex<Option<CachedLookup>>>,
}

type CachedLookup = (Timestamp, Option<Timestamp>);

impl ResolvedSchedule {
    pub(crate) fn from_stored(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            zone: String,
            rule: Rule,
        }
        let Stored { zone, rule } = serde_json::from_str(text).map_err(|error| {
            Error::new(ErrorKind::Store, format!("cannot read the job's stored schedule: {error}"))
        })?;
        rule.resolve(&zone)
    }

    /// The zone whose clock the slots follow.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first slot strictly after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let schedule = self.schedule.as_ref()?;
        let mut last = lock_mutex(&self.last_lookup);
        last.take_if(|(cached_time, _)| *cached_time != time);
        let (_, next) = last.get_or_insert_with(|| (time, schedule.next_after(time)));
        next.filter(|slot| *slot <= self.end)
    }

    /// The last slot that is not after `time`.
    pub fn latest_at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedule.as_ref()?.latest_at_or_before(time.min(self.end))
    }

    /// The slots from `time` on, in order.
    pub fn slots_from(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(subtract_nanosecond(time)), |slot| {
            self.next_after(*slot)
        })
    }

    /// Counts the slots in the interval `(after, through]`.
    pub(super) fn count_between(&self, after: Timestamp, through: Timestamp) -> u64 {
        let through = through.min(self.end).max(after);
        self.schedule.as_ref().map_or(0, |schedule| schedule.count_between(after, through))
    }
}

pub(super) fn subtract_nanosecond(time: Timestamp) -> Timestamp {
    time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time)
}

/// A cache of parsed rules, keyed by their stored form.
#[derive(Default)]
pub(super) struct TimetableCache(HashMap<String, ResolvedSchedule>);

impl TimetableCache {
    pub(super) fn get(&mut self, stored: &str) -> Result<ResolvedSchedule> {
        if let Some(resolved_schedule) = self.0.get(stored) {
            return Ok(resolved_schedule.clone());
        }
        if self.0.len() >= MAX_CACHED_TIMETABLES {
            self.0.clear();
        }
        let resolved_schedule = ResolvedSchedule::from_stored(stored)?;
        self.0.insert(stored.to_owned(), resolved_schedule.clone());
        Ok(resolved_schedule)
    }
}
