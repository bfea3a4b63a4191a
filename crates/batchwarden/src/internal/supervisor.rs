//! Crash recovery operations for a command's supervisor and its guardian process.

use crate::{Result, Warden, run::PendingResult};

#[doc(hidden)]
impl Warden {
    /// Stores `guardian_id` with each guarded lock that this handle takes.
    /// The id must be unique across hosts, and the guardian must know it before a lock is taken.
    pub fn with_guardian_id(mut self, guardian_id: &str) -> Self {
        self.guardian_id = Some(guardian_id.into());
        self
    }

    /// Writes `result`, unless its run already has another result. It is idempotent.
    pub async fn record_result(&self, result: &PendingResult) -> Result<()> {
        self.store.finish_run(result).await.map(drop)
    }

    /// Records a running run as lost. A guardian calls this after the run's supervisor has died and
    /// the guardian has terminated the work.
    pub async fn declare_lost(&self, run_id: i64) -> Result<()> {
        self.store.declare_lost(&[run_id]).await
    }

    /// Releases the locks taken with `guardian_id`, and records their runs as lost. Call it only
    /// when their holder is dead and none of its work is running.
    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    pub async fn release_guardian_locks(&self, guardian_id: &str) -> Result<()> {
        match &self.store {
            #[cfg(feature = "postgres")]
            crate::db::Store::Postgres(postgres) => {
                let release = crate::db::sql!(
                    "select batchwarden.lease_release(holder) from batchwarden.lock_holder where process = $1",
                    guardian_id
                );
                postgres.query(release).await?;
            }
            // A lock that no guardian shares ends with its holder's process.
            #[cfg(feature = "sqlite")]
            crate::db::Store::Sqlite(_) => {}
        }
        self.sweep().await.map(drop)
    }
}
