//! Outbox events and messages.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Alert;
use crate::history::RunRecord;
use crate::run::Status;

/// An event to send to a receiver.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    /// An alert has opened.
    Opened(Alert),
    /// The alert is still open.
    Reminder(Alert),
    /// The alert has cleared. Holds the alert as last sent.
    Cleared(Alert),
    /// A test message for the receiver.
    Test(Alert),
    /// A run has started or ended.
    Run(RunRecord),
}

impl Event {
    /// The alert, unless this is about a run.
    pub fn alert(&self) -> Option<&Alert> {
        match self {
            Self::Opened(alert)
            | Self::Reminder(alert)
            | Self::Cleared(alert)
            | Self::Test(alert) => Some(alert),
            Self::Run(_) => None,
        }
    }

    /// One line, such as `[critical] backup: timed out`.
    pub fn title(&self) -> String {
        match self {
            Self::Opened(alert) => format!("[{}] {}: {}", alert.level, alert.subject(), alert.kind),
            Self::Reminder(alert) => {
                format!("[{}, still open] {}: {}", alert.level, alert.subject(), alert.kind)
            }
            Self::Cleared(alert) => format!("[cleared] {}: {}", alert.subject(), alert.kind),
            Self::Test(alert) => format!("[test] {}", alert.subject()),
            Self::Run(run) => format!("{}: run {} is {}", run.job_name, run.run_id, run.status),
        }
    }

    /// The run, if this is the end of one that did not succeed.
    pub fn failed_run(&self) -> Option<&RunRecord> {
        match self {
            Self::Run(run) if !matches!(run.status, Status::Running | Status::Success) => Some(run),
            _ => None,
        }
    }

    /// Returns the id of the run whose output tail is attached to this event.
    pub(super) fn get_output_run_id(&self) -> Option<i64> {
        match self {
            Self::Opened(alert) => alert.run_id,
            Self::Run(run) => run.ended_at.map(|_| run.run_id),
            _ => None,
        }
    }
}

/// An event queued for one receiver.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// Identical in every delivery attempt, so that a receiver can deduplicate.
    pub message_id: i64,
    /// When the event was detected.
    pub created_at: Timestamp,
    /// The event to deliver.
    #[serde(flatten)]
    pub event: Event,
    /// The unescaped tail of the run's output. `None` in a digest.
    pub output: Option<String>,
}

/// A message that is still in the outbox.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Undelivered {
    /// The message's id.
    pub message_id: i64,
    /// The receiver's name.
    pub receiver: String,
    /// A one-line summary.
    pub title: String,
    /// When the message was created.
    pub created_at: Timestamp,
    /// The number of delivery attempts.
    pub attempts: u32,
    /// The error of the last attempt.
    pub error: Option<String>,
    /// When delivery was abandoned. `None` while it is still retried.
    pub given_up_at: Option<Timestamp>,
}
