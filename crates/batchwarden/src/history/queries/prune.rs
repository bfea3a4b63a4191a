//! Deleting old history, a small batch at a time.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::db::{Store, sql};
use crate::run::queries::jobs::JOB_COLUMNS;
use crate::{Result, history::JobRecord, run::Status};

const BATCH_SIZE: u64 = 500;

/// Retention of done keys: ten years, or the job's history retention if that is longer.
const KEY_RETENTION: Duration = Duration::from_hours(3653 * 24);

impl Store {
    /// The jobs that have waited longest to be pruned.
    pub(crate) async fn list_jobs_to_prune(&self) -> Result<Vec<JobRecord>> {
        let query = format!(
            "select {JOB_COLUMNS} from batchwarden.job where prune_at <= batchwarden.now() order by prune_at limit 100"
        );
        self.fetch(sql!(query)).await
    }

    /// Returns the jobs with an expired done key, or an expired run among the first five of a
    /// status. The first alone is not enough, since the clock may have been ahead then.
    pub(crate) async fn list_jobs_with_expired_history(
        &self,
        now: Timestamp,
    ) -> Result<Vec<JobRecord>> {
        let mut jobs: HashMap<_, _> =
            self.jobs().await?.into_iter().map(|job| (job.job_name.clone(), job)).collect();
        let mut expired_jobs = Vec::new();
        for status in list_ended_statuses().map(Some).chain([None]) {
            let get_ttl = |job: &JobRecord| match status {
                Some(status) => get_retention(job, status),
                None => get_key_retention(job),
            };
            let oldest = match status {
                Some(status) => format!(
                    "select min(case when ended_at < started_at then ended_at else started_at end) from (
                         select started_at, ended_at from batchwarden.run
                         where job_name = j.job_name and {} order by status, run_id limit 5) earliest",
                    self.dialect().format_ordered_equality("status", &format!("'{status}'"))
                ),
                None => "select min(done_at) from batchwarden.done_key where job_name = j.job_name".into(),
            };
            let query = sql!(format!("select job_name, ({oldest}) from batchwarden.job j"));
            for (name, at) in self.fetch::<(String, Option<Timestamp>)>(query).await? {
                if let Some((job, at)) = jobs.get(&name).zip(at)
                    && now.checked_sub(get_ttl(job)).is_ok_and(|cutoff| at < cutoff)
                {
                    expired_jobs.extend(jobs.remove(&name));
                }
            }
        }
        Ok(expired_jobs)
    }

    /// Deletes one batch of expired runs of `job`. Returns the count, and whether more may remain.
    pub(crate) async fn prune_job(&self, job: &JobRecord) -> Result<(u64, bool)> {
        let name = &job.job_name;
        let build_delete = |status: Status| {
            let age = get_retention(job, status).as_secs_f64();
            let text = include_str!("../../../routines/record/pruning.sql");
            sql!(text, name, status.as_str(), -age, BATCH_SIZE)
        };
        let mut statements: Vec<_> = list_ended_statuses().map(build_delete).collect();
        statements.push(sql!(
            "delete from batchwarden.done_key where (job_name, scope, target_key) in (
                 select job_name, scope, target_key from batchwarden.done_key
                 where job_name = $1 and done_at < batchwarden.plus(batchwarden.now(), $2) limit $3)",
            name, -get_key_retention(job).as_secs_f64(), BATCH_SIZE
        ));
        self.yield_write_lock().await;
        let mut results = self.execute_transaction(statements).await?;
        let has_more = results.iter().any(|result| result.changed >= BATCH_SIZE / 2);
        results.pop();
        let prune_delay =
            if has_more { Duration::ZERO } else { job.definition().get_prune_period() };
        self.write(sql!(
            "update batchwarden.job set prune_at = batchwarden.plus(batchwarden.now(), $2) where job_name = $1",
            name, prune_delay
        ))
        .await?;
        Ok((results.iter().map(|result| result.changed).sum(), has_more))
    }
}

fn list_ended_statuses() -> impl Iterator<Item = Status> {
    Status::ALL.into_iter().filter(|status| *status != Status::Running)
}

fn get_retention(job: &JobRecord, status: Status) -> Duration {
    let (keep, keep_failed) = job.definition().get_retention();
    if matches!(status, Status::Success | Status::Skipped) { keep } else { keep_failed }
}

fn get_key_retention(job: &JobRecord) -> Duration {
    KEY_RETENTION.max(get_retention(job, Status::Success))
}
