//! Progress that the job itself reports.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::BoxFuture};

use super::{Run, Stop};
use crate::{Error, ErrorKind, Result};

/// How long an awaited beat waits for its write before the job continues.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A beat that has not been written yet.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub(crate) struct Progress {
    /// The 1-based sequence number in the run.
    pub(crate) ordinal: i64,
    #[serde(with = "super::pending_result::elapsed")]
    pub(crate) at: Instant,
    pub(crate) phase: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) rows: Option<i64>,
    pub(crate) total: Option<i64>,
}

/// A report of progress. Await it, or [`send`](Self::send) it.
///
/// It is written outside the job's transaction, so it is visible immediately and survives a
/// rollback. During a store outage it is buffered, and the job is not blocked. Awaiting it fails
/// only if the lock is lost.
#[must_use = "a beat does nothing until it is awaited or sent"]
pub struct Beat {
    run: Run,
    progress: Progress,
}

impl Run {
    /// Reports progress in `phase`. An empty `phase` keeps the current one.
    pub fn beat(&self, phase: impl Into<String>) -> Beat {
        let phase = Some(phase.into()).filter(|phase| !phase.is_empty());
        let progress = Progress {
            ordinal: 0,
            at: Instant::now(),
            phase,
            message: None,
            rows: None,
            total: None,
        };
        Beat { run: self.clone(), progress }
    }
}

impl Beat {
    /// Sets the number of rows processed so far.
    pub fn rows(mut self, rows: i64) -> Self {
        self.progress.rows = Some(rows);
        self
    }

    /// Sets the total number of rows.
    pub fn total(mut self, total: i64) -> Self {
        self.progress.total = Some(total);
        self
    }

    /// Sets a short status message.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.progress.message = Some(message.into());
        self
    }

    /// Enqueues the beat without waiting for its write.
    pub fn send(self) {
        self.enqueue();
    }

    fn enqueue(self) -> (Run, i64) {
        let ordinal = self.run.pending_updates().push_beat(self.progress);
        self.run.shared.update_available.notify_one();
        (self.run, ordinal)
    }
}

impl IntoFuture for Beat {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let (run, ordinal) = self.enqueue();
        async move {
            // The timeout starts at the oldest pending beat, so an outage delays the job only once.
            let oldest_time = run.pending_updates().get_oldest_beat_time();
            let write_lag = oldest_time.map_or(FLUSH_TIMEOUT, |time| time.elapsed());
            if write_lag < FLUSH_TIMEOUT {
                let mut written = run.shared.beats_written.subscribe();
                let visible = written.wait_for(|written| *written >= ordinal).map(drop);
                let _ = tokio::time::timeout(FLUSH_TIMEOUT - write_lag, visible).await;
            }
            if let Some(stop @ Stop::LockLost) = run.get_halt_reason() {
                return Err(Error::new(ErrorKind::LockLost, stop.to_string()));
            }
            Ok(())
        }
        .boxed()
    }
}
