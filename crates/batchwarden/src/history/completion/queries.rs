//! The runs that an assessment reads, and the flag `closed`.

use serde::Serialize;
use serde_json::json;

use super::{BusyCalls, DateQuery, JobScope, OpenRunCounts, RunFact};
use crate::Result;
use crate::db::{Store, sql};

/// The columns of a [`RunFact`] that every rule needs, and the rest, of a run `r`.
pub(crate) const BRIEF_COLUMNS: &str = "\
    run_id, job_name, scope, status, attempt, started_at, ended_at, phase, rows_processed, \
    rows_total, error_code, substr(error_message, 1, 500) as error_message, resolved_at";
pub(crate) const COMPLETION_COLUMNS: &str = "\
    scheduled_at, last_slot_at, slots, target_date, target_key, cause, host, pid, stop_requested_at, forced, \
    last_beat_at, not closed as is_open, (select k.run_id from batchwarden.done_key k \
        where k.job_name = r.job_name and k.scope = r.scope and k.target_key = r.target_key) as key_done_by";

/// Must match the predicates of the indexes `batchwarden_run_open` and `batchwarden_run_done`.
const IS_OPEN: &str = "status not in ('RUNNING', 'SUCCESS') and not closed";
const IS_DONE: &str = "(status = 'SUCCESS' or resolved_at is not null)";

/// The number of runs that one transaction closes.
const CLOSE_BATCH_SIZE: usize = 5000;

/// The job scope of `item`, whose value is a JSON array that starts with a job and a scope.
const ITEM_JOB_SCOPE: &str = "job_name = (item.value ->> 0) and scope = (item.value ->> 1)";

impl Store {
    /// Returns the runs whose ids `id_query` selects from the JSON array `items`.
    async fn select_runs<T: Serialize>(&self, id_query: &str, items: &[T]) -> Result<Vec<RunFact>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let query = format!(
            "select {BRIEF_COLUMNS}, {COMPLETION_COLUMNS} from batchwarden.run r where run_id in ({id_query})"
        );
        self.search_by_index(sql!(query, json!(items).to_string())).await
    }

    pub(crate) async fn count_open_runs(
        &self,
        job_name: Option<&str>,
    ) -> Result<Vec<(JobScope, OpenRunCounts)>> {
        let condition = if job_name.is_some() { "job_name = $1" } else { "$1 is null" };
        let query = format!(
            "select job_name, scope, count(*), count(resolved_at), max(run_id) from batchwarden.run
             where {condition} and {IS_OPEN} group by job_name, scope"
        );
        let to_entry = |(job_name, scope, run_count, resolved_count, max_run_id)| {
            ((job_name, scope), OpenRunCounts { run_count, resolved_count, max_run_id })
        };
        Ok(self.search_by_index(sql!(query, job_name)).await?.into_iter().map(to_entry).collect())
    }

    pub(crate) async fn list_busy_calls(&self, job_name: Option<&str>) -> Result<Vec<BusyCalls>> {
        let query =
            "select job_name, scope, target_date, target_key, host, first_call_at, last_call_at
             from batchwarden.busy_call where $1 is null or job_name = $1 order by target_date";
        self.fetch(sql!(query, job_name)).await
    }

    pub(crate) async fn list_open_runs(&self, job_scopes: &[&JobScope]) -> Result<Vec<RunFact>> {
        let items = self.dialect().format_items();
        let ids = format!(
            "select run_id from {items} cross join batchwarden.run where {ITEM_JOB_SCOPE} and {IS_OPEN}"
        );
        self.select_runs(&ids, job_scopes).await
    }

    pub(crate) async fn list_runs_by_id(&self, run_ids: &[i64]) -> Result<Vec<RunFact>> {
        let items = self.dialect().format_items();
        let ids = format!("select cast(item.value ->> 0 as bigint) from {items}");
        self.select_runs(&ids, &Vec::from_iter(run_ids.iter().map(|id| [id]))).await
    }

    /// Returns, for each query, up to three successful or resolved runs of its job scope: the latest for
    /// its date, the first for its date, slot and key after its run, and one with the highest date.
    pub(crate) async fn list_done_runs(&self, queries: &[DateQuery<'_>]) -> Result<Vec<RunFact>> {
        let items = self.dialect().format_items();
        let done =
            format!("select run_id from batchwarden.run where {ITEM_JOB_SCOPE} and {IS_DONE}");
        let date = self.dialect().choose("cast(item.value ->> 2 as date)", "(item.value ->> 2)");
        let on_date = self.dialect().format_ordered_equality("target_date", date);
        let ids = format!(
            "select ({done} and {on_date} order by target_date desc, run_id desc limit 1) from {items}
             union all
             select ({done} and target_date is not null order by target_date desc, run_id desc limit 1) from {items}
             union all
             select ({done} and {on_date} and run_id > earlier.run_id
                       and coalesce(scheduled_at >= earlier.scheduled_at, true)
                       and coalesce(target_key = earlier.target_key, true)
                     order by target_date, run_id limit 1)
             from {items} cross join batchwarden.run earlier where earlier.run_id = cast(item.value ->> 3 as bigint)"
        );
        self.select_runs(&ids, queries).await
    }

    /// Sets `closed` on `run_ids`, which are newest first, and deletes `calls` unless they have continued.
    /// Calls are deleted first, since a closed run is excluded from later assessments.
    pub(crate) async fn close_runs(&self, run_ids: &[i64], calls: &[BusyCalls]) -> Result<()> {
        let delete = "delete from batchwarden.busy_call
                 where job_name = $1 and scope = $2 and target_date = $3 and last_call_at = $4";
        for BusyCalls { job_name, scope, target_date, last_call_at, .. } in calls {
            self.write(sql!(delete, job_name, scope, target_date, last_call_at)).await?;
        }
        let update = format!(
            "update batchwarden.run set closed = true where run_id in (
                 select run_id from batchwarden.run where status <> 'RUNNING'
                   and run_id in (select cast(item.value ->> 0 as bigint) from {}) {})",
            self.dialect().format_items(),
            // Processes that close the same runs at once could deadlock if they waited.
            self.dialect().choose("for no key update skip locked", "")
        );
        for batch in run_ids.rchunks(CLOSE_BATCH_SIZE) {
            let items = Vec::from_iter(batch.iter().map(|id| [id]));
            self.write(sql!(update.clone(), json!(items).to_string())).await?;
        }
        Ok(())
    }
}
