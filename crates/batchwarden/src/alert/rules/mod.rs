//! The alert rules: pure functions from rule inputs to alerts.

mod anomaly;
mod dates;
mod deadline;
mod failures;
mod format;
mod progress;
mod queues;
mod starts;
#[cfg(test)]
mod tests;
mod unstarted;

use super::rule_inputs::{RunFact, Subject};
use super::{Alert, Kind};
use crate::history::JobRecord;
use crate::history::completion::{Assessment, Unstarted};
use crate::run::Level;

pub(super) use deadline::Deadline;
pub(super) use queues::{build_dead_tasks_alert, check_backlog, check_undelivered};
pub(super) use starts::{
    check_name_clash, check_no_scheduler, check_not_started, check_unsatisfiable_dependencies,
    is_excused_by_wait,
};
pub(super) use unstarted::{
    add_holder, build_blocked_alert, build_unclaimed_alert, build_unstarted_alert, list_overdue,
};

use anomaly::Baseline;
use failures::Failures;

fn get_failure_threshold(job: &JobRecord) -> u32 {
    job.alert_after.unwrap_or(1).max(1)
}

/// A summary of a job scope's results. It changes only with them or the job's definition.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    failing: Option<Box<Failures>>,
    /// The latest failures that were enough for an alert and have since been superseded.
    cleared: Option<Box<Failures>>,
    /// The latest failure whose work is not done, even below `alert_after`.
    pub(super) open_failure_id: Option<i64>,
    pub(super) unstarted: Vec<Unstarted>,
    /// The latest result, if it is a success.
    success: Option<Box<RunFact>>,
    seconds: Option<Baseline>,
    rows: Option<Baseline>,
}

impl Summary {
    /// `results` are the job scope's latest successes and failures, newest first.
    pub(super) fn new(job: &JobRecord, results: &[RunFact], assessment: Assessment) -> Self {
        let is_success = |run: &&RunFact| !run.status.is_failure();
        let list_earlier = || results.iter().skip(1).filter(is_success);
        let durations = list_earlier().map(|run| run.get_elapsed_seconds(run.started_at));
        let row_counts =
            list_earlier().filter_map(|run| run.rows_processed).map(|count| count as f64);
        Self {
            failing: Failures::find_open(job, &assessment).map(Box::new),
            cleared: Failures::find_cleared(job, results, &assessment).map(Box::new),
            open_failure_id: assessment.failures.first().map(|run| run.run_id),
            unstarted: assessment.unstarted,
            success: results.first().filter(is_success).cloned().map(Box::new),
            seconds: Baseline::from_samples(durations),
            rows: Baseline::from_samples(row_counts),
        }
    }

    /// The job scope's open alerts, given its oldest run in progress.
    pub(super) fn list_alerts(
        &self,
        subject: Subject<'_>,
        running: Option<&RunFact>,
    ) -> Vec<Alert> {
        let check_slow = |run| anomaly::check_slow(subject, run, self.seconds.as_ref()?);
        let check_few_rows = |run| anomaly::check_few_rows(subject, run, self.rows.as_ref()?);
        let alerts = [
            self.failing.as_ref().map(|failures| failures.build_alert(subject)),
            running.and_then(|run| progress::check_sla(subject, run)),
            running.and_then(|run| progress::check_stall(subject, run)),
            running.and_then(check_slow).or_else(|| self.success.as_deref().and_then(check_slow)),
            self.success.as_deref().and_then(check_few_rows),
        ];
        alerts.into_iter().flatten().collect()
    }

    /// Returns an alert that opened and cleared, even between evaluations, and when it last failed.
    pub(super) fn build_cleared_alert(
        &self,
        subject: Subject<'_>,
    ) -> Option<(Alert, jiff::Timestamp)> {
        let failures = self.cleared.as_ref()?;
        Some((failures.build_alert(subject), failures.get_last_failure_time()))
    }
}

impl Subject<'_> {
    /// Returns `since` plus the job's `grace`, if that is in the past.
    fn get_grace_expiry(self, since: jiff::Timestamp) -> Option<jiff::Timestamp> {
        progress::get_expired_deadline(since, self.job.get_grace().as_secs_f64(), self.now)
    }

    fn build_alert(self, kind: Kind, message: String, command: String) -> Alert {
        let job = self.job;
        // An anomaly is only a hint, so it ranks one level below the job's `alert_level`.
        let level = match (kind, job.alert_level) {
            (Kind::Slow | Kind::FewRows, Level::Critical) => Level::Warn,
            (Kind::Slow | Kind::FewRows, _) => Level::Info,
            (_, level) => level,
        };
        Alert {
            level,
            job_group: job.job_group.clone(),
            owner_team: job.owner_team.clone(),
            muted_until: job.muted_until.filter(|until| *until > self.now),
            unmuted_at: job.muted_until.filter(|until| *until <= self.now),
            ..Alert::new(&job.job_name, kind, message, command)
        }
    }

    /// Builds an alert with the message `run 7 {description} (progress)`.
    fn build_run_alert(self, run: &RunFact, kind: Kind, description: &str) -> Alert {
        let message = format!("run {} {description}{}", run.run_id, format::format_progress(run));
        Alert {
            host: Some(run.scope.clone()).filter(|scope| !scope.is_empty()),
            run_id: Some(run.run_id),
            phase: run.phase.clone(),
            rows_processed: run.rows_processed,
            ..self.build_alert(kind, message, format!("batchwarden show {}", run.run_id))
        }
    }
}
