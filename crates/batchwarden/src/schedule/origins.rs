//! Listing and renaming the job sets that a host has registered.

use std::collections::BTreeMap;

use super::{Scheduler, queries::SchedulerId};
use crate::Result;

impl Scheduler {
    /// The job names in each of this host's stored job sets, by `origin`.
    pub async fn list_stored_origins(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let warden = &self.0.warden;
        let mut origins = BTreeMap::<_, Vec<_>>::new();
        for (origin, job) in warden.store.list_host_listings(warden.host()).await? {
            origins.entry(origin).or_default().push(job);
        }
        Ok(origins)
    }

    /// Merges this host's stored job set `old_origin` into `new_origin`. The next
    /// [`load`](Self::load) of `new_origin` then also retires the jobs that only `old_origin` had.
    pub async fn rename_origin(&self, old_origin: &str, new_origin: &str) -> Result<()> {
        let warden = &self.0.warden;
        if old_origin == new_origin {
            return Ok(());
        }
        let old_scheduler = SchedulerId { host: warden.host(), origin: old_origin };
        warden.store.rename_origin(old_scheduler, new_origin).await
    }
}
