//! The scheduler-supplied options of a run.

use std::sync::Arc;

use jiff::{Timestamp, civil::Date};
use tokio_util::sync::CancellationToken;

use super::{Params, WorkerPool};
use crate::lock::Semaphore;

#[derive(Clone, Debug, Default)]
pub(crate) struct TriggerContext {
    /// The request, or the parent runs, that triggered this run. Like a slot, a cause has one run.
    pub(crate) cause: Option<String>,
    pub(crate) params: Params,
    pub(crate) busy_lock_policy: BusyLockPolicy,
    /// The store's time, from a caller that has stored the job and just found it enabled. The run
    /// then reads nothing before it takes the lock, and leaves definition and pruning to the caller.
    pub(crate) preflight_time: Option<Timestamp>,
    /// Applied in the transaction that records the start, or the skip.
    pub(crate) updates: Vec<TriggerUpdate>,
    /// The run needs one of its permits. If none is free, the run is refused and not recorded.
    pub(crate) semaphore: Option<Semaphore>,
    pub(crate) worker_pool: Option<Arc<WorkerPool>>,
    /// Canceled when the scheduler starts no more jobs. It ends a wait for a connection.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) scheduler_stop: CancellationToken,
}

/// A change that consumes what triggered a run. It has no effect unless the run is in the history.
/// `AdvanceCursor` moves the job's cursor past the slot `from`.
#[derive(Clone, Debug)]
pub(crate) enum TriggerUpdate {
    AdvanceCursor { from: Timestamp, to: Option<Timestamp> },
    DeleteHandoff(HandoffVersion),
    DeleteRequest { request_id: i64 },
}

/// One parent's result for a date, as the scheduler read it. A newer result changes `updated_at`.
#[derive(Clone, Debug)]
pub(crate) struct HandoffVersion {
    pub(crate) date: Date,
    pub(crate) parent_name: String,
    pub(crate) updated_at: Timestamp,
}

/// When a busy lock does not consume the slot or cause, because the caller will retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum BusyLockPolicy {
    #[default]
    Never,
    /// When the lock is held by another run of the job.
    WhenRunning,
    Always,
}
