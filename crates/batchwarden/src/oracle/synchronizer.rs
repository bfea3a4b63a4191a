//! Synchronizes a scheduler's job set with one role's `dbms_scheduler` jobs.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::time::sleep;

use super::{ORIGIN_PREFIX, planner::Planner, queries::SqlJob, validator::Validator};
use crate::run::{Job, Outcome, Source, Sql};
use crate::runtime::outage::OutageLog;
use crate::schedule::due::{Gap, SkipReason};
use crate::schedule::{Action, ResolvedSchedule, ScheduledJob, Scheduler};
use crate::{Error, ErrorKind, Result, Warden, lock::Wait};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum number of jobs planned per transaction.
const BATCH_SIZE: usize = 200;
/// Oracle's number of retries for a restartable job.
const RESTART_RETRIES: u32 = 6;

struct Synchronizer<'a> {
    warden: &'a Warden,
    scheduler: &'a Scheduler,
    /// Set once the package is installed and the login may create jobs.
    origin: &'a OnceLock<String>,
    /// The revision at which the jobs were last read and all planned.
    revision: Option<i64>,
}

pub(super) async fn run_sync_loop(warden: &Warden, scheduler: &Scheduler) {
    let origin = &OnceLock::new();
    let synchronize = async {
        let mut synchronizer = Synchronizer { warden, scheduler, origin, revision: None };
        let outage = OutageLog::new(Duration::MAX);
        loop {
            log_result(&outage, "read", synchronizer.poll_once().await);
            sleep(POLL_INTERVAL).await;
        }
    };
    // A separate loop, so that validating many actions delays no new job.
    let validate = async {
        let (mut validator, outage) = (Validator::new(warden), OutageLog::new(Duration::MAX));
        loop {
            sleep(POLL_INTERVAL).await;
            if origin.get().is_some() {
                log_result(&outage, "validate", validator.poll_once().await);
            }
        }
    };
    tokio::select! { () = synchronize => {}, () = validate => {} }
}

fn log_result(outage: &OutageLog, operation: &str, result: Result<()>) {
    match result {
        Ok(()) => _ = outage.record_success(),
        // The dispatcher reports an unreachable store.
        Err(error) if error.kind() == ErrorKind::Unreachable || !outage.record_failure() => {}
        Err(error) => tracing::warn!("cannot {operation} the jobs of dbms_scheduler: {error}"),
    }
}

impl Synchronizer<'_> {
    async fn poll_once(&mut self) -> Result<()> {
        let store = &self.warden.store;
        if self.origin.get().is_none()
            && let Some(role) = store.get_sql_job_owner().await?
        {
            _ = self.origin.set(format!("{ORIGIN_PREFIX}{role}"));
        }
        let Some(origin) = self.origin.get() else { return Ok(()) };
        // Read before the jobs, so that a change in between is seen at the next poll.
        let revision = store.maintain_sql_jobs().await?;
        if self.revision != Some(revision) {
            let jobs = store.list_sql_jobs().await?;
            let action = Action::with(execute_job).with_own_session();
            let scheduled = jobs.iter().map(|job| build_scheduled_job(job, &action)).collect();
            self.scheduler.mirror_jobs(origin, scheduled).await?;
            self.revision = self.plan_jobs(&jobs).await?.then_some(revision);
            self.scheduler.request_poll();
            self.count_gaps().await.inspect_err(|_| self.revision = None)?;
        }
        Ok(())
    }

    async fn count_gaps(&self) -> Result<()> {
        let store = &self.warden.store;
        for row in store.list_uncounted_gaps().await? {
            let Ok(resolved_schedule) = ResolvedSchedule::from_stored(&row.rule) else { continue };
            let (first, through) = (row.first_slot, row.changed_at);
            let gap = Gap { first, through, skip_reason: SkipReason::Rescheduled };
            store
                .update_gap(
                    &row,
                    gap.summarize(&resolved_schedule, gap.count_slots(&resolved_schedule)),
                )
                .await?;
        }
        Ok(())
    }

    /// Computes the first slot of each unplanned job. Returns whether all of them were stored.
    async fn plan_jobs(&self, jobs: &[SqlJob]) -> Result<bool> {
        let (store, host) = (&self.warden.store, self.warden.host());
        let unplanned_jobs: Vec<_> =
            jobs.iter().filter_map(|job| Some((job, job.plan_from?))).collect();
        if unplanned_jobs.is_empty() {
            return Ok(true);
        }
        let (planner, mut is_complete) = (Planner::new(store.list_sql_schedules().await?), true);
        for batch in unplanned_jobs.chunks(BATCH_SIZE) {
            let plans = batch.iter().map(|&(job, from)| (job, planner.plan(job, from))).collect();
            is_complete &= store.store_plans(host, plans).await?;
        }
        Ok(is_complete)
    }
}

fn build_scheduled_job(job: &SqlJob, action: &Action) -> ScheduledJob {
    let mut scheduled = ScheduledJob::new(&job.name, action.clone());
    scheduled.definition.source = Source::Sql;
    scheduled.settings.wait = Wait::Forever;
    scheduled.priority = job.job_priority;
    scheduled.start_within = job.schedule_limit.and_then(|s| Duration::try_from_secs_f64(s).ok());
    scheduled
}

/// Reads the statements at start time, so that the run uses the latest arguments.
async fn execute_job(job: Job) -> Result<Outcome> {
    let Some(work) = job.warden.store.get_sql_work(&job.name).await? else {
        return Ok(Outcome::Disabled);
    };
    let statements: Vec<String> = serde_json::from_str(&work.statements).map_err(|error| {
        Error::invalid(format!("cannot decode the statements of job {}: {error}", job.name))
    })?;
    let mut sql = Sql::from_statements(statements);
    sql.session = vec![("search_path", work.search_path), ("TimeZone", work.time_zone)];
    job.retries(if work.restartable { RESTART_RETRIES } else { 0 }).execute_sql(sql).await
}
