//! The part of a run that the rules read.

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use super::JobScope;
use crate::run::Status;
use crate::schedule::due::WAITING_REASON;
use crate::schedule::queries::handoffs::{NOT_DUE, STOPPED_BY};

/// The suffix of the skip reason for a disabled job. It is part of the stored format.
const DISABLED_REASON: &str = "the job is disabled";

/// The fields from `scheduled_at` on are read only for job scopes that have work to assess.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct RunFact {
    pub(crate) run_id: i64,
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) status: Status,
    pub(crate) attempt: u32,
    pub(crate) started_at: Timestamp,
    pub(crate) ended_at: Option<Timestamp>,
    pub(crate) phase: Option<String>,
    pub(crate) rows_processed: Option<i64>,
    pub(crate) rows_total: Option<i64>,
    pub(crate) error_code: Option<String>,
    pub(crate) error_message: Option<String>,
    pub(crate) resolved_at: Option<Timestamp>,
    pub(crate) scheduled_at: Option<Timestamp>,
    /// The last slot of a row that represents several.
    pub(crate) last_slot_at: Option<Timestamp>,
    pub(crate) slots: Option<i64>,
    pub(crate) target_date: Option<Date>,
    pub(crate) target_key: Option<String>,
    /// The run that has done this run's key.
    pub(crate) key_done_by: Option<i64>,
    pub(crate) cause: Option<String>,
    pub(crate) host: Option<String>,
    pub(crate) pid: Option<i64>,
    pub(crate) last_beat_at: Option<Timestamp>,
    pub(crate) stop_requested_at: Option<Timestamp>,
    #[serde(default)]
    pub(crate) forced: bool,
    /// Whether the run was read with the flag `closed` unset.
    #[serde(default)]
    pub(crate) is_open: bool,
}

impl RunFact {
    pub(crate) fn get_job_scope(&self) -> JobScope {
        (self.job_name.clone(), self.scope.clone())
    }

    pub(crate) fn get_elapsed_seconds(&self, now: Timestamp) -> f64 {
        self.ended_at.unwrap_or(now).duration_since(self.started_at).as_secs_f64()
    }

    /// A run that a parent or a request caused was due then, however old its slot is.
    pub(crate) fn get_due_time(&self) -> Timestamp {
        self.scheduled_at.filter(|_| self.cause.is_none()).unwrap_or(self.started_at)
    }

    /// Returns the parent's run that did not succeed, if this run was skipped for that.
    pub(crate) fn get_blocking_run_id(&self) -> Option<i64> {
        self.cause.as_ref()?.strip_prefix(STOPPED_BY)?.parse().ok()
    }

    pub(crate) fn needs_assessment(&self) -> bool {
        self.is_open && !matches!(self.status, Status::Running | Status::Success)
    }

    pub(crate) fn has_started(&self) -> bool {
        !matches!(self.status, Status::Skipped | Status::Missed)
    }

    pub(crate) fn has_ended_since(&self, instant: Timestamp) -> bool {
        self.status != Status::Running && self.ended_at.is_none_or(|ended_at| ended_at >= instant)
    }

    /// Whether this run succeeded while `other` was still in progress, as concurrent drains can. The
    /// end of a lost run is only the time when the loss was noticed.
    pub(crate) fn has_ended_during(&self, other: &Self) -> bool {
        self.status == Status::Success
            && other.status != Status::Lost
            && other.started_at < self.started_at
            && (Some(self.started_at)..other.ended_at).contains(&self.ended_at)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.status == Status::Success || self.resolved_at.is_some()
    }

    /// Whether the run needs no alert by itself: a person resolved it, stopped it or disabled its
    /// job, it was not due by its `run_if`, or it did not start and its key is done.
    pub(crate) fn is_excused(&self) -> bool {
        let is_disabled =
            || self.error_message.as_ref().is_some_and(|text| text.ends_with(DISABLED_REASON));
        let is_not_due = || self.cause.as_ref().is_some_and(|cause| cause.starts_with(NOT_DUE));
        self.resolved_at.is_some()
            || match self.status {
                Status::Canceled => self.stop_requested_at.is_some(),
                Status::Skipped if is_disabled() || is_not_due() => true,
                Status::Skipped | Status::Missed => {
                    self.key_done_by.is_some() && self.last_slot_at.is_none()
                }
                _ => false,
            }
    }

    /// Whether the slot was skipped while an earlier one waited for a condition or a permit.
    pub(crate) fn is_skipped_for_wait(&self) -> bool {
        self.error_message.as_ref().is_some_and(|text| text.ends_with(WAITING_REASON))
    }

    /// Whether the schedule started the run, and not a request or a parent.
    pub(crate) fn is_regular_slot(&self) -> bool {
        self.scheduled_at.is_some() && self.cause.is_none() && !self.forced
    }

    /// Whether the run is for `date`, and has no key that differs from `key`.
    pub(crate) fn is_for(&self, date: Date, key: Option<&str>) -> bool {
        self.target_date == Some(date)
            && self.target_key.as_deref().zip(key).is_none_or(|(own, other)| own == other)
    }

    pub(crate) fn has_key_of(&self, other: &Self) -> bool {
        self.target_key.is_some() && self.target_key == other.target_key
    }

    pub(crate) fn has_earlier_date(&self, other: &Self) -> bool {
        self.target_date.is_some() && self.target_date < other.target_date
    }

    pub(crate) fn has_earlier_slot(&self, other: &Self) -> bool {
        let get_last_slot = |run: &Self| run.last_slot_at.or(run.scheduled_at);
        self.scheduled_at.is_some() && get_last_slot(self) < get_last_slot(other)
    }
}
