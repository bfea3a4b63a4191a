//! Disabling and enabling jobs.

use crate::{Result, Warden};

impl Warden {
    /// Prevents `job` from starting by any trigger until it is enabled. A run in progress continues.
    pub async fn disable(&self, job: &str) -> Result<()> {
        self.set_enabled(job, false).await
    }

    /// Allows a disabled job to start again.
    pub async fn enable(&self, job: &str) -> Result<()> {
        self.set_enabled(job, true).await
    }

    async fn set_enabled(&self, job: &str, enabled: bool) -> Result<()> {
        let exists = self.store.set_enabled(job, enabled).await?;
        if exists { Ok(()) } else { Err(self.build_job_not_found_error(job).await) }
    }
}
