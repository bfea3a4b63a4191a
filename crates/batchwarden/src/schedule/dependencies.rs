//! Decides whether a child job runs, given its parents' results.

use std::str::FromStr;

use jiff::{Timestamp, civil::Date};

use super::ResolvedSchedule;
use super::digest::compute_digest;
use super::graph::MAX_PARENTS;
use super::queries::handoffs::{NOT_DUE, Parent, STOPPED_BY};
use crate::run::Status;
use crate::{Error, Result};

/// The prefix of a child's `cause` when its parents' results start it. Their run ids follow.
pub(super) const AFTER_RUN: &str = "after run ";

/// Which results of its parents start a job. No choice affects the parents' own alerts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunIf {
    /// Every parent has succeeded or been resolved.
    #[default]
    Success,
    /// Every parent has ended, and one has failed or was skipped for an ancestor's failure.
    /// Otherwise the job is recorded as skipped, and raises no alert.
    Failure,
    /// Every parent has ended, with any status.
    Always,
}

impl FromStr for RunIf {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "success" => Ok(Self::Success),
            "failure" => Ok(Self::Failure),
            "always" => Ok(Self::Always),
            _ => Err(Error::invalid(format!(
                "`run_if` must be success, failure or always, got {text:?}"
            ))),
        }
    }
}

/// Whether a run with `status` started and did not succeed.
pub(super) fn is_unsuccessful_attempt(status: Status) -> bool {
    status.is_failure() || status == Status::Canceled
}

/// Returns the parent's run that did not succeed, if `cause` is that of a skip for it.
pub(super) fn parse_blocking_run_id(cause: &str) -> Option<i64> {
    cause.strip_prefix(STOPPED_BY)?.parse().ok()
}

impl Parent {
    fn is_not_due(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.starts_with(NOT_DUE))
    }

    fn has_failed(&self) -> bool {
        !self.resolved
            && (self.has_failed_ancestor || self.status.is_some_and(is_unsuccessful_attempt))
    }
}

impl RunIf {
    /// Returns the reason that `parents`, which have all ended, do not start the job.
    fn find_skip_reason(self, parents: &[Parent], date: Date) -> Option<String> {
        match self {
            Self::Success => {
                let name = &parents.iter().find(|parent| parent.is_not_due())?.parent_name;
                Some(format!("it is not due for {date}, since its parent {name} was not"))
            }
            Self::Failure if !parents.iter().any(Parent::has_failed) => {
                Some(format!("it is not due for {date}, since no parent failed"))
            }
            Self::Failure | Self::Always => None,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Discard the handoffs. A parent that has not run yet will create its own.
    Drop,
    /// Keep the handoffs: another parent is about to produce a result.
    Retain,
    /// The child's own schedule defers it until this slot.
    WaitUntil(Timestamp),
    Run(ChildRun),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ChildRun {
    /// Lists the parents' run ids, so that every scheduler computes the same value.
    pub(super) cause: String,
    pub(super) slot: Option<Timestamp>,
    pub(super) correlation_id: Option<String>,
    pub(super) skip: Option<String>,
}

pub(super) fn decide_next_step(
    parents: &[Parent],
    run_if: RunIf,
    date: Date,
    own_timetable: Option<&ResolvedSchedule>,
    now: Timestamp,
) -> Decision {
    let can_block = |parent: &&Parent| run_if == RunIf::Success && !parent.is_not_due();
    let failed = parents.iter().filter(can_block).filter_map(|parent| {
        let status =
            parent.status.filter(|status| *status != Status::Success && !parent.resolved)?;
        Some((parent.run_id?, status, parent))
    });
    let (cause, skip, deciding_parent) = match failed.min_by_key(|(run_id, ..)| *run_id) {
        Some((run_id, status, parent)) => {
            let name = &parent.parent_name;
            let reason =
                format!("its parent {name} did not succeed for {date}: run {run_id} is {status}");
            (format!("{STOPPED_BY}{run_id}"), Some(reason), parent)
        }
        None => {
            let ids: Option<Vec<_>> =
                parents.iter().map(|parent| Some(parent.run_id?.to_string())).collect();
            let (Some(ids), Some(last)) = (ids, parents.iter().max_by_key(|parent| parent.run_id))
            else {
                return Decision::Drop;
            };
            if parents.iter().any(|parent| parent.handoff_at.is_none() && parent.busy) {
                return Decision::Retain;
            }
            let skip = run_if.find_skip_reason(parents, date);
            let prefix = if skip.is_some() { NOT_DUE } else { AFTER_RUN };
            (format!("{prefix}{}", format_run_ids(&ids)), skip, last)
        }
    };
    let slot = match own_timetable {
        None => deciding_parent.scheduled_at,
        Some(resolved_schedule) => {
            match parents
                .iter()
                .filter_map(|parent| find_child_slot(parent, resolved_schedule))
                .max()
            {
                Some(slot) if slot > now => return Decision::WaitUntil(slot),
                Some(slot) => Some(slot),
                None => return Decision::Drop,
            }
        }
    };
    let correlation_id = deciding_parent.correlation_id.clone();
    Decision::Run(ChildRun { cause, slot, correlation_id, skip })
}

/// A cause is an index key, so the ids of a large matrix's runs are replaced by their digest.
fn format_run_ids(ids: &[String]) -> String {
    let list = ids.join(", ");
    match ids {
        [first, others @ ..] if ids.len() > MAX_PARENTS => {
            format!("{first}, and {} others ({})", others.len(), compute_digest(&list))
        }
        _ => list,
    }
}

/// Returns each cause that a child's run can have for the results of `parents`, whatever its `run_if`.
pub(super) fn list_possible_causes(parents: &[Parent], date: Date) -> Vec<String> {
    let idle_parents: Vec<_> =
        parents.iter().map(|parent| Parent { busy: false, ..parent.clone() }).collect();
    let get_cause =
        |run_if| match decide_next_step(&idle_parents, run_if, date, None, Timestamp::MIN) {
            Decision::Run(child_run) => Some(child_run.cause),
            _ => None,
        };
    let after_cause = get_cause(RunIf::Always);
    let not_due_cause = after_cause.as_ref().map(|cause| cause.replacen(AFTER_RUN, NOT_DUE, 1));
    let stopped_cause = get_cause(RunIf::Success).filter(|cause| cause.starts_with(STOPPED_BY));
    [after_cause, not_due_cause, stopped_cause].into_iter().flatten().collect()
}

/// Returns the child's first slot at or after the parent's slot. If the parent's run has no slot,
/// returns the latest slot by `started_at` on the same day, or else the next one.
fn find_child_slot(parent: &Parent, resolved_schedule: &ResolvedSchedule) -> Option<Timestamp> {
    if let Some(slot) = parent.scheduled_at {
        return resolved_schedule.slots_from(slot).next();
    }
    let (started, day) =
        (parent.started_at?, |time| resolved_schedule.zone().to_datetime(time).date());
    let elapsed_slot =
        resolved_schedule.latest_at_or_before(started).filter(|slot| day(*slot) == day(started));
    elapsed_slot.or_else(|| resolved_schedule.next_after(started))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Rule;

    const DATE: Date = jiff::civil::date(2027, 3, 1);

    fn parse_time(time: &str) -> Timestamp {
        format!("2027-03-{time}Z").parse().unwrap()
    }

    fn build_parent(run_id: i64, status: Status) -> Parent {
        let (run_id, status, time) = (Some(run_id), Some(status), Some(parse_time("01T02:00")));
        Parent { run_id, status, handoff_at: time, started_at: time, ..Parent::default() }
    }

    fn get_cause(parents: &[Parent]) -> Result<String, Decision> {
        match decide_next_step(parents, RunIf::Success, DATE, None, parse_time("01T03:00")) {
            Decision::Run(child_run) => Ok(child_run.cause),
            other => Err(other),
        }
    }

    #[test]
    fn a_child_runs_when_every_parent_has_succeeded_or_been_resolved() {
        let (succeeded, failed) =
            (build_parent(1, Status::Success), build_parent(2, Status::Failed));
        assert_eq!(get_cause(&[succeeded.clone(), Parent::default()]), Err(Decision::Drop));
        assert_eq!(get_cause(&[failed.clone(), Parent::default()]).unwrap(), "stopped by run 2");
        let resolved = Parent { resolved: true, ..failed };
        assert_eq!(get_cause(&[succeeded, resolved]).unwrap(), "after run 1, 2");
    }

    #[test]
    fn an_old_success_does_not_count_while_its_job_runs_again() {
        let new = build_parent(9, Status::Success);
        let old = Parent { handoff_at: None, ..build_parent(2, Status::Success) };
        let busy_old = Parent { busy: true, ..old.clone() };
        assert_eq!(get_cause(&[new.clone(), busy_old]), Err(Decision::Retain));
        assert_eq!(get_cause(&[Parent { busy: true, ..new }, old]).unwrap(), "after run 9, 2");
    }

    #[test]
    fn a_childs_own_schedule_means_not_before() {
        let resolved_schedule = Rule::new("0 6 * * *").resolve("UTC").unwrap();
        let slot = |scheduled_at: Option<&str>, started, now| {
            let parent = Parent {
                scheduled_at: scheduled_at.map(parse_time),
                started_at: Some(parse_time(started)),
                ..build_parent(1, Status::Success)
            };
            match decide_next_step(
                &[parent],
                RunIf::Success,
                DATE,
                Some(&resolved_schedule),
                parse_time(now),
            ) {
                Decision::Run(child_run) => Ok(child_run.slot.unwrap()),
                other => Err(other),
            }
        };
        let wait_until = |time| Err(Decision::WaitUntil(parse_time(time)));
        assert_eq!(slot(Some("01T02:00"), "01T02:00", "01T03:00"), wait_until("01T06:00"));
        assert_eq!(slot(Some("01T02:00"), "01T06:30", "01T07:00"), Ok(parse_time("01T06:00")));
        assert_eq!(slot(Some("01T23:00"), "01T23:00", "01T23:30"), wait_until("02T06:00"));
        assert_eq!(slot(None, "01T03:00", "01T03:10"), wait_until("01T06:00"));
        assert_eq!(slot(None, "01T15:00", "01T15:10"), Ok(parse_time("01T06:00")));
    }
}
