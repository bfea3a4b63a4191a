//! Reading queues and tasks, at a cost that does not grow with the backlog.

use jiff::Timestamp;
use serde::Deserialize;

use super::json;
use crate::Result;
use crate::db::{Store, sql};
use crate::queue::{AttemptError, QueueInfo, TaskInfo};

const COUNTED: i64 = QueueInfo::COUNTED;

#[derive(Deserialize)]
struct QueueStats {
    now: Timestamp,
    first_due: Option<Timestamp>,
    ready: i64,
    delayed: i64,
    running: i64,
    dead: i64,
    /// The number of tasks in expired leases, which await recovery.
    abandoned: i64,
    abandoned_at: Option<Timestamp>,
    paused: bool,
    max_running: Option<u32>,
    done_last_minute: i64,
    failed_last_minute: i64,
    done_last_hour: i64,
}

impl Store {
    pub(crate) async fn queue_names(&self) -> Result<Vec<String>> {
        let key = |name| self.dialect().format_queue_key(name);
        let (current_key, previous_key) = (key("t.queue"), key("seen.queue"));
        // A skip scan over the index. It runs backwards, since dead index entries of claimed rows
        // accumulate at the start of each queue.
        let query = format!(
            "with recursive seen (queue) as (
                 select (select t.queue from batchwarden.task t order by {current_key} desc limit 1)
                 union all
                 select (select t.queue from batchwarden.task t
                         where {current_key} < {previous_key} order by {current_key} desc limit 1)
                 from seen where seen.queue is not null)
             select queue from seen where queue is not null
             union select queue from batchwarden.task_lease
             union select queue from batchwarden.queue order by 1"
        );
        self.fetch_by_index(sql!(query)).await?.rows()
    }

    pub(crate) async fn get_queue_info(&self, queue: &str) -> Result<QueueInfo> {
        let dialect = self.dialect();
        let tasks = format!("from batchwarden.task t where {}", dialect.build_queue_filter());
        let count = |rows: String| format!("(select count(*) from (select 1 {rows} limit $2) c)");
        let due = |operator| {
            count(format!(
                "from lanes cross join batchwarden.task t
                 where {} and t.lane = lanes.lane and t.run_at {operator} batchwarden.now()",
                dialect.build_queue_filter()
            ))
        };
        let build_recent_sum = |column, seconds| {
            format!(
                "(select cast(coalesce(sum({column}), 0) as bigint) from batchwarden.queue_count
                  where queue = $1 and counted_at > batchwarden.plus(batchwarden.now(), -{seconds}))"
            )
        };
        let query = format!(
            "with recursive lanes (lane) as (
                 select (select t.lane {tasks} order by t.lane limit 1)
                 union all
                 select (select t.lane {tasks} and t.lane > lanes.lane order by t.lane limit 1)
                 from lanes where lanes.lane is not null)
             select batchwarden.now() as now,
                 (select min((select t.run_at {tasks} and t.lane = lanes.lane order by t.run_at limit 1))
                  from lanes) as first_due,
                 {} as ready, {} as delayed, {} as dead,
                 (select cast(coalesce(sum(running), 0) as bigint) from batchwarden.task_lease
                  where queue = $1 and expires_at >= batchwarden.now()) as running,
                 (select cast(coalesce(sum(running), 0) as bigint) from batchwarden.task_lease
                  where queue = $1 and expires_at < batchwarden.now()) as abandoned,
                 (select min(expires_at) from batchwarden.task_lease
                  where queue = $1 and expires_at < batchwarden.now()) as abandoned_at,
                 exists (select 1 from batchwarden.queue where queue = $1 and paused) as paused,
                 (select max_running from batchwarden.queue where queue = $1) as max_running,
                 {} as done_last_minute, {} as failed_last_minute, {} as done_last_hour",
            due("<="),
            due(">"),
            count("from batchwarden.task_dead where queue = $1".to_owned()),
            build_recent_sum("done", 60),
            build_recent_sum("failed", 60),
            build_recent_sum("done", 3600),
        );
        let reply = self.fetch_by_index(sql!(query, queue, COUNTED + 1)).await?;
        let mut stats: QueueStats = reply.first()?.expect("a query with no `from` has one row");
        let estimated = stats.ready.max(stats.delayed).max(stats.dead) > COUNTED;
        if stats.ready.max(stats.delayed) > COUNTED {
            let (ready, delayed): (i64, i64) =
                self.fetch_one(sql!(dialect.format_count_estimate(), queue)).await?;
            for (count, estimate) in [(&mut stats.ready, ready), (&mut stats.delayed, delayed)] {
                if *count > COUNTED {
                    *count = estimate.max(*count);
                }
            }
        }
        let first_due = stats.first_due.into_iter().chain(stats.abandoned_at).min();
        let age = first_due.map(|due| stats.now.duration_since(due).as_secs_f64());
        Ok(QueueInfo {
            queue: queue.to_owned(),
            depth: stats.ready + stats.abandoned,
            oldest_age_sec: age.filter(|age| *age >= 0.0),
            running: stats.running,
            delayed: stats.delayed,
            dead: stats.dead,
            estimated,
            paused: stats.paused,
            limit: stats.max_running,
            done_last_minute: stats.done_last_minute,
            failed_last_minute: stats.failed_last_minute,
            done_last_hour: stats.done_last_hour,
        })
    }

    /// Lists up to `limit` tasks, newest first, from the running ones and the tail of the queue.
    pub(crate) async fn list_live_tasks(&self, queue: &str, limit: usize) -> Result<Vec<TaskInfo>> {
        let dialect = self.dialect();
        let columns = "t.task_id, t.priority, t.attempts, t.max_attempts, t.run_at, t.payload";
        let tasks = format!(
            "select * from (
                 select {columns}, 'running' as state, t.worker from {}
                 where t.queue = $1 and o.fate is null limit $2) running
             union all select * from (
                 select {columns},
                        case when t.run_at > batchwarden.now() then 'delayed' else 'ready' end,
                        cast(null as text)
                 from batchwarden.task t where {}
                 order by t.lane desc, t.run_at desc, t.task_id desc limit $2) waiting",
            dialect.build_outcome_join(),
            dialect.build_queue_filter()
        );
        self.list_tasks(queue, limit, &tasks, "t.run_at, t.worker", "t.task_id desc").await
    }

    pub(crate) async fn list_dead_tasks(&self, queue: &str, limit: usize) -> Result<Vec<TaskInfo>> {
        let tasks = "select d.*, 'dead' as state from batchwarden.task_dead d where queue = $1
             order by died_at desc, task_id desc limit $2";
        self.list_tasks(queue, limit, tasks, "t.died_at", "t.died_at desc, t.task_id desc").await
    }

    async fn list_tasks(
        &self,
        queue: &str,
        limit: usize,
        tasks: &str,
        extra_columns: &str,
        order: &str,
    ) -> Result<Vec<TaskInfo>> {
        let key = "e.task_id = t.task_id";
        let join = self.dialect().format_lookup_join("batchwarden.task_extra", "e", key);
        let query = format!(
            "select t.task_id, t.state, t.priority, t.attempts, t.max_attempts, {extra_columns},
                    e.unique_key, coalesce(t.payload, e.payload, 'null') as payload
             from ({tasks}) t {join} order by {order} limit $2"
        );
        let mut tasks: Vec<TaskInfo> =
            self.fetch_by_index(sql!(query, queue, limit)).await?.rows()?;
        let ids: Vec<i64> = tasks.iter().map(|task| task.task_id).collect();
        let errors = format!(
            "select task_id, attempt, failed_at, error from batchwarden.task_error
             where task_id {} order by task_id, failed_at, attempt",
            self.dialect().build_id_filter("$1")
        );
        let errors: Vec<(i64, u32, Timestamp, String)> =
            self.fetch(sql!(errors, json(&ids))).await?;
        for task in &mut tasks {
            let task_errors = &errors[errors.partition_point(|error| error.0 < task.task_id)..];
            let task_errors =
                task_errors.iter().take_while(|error| error.0 == task.task_id).cloned();
            task.errors = task_errors
                .map(|(_, attempt, failed_at, error)| AttemptError { attempt, failed_at, error })
                .collect();
        }
        Ok(tasks)
    }
}
