//! Updates a run's record from a separate task, so that work which blocks its thread is still
//! recorded and stopped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::log_writer::{drain_log, write_log_batch};
use super::queries::updates::{Labels, PastAttempt, RunUpdate};
use super::{
    AttemptOutcome, Job, Output, PendingResult, Progress, Run, Status, Stop, run_locks::Hold,
};
use super::{checkpoint::CheckpointState, log_buffer::LogBuffer};
use crate::db::error_code::SQLITE_INTERRUPT;
use crate::runtime::backoff::{Backoff, RetryTimer};
use crate::runtime::constants::{FIRST_BEAT_COUNT, LAST_BEAT_COUNT};
use crate::runtime::shutdown::ActiveRun;
use crate::{Error, ErrorKind, Result, secrets::StreamMasker};

/// The interval at which output is flushed and stop requests are polled.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// Updates not yet written to the store. Their size is bounded, even during a long outage.
#[derive(Default)]
pub(super) struct PendingUpdates {
    beats: VecDeque<Progress>,
    beat_count: i64,
    pub(super) attempts: Vec<PastAttempt>,
    pub(super) rows: Option<i64>,
    phase: Option<String>,
    total: Option<i64>,
    output: Output,
    pub(super) log_buffer: LogBuffer,
    pub(super) checkpoint: CheckpointState,
    /// Masks the output before it is truncated to its head and tail.
    masker: StreamMasker,
    output_written: u64,
    labels: Option<Labels>,
    has_key: bool,
}

impl PendingUpdates {
    pub(super) fn new(max_output: u64) -> Self {
        Self { log_buffer: LogBuffer::new(max_output), ..Self::default() }
    }

    /// Enqueues `beat`, and returns its ordinal.
    pub(super) fn push_beat(&mut self, mut beat: Progress) -> i64 {
        self.beat_count += 1;
        beat.ordinal = self.beat_count;
        self.rows = beat.rows.or(self.rows);
        self.total = beat.total.or(self.total);
        self.phase = beat.phase.or(self.phase.take());
        beat.phase = self.phase.clone();
        if self.beats.len() >= FIRST_BEAT_COUNT + LAST_BEAT_COUNT {
            self.beats.remove(FIRST_BEAT_COUNT);
        }
        self.beats.push_back(beat);
        self.beat_count
    }

    pub(super) fn get_oldest_beat_time(&self) -> Option<Instant> {
        self.beats.front().map(|beat| beat.at)
    }

    pub(super) fn log(&mut self, bytes: &[u8]) {
        self.masker
            .push(bytes, |masked| append_output(&mut self.output, &mut self.log_buffer, masked));
    }

    fn flush_output(&mut self) {
        self.masker.flush(|masked| append_output(&mut self.output, &mut self.log_buffer, masked));
    }

    /// Enqueues the output that is in neither the head nor the tail as log chunks.
    fn flush_log(&mut self) {
        if self.output.omitted > 0 {
            self.log_buffer.flush_before(self.output.get_tail_offset());
        }
    }

    pub(super) fn build_update(&self) -> RunUpdate {
        RunUpdate {
            beats: self.beats.iter().cloned().collect(),
            attempts: self.attempts.clone(),
            rows: self.rows,
            total: self.total,
            labels: self.labels.clone(),
            has_key: self.has_key,
            checkpoint: self.checkpoint.get_unwritten_value(),
            output: (self.output.len() > self.output_written).then(|| self.output.clone()),
        }
    }

    fn mark_written(&mut self, update: &RunUpdate) -> i64 {
        let last = update.beats.last().map_or(0, |beat| beat.ordinal);
        self.beats.retain(|beat| beat.ordinal > last);
        self.attempts.drain(..update.attempts.len());
        self.labels.take_if(|labels| update.labels.as_ref() == Some(labels));
        self.checkpoint.mark_written(update.checkpoint.as_ref());
        self.output_written = update.output.as_ref().map_or(self.output_written, Output::len);
        last
    }
}

fn append_output(output: &mut Output, log_buffer: &mut LogBuffer, masked: &[u8]) {
    output.push(masked);
    log_buffer.push(masked);
}

impl Run {
    /// Like [`log`](Self::log), but does not scan `bytes`, which a [`StreamMasker`] has masked.
    pub fn log_masked(&self, bytes: &[u8]) {
        {
            let pending_updates = &mut *self.pending_updates();
            pending_updates.flush_output();
            append_output(&mut pending_updates.output, &mut pending_updates.log_buffer, bytes);
        }
        self.notify_if_log_due();
    }

    /// Wakes the recorder if enough log chunks are queued.
    pub(super) fn notify_if_log_due(&self) {
        if self.pending_updates().log_buffer.is_write_due() {
            self.shared.update_available.notify_one();
        }
    }
}

#[cfg(feature = "postgres")]
impl Run {
    /// Enqueues `labels`, unless other labels are pending.
    pub(crate) fn set_labels(&self, labels: Labels) {
        let mut pending_updates = self.pending_updates();
        pending_updates.has_key |= labels.target_key.is_some();
        pending_updates.labels.get_or_insert(labels);
        self.shared.update_available.notify_one();
    }
}

pub(super) struct Recorder<'a> {
    job: &'a Job,
    hold: &'a Hold,
    /// Contains one task, which is aborted on drop.
    task: JoinSet<()>,
    active_run: ActiveRun,
}

impl<'a> Recorder<'a> {
    pub(super) fn start(job: &'a Job, hold: &'a Arc<Hold>, run: &Run) -> Self {
        let mut task = JoinSet::new();
        task.spawn({
            let (job, hold, run) = (job.clone(), hold.clone(), run.clone());
            async move {
                let lost = async {
                    hold.lost().await;
                    run.signal_stop(Stop::LockLost);
                };
                let canceled = async {
                    job.cancel.cancelled().await;
                    run.signal_stop(Stop::Canceled);
                };
                tokio::join!(lost, canceled, run_flush_loop(&job, &hold, &run));
            }
        });
        Self { job, hold, task, active_run: ActiveRun::register() }
    }

    /// Records `ending`. During a store outage, it retries for the duration of the lease.
    pub(super) async fn finish(self, run: &Run, ending: &AttemptOutcome) -> Result<()> {
        let Self { job, hold, mut task, active_run } = self;
        drop(active_run);
        task.shutdown().await;
        run.pending_updates().flush_output();
        run.pending_updates().flush_log();
        let end_time = Instant::now();
        let result = PendingResult::new(run, ending, end_time);
        let retry_timeout =
            if ending.status == Status::Lost { POLL_INTERVAL * 3 } else { job.settings.lease };
        let mut timer = RetryTimer::start(RETRY_BACKOFF);
        let error = loop {
            let store = hold.get_store(job);
            let writing = async {
                drain_log(&store, run, &job.cancel, end_time + retry_timeout / 2).await?;
                store.finish_run(&result).await
            };
            let error = tokio::select! {
                written = writing => match written {
                    Ok(true) => return Ok(()),
                    Ok(false) => break Error::new(ErrorKind::LockLost, "the job's lock was lost, and the run is recorded as LOST"),
                    Err(error) => error,
                },
                () = async { hold.lost().await; sleep(POLL_INTERVAL * 3).await } => {
                    break Error::new(ErrorKind::Unreachable, "the store did not respond before the lease expired");
                }
            };
            // SQLite's write lock may be held for hours, and the job's lock stays valid meanwhile.
            // Only shutdown interrupts that wait.
            let should_abort = match error.code() {
                Some(SQLITE_INTERRUPT) => !ActiveRun::is_any_active(),
                _ => error.kind() != ErrorKind::Contention && end_time.elapsed() > retry_timeout,
            };
            if should_abort {
                break error;
            }
            sleep(timer.next_delay()).await;
        };
        let reason = ending.error_message.as_ref().map_or_default(|text| format!(" ({text})"));
        let (id, job, status) = (run.id(), run.job(), ending.status);
        Err(error.context(format_args!(
            "run {id} of {job} ended as {status}{reason}, which cannot be recorded"
        )))
    }
}

async fn run_flush_loop(job: &Job, hold: &Hold, run: &Run) {
    let mut last_poll = Instant::now();
    loop {
        let time_to_poll = POLL_INTERVAL.saturating_sub(last_poll.elapsed());
        let _ = timeout(time_to_poll, run.shared.update_available.notified()).await;
        let is_poll_due = last_poll.elapsed() >= POLL_INTERVAL;
        if is_poll_due {
            last_poll = Instant::now();
        }
        if let Err(error) = flush_updates(job, hold, run, is_poll_due).await {
            tracing::debug!("cannot update run {} yet: {error}", run.id());
            sleep(POLL_INTERVAL).await;
        }
    }
}

async fn flush_updates(job: &Job, hold: &Hold, run: &Run, is_poll_due: bool) -> Result<()> {
    let store = hold.get_store(job);
    // First, since on SQLite the write below may wait a long time.
    if is_poll_due && store.is_stop_requested(run.id()).await? {
        run.signal_stop(Stop::Requested);
    }
    let (mut update, chunk_count) = {
        let mut pending_updates = run.pending_updates();
        if is_poll_due {
            pending_updates.flush_log();
        }
        (pending_updates.build_update(), pending_updates.log_buffer.count_chunks())
    };
    // A store that rejects chunks must still get the rest of the update.
    let log_result = match write_log_batch(&store, run).await {
        Err(error) if error.is_transient() => return Err(error),
        result => result,
    };
    let has_backlog = log_result.as_ref().is_ok_and(|written_count| *written_count < chunk_count);
    update.output = update.output.filter(|_| is_poll_due && !has_backlog);
    store.update_run(run.id(), &update).await?;
    let last = run.pending_updates().mark_written(&update);
    run.shared.beats_written.send_modify(|written| *written = last.max(*written));
    if has_backlog {
        run.shared.update_available.notify_one();
    }
    log_result.map(drop)
}
