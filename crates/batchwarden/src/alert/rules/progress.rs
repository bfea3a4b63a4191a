//! Runs that exceed their SLA or have stopped sending heartbeats.

use jiff::{SignedDuration, Timestamp};

use super::format::format_time_since;
use crate::alert::rule_inputs::{RunFact, Subject};
use crate::alert::{Alert, Kind};
use crate::internal::format_seconds;

pub(super) fn check_sla(subject: Subject<'_>, run: &RunFact) -> Option<Alert> {
    let sla = subject.job.sla?;
    let since = get_expired_deadline(run.started_at, sla, subject.now)?;
    let (elapsed, sla) = (format_time_since(run.started_at, subject.now), format_seconds(sla));
    let description = format!("is still running after {elapsed}, past its SLA of {sla}");
    Some(build_running_alert(subject, run, Kind::PastSla, &description, since))
}

/// A run with no heartbeat yet is measured from its start.
pub(super) fn check_stall(subject: Subject<'_>, run: &RunFact) -> Option<Alert> {
    let (stall, last_heartbeat_at) =
        (subject.job.stall?, run.last_beat_at.unwrap_or(run.started_at));
    let since = get_expired_deadline(last_heartbeat_at, stall, subject.now)?;
    let (heartbeat_age, stall) =
        (format_time_since(last_heartbeat_at, subject.now), format_seconds(stall));
    let description = format!("has not beaten for {heartbeat_age}, and should every {stall}");
    Some(build_running_alert(subject, run, Kind::Stalled, &description, since))
}

/// Returns `from` plus `seconds`, if that is before `now`.
pub(super) fn get_expired_deadline(
    from: Timestamp,
    seconds: f64,
    now: Timestamp,
) -> Option<Timestamp> {
    let limit = from.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()?;
    (limit < now).then_some(limit)
}

fn build_running_alert(
    subject: Subject<'_>,
    run: &RunFact,
    kind: Kind,
    description: &str,
    since: Timestamp,
) -> Alert {
    let alert = subject.build_run_alert(run, kind, description);
    Alert { since: Some(since), incident_first_run_id: run.run_id, ..alert }
}
