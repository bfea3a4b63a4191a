//! Workers. One future claims batches, runs their handlers and schedules outcome writes (`engine`).
//! The background services are separate tasks (`shared`), so a blocking handler cannot stall them.

mod attempt;
mod counters;
mod engine;
mod in_flight;
mod lease;
mod prefetch;
mod pruner;
mod recovery;
mod results;
mod search;
mod shared;

use std::marker::PhantomData;
use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

pub(super) use lease::Lease;

use super::{Queue, Task};
use crate::{BoxError, Error, Result, duration, retry::Backoff};

pub(super) const DEFAULT_LEASE: Duration = Duration::from_secs(20);

/// Calls a handler for each task of a queue. Nothing happens until it is [run](Self::run).
///
/// Handlers run concurrently inside the future that `run` returns, so they may borrow and need not
/// be `Send`. Give heavy or blocking work to `tokio::task::spawn_blocking`.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker<T, H> {
    queue: Queue,
    handler: H,
    settings: Settings,
    payload: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    concurrency: usize,
    lease: Duration,
    timeout: Option<Duration>,
    backoff: Backoff,
    until_empty: bool,
}

/// A worker's final counts and stop reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The number of completed tasks.
    pub done: u64,
    /// Attempts that failed, whether or not another followed.
    pub failed: u64,
    /// Tasks that the worker marked dead.
    pub dead: u64,
    /// The reason that the worker stopped.
    #[serde(skip)]
    pub stop_reason: StopReason,
}

/// Why a worker stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The future given to [`Worker::run_until`] completed. Tasks may be left.
    #[default]
    Requested,
    /// [`Worker::until_empty`] found the queue empty.
    Empty,
    /// [`Worker::until_empty`] found the queue paused, with tasks left.
    Paused,
}

impl Queue {
    /// A worker that calls a clone of `handler` for each task. Borrow what is costly to clone.
    ///
    /// An error or a panic fails only that attempt. A handler may also return
    /// [`give_up`](super::give_up) or [`later`](super::later). A task whose payload does not
    /// deserialize as `T` is marked dead.
    pub fn worker<T, H>(&self, handler: H) -> Worker<T, H>
    where
        T: DeserializeOwned,
        H: AsyncFnOnce(Task<T>) -> Result<(), BoxError> + Clone,
    {
        let settings = Settings {
            concurrency: 16,
            lease: DEFAULT_LEASE,
            timeout: None,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_mins(5)),
            until_empty: false,
        };
        Worker { queue: self.clone(), handler, settings, payload: PhantomData }
    }
}

impl<T, H> Worker<T, H>
where
    T: DeserializeOwned,
    H: AsyncFnOnce(Task<T>) -> Result<(), BoxError> + Clone,
{
    /// Sets the maximum number of concurrent handlers. The default is 16.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.settings.concurrency = handlers;
        self
    }

    /// Sets how long after the last renewal this worker's tasks are reassigned. The default is 20
    /// s. The lease is renewed while a task runs, so it does not limit the task's duration.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Drops a handler that has run for this long, which fails its attempt. A
    /// [`SqlHandler`](super::SqlHandler)'s wait for a connection or the write lock is not counted.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Sets the retry delay of a failed task. The default is 1 s, doubling up to 5 minutes.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.settings.backoff = backoff;
        self
    }

    /// Stops once no task is ready, running on any worker, or requeued for a retry or by
    /// [`later`](super::later). It does not wait for other delayed tasks or for a paused queue:
    /// [`Summary::stop_reason`] distinguishes a paused queue from an empty one.
    pub fn until_empty(mut self) -> Self {
        self.settings.until_empty = true;
        self
    }

    /// Processes tasks, retrying through any store outage after startup.
    ///
    /// Dropping the future is like a crash: its tasks are requeued when their lease expires.
    pub async fn run(self) -> Result<Summary> {
        self.run_until(std::future::pending()).await
    }

    /// Processes tasks until `stop` completes, then finishes started tasks and releases the rest.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<Summary> {
        let Settings { concurrency, lease, .. } = self.settings;
        if !(1..=1_000_000).contains(&concurrency) {
            let message = format!("`concurrency` must be between 1 and 1000000, got {concurrency}");
            return Err(Error::invalid(message));
        }
        if !(Duration::from_secs(1)..=duration::MAX).contains(&lease) {
            let message = format!("`lease` must be between 1s and 36500d, got {lease:?}");
            return Err(Error::invalid(message));
        }
        if self.settings.timeout == Some(Duration::ZERO) {
            return Err(Error::invalid("`timeout` must be greater than 0, got 0s"));
        }
        engine::run(self.queue, self.settings, self.handler, stop).await
    }
}
