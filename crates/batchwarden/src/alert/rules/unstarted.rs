//! Slots, calls and requests that were due and did not start.

use jiff::Timestamp;

use super::dates::OpenDates;
use super::format::{format_time_since, quote_shell_word};
use super::progress::get_expired_deadline;
use super::starts::{build_not_started, format_slot};
use crate::alert::Alert;
use crate::alert::rule_inputs::{Holder, Subject, UnclaimedWork};
use crate::history::completion::Unstarted;
use crate::internal::format_quantity;
use crate::run::{Source, Status};

/// A scheduler polls for work, so a `grace` below this does not apply to [`UnclaimedWork`].
const MIN_CLAIM_GRACE_SECONDS: f64 = 10.0;

/// Returns those of `entries` that need an alert now.
pub(crate) fn list_overdue<'a>(
    subject: Subject<'_>,
    entries: &'a [Unstarted],
) -> Vec<&'a Unstarted> {
    let Subject { job, now } = subject;
    let is_past_grace = |since| subject.get_grace_expiry(since).is_some();
    // After downtime, the missed slots are recorded just before the latest slot starts.
    let is_catching_up = job.next_run_at.is_some_and(|slot| slot <= now);
    let needs_alert = |entry: &&Unstarted| {
        let has_dates = !entry.dates.is_empty();
        (job.enabled || has_dates)
            && match entry.run.as_ref().filter(|run| run.status == Status::Missed) {
                Some(run) => has_dates || !is_catching_up || is_past_grace(run.started_at),
                None => is_past_grace(entry.due_at),
            }
    };
    entries.iter().filter(needs_alert).collect()
}

/// Returns the alert for the `overdue_entries` of the job scope `scope`, which are newest first.
pub(crate) fn build_unstarted_alert(
    subject: Subject<'_>,
    scope: &str,
    overdue_entries: &[&Unstarted],
) -> Option<Alert> {
    let first = overdue_entries.iter().min_by_key(|entry| entry.due_at)?;
    let runs = || overdue_entries.iter().filter_map(|entry| entry.run.as_ref());
    let (due, age) =
        (format_slot(subject.job, first.due_at), format_time_since(first.due_at, subject.now));
    let message = match &first.run {
        Some(run) if run.status == Status::Missed => {
            let missed_runs = runs().filter(|run| run.status == Status::Missed);
            let slot_count: i64 = missed_runs.map(|run| run.slots.unwrap_or(1)).sum();
            format!("it missed {}, as of {due}", format_quantity(slot_count, "slot"))
        }
        Some(run) => {
            let reason = run.error_message.as_deref().unwrap_or("no reason was recorded");
            format!(
                "the job was due at {due}, {age} ago, and run {} was skipped: {reason}",
                run.run_id
            )
        }
        None => {
            format!("it was called at {due}, {age} ago, and did not start: the job's lock was busy")
        }
    };
    let dated_runs = overdue_entries.iter().flat_map(|entry| {
        let run_id = entry.run.as_ref().map_or(0, |run| run.run_id);
        entry.dates.iter().map(move |date| (*date, run_id))
    });
    let mut alert = OpenDates::new(dated_runs).add_to(Alert {
        host: Some(scope.to_owned()).filter(|scope| !scope.is_empty()),
        run_id: runs().next().map(|run| run.run_id),
        ..build_not_started(subject, message, Some(first.due_at))
    });
    // A backfill ignores parents, so it would run a skipped child without its input.
    if let Some(parent_run_id) = runs().filter_map(|run| run.get_blocking_run_id()).max() {
        alert.command = format!("batchwarden show {parent_run_id}");
    } else if let (Some(first), Some(last)) = (alert.dates.first(), alert.dates.last())
        && subject.job.source == Source::File
    {
        let job_name = quote_shell_word(&subject.job.job_name);
        alert.command = format!("batchwarden backfill {job_name} --from {first} --to {last}");
    }
    Some(alert)
}

/// Returns the alert for a request or a parent's result blocked by `holder` since `waiting_since`.
pub(crate) fn build_blocked_alert(
    subject: Subject<'_>,
    scope: &str,
    waiting_since: Timestamp,
    holder: &Holder,
) -> Option<Alert> {
    let Subject { job, now } = subject;
    let since = holder.since.map_or(waiting_since, |held_since| held_since.max(waiting_since));
    subject.get_grace_expiry(since).filter(|_| job.enabled)?;
    let message = format!("a run has been waiting to start for {}", format_time_since(since, now));
    let host = Some(scope.to_owned()).filter(|scope| !scope.is_empty());
    Some(Alert { host, ..build_not_started(subject, message, Some(since)) })
}

/// Returns the alert for `work` that waits although the job's lock is free.
pub(crate) fn build_unclaimed_alert(subject: Subject<'_>, work: &UnclaimedWork) -> Option<Alert> {
    let Subject { job, now } = subject;
    let since = work.last_ended_at.map_or(work.since, |ended_at| ended_at.max(work.since));
    let grace_seconds = job.get_grace().as_secs_f64().max(MIN_CLAIM_GRACE_SECONDS);
    get_expired_deadline(since, grace_seconds, now).filter(|_| job.enabled)?;
    let reason = match work.has_scope_mismatch {
        true => "its `per_host` differs from that of the parent's run or the request",
        false => "no scheduler has had a free worker for it",
    };
    let message =
        format!("a run has been waiting to start for {}: {reason}", format_time_since(since, now));
    let host = Some(work.scope.clone()).filter(|scope| !scope.is_empty());
    Some(Alert { host, ..build_not_started(subject, message, Some(since)) })
}

/// Names in a `not_started` alert the `holder` of the job's lock.
pub(crate) fn add_holder(subject: Subject<'_>, alert: &mut Alert, holder: &Holder) {
    let now = subject.now;
    let is_recent = |since| subject.get_grace_expiry(since).is_none();
    // A run that started within the grace is not what kept overdue work from starting.
    if holder.run_id.is_some() && holder.since.is_some_and(is_recent) {
        return;
    }
    let duration =
        holder.since.map_or_default(|since| format!(" for {}", format_time_since(since, now)));
    let process = format!("pid {} on {}", holder.pid, holder.host);
    match holder.run_id {
        Some(run_id) => {
            alert.message += &format!("; run {run_id} ({process}) has held its lock{duration}");
            alert.command = format!("batchwarden show {run_id}");
            alert.run_id = Some(run_id);
        }
        None => {
            alert.message += &format!("; {process} has held its lock{duration}");
            alert.command = "batchwarden locks".to_owned();
        }
    }
}
