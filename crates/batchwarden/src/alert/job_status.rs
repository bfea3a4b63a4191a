//! A job's state, as `status` shows it.

use jiff::{Timestamp, civil::Date};
use serde::Serialize;

use super::Kind;
use crate::run::Status;
use crate::run::records::{JobRecord, RunRecord};

/// The current status of a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job.
    #[serde(flatten)]
    pub job: JobRecord,
    /// The status of `last_run`.
    pub status: Option<Status>,
    /// By priority: the run in progress, the latest open run, the latest started, a skipped slot.
    pub last_run: Option<RunRecord>,
    /// The time of the last success.
    pub last_success_at: Option<Timestamp>,
    /// When its latest run of any status ended, or the current time while one is in progress.
    pub last_activity_at: Option<Timestamp>,
    /// The kind of its most severe open alert, other than `slow` and `few_rows`.
    pub alert: Option<Kind>,
    /// What a due run waits for, such as `the file /in/a.csv` or `a permit of the pool warehouse`.
    pub waiting_for: Option<String>,
    /// The business dates that its alerts keep open, oldest first.
    pub open_dates: Vec<Date>,
}
