//! How tasks are stored, and the SQL for them that both stores share.
//!
//! A waiting task is a row of `task`. A claim moves a batch of those rows into one row of
//! `task_lease`, so renewing a batch, or finishing a fully successful one, touches one row. Any
//! other outcome is first written to `task_outcome`, where the first writer wins.

mod admin;
mod dialect;
mod inspect;
mod lease;
mod settle;

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use lease::AbandonedTask;
pub(crate) use settle::{Disposition, LeaseResults, Outcome};

use crate::db::{Store, dispatch_backend, sql};
use crate::runtime::constants::PAYLOAD_SEPARATOR;
use crate::{Error, ErrorKind, Result};

/// Separates concatenated payloads. It cannot occur in JSON.
pub(crate) const SEPARATOR: char = PAYLOAD_SEPARATOR as char;

/// The lane of tasks suspected of crashing their workers. It sorts before every priority.
pub(crate) const SUSPECT_LANE: i64 = -2000;

/// The maximum total payload size of a claim, unless it has only one task.
pub(crate) const MAX_BATCH_BYTES: usize = 8 << 20;

const REGISTER_QUEUE: &str =
    "insert into batchwarden.queue (queue) values ($1) on conflict do nothing";

#[derive(Clone, Debug)]
pub(crate) struct EnqueueOptions {
    pub(crate) queue: String,
    /// The base time for `delay`. Defaults to the store's current time.
    pub(crate) run_at: Option<Timestamp>,
    pub(crate) delay: Duration,
    pub(crate) priority: i32,
    pub(crate) max_attempts: u32,
    pub(crate) unique_key: Option<String>,
}

/// The identity of a worker as a lease holder.
#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) queue: String,
    pub(crate) name: String,
    pub(crate) id: i64,
    pub(crate) lease: Duration,
    /// Canceled when the worker must start no more tasks. That ends its waits for the write lock.
    pub(crate) stopping: CancellationToken,
}

impl Holder {
    /// The id is random, as a restarted worker may have the same host and pid.
    pub(crate) fn new(queue: &str, host: &str, lease: Duration) -> Self {
        let id = fastrand::i64(0..);
        let name = format!("{host}:{}:{:08x}", std::process::id(), id as u32);
        Self { queue: queue.to_owned(), name, id, lease, stopping: CancellationToken::new() }
    }
}

/// A position in a queue's claim order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) lane: i64,
    pub(crate) run_at: Option<Timestamp>,
    pub(crate) task_id: i64,
}

impl Position {
    pub(crate) const START: Self = Self { lane: SUSPECT_LANE, run_at: None, task_id: 0 };
    pub(crate) const AFTER_SUSPECTS: Self = Self { lane: SUSPECT_LANE + 1, ..Self::START };
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ClaimParams {
    pub(crate) after: Position,
    pub(crate) limit: usize,
    /// The number of free handler slots. Caps the claim if the queue has a concurrency limit.
    pub(crate) free: usize,
    /// Ignores delays, pause and concurrency limit, and may skip reading payloads.
    pub(crate) include_all: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Claim {
    pub(crate) batch: Option<Batch>,
    /// Whether the queue has a concurrency limit.
    pub(crate) limited: bool,
    /// Seconds until the earliest delayed task that the claim skipped is due.
    pub(crate) due_in: Option<f64>,
}

/// The tasks of one lease, all from one lane and in its order.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) lease_id: i64,
    pub(crate) tasks: Vec<ClaimedTask>,
    pub(crate) payloads: String,
    pub(crate) has_extra: bool,
    pub(crate) last: Position,
}

#[derive(Debug)]
pub(crate) struct ClaimedTask {
    pub(crate) id: i64,
    /// The number of attempts already used.
    pub(crate) attempts: u32,
    pub(crate) max_attempts: u32,
    /// The task's byte range in `Batch::payloads`.
    pub(crate) payload: Range<usize>,
}

/// Identifies a worker's claim on a task.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClaimToken {
    pub(crate) lease_id: i64,
    pub(crate) holder: i64,
    pub(crate) task_id: i64,
}

impl ClaimToken {
    /// Returns the error for completing a task that was reassigned or already completed.
    pub(crate) fn build_lease_lost_error(self) -> Error {
        let message = format!("task {} is no longer claimed by this worker", self.task_id);
        Error::new(ErrorKind::LockLost, message).with_hint("roll the transaction back")
    }
}

impl Store {
    /// Adds all `chunks` atomically. Returns the last id, or `None` if the unique key is in use.
    pub(crate) async fn add_tasks(
        &self,
        options: &EnqueueOptions,
        chunks: impl Iterator<Item = Result<String>>,
    ) -> Result<Option<i64>> {
        dispatch_backend!(self, store => store.add_tasks(options, chunks).await)
    }

    pub(crate) async fn claim(&self, holder: &Holder, claim_params: ClaimParams) -> Result<Claim> {
        dispatch_backend!(self, store => store.claim(holder, claim_params).await)
    }

    /// Calls `wake` when tasks may have been added to `queue`, until it is dropped. It may skip
    /// the call while `is_idle` is false.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) async fn watch_queue(
        &self,
        queue: &str,
        is_idle: watch::Receiver<bool>,
        wake: impl Fn() + Clone + Send + 'static,
    ) {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => store.watch_queue(queue, wake).await,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.watch_queue(queue, is_idle, wake).await,
        }
    }

    /// Wakes an idle worker after a change other than an enqueue. PostgreSQL relies on polling.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub(crate) fn wake_worker(&self, queue: &str) {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => {}
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.wake_worker(queue),
        }
    }

    /// Returns the maximum interval between an idle worker's polls.
    pub(crate) fn get_poll_interval(&self) -> Duration {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => self.dialect().get_min_poll_interval(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.get_poll_interval(),
        }
    }

    /// Yields SQLite's write lock to other writers when due. Call it before each bulk batch.
    pub(crate) async fn yield_write_lock(&self) {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => {}
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.yield_write_lock().await,
        }
    }

    /// Inserts the queue's row, so that it is listed even when empty.
    pub(crate) async fn register_queue(&self, queue: &str) -> Result<()> {
        self.write(sql!(REGISTER_QUEUE, queue)).await.map(drop)
    }
}

pub(super) fn json(value: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("numbers and strings serialize as JSON")
}
