//! The handle through which work accesses its run.

use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, future::pending, time::Duration};

use jiff::{Timestamp, civil::Date};
use tokio::sync::{Notify, watch};

use super::queries::updates::PastAttempt;
use super::{Job, Params, Plan, recorder::PendingUpdates};
use crate::internal::format_duration;
use crate::runtime::{stopwatch::Stopwatch, sync::lock_mutex};

/// The reason for a stop signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The attempt has run for its whole timeout.
    TimedOut(Duration),
    /// The caller canceled the run, as a signal does.
    Canceled,
    /// A user ran `batchwarden stop`.
    Requested,
    /// The lock was lost. Stop immediately: another run may start.
    LockLost,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut(limit) => write!(f, "timed out after {}", format_duration(*limit)),
            Self::Canceled => f.write_str("canceled"),
            Self::Requested => f.write_str("stopped on request"),
            Self::LockLost => f.write_str("the lock was lost, as its lease could not be renewed"),
        }
    }
}

/// One attempt of a run: its metadata, progress reporting and stop signal. Clones are cheap.
#[derive(Clone)]
pub struct Run {
    pub(super) shared: Arc<Shared>,
    attempt: u32,
    /// This attempt's elapsed time, and its timeout.
    clock: Option<(Stopwatch, Duration)>,
}

pub(super) struct Shared {
    plan: Plan,
    id: i64,
    fence: i64,
    retries: u32,
    kill_after: Duration,
    halt: watch::Sender<Option<Stop>>,
    pending_updates: Mutex<PendingUpdates>,
    /// Wakes the recorder.
    pub(super) update_available: Notify,
    /// The ordinal of the last beat written to the store.
    pub(super) beats_written: watch::Sender<i64>,
}

impl Run {
    pub(super) fn new(job: &Job, plan: Plan, id: i64, fence: i64) -> Self {
        let shared = Shared {
            plan,
            id,
            fence,
            retries: job.settings.retries,
            kill_after: job.settings.kill_after,
            halt: watch::Sender::new(job.cancel.is_cancelled().then_some(Stop::Canceled)),
            pending_updates: Mutex::new(PendingUpdates::new(job.settings.max_output)),
            update_available: Notify::new(),
            beats_written: watch::Sender::new(0),
        };
        Self { shared: Arc::new(shared), attempt: 1, clock: None }
    }

    /// The run's id.
    pub fn id(&self) -> i64 {
        self.shared.id
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        self.shared.plan.name.as_str()
    }

    /// The 1-based attempt number.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the job's settings allow no attempt after this one.
    pub fn is_last_attempt(&self) -> bool {
        self.attempt > self.shared.retries
    }

    /// The slot that the run is assigned to.
    pub fn slot(&self) -> Option<Timestamp> {
        self.shared.plan.slot
    }

    /// The business date.
    pub fn date(&self) -> Date {
        self.shared.plan.date
    }

    /// The key, with `{date}` substituted.
    pub fn key(&self) -> Option<&str> {
        self.shared.plan.key.as_deref()
    }

    /// The values of the job's parameters and matrix keys.
    pub fn params(&self) -> &Params {
        &self.shared.plan.trigger_context.params
    }

    /// The fencing token, which increases with each exclusive grant of the job's lock. Send it with
    /// writes to other systems, so that they can reject a stale run.
    pub fn fence(&self) -> i64 {
        self.shared.fence
    }

    /// The id shared by related runs.
    pub fn correlation_id(&self) -> &str {
        &self.shared.plan.correlation_id
    }

    /// Returns the run's metadata as name/value pairs. The names are the suffixes of a command's
    /// environment variables and of SQL settings. A value that does not apply is empty.
    pub fn get_variables(&self) -> [(&'static str, String); 9] {
        [
            ("job", self.job().to_owned()),
            ("run_id", self.id().to_string()),
            ("attempt", self.attempt.to_string()),
            ("slot", self.slot().map_or_default(|slot| slot.to_string())),
            ("date", self.date().to_string()),
            ("key", self.key().unwrap_or_default().to_owned()),
            ("fence", self.fence().to_string()),
            ("correlation_id", self.correlation_id().to_owned()),
            ("checkpoint", self.checkpoint().unwrap_or_default()),
        ]
    }

    /// Adds to the run's output, which is stored up to [`max_output`](field@super::Settings::max_output).
    pub fn log(&self, bytes: impl AsRef<[u8]>) {
        self.pending_updates().log(bytes.as_ref());
        self.notify_if_log_due();
    }

    /// Sets the number of rows processed, without a beat.
    pub fn set_rows(&self, rows: i64) {
        self.pending_updates().rows = Some(rows);
    }

    /// The last number of rows that was reported.
    pub fn rows(&self) -> Option<i64> {
        self.pending_updates().rows
    }

    /// Returns the reason for the stop signal, if there is one.
    pub fn stop_reason(&self) -> Option<Stop> {
        let overdue =
            self.clock.as_ref().filter(|(stopwatch, limit)| stopwatch.elapsed() >= *limit);
        self.get_halt_reason().or(overdue.map(|(_, limit)| Stop::TimedOut(*limit)))
    }

    /// Completes when the work must stop.
    pub async fn stopping(&self) -> Stop {
        let overdue = async {
            let Some((stopwatch, limit)) = &self.clock else { return pending().await };
            stopwatch.wait_until_elapsed(*limit).await;
            Stop::TimedOut(*limit)
        };
        tokio::select! { biased; stop = self.wait_for_halt() => stop, stop = overdue => stop }
    }

    /// Completes when work must be killed: `kill_after` after the stop signal, or as soon as the
    /// lock is lost.
    pub async fn wait_for_timeout(&self) -> Stop {
        let stop = self.stopping().await;
        let mut halt = self.shared.halt.subscribe();
        let lost = async { halt.wait_for(|halt| *halt == Some(Stop::LockLost)).await.is_ok() };
        match tokio::time::timeout(self.shared.kill_after, lost).await {
            Ok(_) => Stop::LockLost,
            Err(_) => stop,
        }
    }

    /// Returns the stop reason that applies to the whole run, not only to this attempt.
    pub(super) fn get_halt_reason(&self) -> Option<Stop> {
        *self.shared.halt.borrow()
    }

    pub(super) async fn wait_for_halt(&self) -> Stop {
        let mut halt = self.shared.halt.subscribe();
        let stop = halt.wait_for(Option::is_some).await.ok().and_then(|stop| *stop);
        stop.unwrap_or(Stop::Canceled)
    }

    /// Sets the run's stop reason. Only `Stop::LockLost` replaces an earlier one.
    pub(super) fn signal_stop(&self, stop: Stop) {
        self.shared.halt.send_if_modified(|halt| {
            let keeps_previous = halt.is_some() && stop != Stop::LockLost;
            !keeps_previous && halt.replace(stop) != Some(stop)
        });
    }

    pub(super) fn start_timeout(&mut self, timeout: Option<Duration>) {
        self.clock = timeout.map(|limit| (Stopwatch::start(), limit));
    }

    /// Excludes the time until the returned guard is dropped from the attempt's timeout.
    #[cfg(feature = "sqlite")]
    pub(crate) fn pause_timeout(&self) -> impl Send + use<> {
        self.clock.as_ref().map(|(stopwatch, _)| stopwatch.pause())
    }

    pub(super) fn advance_attempt(&mut self, past_attempt: PastAttempt) {
        self.pending_updates().attempts.push(past_attempt);
        self.attempt += 1;
        self.shared.update_available.notify_one();
    }

    pub(super) fn pending_updates(&self) -> MutexGuard<'_, PendingUpdates> {
        lock_mutex(&self.shared.pending_updates)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({} of {}, attempt {})", self.id(), self.job(), self.attempt)
    }
}
