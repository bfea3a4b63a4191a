//! Run requests and manual resolution of runs.

use std::collections::{HashMap, HashSet};

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use super::{IN_PROGRESS, JobScope, LISTED, SchedulerId};
use crate::Result;
use crate::db::{Statement, Store, sql};
use crate::run::Params;
use crate::run::params::{decode_params, encode_params};
use crate::run::queries::runs::mark_key_done;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Kind {
    #[default]
    Trigger,
    Rerun,
    Backfill,
}

/// A row of `request`. Unset fields default to the job's settings.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Request {
    pub(crate) request_id: i64,
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) kind: Kind,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) target_date: Option<Date>,
    pub(crate) target_key: Option<String>,
    pub(crate) correlation_id: Option<String>,
    pub(crate) forced: bool,
    /// True if the run discards the checkpoint, and otherwise unset.
    pub(crate) from_start: Option<bool>,
    pub(crate) created_at: Timestamp,
    #[serde(deserialize_with = "decode_params")]
    pub(crate) params: Params,
}

/// Equal for two requests of one job that ask for the same run.
type RequestIdentity = (Kind, Option<Timestamp>, Option<Date>, [bool; 2], [Option<String>; 4]);

impl Request {
    pub(crate) fn get_identity(&self) -> RequestIdentity {
        let labels = [
            Some(self.scope.clone()),
            self.target_key.clone(),
            self.correlation_id.clone(),
            encode_params(&self.params),
        ];
        (
            self.kind,
            self.scheduled_at,
            self.target_date,
            [self.forced, self.from_start.is_some()],
            labels,
        )
    }

    pub(crate) fn format_cause(&self) -> String {
        format!("{} {}", <&str>::from(self.kind), self.request_id)
    }
}

/// A run that has succeeded, has been resolved or is in progress.
#[derive(Deserialize)]
pub(crate) struct CoveringRun {
    pub(crate) run_id: i64,
    pub(crate) target_date: Date,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) is_running: bool,
}

/// The id of the oldest of `requests` with each identity. `requests` must be in order of id.
pub(crate) fn index_by_identity(requests: &[Request]) -> HashMap<RequestIdentity, i64> {
    requests.iter().rev().map(|request| (request.get_identity(), request.request_id)).collect()
}

/// The `from` clause that yields a [`Request`], as the row `x`.
const FROM_REQUESTS: &str =
    "from batchwarden.request x left join batchwarden.request_params using (request_id)
     left join batchwarden.request_from_start using (request_id)";

fn select_requests(job: &str) -> Statement {
    sql!(format!("select * {FROM_REQUESTS} where job_name = $1 order by request_id"), job)
}

impl Store {
    pub(crate) async fn list_requests(&self, job: &str) -> Result<Vec<Request>> {
        self.fetch(select_requests(job)).await
    }

    /// Stores `requests`, fills in their ids and returns how many were added. One that a concurrent
    /// call has added since `last_seen_id` gets the id of that call's request instead.
    pub(crate) async fn add_requests(
        &self,
        job: &str,
        requests: &mut [&mut Request],
        last_seen_id: i64,
    ) -> Result<usize> {
        let insert = |r: &Request| {
            sql!(
                "insert into batchwarden.request (job_name, scope, kind, scheduled_at, target_date, target_key,
                     correlation_id, forced, created_at)
                 values ($1, $2, $3, $4, $5, $6, $7, $8, batchwarden.now()) returning request_id",
                r.job_name, r.scope, <&str>::from(r.kind), r.scheduled_at, r.target_date, r.target_key,
                r.correlation_id, r.forced
            )
        };
        // The row lock serializes callers, so that each sees the requests of those before it.
        let mut statements =
            vec![sql!("update batchwarden.timing set digest = digest where job_name = $1", job)];
        let insert_params = "insert into batchwarden.request_params (request_id, params)
            select max(request_id), $2 from batchwarden.request where job_name = $1";
        let insert_from_start = "insert into batchwarden.request_from_start (request_id)
            select max(request_id) from batchwarden.request where job_name = $1";
        let mut insert_indexes = Vec::new();
        for request in requests.iter() {
            insert_indexes.push(statements.len());
            statements.push(insert(request));
            statements.extend(request.from_start.map(|_| sql!(insert_from_start, job)));
            statements
                .extend(encode_params(&request.params).map(|json| sql!(insert_params, job, json)));
        }
        statements.push(select_requests(job));
        statements.push(sql!(
            format!("delete from batchwarden.request where job_name = $1 and request_id > $2 and request_id not in (
                 select min(request_id) {FROM_REQUESTS} where job_name = $1
                 group by params, from_start, scope, kind, scheduled_at, target_date, target_key, correlation_id, forced)
             returning request_id"),
            job, last_seen_id
        ));
        let mut replies = self.execute_transaction(statements).await?;
        let duplicate_ids = HashSet::<i64>::from_iter(replies.pop().unwrap_or_default().rows()?);
        let pending_requests: Vec<Request> = replies.pop().unwrap_or_default().rows()?;
        let oldest_ids = index_by_identity(&pending_requests);
        let mut added_count = 0;
        for (request, index) in requests.iter_mut().zip(insert_indexes) {
            request.request_id = std::mem::take(&mut replies[index]).decode_one()?;
            match oldest_ids.get(&request.get_identity()) {
                Some(id) if duplicate_ids.contains(&request.request_id) => request.request_id = *id,
                _ => added_count += 1,
            }
        }
        Ok(added_count)
    }

    /// The first request of each of the scheduler's jobs that is not running. A backfill comes last.
    pub(crate) async fn list_next_requests(&self, id: SchedulerId<'_>) -> Result<Vec<Request>> {
        let query = format!(
            "select * {FROM_REQUESTS} where request_id in (
                 select coalesce(min(request_id) filter (where kind <> 'backfill'), min(request_id))
                 from batchwarden.request where scope in ('', $1) group by job_name)
             and {LISTED} and not exists (select 1 {IN_PROGRESS})"
        );
        self.fetch(sql!(query, id.host, id.origin)).await
    }

    pub(crate) async fn count_requests(&self, job: &str) -> Result<usize> {
        self.fetch_one(sql!("select count(*) from batchwarden.request where job_name = $1", job))
            .await
    }

    pub(crate) async fn withdraw_requests(&self, job: &str) -> Result<u64> {
        let delete = sql!("delete from batchwarden.request where job_name = $1", job);
        Ok(self.write(delete).await?.changed)
    }

    /// Returns whether `request` is still pending, and the id of its run, if any.
    pub(crate) async fn get_request_state(&self, request: &Request) -> Result<(bool, Option<i64>)> {
        self.fetch_one(sql!(
            "select exists (select 1 from batchwarden.request where request_id = $1),
                    (select run_id from batchwarden.run where job_name = $2 and scope = $3 and cause = $4)",
            request.request_id, request.job_name, request.scope, request.format_cause()
        ))
        .await
    }

    /// The runs with business dates from `from` to `to` that a backfill need not repeat.
    pub(crate) async fn list_covering_runs(
        &self,
        job_scope: JobScope<'_>,
        from: Date,
        to: Date,
    ) -> Result<Vec<CoveringRun>> {
        let query = "select run_id, target_date, scheduled_at, status = 'RUNNING' as is_running from batchwarden.run
            where job_name = $1 and scope = $2 and target_date between $3 and $4
              and (status in ('SUCCESS', 'RUNNING') or resolved_at is not null)";
        self.fetch(sql!(query, job_scope.job, job_scope.scope, from, to)).await
    }

    pub(crate) async fn get_run_scope(&self, run_id: i64) -> Result<String> {
        self.fetch_one(sql!("select scope from batchwarden.run where run_id = $1", run_id)).await
    }

    pub(crate) async fn resolve_run(&self, run_id: i64, note: &str) -> Result<()> {
        let resolve = sql!(
            "update batchwarden.run set resolved_at = coalesce(resolved_at, batchwarden.now()), resolved_note = $2
             where run_id = $1 and status not in ('RUNNING', 'SUCCESS')",
            run_id, note
        );
        self.execute_transaction(vec![resolve, mark_key_done(run_id)]).await.map(drop)
    }
}
