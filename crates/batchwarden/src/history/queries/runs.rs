//! Reading runs.
//!
//! `job_name between $1 and $1` replaces equality where the order matters. Given equality,
//! PostgreSQL may scan the primary key backwards instead, through every other job's runs.

use jiff::Timestamp;

use crate::db::{Param, Store, sql};
use crate::history::{AttemptRecord, BeatRecord, RunFilter, RunRecord};
use crate::{Result, run::Output};

/// The columns of a [`RunRecord`].
pub(crate) const RUN_COLUMNS: &str = "\
    run_id, job_name, scheduler_job_name, correlation_id, status, attempt, scheduled_at, started_at, \
    ended_at, target_date, target_key, params, rows_processed, exit_code, error_code, error_message, host, \
    pid, fence, phase, rows_total, last_beat_at, slots, forced, stop_requested_at, resolved_at, resolved_note";

impl Store {
    pub(crate) async fn runs(&self, filter: &RunFilter) -> Result<Vec<RunRecord>> {
        let mut query = sql!("", filter.limit);
        let mut conditions = String::new();
        let mut add_condition = |condition: &str, value| {
            query.params.push(value);
            conditions +=
                &format!(" and {}", condition.replace('?', &format!("${}", query.params.len())));
        };
        let status = filter.status.map(|status| status.as_str());
        let mut order = "run_id desc";
        if let Some(job) = &filter.job {
            let condition = if status.is_some() {
                "job_name = ?"
            } else {
                &self.dialect().format_ordered_equality("job_name", "?")
            };
            add_condition(condition, Param::value(Some(job)));
            order = "job_name desc, run_id desc";
        }
        if let Some(status) = status {
            let condition = self.dialect().format_ordered_equality("status", "?");
            add_condition(&condition, Param::value(Some(status)));
            order = "status desc, run_id desc";
        }
        if let Some(before) = &filter.before {
            add_condition("run_id < ?", Param::value(Some(before)));
        }
        for (condition, time) in
            [("started_at >= ?", &filter.since), ("started_at < ?", &filter.until)]
        {
            if let Some(time) = time {
                add_condition(condition, Param::value(Some(time)));
                if filter.job.is_none() && status.is_none() {
                    order = "started_at desc";
                }
            }
        }
        if let Some(date) = &filter.date {
            add_condition("target_date = ?", Param::value(Some(date)));
        }
        if let Some(correlation_id) = &filter.correlation_id {
            add_condition("correlation_id = ?", Param::value(Some(correlation_id)));
        }
        if let Some(group) = &filter.group {
            let condition =
                "job_name in (select job_name from batchwarden.job where job_group = ?)";
            add_condition(condition, Param::value(Some(group)));
        }
        query.text = format!("select {RUN_COLUMNS} from batchwarden.run where true{conditions} order by {order} limit $1").into();
        self.fetch(query).await
    }

    pub(crate) async fn run(&self, run_id: i64) -> Result<Option<RunRecord>> {
        let query = format!("select {RUN_COLUMNS} from batchwarden.run where run_id = $1");
        self.fetch_optional(sql!(query, run_id)).await
    }

    /// Returns each job's latest run, its latest that started, every run in progress, and `run_ids`.
    pub(crate) async fn list_current_runs(&self, run_ids: &[i64]) -> Result<Vec<RunRecord>> {
        let started = ["SUCCESS", "FAILED", "TIMEOUT", "LOST", "CANCELED"].map(|status| {
            format!(
                "select (select run_id from batchwarden.run r
                         where r.job_name = unstarted.job_name and r.status between '{status}' and '{status}'
                         order by r.status desc, r.run_id desc limit 1) from unstarted"
            )
        });
        let query = format!(
            "with latest as materialized (
                 select (select run_id from batchwarden.run r where r.job_name between j.job_name and j.job_name
                         order by r.job_name desc, r.run_id desc limit 1) as run_id, job_name from batchwarden.job j),
             unstarted as materialized (
                 select job_name from latest
                 where (select status from batchwarden.run where run_id = latest.run_id) in ('SKIPPED', 'MISSED'))
             select {RUN_COLUMNS} from batchwarden.run where run_id in (
                 select run_id from latest union all {}
                 union all select run_id from batchwarden.run where status = 'RUNNING'
                 union all select cast(item.value ->> 0 as bigint) from {})",
            started.join(" union all "),
            self.dialect().format_items()
        );
        let items = Vec::from_iter(run_ids.iter().map(|id| [id]));
        self.fetch(sql!(query, serde_json::json!(items).to_string())).await
    }

    /// When each job last succeeded.
    pub(crate) async fn list_last_success_times(&self) -> Result<Vec<(String, Option<Timestamp>)>> {
        let query = "select job_name, (select ended_at from batchwarden.run r
                 where r.job_name = j.job_name and r.status between 'SUCCESS' and 'SUCCESS'
                 order by r.status desc, r.run_id desc limit 1)
             from batchwarden.job j";
        self.fetch(sql!(query)).await
    }

    pub(crate) async fn list_beats(&self, run_id: i64) -> Result<Vec<BeatRecord>> {
        let query =
            "select heartbeat_id, run_id, beat_at, phase, message, rows_done from batchwarden.beat
             where run_id = $1 order by ordinal desc";
        self.fetch(sql!(query, run_id)).await
    }

    pub(crate) async fn attempts(&self, run_id: i64) -> Result<Vec<AttemptRecord>> {
        let query =
            "select attempt, status, started_at, ended_at, exit_code, error_code, error_message
             from batchwarden.attempt where run_id = $1 order by attempt desc";
        self.fetch(sql!(query, run_id)).await
    }

    pub(crate) async fn output(&self, run_id: i64) -> Result<Option<Output>> {
        let query = "select head, omitted, tail from batchwarden.output where run_id = $1";
        self.fetch_optional(sql!(query, run_id)).await
    }
}
