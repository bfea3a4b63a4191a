//! The results of a call, a run and an attempt.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::Stop;
use crate::{Error, Result, lock::LockInfo, secrets};

/// The state of a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, Display, IntoStaticStr,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Status {
    /// The run holds its lock and has not ended.
    Running,
    /// The work succeeded.
    Success,
    /// The work failed, or could not be started.
    Failed,
    /// A signal or `stop` ended it.
    Canceled,
    /// The run exceeded its timeout.
    Timeout,
    /// Its supervisor died or lost the lock, so its progress is unknown.
    Lost,
    /// The slot was due, and was deliberately not run.
    Skipped,
    /// The slot passed with no process available to run it.
    Missed,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 8] = [
        Self::Running,
        Self::Success,
        Self::Failed,
        Self::Canceled,
        Self::Timeout,
        Self::Lost,
        Self::Skipped,
        Self::Missed,
    ];

    /// The name that the store and `--json` use.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether the status is `Failed`, `Timeout` or `Lost`.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Timeout | Self::Lost)
    }
}

impl FromStr for Status {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let status =
            Self::ALL.into_iter().find(|status| status.as_str().eq_ignore_ascii_case(text));
        status.ok_or_else(|| {
            let status_names = Self::ALL.map(Self::as_str).join(", ");
            Error::invalid(format!("{text:?} is not a status; use one of {status_names}"))
        })
    }
}

/// The outcome of one attempt.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[must_use]
pub struct AttemptOutcome {
    /// The attempt's status, which is the run's if no other attempt follows.
    pub status: Status,
    /// A command's exit code.
    pub exit_code: Option<i32>,
    /// A short code for the error, such as a SQLSTATE.
    pub error_code: Option<String>,
    /// The error message.
    pub error_message: Option<String>,
}

impl AttemptOutcome {
    /// The work succeeded.
    pub fn success() -> Self {
        Self { status: Status::Success, exit_code: None, error_code: None, error_message: None }
    }

    /// The work ended with `status`, because of `message`, in which [secrets] are masked.
    pub fn new(status: Status, message: impl fmt::Display) -> Self {
        let error_message = Some(secrets::mask(&message.to_string()).into_owned());
        Self { status, error_message, ..Self::success() }
    }

    /// The work failed with `error`, whose code is kept.
    pub fn failed(error: &Error) -> Self {
        Self { error_code: error.code().map(str::to_owned), ..Self::new(Status::Failed, error) }
    }

    /// The work was interrupted by `stop`.
    pub fn stopped(stop: Stop) -> Self {
        let status = match stop {
            Stop::TimedOut(_) => Status::Timeout,
            Stop::Canceled | Stop::Requested => Status::Canceled,
            Stop::LockLost => Status::Lost,
        };
        Self::new(status, stop)
    }

    /// Whether the status permits a retry. `Lost` does not, since the work's effects are unknown.
    pub(crate) fn allows_retry(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Timeout)
    }
}

/// A run that has ended and been recorded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The run's id.
    pub run_id: i64,
    /// The number of attempts.
    pub attempts: u32,
    /// The total duration.
    pub duration: Duration,
    /// The last row count that it reported.
    pub rows: Option<i64>,
    /// The outcome of the last attempt.
    pub ending: AttemptOutcome,
}

/// The result of a request to run a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "the job may have failed or not started; check `succeeded`"]
pub enum Outcome {
    /// The job ran.
    Ran(Report),
    /// Not started: the lock is busy. Contains its holders, or none if they have just released it.
    Busy(Vec<LockInfo>),
    /// Not started: waiting for the lock would have been a deadlock.
    Deadlock,
    /// Not started: another run has, or had, this slot.
    SlotTaken {
        /// The id of the run that has the slot.
        run_id: i64,
        /// The status.
        status: Status,
    },
    /// Not started: this key has succeeded before.
    KeyDone {
        /// The id of the run that completed the key.
        run_id: i64,
    },
    /// Not started: the job is disabled.
    Disabled,
    /// Not started: the call was canceled while it waited for the lock.
    Canceled,
}

impl Outcome {
    /// Whether the job ran in this call, and succeeded.
    pub fn succeeded(&self) -> bool {
        self.status() == Some(Status::Success)
    }

    /// The status of the run, if this call made one.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Ran(report) => Some(report.ending.status),
            _ => None,
        }
    }
}
