//! The elapsed time of an attempt, which excludes its waits for the store's resources.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sync::lock_mutex;

/// The shortest interval at which a paused stopwatch is compared with its timeout.
const PAUSED_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A stopwatch that can be paused. Clones share it.
#[derive(Clone)]
pub(crate) struct Stopwatch(Arc<Mutex<State>>);

struct State {
    /// The time counted before `running_since`.
    accumulated: Duration,
    /// `None` while it is paused.
    running_since: Option<Instant>,
}

pub(crate) struct PauseGuard(Stopwatch);

impl Drop for PauseGuard {
    fn drop(&mut self) {
        lock_mutex(&self.0.0).running_since.get_or_insert_with(Instant::now);
    }
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        let state = State { accumulated: Duration::ZERO, running_since: Some(Instant::now()) };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn elapsed(&self) -> Duration {
        let state = lock_mutex(&self.0);
        state.accumulated + state.running_since.map_or_default(|since| since.elapsed())
    }

    /// Stops counting until the returned guard is dropped.
    pub(crate) fn pause(&self) -> PauseGuard {
        let mut state = lock_mutex(&self.0);
        let running_since = state.running_since.take();
        state.accumulated += running_since.map_or_default(|since| since.elapsed());
        PauseGuard(self.clone())
    }

    pub(crate) async fn wait_until_elapsed(&self, timeout: Duration) {
        while let Some(remaining) = timeout.checked_sub(self.elapsed()) {
            let is_paused = lock_mutex(&self.0).running_since.is_none();
            let delay = if is_paused { remaining.max(PAUSED_POLL_INTERVAL) } else { remaining };
            tokio::time::sleep(delay).await;
        }
    }
}
