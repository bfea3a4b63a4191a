//! Input rows of the alert rules.

use std::collections::HashMap;

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use crate::history::JobRecord;
pub(crate) use crate::history::completion::{JobScope, RunFact};

/// The jobs to evaluate, by name.
pub(crate) type Jobs = HashMap<String, JobRecord>;

/// The holder of a job's lock.
#[derive(Debug)]
pub(crate) struct Holder {
    /// `None` if the holder is not a run of the job.
    pub(crate) run_id: Option<i64>,
    pub(crate) host: String,
    pub(crate) pid: i64,
    pub(crate) since: Option<Timestamp>,
}

/// The requests and parents' results of a job scope that no scheduler has started.
#[derive(Debug, Deserialize)]
pub(crate) struct UnclaimedWork {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) since: Timestamp,
    /// The end of the job's latest run, which may have delayed them.
    pub(crate) last_ended_at: Option<Timestamp>,
    /// Whether a parent's `per_host` differs from the job's, so that no scheduler will start them.
    pub(crate) has_scope_mismatch: bool,
}

/// The latest result of a job scope.
#[derive(Debug, Deserialize)]
pub(crate) struct LatestResult {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    /// The latest run that succeeded or failed.
    pub(crate) run_id: i64,
    pub(crate) resolved: bool,
}

/// A job's latest run, of any status.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct LatestRun {
    pub(crate) job_name: String,
    pub(crate) started_at: Timestamp,
    pub(crate) scheduled_at: Option<Timestamp>,
}

/// A job that needs a scheduler and has no live one.
#[derive(Debug, Deserialize)]
pub(crate) struct JobWithoutScheduler {
    pub(crate) job_name: String,
    /// The job set that defined it, such as a jobs file's path.
    pub(crate) origin: String,
    pub(crate) seen_at: Option<Timestamp>,
}

/// One parent of a job that only its parents start, and that has no pending handoff.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct ParentLink {
    pub(crate) job_name: String,
    pub(crate) parent_name: String,
    pub(crate) retired_at: Option<Timestamp>,
    /// The dates of the parent's first and last success since the job last ran or was changed.
    pub(crate) first_date: Option<Date>,
    pub(crate) last_date: Option<Date>,
    /// When the last of those successes ended.
    pub(crate) succeeded_at: Option<Timestamp>,
    /// Whether there is more than one such success.
    pub(crate) has_repeated: bool,
    /// Whether the parent has no run, schedule or scheduler, and so raises no alert itself.
    pub(crate) is_unknown: bool,
    /// The `date_offset` of a parent that a scheduler has, and starts only on request.
    pub(crate) unscheduled_date_offset: Option<String>,
}

/// A job and the evaluation time.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) job: &'a JobRecord,
    pub(crate) now: Timestamp,
}

/// A summary of one receiver's undelivered messages.
#[derive(Debug, Deserialize)]
pub(crate) struct OutboxBacklog {
    pub(crate) receiver: String,
    pub(crate) messages: i64,
    pub(crate) oldest: Timestamp,
}

#[derive(Deserialize)]
pub(crate) struct Acknowledgement {
    pub(crate) alert_key: String,
    pub(crate) mark: i64,
    pub(crate) acknowledged_at: Timestamp,
    pub(crate) note: Option<String>,
}
