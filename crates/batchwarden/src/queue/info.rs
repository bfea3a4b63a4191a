//! Read-only queries on queues and tasks.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Queue;
use crate::Result;

/// The state of one queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The queue name.
    pub queue: String,
    /// The number of ready, unclaimed tasks.
    pub depth: i64,
    /// Seconds since the oldest ready task became ready.
    pub oldest_age_sec: Option<f64>,
    /// The number of claimed tasks.
    pub running: i64,
    /// The number of tasks scheduled for later, including retries.
    pub delayed: i64,
    /// The number of dead tasks.
    pub dead: i64,
    /// Whether a count exceeds 100,000, which makes `depth` and `delayed` estimates and caps `dead`.
    pub estimated: bool,
    /// Whether claiming is paused.
    pub paused: bool,
    /// The maximum number of concurrent tasks across all hosts.
    pub limit: Option<u32>,
    /// Tasks done in the last minute. Workers report every few seconds.
    pub done_last_minute: i64,
    /// Attempts that failed in the last minute.
    pub failed_last_minute: i64,
    /// Tasks done in the last hour.
    pub done_last_hour: i64,
}

impl QueueInfo {
    /// The maximum count that is exact.
    pub const COUNTED: i64 = 100_000;
}

/// The state of a task. Completed tasks are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// Scheduled for later, or waiting for a retry.
    Delayed,
    /// Available to be claimed.
    Ready,
    /// Claimed by a worker.
    Running,
    /// Failed with no attempts remaining.
    Dead,
}

/// One stored task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskInfo {
    /// The task id.
    pub task_id: i64,
    /// The current state.
    pub state: TaskState,
    /// Tasks with a higher priority are claimed first.
    pub priority: i32,
    /// The number of failed attempts.
    pub attempts: u32,
    /// The maximum number of attempts.
    pub max_attempts: u32,
    /// When the task became or becomes ready. `None` if it is dead.
    pub run_at: Option<Timestamp>,
    /// When the task was marked dead.
    pub died_at: Option<Timestamp>,
    /// The worker that claimed it: host, process id and a random suffix.
    pub worker: Option<String>,
    /// The task's unique key.
    pub unique_key: Option<String>,
    /// The enqueued JSON value.
    #[serde(deserialize_with = "deserialize_raw_json")]
    pub payload: Box<RawValue>,
    /// The error of each failed attempt, oldest first.
    #[serde(default)]
    pub errors: Vec<AttemptError>,
}

/// The error of one failed attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AttemptError {
    /// The 1-based attempt number, reset by a requeue.
    pub attempt: u32,
    /// When the failure was recorded.
    pub failed_at: Timestamp,
    /// The error message, truncated to 4 KB.
    pub error: String,
}

fn deserialize_raw_json<'de, D: Deserializer<'de>>(input: D) -> Result<Box<RawValue>, D::Error> {
    RawValue::from_string(String::deserialize(input)?).map_err(serde::de::Error::custom)
}

impl crate::db::Store {
    pub(crate) async fn list_queues(&self) -> Result<Vec<QueueInfo>> {
        let mut queues = Vec::new();
        for name in self.queue_names().await? {
            queues.push(self.get_queue_info(&name).await?);
        }
        Ok(queues)
    }
}

impl Queue {
    /// Returns the queue's counts and settings.
    pub async fn info(&self) -> Result<QueueInfo> {
        self.store()?.get_queue_info(self.name()).await
    }

    /// Whether any task is ready, running or requeued for a retry, even in a paused queue.
    pub async fn has_unfinished_tasks(&self) -> Result<bool> {
        Ok(self.store()?.get_backlog(self.name()).await?.has_tasks)
    }

    /// Counts the tasks marked dead at or after `since`, by the store's clock.
    pub async fn count_dead_since(&self, since: Timestamp) -> Result<u64> {
        self.store()?.count_dead_since(self.name(), since).await
    }

    /// Lists up to `limit` running or waiting tasks, newest first.
    pub async fn tasks(&self, limit: usize) -> Result<Vec<TaskInfo>> {
        self.store()?.list_live_tasks(self.name(), limit).await
    }

    /// Lists the `limit` most recent dead tasks, newest first.
    pub async fn dead_tasks(&self, limit: usize) -> Result<Vec<TaskInfo>> {
        self.store()?.list_dead_tasks(self.name(), limit).await
    }
}
