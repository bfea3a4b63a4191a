//! The store writes that a guardian performs on behalf of its supervisor.

use std::time::Duration;

use batchwarden::retry::{Backoff, retry_while};
use batchwarden::{ErrorKind, Result, Warden, lock::LockHandoff, run::PendingResult, setup};

use crate::supervise::protocol::CleanupInfo;

/// The timeout for reaching the store. After it, the lease is left to expire.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

/// The delay for the server to commit a statement that the dead supervisor had already sent.
const IN_FLIGHT_DELAY: Duration = Duration::from_secs(2);

/// Records `result`, or else the run as lost, and then releases the locks of `cleanup_info`.
pub fn clean_up(cleanup_info: &CleanupInfo, result: Option<&PendingResult>) {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return;
    };
    runtime.block_on(async {
        write_with_retries(cleanup_info, result).await;
        if cleanup_info.tokens.is_empty() && setup::is_postgres(&cleanup_info.db) {
            tokio::time::sleep(IN_FLIGHT_DELAY).await;
            write_with_retries(cleanup_info, result).await;
        }
    });
    runtime.shutdown_background();
}

async fn write_with_retries(cleanup_info: &CleanupInfo, result: Option<&PendingResult>) {
    let write = || write_cleanup(cleanup_info, result);
    let _ = retry_while(RETRY_BACKOFF, write, |error, timer| {
        // `result` is retried without a timeout while another writer blocks it.
        let is_blocked = result.is_some() && error.kind() == ErrorKind::Contention;
        is_blocked || timer.started_at.elapsed() <= RETRY_TIMEOUT
    })
    .await;
}

async fn write_cleanup(cleanup_info: &CleanupInfo, result: Option<&PendingResult>) -> Result<()> {
    let warden = Warden::connect(&cleanup_info.db).await?;
    match (result, cleanup_info.run_id) {
        (Some(result), _) => warden.record_result(result).await?,
        (None, Some(run_id)) => warden.declare_lost(run_id).await?,
        (None, None) => {}
    }
    for token in cleanup_info.tokens.iter().rev() {
        warden.release_lock_handoff(LockHandoff { token: token.clone(), fd: None }).await?;
    }
    if cleanup_info.tokens.is_empty() {
        warden.release_guardian_locks(&cleanup_info.guardian_id).await?;
    }
    warden.close().await;
    Ok(())
}
