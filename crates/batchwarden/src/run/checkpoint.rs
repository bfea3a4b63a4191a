//! The position from which a retry or a rerun resumes.

use std::time::{Duration, Instant};

use super::{Job, Run, Stop, run_locks::Hold};
use crate::runtime::constants::MAX_CHECKPOINT_BYTES;
use crate::{Error, ErrorKind, Result};

/// How long `save_checkpoint` waits for its write before the job continues.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct CheckpointState {
    value: Option<String>,
    /// When `value` first differed from the stored checkpoint.
    unwritten_since: Option<Instant>,
    /// Whether an earlier run may have left a checkpoint that has not been read yet.
    pub(super) is_unloaded: bool,
}

impl CheckpointState {
    pub(super) fn get_unwritten_value(&self) -> Option<String> {
        self.unwritten_since.and_then(|_| self.value.clone())
    }

    pub(super) fn mark_written(&mut self, value: Option<&String>) {
        if value.is_some() && value == self.value.as_ref() {
            self.unwritten_since = None;
        }
    }
}

pub(super) fn validate_checkpoint(value: &str) -> Result<()> {
    let length = value.len();
    if length > MAX_CHECKPOINT_BYTES {
        let message =
            format!("a checkpoint has at most {MAX_CHECKPOINT_BYTES} bytes, got {length}");
        return Err(Error::invalid(message));
    }
    if value.contains('\0') {
        return Err(Error::invalid("a checkpoint cannot contain a NUL character"));
    }
    Ok(())
}

impl Run {
    /// The last checkpoint that this run, or an unsuccessful run for the same date and key, saved.
    pub fn checkpoint(&self) -> Option<String> {
        self.pending_updates().checkpoint.value.clone().filter(|value| !value.is_empty())
    }

    /// Saves `value` as the position from which a retry or a rerun resumes. An empty `value` clears it.
    ///
    /// It returns once `value` is stored. If that takes over 5 seconds, the write continues in the
    /// background, and the job is not blocked.
    ///
    /// # Errors
    ///
    /// If `value` has over 65,536 bytes or a NUL character, or if the lock is lost.
    pub async fn save_checkpoint(&self, value: impl Into<String>) -> Result<()> {
        let value = value.into();
        validate_checkpoint(&value)?;
        // The timeout starts at the oldest unwritten value, so an outage delays the job only once.
        let write_lag = {
            let checkpoint = &mut self.pending_updates().checkpoint;
            checkpoint.value = Some(value);
            checkpoint.unwritten_since.get_or_insert_with(Instant::now).elapsed()
        };
        // The recorder signals this channel after every write.
        let mut writes = self.shared.beats_written.subscribe();
        self.shared.update_available.notify_one();
        let is_written = |_: &i64| self.pending_updates().checkpoint.unwritten_since.is_none();
        let wait_for_write = async { writes.wait_for(is_written).await.is_ok() };
        let _ = tokio::time::timeout(WRITE_TIMEOUT.saturating_sub(write_lag), wait_for_write).await;
        if let Some(stop @ Stop::LockLost) = self.get_halt_reason() {
            return Err(Error::new(ErrorKind::LockLost, stop.to_string()));
        }
        Ok(())
    }
}

impl Job {
    /// Discards the checkpoint of earlier runs for the same date and key, when this run starts.
    pub fn ignore_checkpoint(self) -> Self {
        Self { ignores_checkpoint: true, ..self }
    }

    /// Reads the checkpoint for the next attempt of `run`, unless this process has it. It returns
    /// early if the run is stopped.
    pub(super) async fn load_checkpoint(
        &self,
        hold: &Hold,
        run: &Run,
        is_saved_by_sql: bool,
    ) -> Result<()> {
        let is_unloaded = run.pending_updates().checkpoint.is_unloaded;
        let is_stale = is_unloaded || (is_saved_by_sql && run.attempt() > 1);
        if !is_stale {
            return Ok(());
        }
        let store = hold.get_store(self);
        let load = Box::pin(async {
            match is_unloaded {
                true => {
                    store.inherit_checkpoint(run.id(), run.job(), self.ignores_checkpoint).await
                }
                false => store.get_checkpoint(run.id()).await,
            }
        });
        let value = tokio::select! {
            value = load => value.map_err(|error| error.context("cannot read the checkpoint"))?,
            _ = run.wait_for_halt() => return Ok(()),
        };
        run.pending_updates().checkpoint = CheckpointState { value, ..CheckpointState::default() };
        Ok(())
    }
}
