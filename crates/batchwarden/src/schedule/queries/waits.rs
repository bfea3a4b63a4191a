//! The waits that schedulers report: for a condition, a permit or the ancestors of a `run_if` job.
//!
//! A row is not deleted when its wait ends, since the job's `grace` counts from `seen_at`.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::Result;
use crate::db::{Store, sql};

/// A wait that no scheduler has reported for this long has ended.
pub(crate) const WAIT_EXPIRY: SignedDuration = SignedDuration::from_secs(30);

#[derive(PartialEq, Eq)]
pub(crate) struct JobWait {
    pub(crate) scope: String,
    /// Set if the job's cursor waits, and not a request or a parent's result.
    pub(crate) slot: Option<Timestamp>,
    /// The object of "waiting for".
    pub(crate) reason: String,
}

#[derive(Deserialize)]
pub(crate) struct WaitRecord {
    pub(crate) job_name: String,
    pub(crate) reason: String,
    pub(crate) seen_at: Timestamp,
}

impl Store {
    pub(in crate::schedule) async fn record_waits(
        &self,
        waits: Vec<(&String, &JobWait)>,
    ) -> Result<()> {
        let upsert = "insert into batchwarden.job_wait (job_name, scope, slot, reason, seen_at)
            values ($1, $2, $3, $4, batchwarden.now())
            on conflict (job_name, scope) do update set slot = $3, reason = $4, seen_at = batchwarden.now()";
        let upserts = waits
            .into_iter()
            .map(|(job, wait)| sql!(upsert, job, wait.scope, wait.slot, wait.reason));
        self.write_all(upserts.collect()).await
    }

    pub(crate) async fn list_waits(&self) -> Result<Vec<WaitRecord>> {
        self.fetch(sql!("select job_name, reason, seen_at from batchwarden.job_wait")).await
    }

    /// Makes the requests `request_ids` start without regard to their job's `wait_for`.
    pub(crate) async fn exempt_from_wait(&self, request_ids: &[i64]) -> Result<()> {
        // A scheduler may be deleting the request.
        let row_lock = self.dialect().choose("for key share", "");
        let insert = format!("insert into batchwarden.wait_exemption
            select request_id from batchwarden.request where request_id = $1 {row_lock} on conflict do nothing");
        self.write_all(request_ids.iter().map(|id| sql!(insert.clone(), id)).collect()).await
    }

    pub(crate) async fn list_wait_exemptions(&self) -> Result<Vec<i64>> {
        self.fetch(sql!("select request_id from batchwarden.wait_exemption")).await
    }
}
