//! Writing a run's queued log chunks to the store.
//!
//! The head and the tail are written only after the chunks that precede the tail. A reader can
//! therefore treat any range that is missing before the tail as a permanent gap.

use std::time::{Duration, Instant};

use super::{Run, Stop};
use crate::{CancellationToken, ErrorKind, Result, db::Store};

/// How long queued chunks may delay the record of a run's end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The same after a signal or the loss of the lock, when the record has only 3 seconds.
const SHUTDOWN_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Writes the oldest queued chunks, if any, and returns their count.
pub(super) async fn write_log_batch(store: &Store, run: &Run) -> Result<usize> {
    let batch = run.pending_updates().log_buffer.read_batch()?;
    if !batch.is_empty() {
        Box::pin(store.add_log_chunks(run.id(), &batch)).await?;
        run.pending_updates().log_buffer.remove_chunks(batch.len());
    }
    Ok(batch.len())
}

/// Writes the queued chunks of a run whose work has ended. It fails only with a transient error
/// before `retry_deadline`, or with contention. Any other failure leaves a gap in the log.
pub(super) async fn drain_log(
    store: &Store,
    run: &Run,
    cancel: &CancellationToken,
    retry_deadline: Instant,
) -> Result<()> {
    if run.pending_updates().log_buffer.count_chunks() == 0 {
        return Ok(());
    }
    let write_all = async {
        let start_time = Instant::now();
        while write_log_batch(store, run).await? > 0 {
            if start_time.elapsed() > DRAIN_TIMEOUT {
                return Ok(false);
            }
        }
        Ok::<_, crate::Error>(true)
    };
    let shutdown_timeout = async {
        if run.get_halt_reason() != Some(Stop::LockLost) {
            cancel.cancelled().await;
        }
        tokio::time::sleep(SHUTDOWN_DRAIN_TIMEOUT).await;
    };
    // Without a signal, one write may wait for as long as SQLite's write lock is held.
    let result =
        tokio::select! { result = write_all => result, () = shutdown_timeout => Ok(false) };
    let reason = match result {
        Ok(true) => return Ok(()),
        Ok(false) => "the store is too slow".to_owned(),
        Err(error) if error.kind() == ErrorKind::Contention => return Err(error),
        Err(error) if error.is_transient() && Instant::now() < retry_deadline => return Err(error),
        Err(error) => error.to_string(),
    };
    tracing::warn!("the log of run {} is incomplete: {reason}", run.id());
    let log_buffer = &mut run.pending_updates().log_buffer;
    log_buffer.remove_chunks(log_buffer.count_chunks());
    Ok(())
}
