//! An alert, with the names that `check --json` and webhooks use.

use std::fmt;

use jiff::{Timestamp, civil::Date};
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::run::Level;

/// The condition that an alert reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A run failed, or was canceled without a stop request, and its work is not done.
    Failed,
    /// A job whose `alert_after` is above 1 has reached that many consecutive failures.
    FailedRepeatedly,
    /// A run timed out, and its work is not done.
    TimedOut,
    /// A run's supervisor died, and its work is not done.
    Lost,
    /// A run is still running after its `sla`.
    PastSla,
    /// A slot has not succeeded by its job's `deadline`.
    PastDeadline,
    /// A run has sent no heartbeat for its `stall` duration.
    Stalled,
    /// A slot or a call is past its `grace` with no run, or a slot was missed; or a job's parents
    /// cannot start it.
    NotStarted,
    /// No `serve` process is running for the job.
    NoScheduler,
    /// Two schedulers define the job's name differently, so each slot runs only one definition.
    NameClash,
    /// A run takes, or took, much longer than the job's earlier ones.
    Slow,
    /// The latest run processed far fewer rows than the job's earlier ones.
    FewRows,
    /// A queue's oldest ready task has exceeded the maximum wait.
    Backlog,
    /// A queue has dead tasks.
    DeadTasks,
    /// Messages have not reached a receiver.
    Undelivered,
}

/// What an alert is about. Subjects of different types may have the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum SubjectType {
    /// A job.
    Job,
    /// A queue.
    Queue,
    /// A receiver of messages.
    Receiver,
}

impl Kind {
    /// The name that `--json` uses.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the alert is about a job, and so not about a queue or a receiver.
    pub fn is_about_a_job(self) -> bool {
        self.get_subject_type() == SubjectType::Job
    }

    /// Returns what an alert of this kind is about.
    pub fn get_subject_type(self) -> SubjectType {
        match self {
            Self::Backlog | Self::DeadTasks => SubjectType::Queue,
            Self::Undelivered => SubjectType::Receiver,
            _ => SubjectType::Job,
        }
    }

    /// Maps all failure kinds to one, so that a failure followed by a timeout is one incident.
    fn get_incident_kind(self) -> Self {
        match self {
            Self::FailedRepeatedly | Self::TimedOut | Self::Lost => Self::Failed,
            other => other,
        }
    }
}

/// The human-readable label, such as `past its SLA`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PastSla => f.pad("past its SLA"),
            Self::PastDeadline => f.pad("past its deadline"),
            Self::Slow => f.pad("slower than usual"),
            Self::FewRows => f.pad("fewer rows than usual"),
            Self::Backlog => f.pad("backing up"),
            other => f.pad(&other.as_str().replace('_', " ")),
        }
    }
}

/// A condition that needs an operator's attention.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Alert {
    /// The job or, if the kind is [not about one](Kind::is_about_a_job), the queue or receiver.
    pub job_name: String,
    /// The condition.
    pub kind: Kind,
    /// The severity.
    pub level: Level,
    /// The cause and the run's progress. May contain text supplied by the job.
    pub message: String,
    /// The suggested next command.
    pub command: String,
    /// When the incident began, if known.
    pub since: Option<Timestamp>,
    /// The host, for a per-host job.
    pub host: Option<String>,
    /// The run concerned.
    pub run_id: Option<i64>,
    /// That run's last phase.
    pub phase: Option<String>,
    /// That run's last row count.
    pub rows_processed: Option<i64>,
    /// The oldest 366 business dates that are not done, for a date-partitioned job.
    #[serde(default)]
    pub dates: Vec<Date>,
    /// The job's group.
    pub job_group: Option<String>,
    /// The team that owns the job.
    pub owner_team: Option<String>,
    /// When the job's mute expires, if it is muted.
    pub muted_until: Option<Timestamp>,
    /// When the alert was acknowledged.
    pub acknowledged_at: Option<Timestamp>,
    /// The note of the acknowledgement.
    pub acknowledged_note: Option<String>,
    /// First `run_id` of this incident. A lower mark belongs to an earlier incident.
    #[serde(skip)]
    pub(crate) incident_first_run_id: i64,
    /// The run that most recently added to `dates`, or 0.
    #[serde(skip)]
    pub(crate) newest_date_run_id: i64,
    /// When the job's last mute ended, or since when an acknowledgement no longer covers this.
    #[serde(skip)]
    pub(crate) unmuted_at: Option<Timestamp>,
    /// When the queue's latest dead task died.
    #[serde(skip)]
    pub(crate) last_dead_task_at: Option<Timestamp>,
}

impl Alert {
    pub(crate) fn new(name: &str, kind: Kind, message: String, command: String) -> Self {
        Self {
            job_name: name.to_owned(),
            kind,
            level: Level::Warn,
            message,
            command,
            since: None,
            host: None,
            run_id: None,
            phase: None,
            rows_processed: None,
            dates: Vec::new(),
            job_group: None,
            owner_team: None,
            muted_until: None,
            acknowledged_at: None,
            acknowledged_note: None,
            incident_first_run_id: 0,
            newest_date_run_id: 0,
            unmuted_at: None,
            last_dead_task_at: None,
        }
    }

    /// Creates a placeholder alert for testing a receiver.
    pub fn example(message: impl Into<String>) -> Self {
        Self::new("batchwarden", Kind::Failed, message.into(), "batchwarden check".to_owned())
    }

    /// Returns an identifier that is stable from the alert's opening to its clearing.
    pub fn key(&self) -> String {
        let host = self.host.as_deref().unwrap_or_default();
        format!("{}/{host}/{}", self.kind.get_incident_kind().as_str(), self.job_name)
    }

    /// Formats the subject: `backup`, `backup on web1`, `queue mail`.
    pub fn subject(&self) -> String {
        match (self.kind, &self.host) {
            (Kind::Backlog | Kind::DeadTasks, _) => format!("queue {}", self.job_name),
            (Kind::Undelivered, _) => format!("receiver {}", self.job_name),
            (_, Some(host)) => format!("{} on {host}", self.job_name),
            (_, None) => self.job_name.clone(),
        }
    }

    /// Returns the value that a notification or acknowledgement stores to identify the incident.
    pub(crate) fn mark(&self) -> i64 {
        let mark = self.run_id.or(self.last_dead_task_at.map(Timestamp::as_microsecond));
        mark.unwrap_or(0).max(self.newest_date_run_id)
    }

    /// Whether tasks have died, or another date is open, since this alert had `mark`.
    pub(crate) fn has_new_failures(&self, mark: i64) -> bool {
        (self.last_dead_task_at.is_some() && self.mark() > mark) || self.has_new_date(mark)
    }

    /// Whether another date is open since this alert had `mark`.
    pub(crate) fn has_new_date(&self, mark: i64) -> bool {
        self.newest_date_run_id > mark
    }

    /// Whether `mark` belongs to this alert's incident.
    pub(crate) fn is_same_incident(&self, mark: i64) -> bool {
        mark >= self.incident_first_run_id
    }
}
