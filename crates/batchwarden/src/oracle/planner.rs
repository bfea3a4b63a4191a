//! Evaluates a job's calendar expression, which the SQL package does not do.

use std::collections::HashMap;

use jiff::Timestamp;

use super::queries::{JobPlan, NamedSchedule, SqlJob};
use crate::calendar::{self, Calendars};
use crate::{Error, Result, schedule::Rule};

/// A role's named schedules, as calendars that its jobs can reference.
pub(super) struct Planner {
    calendars: Calendars,
    /// Parse errors, by lowercase schedule name. Each affects only the jobs that reference it.
    errors: HashMap<String, calendar::Error>,
}

impl Planner {
    pub(super) fn new(schedules: Vec<NamedSchedule>) -> Self {
        let (mut calendars, mut errors) = (Calendars::new(), HashMap::new());
        for (name, expression, start) in schedules {
            // Define a placeholder, so that `used_by` still reports references to this name.
            if let Err(error) = calendars.define(&name, &expression, start)
                && calendars.define(&name, "@daily", None).is_ok()
            {
                errors.insert(name.to_lowercase(), error);
            }
        }
        Self { calendars, errors }
    }

    /// Plans the job's first slot that is not before `from`.
    pub(super) fn plan(&self, job: &SqlJob, from: Timestamp) -> Result<JobPlan> {
        let zone = job
            .zone
            .as_deref()
            .ok_or_else(|| Error::invalid("the job's schedule does not exist"))?;
        let since = job.since.unwrap_or(from);
        let rule = match &job.repeat_interval {
            Some(expression) => {
                let whole_second = Timestamp::from_second(since.as_second()).unwrap_or(since);
                let rule =
                    self.build_rule(expression)?.starting(job.start_date.unwrap_or(whole_second));
                job.end_date.into_iter().fold(rule, Rule::ending)
            }
            None => Rule::once(job.start_date.map_or(since, |start| start.max(since))),
        };
        let resolved_schedule =
            rule.resolve(zone).map_err(|e| e.context("cannot read the job's schedule"))?;
        Ok((rule.to_stored(zone), resolved_schedule.slots_from(from).next()))
    }

    fn build_rule(&self, expression: &str) -> Result<Rule> {
        let used_calendars = self.calendars.used_by(expression);
        match used_calendars.iter().find_map(|(name, ..)| self.errors.get(&name.to_lowercase())) {
            Some(error) => {
                Err(Error::from(error.clone()).context("cannot read the job's schedule"))
            }
            None => Ok(Rule::new(expression).calendars(&self.calendars)),
        }
    }
}
