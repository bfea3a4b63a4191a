//! Derives each job's status from the alert evaluation.

use std::collections::HashMap;

use super::{Evaluation, Evaluator, Selection};
use crate::alert::{Alert, Alerts, JobStatus, Kind};
use crate::history::{JobRecord, RunRecord};
use crate::schedule::queries::waits::WAIT_EXPIRY;
use crate::{Result, run::Status};

impl Alerts<'_> {
    /// Returns the state of each job that is not retired, newest job first.
    pub async fn list_job_statuses(&self) -> Result<Vec<JobStatus>> {
        let mut evaluator = Evaluator { selection: Selection::OpenWork, ..Evaluator::default() };
        self.build_statuses(&evaluator.evaluate(self.warden).await?).await
    }

    pub(in crate::alert) async fn build_statuses(
        &self,
        evaluation: &Evaluation,
    ) -> Result<Vec<JobStatus>> {
        let open_run_ids: Vec<_> = evaluation.open_run_ids.values().copied().collect();
        let mut runs = HashMap::<String, Vec<RunRecord>>::new();
        for run in self.warden.read_runs(self.warden.store.list_current_runs(&open_run_ids)).await?
        {
            runs.entry(run.job_name.clone()).or_default().push(run);
        }
        let mut alerts = HashMap::<&str, Vec<&Alert>>::new();
        for alert in evaluation.open.iter().filter(|alert| is_about_due_work(alert.kind)) {
            alerts.entry(&alert.job_name).or_default().push(alert);
        }
        let successes: HashMap<_, _> =
            self.warden.store.list_last_success_times().await?.into_iter().collect();
        let mut jobs: Vec<_> = evaluation.jobs.values().collect();
        jobs.sort_unstable_by(|a, b| {
            b.created_at.cmp(&a.created_at).then_with(|| a.job_name.cmp(&b.job_name))
        });
        let waits = evaluation
            .waits
            .iter()
            .filter(|wait| evaluation.now.duration_since(wait.seen_at) < WAIT_EXPIRY);
        let waits: HashMap<_, _> = waits.map(|wait| (&wait.job_name, wait)).collect();
        let build_status = |job: &JobRecord| {
            let name = &job.job_name;
            let runs = runs.remove(name).unwrap_or_default();
            let alerts = alerts.remove(name.as_str()).unwrap_or_default();
            let last_activity_at =
                runs.iter().map(|run| run.ended_at.unwrap_or(evaluation.now)).max();
            let wait = waits.get(name).filter(|wait| last_activity_at < Some(wait.seen_at));
            let open_run_id = evaluation.open_run_ids.get(name).copied();
            let last_run = runs.into_iter().max_by_key(|run| {
                let has_started = !matches!(run.status, Status::Skipped | Status::Missed);
                let is_open = Some(run.run_id) == open_run_id;
                (run.status == Status::Running, is_open, has_started, run.run_id)
            });
            let mut open_dates: Vec<_> =
                alerts.iter().flat_map(|alert| alert.dates.iter().copied()).collect();
            open_dates.sort_unstable();
            open_dates.dedup();
            JobStatus {
                job: job.clone(),
                status: last_run.as_ref().map(|run| run.status),
                last_run,
                last_success_at: successes.get(name).copied().flatten(),
                last_activity_at,
                alert: alerts.first().map(|alert| alert.kind),
                waiting_for: wait.map(|wait| wait.reason.clone()),
                open_dates,
            }
        };
        Ok(jobs.into_iter().map(build_status).collect())
    }
}

/// The other kinds need each job's earlier results, which `status` does not read.
fn is_about_due_work(kind: Kind) -> bool {
    kind.is_about_a_job() && !matches!(kind, Kind::Slow | Kind::FewRows)
}
