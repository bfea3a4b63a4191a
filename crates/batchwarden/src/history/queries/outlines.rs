//! Reading the outlines of runs.

use std::ops::Range;

use jiff::Timestamp;

use crate::db::{Dialect, Store, sql};
use crate::{Result, history::RunOutline, run::Status};

const COLUMNS: &str = "run_id, status, started_at, ended_at";

/// Without the cast, SQLite does not see that the index gives the order, and sorts the job's history.
const JOB: &str = "cast(job.value as text)";

impl Store {
    /// Returns SQL for the id of the job's first run to start after `$4`, which bounds older runs.
    /// Id order nearly matches start order, so it is close to any job's last start before `$4`.
    fn format_first_later_run_id(&self) -> String {
        // The maximum of several starts, since one may be out of order after a clock change.
        let near_run_id = "coalesce((select max(run_id) from (
                                  select run_id from batchwarden.run where started_at < $4
                                  order by started_at desc limit 100) as last_starts), 0)";
        let after_bound = match self.dialect() {
            Dialect::Postgres => {
                format!("job_name <= {JOB} and (job_name, run_id) > ({JOB}, {near_run_id})")
            }
            Dialect::Sqlite => format!("job_name = {JOB} and run_id > {near_run_id}"),
        };
        format!(
            "coalesce((select run_id from batchwarden.run where {after_bound} and started_at >= $4
                       order by job_name, run_id limit 1), {})",
            i64::MAX
        )
    }

    /// The parameters are the jobs as JSON, the limit, and the start and end of the time range.
    fn format_outlines_query(&self, status: Option<Status>) -> String {
        let upper_bound = self.format_first_later_run_id();
        let (condition, order) = match status {
            Some(status) => {
                let status =
                    self.dialect().format_ordered_equality("status", &format!("'{status}'"));
                let filter = format!("job_name = {JOB} and {status} and run_id < {upper_bound}");
                // The search stops at the last such run that ended before `during`.
                let previous_run_query = format!(
                    "select run_id from batchwarden.run where {filter} and ended_at < $3
                     order by status desc, run_id desc limit 1"
                );
                let lower_bound = format!("coalesce(({previous_run_query}), 0)");
                (format!("{filter} and run_id > {lower_bound}"), "status")
            }
            None => {
                let filter = self.dialect().format_ordered_equality("job_name", JOB);
                (format!("{filter} and run_id < {upper_bound}"), "job_name")
            }
        };
        let latest = format!(
            "from batchwarden.run where {condition} and started_at < $4
             order by {order} desc, run_id desc limit $2"
        );
        let runs = match self.dialect() {
            Dialect::Postgres => format!(
                "json_array_elements_text($1::json) job join lateral (select {COLUMNS} {latest}) latest on true"
            ),
            Dialect::Sqlite => {
                format!(
                    "json_each($1) job cross join batchwarden.run on run_id in (select run_id {latest})"
                )
            }
        };
        format!("select job.value, {COLUMNS} from {runs} where ended_at is null or ended_at >= $3")
    }

    /// Returns, unordered, those of each job's last `limit` runs before `during.end` that overlap it.
    pub(crate) async fn list_outlines(
        &self,
        jobs: &[&str],
        status: Option<Status>,
        during: &Range<Timestamp>,
        limit: u32,
    ) -> Result<Vec<(String, RunOutline)>> {
        let text = self.format_outlines_query(status);
        let query =
            sql!(text, serde_json::json!(jobs).to_string(), limit, during.start, during.end);
        let outline = |(job, run_id, status, started_at, ended_at)| {
            (job, RunOutline { run_id, status, started_at, ended_at })
        };
        Ok(self.fetch(query).await?.into_iter().map(outline).collect())
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;
    use crate::db::{Upgrade, dialect::translate_to_sqlite};
    use crate::lock::sqlite::register_is_alive;

    async fn open_store(directory: &tempfile::TempDir) -> (Store, String) {
        let file = directory.path().join("state.db").into_string().unwrap();
        (Store::open(&file, Upgrade::Compatible, register_is_alive).await.unwrap(), file)
    }

    #[tokio::test]
    async fn the_sqlite_plan_has_no_sort() {
        let directory = tempfile::tempdir().unwrap();
        let (store, _) = open_store(&directory).await;
        for status in [None, Some(Status::Failed)] {
            let explain = format!("explain query plan {}", store.format_outlines_query(status));
            let plan: Vec<(i64, i64, i64, String)> =
                store.fetch(sql!(explain, "[]", 1, "", "")).await.unwrap();
            let plan_contains = |fragment| plan.iter().any(|step| step.3.contains(fragment));
            assert!(plan_contains("run_id<?") && !plan_contains("TEMP B-TREE"), "{plan:#?}");
        }
    }

    #[tokio::test]
    async fn an_out_of_order_start_causes_no_history_scan() {
        let directory = tempfile::tempdir().unwrap();
        let (store, file) = open_store(&directory).await;
        let sqlite = rusqlite::Connection::open(file).unwrap();
        let history = "
            pragma foreign_keys = off;
            with recursive n (i) as (select 1 union all select i + 1 from n where i < 10000)
            insert into batchwarden_run (job_name, scope, correlation_id, host, status, started_at, ended_at)
            select 'a', '', '', '', 'SUCCESS', datetime(i * 60, 'unixepoch'), datetime(i * 60, 'unixepoch') from n;
            update batchwarden_run set started_at = '1970-01-06 23:59:59' where run_id = 1";
        sqlite.execute_batch(history).unwrap();
        let mut query =
            sqlite.prepare(&translate_to_sqlite(&store.format_outlines_query(None))).unwrap();
        let run_ids = query.query_map(("[\"a\"]", 5, "1970-01-06", "1970-01-07"), |run| run.get(1));
        let run_ids: Vec<i64> = run_ids.unwrap().map(Result::unwrap).collect();
        assert_eq!(run_ids, [8635, 8636, 8637, 8638, 8639]);
        assert!(query.get_status(StatementStatus::VmStep) < 5000);
    }
}
