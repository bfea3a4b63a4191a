//! Receivers and alert routing.

use std::time::Duration;

use super::{Alert, Kind};
use crate::run::Level;
use crate::runtime::setters::define_setters;

/// A destination for messages. The store holds only its name, never its address.
#[derive(Clone, Debug, PartialEq)]
pub struct Receiver {
    /// Identifies the receiver across hosts, so that it is notified once.
    pub name: String,
    /// The events that it subscribes to.
    pub interest: Interest,
}

/// The events that a receiver subscribes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Interest {
    /// The alerts that match.
    Alerts(Route),
    /// Each start and end of this job's runs, at no more than five posts a minute.
    Runs(String),
}

/// A receiver's alert filter. An alert must match every field; an empty list matches all.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// The lowest level. Default: warn.
    pub min_level: Level,
    /// Groups of jobs.
    pub groups: Vec<String>,
    /// Teams that own jobs.
    pub teams: Vec<String>,
    /// Names of jobs or queues.
    pub jobs: Vec<String>,
    /// The reminder interval for unacknowledged open alerts above info. Default: daily.
    pub remind: Option<Duration>,
}

impl Default for Route {
    fn default() -> Self {
        let (groups, teams, jobs) = Default::default();
        let remind = Some(Duration::from_hours(24));
        Self { min_level: Level::Warn, groups, teams, jobs, remind }
    }
}

impl Route {
    define_setters! { min_level: Level, groups: [String], teams: [String], jobs: [String], remind: Duration }

    /// Whether `alert` should be sent to the receiver `name` now.
    pub(super) fn matches_alert(&self, name: &str, alert: &Alert) -> bool {
        let matches_filter = |allowed: &[String], value: Option<&String>| {
            allowed.is_empty() || value.is_some_and(|value| allowed.contains(value))
        };
        let is_about_receiver = alert.kind == Kind::Undelivered && alert.job_name == name;
        alert.level >= self.min_level
            && matches_filter(&self.groups, alert.job_group.as_ref())
            && matches_filter(&self.teams, alert.owner_team.as_ref())
            && matches_filter(&self.jobs, Some(&alert.job_name))
            && alert.muted_until.is_none()
            && alert.acknowledged_at.is_none()
            && !is_about_receiver
    }
}
