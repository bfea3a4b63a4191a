//! Lease renewal, and takeover of expired leases.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Holder, json};
use crate::Result;
use crate::db::{Statement, Store, sql};

/// A task in a lease that was taken over.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct AbandonedTask {
    pub(crate) lease_id: i64,
    pub(crate) worker: String,
    pub(crate) task_id: i64,
    pub(crate) lane: i64,
    pub(crate) attempts: u32,
    pub(crate) max_attempts: u32,
    pub(crate) crashes: u32,
    /// Whether it has no outcome yet.
    pub(crate) open: bool,
}

/// The state that decides whether `until_empty` stops a worker.
#[derive(Deserialize)]
pub(crate) struct Backlog {
    /// Whether any task is ready, running or requeued.
    pub(crate) has_tasks: bool,
    pub(crate) is_paused: bool,
}

impl Store {
    /// Extends the leases among `ids` that `holder` still owns, and returns their ids. A renewal
    /// applied out of order never shortens a lease.
    pub(crate) async fn renew_leases(&self, holder: &Holder, ids: &[i64]) -> Result<Vec<i64>> {
        const NEW_EXPIRY: &str = "batchwarden.plus(batchwarden.now(), lease_sec)";
        let renew = format!(
            "update batchwarden.task_lease
             set expires_at = case when expires_at > {NEW_EXPIRY} then expires_at else {NEW_EXPIRY} end, doubted = false
             where holder = $1 and lease_id {} returning lease_id",
            self.dialect().build_id_filter("$2")
        );
        self.write(sql!(renew, holder.id, json(ids))).await?.rows()
    }

    /// Takes over the leases of unresponsive workers, and returns their tasks.
    ///
    /// An expired lease is first marked `doubted` for a grace period of a quarter of its duration,
    /// so a live holder can renew after the store was down or busy. That also exceeds the renewal
    /// interval, so all leases of a dead worker are taken over and evaluated together.
    pub(crate) async fn take_over_leases(&self, holder: &Holder) -> Result<Vec<AbandonedTask>> {
        const IS_EXPIRED: &str = "queue = $1 and expires_at < batchwarden.now()";
        let start_grace_period = format!(
            "update batchwarden.task_lease
             set doubted = true, expires_at = batchwarden.plus(batchwarden.now(), lease_sec / 4)
             where {IS_EXPIRED} and not doubted"
        );
        let take_over = format!(
            "update batchwarden.task_lease
             set holder = $2, doubted = false,
                 expires_at = batchwarden.plus(batchwarden.now(), lease_sec / 4)
             where queue = $1 and doubted and worker in (
                 select worker from batchwarden.task_lease where {IS_EXPIRED} and doubted)"
        );
        let statements = vec![
            sql!(start_grace_period, holder.queue),
            sql!(take_over, holder.queue, holder.id),
            self.select_leased_tasks(holder),
        ];
        self.execute_transaction_by_index(statements).await?.remove(2).rows()
    }

    /// Takes over every lease of the holder's queue, expired or not, and returns their tasks.
    pub(crate) async fn revoke_leases(&self, holder: &Holder) -> Result<Vec<AbandonedTask>> {
        let revoke = "update batchwarden.task_lease
             set holder = $2, doubted = false, expires_at = batchwarden.plus(batchwarden.now(), $3)
             where queue = $1";
        let revoke = sql!(revoke, holder.queue, holder.id, holder.lease);
        let statements = vec![revoke, self.select_leased_tasks(holder)];
        self.execute_transaction_by_index(statements).await?.remove(1).rows()
    }

    fn select_leased_tasks(&self, holder: &Holder) -> Statement {
        let query = format!(
            "select t.lease_id, t.worker, t.task_id, t.lane, t.attempts, t.max_attempts, t.crashes,
                    o.fate is null as open
             from {}
             where t.holder = $1 order by t.worker, t.lease_id",
            self.dialect().build_outcome_join()
        );
        sql!(query, holder.id)
    }

    /// Returns the time until the first lease of `queue` expires, at least zero, if it has any.
    pub(crate) async fn get_time_to_expiry(&self, queue: &str) -> Result<Option<Duration>> {
        let query = "select batchwarden.now(), min(expires_at) from batchwarden.task_lease where queue = $1";
        let (now, expiry): (Timestamp, Option<Timestamp>) =
            self.fetch_one(sql!(query, queue)).await?;
        Ok(expiry.map(|expiry| expiry.duration_since(now).try_into().unwrap_or_default()))
    }

    pub(crate) async fn get_backlog(&self, queue: &str) -> Result<Backlog> {
        let query = format!(
            "select exists (select 1 from batchwarden.queue where queue = $1 and paused) as is_paused,
                 exists (select 1 from batchwarden.task_lease where queue = $1) or
                 exists (select 1 from batchwarden.task t
                         where {} and (t.run_at <= batchwarden.now() or t.is_retry)) as has_tasks",
            self.dialect().build_queue_filter()
        );
        self.fetch_by_index(sql!(query, queue)).await?.decode_one()
    }
}
