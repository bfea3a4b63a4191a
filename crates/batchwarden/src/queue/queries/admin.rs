//! Queries on a queue's settings, dead tasks and counters.

use std::time::Duration;

use jiff::Timestamp;

use super::{REGISTER_QUEUE, json};
use crate::Result;
use crate::db::{Param, Statement, Store, sql};

/// The maximum number of dead tasks moved in one transaction.
const DEAD_BATCH_SIZE: usize = 2000;

impl Store {
    pub(crate) async fn set_paused(&self, queue: &str, paused: bool) -> Result<()> {
        self.write(build_setting_upsert(queue, "paused", paused)).await.map(drop)
    }

    pub(crate) async fn set_max_running(&self, queue: &str, limit: Option<u32>) -> Result<()> {
        self.write(build_setting_upsert(queue, "max_running", limit)).await.map(drop)
    }

    /// Deletes a queue's settings and counters.
    pub(crate) async fn unregister_queue(&self, queue: &str) -> Result<()> {
        let build_delete =
            |table| sql!(format!("delete from batchwarden.{table} where queue = $1"), queue);
        self.execute_transaction(vec![build_delete("queue"), build_delete("queue_count")])
            .await
            .map(drop)
    }

    /// Returns the first `DEAD_BATCH_SIZE` ids of tasks marked dead at or before `until`.
    pub(crate) async fn list_dead_ids(&self, queue: &str, until: Timestamp) -> Result<Vec<i64>> {
        let query = "select task_id from batchwarden.task_dead where queue = $1 and died_at <= $2
             order by died_at, task_id limit $3";
        self.fetch(sql!(query, queue, until, DEAD_BATCH_SIZE)).await
    }

    pub(crate) async fn count_dead_since(&self, queue: &str, since: Timestamp) -> Result<u64> {
        let query = "select count(*) from batchwarden.task_dead
             where queue = $1 and died_at >= $2 and died_at <= batchwarden.now()";
        self.fetch_one::<i64>(sql!(query, queue, since)).await.map(i64::unsigned_abs)
    }

    /// Requeues the dead tasks among `ids` with their attempt counts reset. Returns their count.
    pub(crate) async fn requeue_dead(&self, queue: &str, ids: &[i64]) -> Result<u64> {
        self.remove_dead(queue, ids, |from_clause| {
            vec![format!(
                "insert into batchwarden.task
                     (task_id, run_at, size, lane, priority, max_attempts, has_extra, queue, payload)
                 select task_id, batchwarden.now(), size, -priority, priority, max_attempts, true,
                        queue, payload
                 {from_clause}"
            )]
        })
        .await
    }

    pub(crate) async fn delete_dead(&self, queue: &str, ids: &[i64]) -> Result<u64> {
        self.remove_dead(queue, ids, |from_clause| {
            let ids =
                self.dialect().format_membership_test(&format!("select task_id {from_clause}"));
            let build_delete =
                |table| format!("delete from batchwarden.{table} where task_id {ids}");
            vec![build_delete("task_extra"), build_delete("task_error")]
        })
        .await
    }

    /// Locks the dead tasks among `ids`, runs the statements that `build_statements` returns for
    /// their `from` clause, and deletes them.
    async fn remove_dead(
        &self,
        queue: &str,
        ids: &[i64],
        build_statements: impl FnOnce(&str) -> Vec<String>,
    ) -> Result<u64> {
        // `queue || ''` forces the planner to use the index on `task_id`.
        let filter =
            format!("task_id {} and queue || '' = $1", self.dialect().build_id_filter("$2"));
        let from_clause = format!("from batchwarden.task_dead where {filter}");
        let mut texts =
            vec![format!("update batchwarden.task_dead set size = size where {filter}")];
        texts.extend(build_statements(&from_clause));
        texts.push(format!("delete {from_clause}"));
        let ids = json(ids);
        self.yield_write_lock().await;
        let statements = texts.into_iter().map(|text| sql!(text, queue, ids)).collect();
        Ok(self.execute_transaction_by_index(statements).await?[0].changed)
    }

    /// Adds to a queue's counters and deletes those older than `retention`. Registers the queue
    /// again if it was purged while a worker was running.
    pub(crate) async fn record_task_counts(
        &self,
        queue: &str,
        (done, failed): (u64, u64),
        retention: Duration,
    ) -> Result<()> {
        let add = "insert into batchwarden.queue_count (queue, counted_at, done, failed)
             values ($1, batchwarden.now(), $2, $3)";
        let prune = "delete from batchwarden.queue_count
             where queue = $1 and counted_at < batchwarden.plus(batchwarden.now(), -$2)";
        let (add, prune) = (sql!(add, queue, done, failed), sql!(prune, queue, retention));
        self.execute_transaction(vec![sql!(REGISTER_QUEUE, queue), add, prune]).await.map(drop)
    }
}

fn build_setting_upsert(queue: &str, column: &str, value: impl Param) -> Statement {
    let upsert = format!(
        "insert into batchwarden.queue (queue, {column}) values ($1, $2)
         on conflict (queue) do update set {column} = $2"
    );
    sql!(upsert, queue, value)
}
