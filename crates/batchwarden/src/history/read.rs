//! Listing jobs and runs.

use std::time::Duration;

use jiff::{Timestamp, civil::Date};

use super::{History, JobRecord, RunDetail, RunRecord};
use crate::internal::api_name::{LIST_JOBS, LIST_RUNS};
use crate::runtime::setters::define_setters;
use crate::{Error, ErrorKind, Result, Warden, internal::find_similar, run::Status};

/// A filter for listing runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunFilter {
    /// Filters by job name.
    pub job: Option<String>,
    /// Filters by status.
    pub status: Option<Status>,
    /// An exclusive upper bound on the run id, for paging.
    pub before: Option<i64>,
    /// An inclusive lower bound on the start time.
    pub since: Option<Timestamp>,
    /// An exclusive upper bound on the start time.
    pub until: Option<Timestamp>,
    /// Filters by business date.
    pub date: Option<Date>,
    /// Filters by correlation id.
    pub correlation_id: Option<String>,
    /// Filters by the job's current group.
    pub group: Option<String>,
    /// The maximum number of runs. Default: 20.
    pub limit: u32,
}

impl RunFilter {
    define_setters! {
        job: String, status: Status, before: i64, since: Timestamp, until: Timestamp, date: Date,
        correlation_id: String, group: String, limit: u32,
    }
}

impl Default for RunFilter {
    fn default() -> Self {
        Self {
            job: None,
            status: None,
            before: None,
            since: None,
            until: None,
            date: None,
            correlation_id: None,
            group: None,
            limit: 20,
        }
    }
}

impl Warden {
    pub(crate) async fn build_job_not_found_error(&self, name: &str) -> Error {
        let error = Error::new(ErrorKind::NotFound, format!("there is no job {name:?} in {self}"));
        let jobs = self.store.jobs().await.unwrap_or_default();
        match find_similar(name, jobs.iter().map(|job| job.job_name.as_str())) {
            Some(job) => error.with_hint(format_args!("did you mean {job:?}?")),
            None => error.with_hint(format!("{LIST_JOBS} lists them")),
        }
    }

    /// Returns the ids of runs whose holder has died, and marks them lost if the role can write
    /// within 1s. Any of them that a later read shows as running is lost.
    pub(crate) async fn sweep(&self) -> Result<Vec<i64>> {
        let dead_run_ids = self.store.list_dead_runs().await?;
        if !dead_run_ids.is_empty() {
            let update = self.store.declare_lost(&dead_run_ids);
            let _ = tokio::time::timeout(Duration::from_secs(1), update).await;
        }
        Ok(dead_run_ids)
    }

    /// Awaits `query`, then sets the lost status and `duration_sec` on its records.
    pub(crate) async fn read_runs(
        &self,
        query: impl Future<Output = Result<Vec<RunRecord>>>,
    ) -> Result<Vec<RunRecord>> {
        let dead_run_ids = self.sweep().await?;
        let mut runs = query.await?;
        for run in &mut runs {
            if run.status == Status::Running && dead_run_ids.contains(&run.run_id) {
                run.status = Status::Lost;
            }
            run.duration_sec = run.ended_at.map(|ended| run.elapsed(ended));
        }
        Ok(runs)
    }
}

impl History<'_> {
    /// Lists every job, including retired ones, newest first.
    pub async fn list_jobs(&self) -> Result<Vec<JobRecord>> {
        self.warden.store.jobs().await
    }

    /// Returns the job `name`. If it does not exist, the error suggests a similar name.
    pub async fn get_job(&self, name: &str) -> Result<JobRecord> {
        match self.warden.store.job(name).await? {
            Some(job) => Ok(job),
            None => Err(self.warden.build_job_not_found_error(name).await),
        }
    }

    /// Lists the runs that match `filter`, newest first.
    pub async fn list_runs(&self, filter: &RunFilter) -> Result<Vec<RunRecord>> {
        self.warden.read_runs(self.warden.store.runs(filter)).await
    }

    /// Returns the run `run_id`.
    pub async fn get_run(&self, run_id: i64) -> Result<RunRecord> {
        let warden = self.warden;
        let runs =
            warden.read_runs(async { Ok(Vec::from_iter(warden.store.run(run_id).await?)) }).await?;
        runs.into_iter().next().ok_or_else(|| {
            let message = format!("there is no run {run_id} in {warden}; {LIST_RUNS} lists them");
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Returns the run `run_id` with its attempts, heartbeats and output.
    pub async fn get_run_detail(&self, run_id: i64) -> Result<RunDetail> {
        Ok(RunDetail {
            run: self.get_run(run_id).await?,
            attempts: self.warden.store.attempts(run_id).await?,
            beats: self.warden.store.list_beats(run_id).await?,
            output: self.warden.store.output(run_id).await?.unwrap_or_default().to_string(),
        })
    }
}
