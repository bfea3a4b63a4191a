//! Storing when jobs run, and retiring them.

use jiff::Timestamp;
use serde::Deserialize;

use super::slots::CursorSkip;
use crate::Result;
use crate::db::{Statement, Store, sql};
use crate::run::queries::{jobs, triggers::update_host_cursors};
use crate::run::{Definition, Source};

#[derive(Deserialize)]
pub(crate) struct StoredJob {
    pub(crate) job_name: String,
    pub(crate) source: Source,
    pub(crate) tz: Option<String>,
    pub(crate) enabled: bool,
    pub(crate) retired: bool,
    pub(crate) next_run_at: Option<Timestamp>,
    pub(crate) origin: Option<String>,
    pub(crate) slots_digest: Option<String>,
    pub(crate) digest: Option<String>,
    pub(crate) deadline: Option<String>,
    pub(crate) has_host_cursor: bool,
    pub(crate) host_cursor: Option<Timestamp>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Timing {
    pub(crate) origin: Option<String>,
    pub(crate) rule: Option<String>,
    pub(crate) per_host: bool,
    pub(crate) date_offset: String,
    pub(crate) slots_digest: String,
    pub(crate) digest: String,
}

/// The changes to one job's rows, in the order in which they are applied.
#[derive(Default)]
pub(crate) struct JobUpdate<'a> {
    pub(crate) job: &'a str,
    pub(crate) definition: Option<&'a Definition>,
    /// The overdue slots of the old timing.
    pub(crate) skips: Vec<CursorSkip>,
    /// The new timing and its first slot, to which the cursors move if the slots have changed.
    pub(crate) timing: Option<(Timing, Option<Timestamp>)>,
    /// The new deadline, which may be none.
    pub(crate) deadline: Option<Option<String>>,
    /// The new parents. The job's handoffs are then evaluated again.
    pub(crate) parents: Option<&'a [String]>,
    /// Inserts a cursor for this host at this slot, unless one exists.
    pub(crate) host_cursor: Option<Option<Timestamp>>,
}

const STORED_JOBS_QUERY: &str = "\
    select j.job_name, j.source, j.tz, j.enabled, j.retired_at is not null as retired, j.next_run_at,
           t.origin, t.slots_digest, t.digest, t.deadline,
           c.host is not null as has_host_cursor, c.next_run_at as host_cursor
    from batchwarden.job j
    left join batchwarden.timing t on t.job_name = j.job_name
    left join batchwarden.host_cursor c on c.job_name = j.job_name and c.host = $1";

impl Store {
    pub(crate) async fn list_stored_jobs(&self, host: &str) -> Result<Vec<StoredJob>> {
        self.fetch(sql!(STORED_JOBS_QUERY, host)).await
    }

    pub(crate) async fn get_stored_job(&self, host: &str, job: &str) -> Result<Option<StoredJob>> {
        self.fetch_optional(sql!(format!("{STORED_JOBS_QUERY} where j.job_name = $2"), host, job))
            .await
    }

    pub(crate) async fn get_timing(&self, job: &str) -> Result<Option<Timing>> {
        let query = "select origin, rule, per_host, date_offset, slots_digest, digest
            from batchwarden.timing where job_name = $1";
        self.fetch_optional(sql!(query, job)).await
    }

    pub(crate) async fn list_host_cursors(&self, job: &str) -> Result<Vec<(String, Timestamp)>> {
        let query = "select host, next_run_at from batchwarden.host_cursor
            where job_name = $1 and next_run_at is not null order by host";
        self.fetch(sql!(query, job)).await
    }

    pub(crate) async fn list_origins_in_use(&self) -> Result<Vec<String>> {
        let query =
            "select distinct origin from batchwarden.timing join batchwarden.job using (job_name)
            where enabled and origin is not null order by origin";
        self.fetch(sql!(query)).await
    }

    pub(crate) async fn list_parents(&self, job: &str) -> Result<Vec<String>> {
        let query = "select parent_name from batchwarden.job_parent where job_name = $1 order by 1";
        self.fetch(sql!(query, job)).await
    }

    pub(crate) async fn list_children(&self, job: &str) -> Result<Vec<String>> {
        let query = "select job_name from batchwarden.job_parent where parent_name = $1 order by 1";
        self.fetch(sql!(query, job)).await
    }

    /// Applies the `updates` of `host` in one transaction.
    pub(crate) async fn update_jobs(&self, host: &str, updates: &[JobUpdate<'_>]) -> Result<()> {
        let mut statements = Vec::new();
        for update @ JobUpdate { job, .. } in updates {
            statements.extend(update.definition.map(|definition| jobs::define(job, definition)));
            statements.extend(update.skips.iter().flat_map(|skip| skip.build_statements(host)));
            if let Some((timing, first)) = &update.timing {
                statements.extend(set_timing(job, timing, *first));
            }
            let set_deadline = "update batchwarden.timing set deadline = $2 where job_name = $1";
            statements.extend(update.deadline.iter().map(|time| sql!(set_deadline, job, time)));
            if let Some(parents) = update.parents {
                statements.extend(set_parents(job, parents));
            }
            if let Some(first) = update.host_cursor {
                let insert = "insert into batchwarden.host_cursor values ($1, $2, $3) on conflict do nothing";
                statements.extend(update_host_cursors(job, sql!(insert, job, host, first)));
            }
        }
        self.write_all(statements).await
    }

    pub(crate) async fn retire_job(&self, job: &str) -> Result<()> {
        self.write_all(build_retire_statements(job, Retire::Always)).await
    }

    /// Deletes the cursors of `host` for `jobs`, and retires those that no job set has.
    pub(crate) async fn retire_unlisted_jobs(&self, host: &str, jobs: &[String]) -> Result<()> {
        let statements = jobs.iter().flat_map(|job| {
            [remove_host(job, host), build_retire_statements(job, Retire::UnlessListed)]
        });
        self.write_all(statements.flatten().collect()).await
    }

    /// Returns false if `host` had no cursor for the per-host job `job`.
    pub(crate) async fn delete_host_cursor(&self, job: &str, host: &str) -> Result<bool> {
        Ok(self.execute_transaction(remove_host(job, host)).await?[1].changed > 0)
    }
}

fn set_timing(job: &str, timing: &Timing, first: Option<Timestamp>) -> Vec<Statement> {
    let Timing { origin, rule, per_host, date_offset, slots_digest, digest } = timing;
    let reset_cursor = |table| {
        let update = format!(
            "update batchwarden.{table} set next_run_at = $2 where job_name = $1
             and not exists (select 1 from batchwarden.timing where job_name = $1 and slots_digest = $3)"
        );
        sql!(update, job, first, slots_digest)
    };
    vec![
        reset_cursor("job"),
        match per_host {
            true => reset_cursor("host_cursor"),
            false => sql!("delete from batchwarden.host_cursor where job_name = $1", job),
        },
        sql!(
            "insert into batchwarden.timing (job_name, origin, rule, per_host, date_offset, slots_digest, digest)
             values ($1, $2, $3, $4, $5, $6, $7)
             on conflict (job_name) do update set origin = $2, rule = $3, per_host = $4, date_offset = $5,
                 slots_digest = $6, digest = $7",
            job, origin, rule, per_host, date_offset, slots_digest, digest
        ),
    ]
}

fn set_parents(job: &str, parents: &[String]) -> Vec<Statement> {
    let insert = "insert into batchwarden.job_parent values ($1, $2) on conflict do nothing";
    let mut statements = vec![sql!("delete from batchwarden.job_parent where job_name = $1", job)];
    statements.extend(parents.iter().map(|parent| sql!(insert, job, parent)));
    let reset_handoffs = [
        "delete from batchwarden.handoff where job_name = $1
         and parent_name not in (select parent_name from batchwarden.job_parent where job_name = $1)",
        "update batchwarden.handoff set not_before = null where job_name = $1",
    ];
    statements.extend(reset_handoffs.map(|text| sql!(text, job)));
    statements
}

fn remove_host(job: &str, host: &str) -> Vec<Statement> {
    let delete = "delete from batchwarden.host_cursor where job_name = $1 and host = $2";
    update_host_cursors(job, sql!(delete, job, host))
}

#[derive(PartialEq)]
enum Retire {
    Always,
    UnlessListed,
}

/// Statements that retire a job. They keep its history and delete every row that could start it.
fn build_retire_statements(job: &str, when: Retire) -> Vec<Statement> {
    let retire_sql = "update batchwarden.job set retired_at = coalesce(retired_at, batchwarden.now()),
            next_run_at = null, updated_at = batchwarden.now()
        where job_name = $1 and ($2 or not exists (select 1 from batchwarden.listing where job_name = $1))";
    let build_delete = |table| {
        let delete = format!(
            "delete from batchwarden.{table} where job_name = $1
             and exists (select 1 from batchwarden.job where job_name = $1 and retired_at is not null)"
        );
        sql!(delete, job)
    };
    std::iter::once(sql!(retire_sql, job, when == Retire::Always))
        .chain(
            ["host_cursor", "timing", "job_parent", "handoff", "request", "job_wait"]
                .map(build_delete),
        )
        .collect()
}
