//! Queries for receivers that follow one job's runs.

use crate::db::{Store, sql};
use crate::history::queries::runs::RUN_COLUMNS;
use crate::{Result, history::RunRecord};

const PAGE_SIZE: u32 = 1000;
const HAS_STARTED: &str = "status not in ('SKIPPED', 'MISSED')";

impl Store {
    /// One page of the runs of `job` that started, newest first.
    pub(crate) async fn list_latest_started_runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        // With `=`, PostgreSQL may scan the primary key backwards through every job's runs.
        let query = format!(
            "select {RUN_COLUMNS} from batchwarden.run where job_name between $1 and $1 and {HAS_STARTED}
             order by job_name desc, run_id desc limit $2"
        );
        self.fetch(sql!(query, job, PAGE_SIZE)).await
    }

    /// One page of the started runs of `job`: those from `min_run_id` up, and `extra_run_ids`.
    pub(crate) async fn list_started_runs(
        &self,
        job: &str,
        min_run_id: i64,
        extra_run_ids: &[i64],
    ) -> Result<Vec<RunRecord>> {
        // `+ 0` keeps the planner from preferring the primary key for its order.
        let query = format!(
            "select {RUN_COLUMNS} from batchwarden.run
             where job_name = $1 and run_id >= $2 and {HAS_STARTED} order by run_id + 0 limit $3"
        );
        let mut runs: Vec<RunRecord> = self.fetch(sql!(query, job, min_run_id, PAGE_SIZE)).await?;
        let earlier_ids = extra_run_ids.iter().filter(|run_id| **run_id < min_run_id);
        let id_list = earlier_ids.map(i64::to_string).collect::<Vec<_>>().join(", ");
        if !id_list.is_empty() {
            let query =
                format!("select {RUN_COLUMNS} from batchwarden.run where run_id in ({id_list})");
            runs.extend(self.fetch::<RunRecord>(sql!(query)).await?);
            runs.retain(|run| run.job_name == job);
        }
        Ok(runs)
    }

    /// Deletes the entries of `receiver` for runs that have ended and have a mark below `min_mark`.
    pub(crate) async fn delete_ended_run_entries(
        &self,
        receiver: &str,
        min_mark: i64,
    ) -> Result<()> {
        let statement = "delete from batchwarden.told
                         where receiver = $1 and alert_key like 'run/%' and mark < $2 and mark % 2 = 1";
        self.write(sql!(statement, receiver, min_mark)).await.map(drop)
    }
}
