//! Runs that should have started.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::format::{format_time_since, quote_shell_word};
use crate::alert::rule_inputs::{JobWithoutScheduler, LatestRun, ParentLink, Subject};
use crate::alert::{Alert, Kind};
use crate::calendar::{self, Calendars, Schedule};
use crate::schedule::queries::waits::WAIT_EXPIRY;
use crate::schedule::{Rule, queries::schedulers::NameConflict};
use crate::{history::JobRecord, oracle, run::Source};

/// How far another scheduler's clock may be ahead of the store's.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

/// `has_cursor` is whether batchwarden maintains the job's `next_run_at`.
pub(crate) fn check_not_started(
    subject: Subject<'_>,
    latest: Option<&LatestRun>,
    has_cursor: bool,
) -> Option<Alert> {
    let Subject { job, now } = subject;
    if !job.enabled {
        return None;
    }
    let due = match if has_cursor { Ok(job.next_run_at) } else { find_next_slot(job, latest) } {
        Ok(due) => due,
        Err(error) => {
            let message = format!("the job's schedule cannot be read: {error}");
            return Some(build_not_started(subject, message, None));
        }
    };
    let slot = due.filter(|slot| subject.get_grace_expiry(*slot).is_some())?;
    let (due, age) = (format_slot(job, slot), format_time_since(slot, now));
    let message = format!("the job was due at {due}, {age} ago, and has not started");
    Some(build_not_started(subject, message, Some(slot)))
}

/// Whether a job is not late, because a scheduler reported at `seen_at` that it waits by design.
/// Its `grace` counts from the end of that wait.
pub(crate) fn is_excused_by_wait(subject: Subject<'_>, seen_at: Timestamp) -> bool {
    subject.now.duration_since(seen_at) < WAIT_EXPIRY || subject.get_grace_expiry(seen_at).is_none()
}

pub(super) fn build_not_started(
    subject: Subject<'_>,
    message: String,
    since: Option<Timestamp>,
) -> Alert {
    let verb = if subject.job.source == Source::File { "trigger" } else { "runs" };
    let command = format!("batchwarden {verb} {}", quote_shell_word(&subject.job.job_name));
    Alert { since, ..subject.build_alert(Kind::NotStarted, message, command) }
}

/// The slot after the latest start, for a job that another scheduler starts.
fn find_next_slot(
    job: &JobRecord,
    latest: Option<&LatestRun>,
) -> Result<Option<Timestamp>, calendar::Error> {
    let expression = job.schedule.as_deref().filter(|text| !Rule::new(*text).is_reboot());
    let Some(expression) = expression else { return Ok(None) };
    let expression = calendar::resolve_hashed_fields(expression, &job.job_name)?;
    let zone = calendar::zone(job.tz.as_deref().unwrap_or("UTC"))?;
    let schedule = Schedule::parse(&expression, &Calendars::new(), zone, None)?;
    let started = latest.map(|run| run.scheduled_at.unwrap_or(run.started_at + MAX_CLOCK_SKEW));
    Ok(schedule.next_after(started.unwrap_or(job.updated_at).max(job.updated_at)))
}

pub(super) fn format_slot(job: &JobRecord, slot: Timestamp) -> String {
    let zone = job.tz.as_deref().and_then(|name| calendar::zone(name).ok());
    slot.to_zoned_datetime(zone.unwrap_or(TimeZone::UTC))
        .strftime("%Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// A scheduler has the job's grace period to restart, as after a deploy.
pub(crate) fn check_no_scheduler(
    subject: Subject<'_>,
    unserved: &JobWithoutScheduler,
) -> Option<Alert> {
    let Subject { job, now } = subject;
    let mut message = oracle::describe_missing_scheduler(&unserved.origin)
        .unwrap_or_else(|| format!("no scheduler is running for {}", unserved.origin));
    if let Some(seen_at) = unserved.seen_at {
        subject.get_grace_expiry(seen_at)?;
        message += &format!("; one was last seen {} ago", format_time_since(seen_at, now));
    }
    let alert = subject.build_alert(Kind::NoScheduler, message, "batchwarden serve".to_owned());
    job.enabled.then_some(Alert { since: unserved.seen_at, ..alert })
}

/// Alerts on a job whose `parents` can never start it. Of a daily and a monthly parent, only the
/// daily one has unmatched dates, and only it succeeds repeatedly between two runs of the child.
/// When every parent does either, their dates never match.
pub(crate) fn check_unsatisfiable_dependencies(
    subject: Subject<'_>,
    parents: &[ParentLink],
) -> Option<Alert> {
    let job = subject.job;
    let retired = parents.iter().find_map(|parent| {
        Some((parent.retired_at?, format!("its parent {} is retired", parent.parent_name)))
    });
    let undated = parents.iter().filter(|parent| parent.last_date.is_none()).find_map(|parent| {
        Some((parent.succeeded_at?, format!("its parent {} ran with no date", parent.parent_name)))
    });
    let unknown = parents.iter().find(|parent| parent.is_unknown).map(|parent| {
        (job.updated_at, format!("its parent {} has never run in this store", parent.parent_name))
    });
    // No schedule will produce the date that such a parent lacks.
    let get_offset = |index: usize| &parents[index].unscheduled_date_offset;
    let has_unequal_offsets = (1..parents.len()).any(|index| get_offset(index) != get_offset(0))
        && parents.iter().all(|p| p.unscheduled_date_offset.is_some() && p.last_date.is_some());
    let has_unmatched_date = |parent: &ParentLink| {
        let mut others = parents.iter().filter(|other| !std::ptr::eq(*other, parent));
        parent.first_date.is_some() && others.any(|other| other.last_date > parent.first_date)
    };
    let find_date_mismatch = || {
        // The earliest, so that a parent that keeps running does not delay the alert.
        let since = parents.iter().filter_map(|parent| parent.succeeded_at).min()?;
        let dates = parents.iter().filter_map(|parent| {
            Some(format!("{} last ran for {}", parent.parent_name, parent.last_date?))
        });
        let dates = dates.collect::<Vec<_>>().join(", ");
        let message =
            format!("the job's parents have succeeded, but for no date in common: {dates}");
        let has_all_repeated =
            parents.len() > 1 && parents.iter().all(|parent| parent.has_repeated);
        (parents.iter().all(has_unmatched_date) || has_all_repeated || has_unequal_offsets)
            .then_some((since, message))
    };
    let (since, reason) = retired.or(undated).or(unknown).or_else(find_date_mismatch)?;
    let since = Some(subject.get_grace_expiry(since)?);
    let command = format!("batchwarden trigger {}", quote_shell_word(&job.job_name));
    let message = format!("the job cannot start, as {reason}");
    Some(Alert { since, ..subject.build_alert(Kind::NotStarted, message, command) })
}

/// Hosts have the job's grace period to finish a deploy.
pub(crate) fn check_name_clash(subject: Subject<'_>, conflict: &NameConflict) -> Option<Alert> {
    let NameConflict { one, other, since, .. } = conflict;
    let since = Some(subject.get_grace_expiry(*since)?);
    let message = format!(
        "the job has different actions in {one} and in {other}, and each slot runs only one; rename one or set `per_host`"
    );
    let command = format!("batchwarden runs {}", quote_shell_word(&conflict.job_name));
    Some(Alert { since, ..subject.build_alert(Kind::NameClash, message, command) })
}
