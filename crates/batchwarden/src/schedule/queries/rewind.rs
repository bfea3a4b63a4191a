//! Moves cursors back, and deletes the rows that a fast clock recorded for future slots.

use jiff::Timestamp;
use serde::Deserialize;

use super::{JobScope, LISTED, SchedulerId, TIMING, slots::locate_cursor};
use crate::Result;
use crate::db::{Store, sql};
use crate::run::queries::triggers::update_host_cursors;
use crate::schedule::due::GapSummary;

#[derive(Deserialize)]
pub(crate) struct Cursor {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) next_run_at: Option<Timestamp>,
    pub(crate) rule: String,
    /// False while another transaction is changing the job.
    pub(crate) is_unlocked: bool,
}

pub(crate) struct Rewind<'a> {
    pub(crate) job_scope: JobScope<'a>,
    pub(crate) from: Option<Timestamp>,
    pub(crate) to: Timestamp,
    /// The deadline for the update: from this time on, the cursor's position may be valid.
    pub(crate) before: Timestamp,
    /// The remainder of a long gap that extended past the cursor's new position.
    pub(crate) shortened: Option<GapSummary>,
}

/// SQL condition: this row of job `$1` and scope `$2` records future slots as missed or skipped.
const PREMATURE: &str = "job_name = $1 and scope = $2 and not forced and cause is null
    and status in ('MISSED', 'SKIPPED') and (started_at > batchwarden.now() or last_slot_at > batchwarden.now()
                                             or scheduled_at > batchwarden.plus(batchwarden.now(), 5.0))";

impl Store {
    /// Whether any run or job has a timestamp in the future.
    pub(crate) async fn has_future_dates(&self) -> Result<bool> {
        let query = "select exists (select 1 from batchwarden.job where updated_at > batchwarden.now())
                or coalesce((select max(started_at) from batchwarden.run) > batchwarden.now(), false)";
        self.fetch_one(sql!(query)).await
    }

    /// The scheduler's cursors, ordered by rule. A SQL job without one is not yet planned.
    pub(crate) async fn list_scheduler_cursors(&self, id: SchedulerId<'_>) -> Result<Vec<Cursor>> {
        let query = format!(
            "select x.*, (select t.rule {TIMING}) as rule
             from (select job_name, '' as scope, next_run_at, {} as is_unlocked from batchwarden.job j
                   where next_run_at is not null or source <> 'sql'
                   union all
                   select job_name, host, next_run_at, true from batchwarden.host_cursor where host = $1) x
             where {LISTED} and (select t.rule {TIMING}) is not null order by rule",
            self.get_unlocked_condition()
        );
        self.fetch(sql!(query, id.host, id.origin)).await
    }

    /// The first slot of the premature gap that begins before `slot` and contains it.
    pub(crate) async fn find_premature_gap(
        &self,
        job_scope: JobScope<'_>,
        slot: Timestamp,
    ) -> Result<Option<Timestamp>> {
        let query = format!(
            "select scheduled_at from batchwarden.run
             where {PREMATURE} and last_slot_at >= $3 and scheduled_at = (
                 select max(scheduled_at) from batchwarden.run
                 where job_name = $1 and scope = $2 and scheduled_at < $3 and not forced)"
        );
        self.fetch_optional(sql!(query, job_scope.job, job_scope.scope, slot)).await
    }

    /// Returns false if the cursor was moved concurrently.
    pub(crate) async fn rewind(&self, rewind: Rewind<'_>) -> Result<bool> {
        let Rewind { job_scope, from, to, before, shortened } = rewind;
        let JobScope { job, scope } = job_scope;
        let (table, row) = locate_cursor(job_scope);
        let rewind_sql = format!(
            "update {table} set next_run_at = $3
             where {row} and next_run_at is not distinct from $4 and batchwarden.now() < $5"
        );
        let mut statements =
            update_host_cursors(job, sql!(rewind_sql, job, scope, to, from, before));
        let moved_condition =
            format!("exists (select 1 from {table} where {row} and next_run_at = $3)");
        let delete_premature = format!(
            "delete from batchwarden.run where {PREMATURE} and scheduled_at >= $3 and {moved_condition}"
        );
        statements.push(sql!(delete_premature, job, scope, to));
        // A backfill or a rerun shared its slot with a row that is now deleted.
        let clear_forced_sql = format!(
            "update batchwarden.run set forced = false where {moved_condition} and run_id in (
                 select min(run_id) from batchwarden.run where job_name = $1 and scope = $2 and scheduled_at >= $3
                 group by scheduled_at having count(*) filter (where not forced) = 0)"
        );
        statements.push(sql!(clear_forced_sql, job, scope, to));
        statements.extend(shortened.map(|GapSummary { first, last, slots, reason }| {
            let truncate_gap_sql = format!(
                "update batchwarden.run set last_slot_at = $5, slots = $6, error_message = $7,
                     started_at = batchwarden.now(), ended_at = batchwarden.now()
                 where {PREMATURE} and scheduled_at = $4 and {moved_condition}"
            );
            sql!(truncate_gap_sql, job, scope, to, first, last, slots, reason)
        }));
        Ok(self.execute_transaction(statements).await?[1].changed > 0)
    }
}
