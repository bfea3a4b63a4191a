//! Queries for rule inputs. Each costs a few index lookups per job, regardless of history size.
//!
//! `between` stands for equality here as it does in `history`.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::Result;
use crate::alert::rule_inputs::{
    JobScope, JobWithoutScheduler, LatestResult, LatestRun, ParentLink, RunFact, UnclaimedWork,
};
use crate::db::{Dialect, Store, sql};
use crate::history::completion::queries::{BRIEF_COLUMNS, COMPLETION_COLUMNS};

/// Must match the predicate of the index `batchwarden_run_result`, or SQLite does not use it.
const IS_RESULT: &str = "status in ('SUCCESS', 'FAILED', 'TIMEOUT', 'LOST')";

/// Returns the `from` to `order by` clauses that select a job scope's results, newest first.
fn format_result_clauses(job: &str, scope: &str) -> String {
    format!(
        "from batchwarden.run r where job_name = {job} and scope between {scope} and {scope} and {IS_RESULT}
         order by scope desc, run_id desc"
    )
}

impl Store {
    /// The runs in progress, newest first.
    pub(crate) async fn running(&self) -> Result<Vec<RunFact>> {
        self.fetch(sql!(format!(
            "select {BRIEF_COLUMNS}, {COMPLETION_COLUMNS} from batchwarden.run r where status between 'RUNNING' and 'RUNNING'
             order by status desc, run_id desc"
        )))
        .await
    }

    /// Lists every job scope that has a result. The recursion is a skip scan over each job's scopes.
    pub(crate) async fn list_latest_results(&self) -> Result<Vec<LatestResult>> {
        let latest = format_result_clauses("job_scope.job_name", "job_scope.scope");
        self.search_by_index(sql!(format!(
            "with recursive job_scope (job_name, scope) as (
                 select job_name, cast('' as text) from batchwarden.job where retired_at is null
                 union all
                 select job_name, (select scope from batchwarden.run
                                   where job_name = job_scope.job_name and scope > job_scope.scope and {IS_RESULT}
                                   order by scope limit 1)
                 from job_scope where scope is not null),
             found as materialized (
                 select job_name, scope, (select run_id {latest} limit 1) as run_id
                 from job_scope where scope is not null)
             select job_name, scope, run_id,
                    (select resolved_at is not null from batchwarden.run where run_id = found.run_id) as resolved
             from found where run_id is not null"
        )))
        .await
    }

    /// Returns the latest `limit` results of each job scope, with all of their columns.
    pub(crate) async fn list_results(
        &self,
        job_scopes: &[&JobScope],
        limit: usize,
    ) -> Result<Vec<RunFact>> {
        self.select_results(&format!("{BRIEF_COLUMNS}, {COMPLETION_COLUMNS}"), job_scopes, limit)
            .await
    }

    /// Like [`list_results`](Self::list_results), without the columns that only an assessment needs.
    pub(crate) async fn list_brief_results(
        &self,
        job_scopes: &[&JobScope],
        limit: usize,
    ) -> Result<Vec<RunFact>> {
        self.select_results(BRIEF_COLUMNS, job_scopes, limit).await
    }

    async fn select_results(
        &self,
        columns: &str,
        job_scopes: &[&JobScope],
        limit: usize,
    ) -> Result<Vec<RunFact>> {
        if job_scopes.is_empty() {
            return Ok(Vec::new());
        }
        let latest = format_result_clauses("(job_scope.value ->> 0)", "(job_scope.value ->> 1)");
        let query = match self.dialect() {
            Dialect::Postgres => format!(
                "select result.* from json_array_elements($1::json) job_scope, lateral (select {columns} {latest} limit $2) result"
            ),
            Dialect::Sqlite => format!(
                "select {columns} from json_each($1) job_scope cross join batchwarden.run r
                 where run_id in (select run_id {latest} limit $2)"
            ),
        };
        self.search_by_index(sql!(query, serde_json::json!(job_scopes).to_string(), limit)).await
    }

    /// The latest run of each job that has a schedule.
    pub(crate) async fn list_latest_scheduled_runs(&self) -> Result<Vec<LatestRun>> {
        let latest = "(select run_id from batchwarden.run r where r.job_name between j.job_name and j.job_name
                       order by r.job_name desc, r.run_id desc limit 1)";
        self.search_by_index(sql!(format!(
            "select job_name, started_at, scheduled_at from batchwarden.run where run_id in (
                 select {latest} from batchwarden.job j where schedule is not null and retired_at is null)"
        )))
        .await
    }

    /// Returns the jobs whose `next_run_at` a scheduler or `run --schedule` maintains.
    pub(crate) async fn list_jobs_with_cursors(&self) -> Result<HashSet<String>> {
        Ok(self.fetch(sql!("select job_name from batchwarden.timing")).await?.into_iter().collect())
    }

    /// Ordered by job name. Excludes jobs with their own schedule, which the late-start rule covers.
    pub(crate) async fn list_parent_links(&self) -> Result<Vec<ParentLink>> {
        let success = |order| {
            format!(
                "(select run_id from batchwarden.run s where s.job_name = p.parent_name
                    and s.status between 'SUCCESS' and 'SUCCESS' and s.run_id > c.last_run and s.run_id >= c.first_since_change
                  order by s.status {order}, s.run_id {order} limit 1)"
            )
        };
        self.search_by_index(sql!(format!(
            "with child as materialized (
                 select job_name,
                        coalesce((select run_id from batchwarden.run r where r.job_name between j.job_name and j.job_name
                                  order by r.job_name desc, r.run_id desc limit 1), 0) as last_run,
                        (select run_id from batchwarden.run where started_at >= j.updated_at
                         order by started_at limit 1) as first_since_change
                 from batchwarden.job j
                 where job_name in (select job_name from batchwarden.job_parent) and enabled and schedule is null
                   and not exists (select 1 from batchwarden.handoff h where h.job_name = j.job_name))
             select p.job_name, p.parent_name, parent.retired_at, oldest.target_date as first_date,
                    newest.target_date as last_date, newest.ended_at as succeeded_at,
                    coalesce(oldest.run_id <> newest.run_id, false) as has_repeated,
                    parent.schedule is null and t.origin is null and not exists (
                        select 1 from batchwarden.run where job_name = p.parent_name) as is_unknown,
                    case when t.origin is not null and t.rule is null then t.date_offset end as unscheduled_date_offset
             from child c join batchwarden.job_parent p on p.job_name = c.job_name
             left join batchwarden.job parent on parent.job_name = p.parent_name
             left join batchwarden.timing t on t.job_name = p.parent_name
             left join batchwarden.run oldest on oldest.run_id = {}
             left join batchwarden.run newest on newest.run_id = {}
             order by p.job_name, p.parent_name",
            success("asc"),
            success("desc")
        )))
        .await
    }

    /// Returns the job scopes where a request or a parent's result waits, each with the time of the first.
    /// Those that came before the run in progress started are a backlog, and are left out.
    pub(crate) async fn list_waiting_job_scopes(&self) -> Result<Vec<(String, String, Timestamp)>> {
        self.fetch(sql!(
            "select job_name, scope, min(since) from (
                 select job_name, scope, created_at as since from batchwarden.request where kind <> 'backfill'
                 union all
                 select job_name, scope, coalesce(not_before, news_at) from batchwarden.handoff) waiting
             where since < batchwarden.now() and not exists (
                 select 1 from batchwarden.run r where r.job_name = waiting.job_name and r.status = 'RUNNING'
                   and r.scope = waiting.scope and r.started_at > waiting.since)
             group by job_name, scope"
        ))
        .await
    }

    /// Returns the job scopes with no run in progress where a request or a parent's result waits.
    /// Results that wait for another parent, or are of a host that lacks the job, are left out.
    pub(crate) async fn list_unclaimed_work(&self) -> Result<Vec<UnclaimedWork>> {
        let latest_result = format_result_clauses("w.job_name", "w.scope");
        let query = format!(include_str!("unclaimed_work.sql"), latest_result = latest_result);
        self.search_by_index(sql!(query)).await
    }

    pub(crate) async fn get_last_dead_task_time(&self, queue: &str) -> Result<Option<Timestamp>> {
        self.fetch_optional(sql!(
            "select died_at from batchwarden.task_dead where queue = $1 order by died_at desc limit 1",
            queue
        ))
        .await
    }

    pub(crate) async fn unattended(&self) -> Result<Vec<JobWithoutScheduler>> {
        let names: HashSet<String> = self.list_unattended_jobs().await?.into_iter().collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut served: Vec<JobWithoutScheduler> = self
            .fetch(sql!(
                "select job_name, origin, (select max(seen_at) from batchwarden.scheduler s where s.origin = t.origin) as seen_at
                 from batchwarden.timing t where origin is not null"
            ))
            .await?;
        served.retain(|job| names.contains(&job.job_name));
        Ok(served)
    }
}
