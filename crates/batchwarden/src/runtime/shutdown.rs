//! Two-stage shutdown, and the shutdown state of the process.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio_util::sync::CancellationToken;

pub(crate) struct Shutdown {
    /// Canceled when no more work may start.
    pub(crate) finish: CancellationToken,
    /// Canceled when work in progress must stop too. It also cancels `finish`.
    pub(crate) interrupt: CancellationToken,
}

impl Shutdown {
    pub(crate) fn new(interrupt: CancellationToken) -> Self {
        Self { finish: interrupt.child_token(), interrupt }
    }
}

pub(crate) static IS_SHUTTING_DOWN: AtomicBool = AtomicBool::new(false);

static ACTIVE_RUN_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Marks this process as shutting down, for example after SIGTERM. This is irreversible.
///
/// From then on, a write to a SQLite store fails once another process has held the write lock for
/// 3 s, where it would otherwise wait. A run keeps trying to record its end while any other run
/// of this process is still working, and otherwise becomes LOST unless a guardian records it.
pub fn begin_shutdown() {
    IS_SHUTTING_DOWN.store(true, Ordering::Relaxed);
}

/// Exists while a run's work is in progress, which a graceful shutdown always waits for.
pub(crate) struct ActiveRun(());

impl ActiveRun {
    pub(crate) fn register() -> Self {
        ACTIVE_RUN_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    pub(crate) fn is_any_active() -> bool {
        ACTIVE_RUN_COUNT.load(Ordering::Relaxed) > 0
    }
}

impl Drop for ActiveRun {
    fn drop(&mut self) {
        ACTIVE_RUN_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}
