//! Queries that find due slots and advance cursors.

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use super::waits::WAIT_EXPIRY;
use super::{IN_PROGRESS, JobScope, LISTED, SchedulerId, TIMING};
use crate::Result;
use crate::db::{Statement, Store, sql};
use crate::run::queries::triggers::advance_cursor;
use crate::run::{Status, generate_uuid};

#[derive(Deserialize)]
pub(crate) struct PendingWork {
    pub(crate) now: Timestamp,
    pub(crate) slots: bool,
    /// Whether any slot is due within two seconds.
    pub(crate) slots_soon: bool,
    pub(crate) requests: bool,
    pub(crate) handoffs: bool,
}

/// A job whose cursor is not in the future.
#[derive(Deserialize)]
pub(crate) struct DueJob {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) next_run_at: Timestamp,
    pub(crate) rule: String,
    pub(crate) enabled: bool,
    pub(crate) has_parents: bool,
    pub(crate) running: bool,
    /// When the run in progress began, unless a request or a parent caused it.
    pub(crate) running_since: Option<Timestamp>,
    /// The slot that waits for a condition or a permit, or did until just now.
    pub(crate) waiting_slot: Option<Timestamp>,
}

pub(crate) struct SkippedSlots {
    pub(crate) slot: Timestamp,
    pub(crate) slots: u64,
    /// The last slot, if `slots` is greater than 1.
    pub(crate) last: Option<Timestamp>,
    pub(crate) date: Date,
    pub(crate) key: Option<String>,
    pub(crate) status: Status,
    pub(crate) reason: String,
}

/// Records `rows` and moves a job scope's cursor to `to`, if the cursor is still at `from`.
pub(crate) struct CursorSkip {
    pub(crate) job: String,
    pub(crate) scope: String,
    pub(crate) rows: Vec<SkippedSlots>,
    pub(crate) from: Timestamp,
    pub(crate) to: Option<Timestamp>,
}

impl Store {
    /// Applies `skips` in one transaction. `host` is recorded in their rows.
    pub(crate) async fn skip_slots(&self, host: &str, skips: &[CursorSkip]) -> Result<()> {
        self.write_all(skips.iter().flat_map(|skip| skip.build_statements(host)).collect()).await
    }

    pub(crate) async fn poll_pending_work(&self, host: &str) -> Result<PendingWork> {
        let query = "select batchwarden.now() as now,
                   coalesce((select min(next_run_at) from batchwarden.job) <= batchwarden.now(), false) as slots,
                   coalesce((select min(next_run_at) from batchwarden.job where next_run_at > batchwarden.now())
                       <= batchwarden.plus(batchwarden.now(), 2), false) as slots_soon,
                   exists (select 1 from batchwarden.request where scope in ('', $1)) as requests,
                   exists (select 1 from batchwarden.handoff where scope in ('', $1)
                           and (not_before is null or not_before <= batchwarden.now())) as handoffs";
        self.fetch_one(sql!(query, host)).await
    }

    pub(crate) async fn list_jobs_due_soon(&self, limit: usize) -> Result<Vec<String>> {
        let query = "select job_name from batchwarden.job
            where next_run_at > batchwarden.now() and next_run_at <= batchwarden.plus(batchwarden.now(), 2)
              and enabled order by next_run_at limit $1";
        self.fetch(sql!(query, limit)).await
    }

    /// The slots from `first` to `through` that have a row, in order.
    pub(crate) async fn list_used_slots(
        &self,
        job_scope: JobScope<'_>,
        first: Timestamp,
        through: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        let query = "select scheduled_at from batchwarden.run
            where job_name = $1 and scope = $2 and scheduled_at between $3 and $4 and not forced
            order by scheduled_at";
        self.fetch(sql!(query, job_scope.job, job_scope.scope, first, through)).await
    }

    pub(crate) async fn prefetch_connections(&self, jobs: usize) -> Result<()> {
        match (self, jobs) {
            #[cfg(feature = "postgres")]
            (Self::Postgres(store), 1..) => store.prefetch_connections(jobs).await,
            _ => Ok(()),
        }
    }

    /// SQL condition on the job `j`. A SQL caller that changes a job locks its row until it commits.
    /// That job is left for a later poll, since waiting for the row would block all other jobs.
    pub(super) fn get_unlocked_condition(&self) -> &'static str {
        let postgres = "(j.source <> 'sql' or exists (
            select 1 from batchwarden.job h where h.job_name = j.job_name for share skip locked))";
        self.dialect().choose(postgres, "true")
    }

    /// Sorted by name, so that concurrent schedulers lock rows in the same order.
    pub(crate) async fn list_due_jobs(
        &self,
        id: SchedulerId<'_>,
        now: Timestamp,
    ) -> Result<Vec<DueJob>> {
        let is_unlocked = self.get_unlocked_condition();
        let query = format!(
            "select x.job_name, x.scope, x.next_run_at, x.enabled, (select t.rule {TIMING}) as rule,
                    exists (select 1 from batchwarden.job_parent p where p.job_name = x.job_name) as has_parents,
                    exists (select 1 {IN_PROGRESS}) as running,
                    (select max(r.started_at) {IN_PROGRESS} and r.cause is null) as running_since,
                    (select w.slot from batchwarden.job_wait w
                     where w.job_name = x.job_name and w.scope = x.scope and w.seen_at > $4) as waiting_slot
             from (select job_name, '' as scope, next_run_at, enabled
                   from batchwarden.job j where next_run_at <= $3 and {is_unlocked}
                   union all
                   select c.job_name, c.host, c.next_run_at, j.enabled
                   from batchwarden.host_cursor c join batchwarden.job j on j.job_name = c.job_name
                   where c.host = $1 and c.next_run_at <= $3) x
             where {LISTED} and (select t.rule {TIMING}) is not null"
        );
        let mut jobs: Vec<DueJob> =
            self.fetch(sql!(query, id.host, id.origin, now, now - WAIT_EXPIRY)).await?;
        jobs.sort_unstable_by(|a, b| a.job_name.cmp(&b.job_name));
        Ok(jobs)
    }
}

/// The cursor's table, and a condition that selects its row for job `$1` and scope `$2`.
pub(super) fn locate_cursor(job_scope: JobScope<'_>) -> (&'static str, &'static str) {
    match job_scope.scope {
        "" => ("batchwarden.job", "job_name = $1"),
        _ => ("batchwarden.host_cursor", "job_name = $1 and host = $2"),
    }
}

impl CursorSkip {
    pub(super) fn build_statements(&self, host: &str) -> Vec<Statement> {
        let Self { job, scope, rows, from, to } = self;
        let job_scope = JobScope { job, scope };
        let (table, row) = locate_cursor(job_scope);
        let insert = format!(
            "insert into batchwarden.run (job_name, scope, scheduled_at, slots, target_date, target_key,
                 status, error_message, correlation_id, host, last_slot_at, started_at, ended_at)
             select $1, $2, $4, $5, $6, $7, $8, $9, $10, $11, $12, batchwarden.now(), batchwarden.now()
             from {table} where {row} and next_run_at = $3 on conflict do nothing"
        );
        let inserts = rows.iter().map(|row| {
            let SkippedSlots { slot, slots, last, date, key, status, reason } = row;
            let (text, status, id) = (insert.clone(), status.as_str(), generate_uuid());
            sql!(text, job, scope, from, slot, slots, date, key, status, reason, id, host, last)
        });
        inserts.chain(advance_cursor(job_scope, *from, *to)).collect()
    }
}
