//! Stored checkpoints.
//!
//! A checkpoint belongs to a run, and moves to the next run for the same scope, date, key and
//! parameters. It is obsolete once such a run has succeeded or been resolved, however that was
//! recorded. The job's next run deletes it, so the end of a run needs no further statement.

use crate::Result;
use crate::db::{Statement, Store, sql};

/// SQL condition: the runs `saved` and `other` are for the same work. Two slots of one date
/// are different work, unless they have the same key.
const IS_SAME_WORK: &str = "\
    other.job_name = saved.job_name and other.scope = saved.scope and other.target_date = saved.target_date
    and coalesce(other.target_key, '') = coalesce(saved.target_key, '')
    and coalesce(other.params, '') = coalesce(saved.params, '')
    and (saved.target_key is not null or coalesce(other.scheduled_at = saved.scheduled_at, true))";

/// Returns the statement that replaces the checkpoint of a running run.
pub(crate) fn build_checkpoint_upsert(run_id: i64, value: &str) -> Statement {
    sql!(
        "insert into batchwarden.checkpoint (run_id, job_name, value)
         select run_id, job_name, $2 from batchwarden.run where run_id = $1 and status = 'RUNNING'
         on conflict (run_id) do update set value = excluded.value",
        run_id,
        value.as_bytes().to_vec()
    )
}

fn select_checkpoint(run_id: i64) -> Statement {
    sql!("select value from batchwarden.checkpoint where run_id = $1", run_id)
}

impl Store {
    pub(crate) async fn get_checkpoint(&self, run_id: i64) -> Result<Option<String>> {
        let value: Option<Vec<u8>> = self.fetch_optional(select_checkpoint(run_id)).await?;
        Ok(value.map(String::from_utf8_lossy_owned))
    }

    /// Moves the checkpoint of an earlier run to `run_id` and returns it, or deletes it if
    /// `should_discard`. It is idempotent.
    pub(crate) async fn inherit_checkpoint(
        &self,
        run_id: i64,
        job: &str,
        should_discard: bool,
    ) -> Result<Option<String>> {
        let delete_obsolete = format!(
            "delete from batchwarden.checkpoint where run_id in (
                 select saved.run_id from batchwarden.checkpoint c join batchwarden.run saved on saved.run_id = c.run_id
                 where c.job_name = $1 and saved.status <> 'RUNNING' and exists (
                     select 1 from batchwarden.run other where {IS_SAME_WORK} and other.run_id >= saved.run_id
                       and (other.status = 'SUCCESS' or other.resolved_at is not null)))"
        );
        let candidates = format!(
            "from batchwarden.checkpoint c join batchwarden.run saved on saved.run_id = c.run_id
             join batchwarden.run other on other.run_id = $2 and {IS_SAME_WORK}
             where c.job_name = $1 and c.run_id <= $2 and (saved.status <> 'RUNNING' or c.run_id = $2)"
        );
        let change = match should_discard {
            true => format!(
                "delete from batchwarden.checkpoint where run_id in (select c.run_id {candidates})"
            ),
            false => format!(
                "update batchwarden.checkpoint set run_id = $2 where run_id = (select max(c.run_id) {candidates})"
            ),
        };
        let statements =
            vec![sql!(delete_obsolete, job), sql!(change, job, run_id), select_checkpoint(run_id)];
        let reply = self.execute_transaction(statements).await?.pop().unwrap_or_default();
        Ok(reply.first::<Vec<u8>>()?.map(String::from_utf8_lossy_owned))
    }
}
