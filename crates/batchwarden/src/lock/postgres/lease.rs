//! A lease, timed by this host's monotonic clock.
//!
//! It is timed from when a renewal was sent, which precedes the server's start time. Renewals occur
//! every 1/8 of `length`, so an outage of 1/2 ends by 5/8. The lease is considered lost at 8/10,
//! and the work must have terminated at 9/10.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::lock::Mode;

pub(super) struct Lease {
    pub(super) holder: i64,
    pub(super) key: i64,
    pub(super) length: Duration,
    /// The mode and the fencing token.
    pub(super) grant: Mutex<(Mode, i64)>,
    pub(super) deadline: watch::Sender<Option<Instant>>,
}

impl Lease {
    pub(super) fn new(holder: i64, key: i64, mode: Mode, length: Duration, start: Instant) -> Self {
        let deadline = watch::Sender::new(Some(start + length * 9 / 10));
        Self { holder, key, length, grant: Mutex::new((mode, holder)), deadline }
    }

    pub(super) fn get_expiry(&self) -> Instant {
        self.deadline.borrow().unwrap_or_else(Instant::now) + self.length / 10
    }

    pub(super) fn get_renewal_time(&self) -> Instant {
        self.get_expiry() - self.length * 7 / 8
    }

    fn get_loss_time(&self) -> Instant {
        self.get_expiry() - self.length / 5
    }

    pub(super) fn is_lost(&self) -> bool {
        self.get_loss_time() <= Instant::now()
    }

    pub(super) async fn lost(&self) {
        let mut deadline_changes = self.deadline.subscribe();
        while !self.is_lost() {
            let loss_time = self.get_loss_time();
            let _ = tokio::time::timeout_at(loss_time.into(), deadline_changes.changed()).await;
        }
    }

    /// Extends the deadline from `start`, unless the lease is lost and its work may be stopping.
    pub(super) fn record_renewal(&self, start: Instant) {
        self.deadline.send_if_modified(|deadline| {
            let in_time = deadline.is_some_and(|old| Instant::now() + self.length / 10 < old);
            if in_time {
                *deadline = (*deadline).max(Some(start + self.length * 9 / 10));
            }
            in_time
        });
    }

    /// Marks the lease as lost, because the store no longer has it.
    pub(super) fn revoke(&self) {
        self.deadline.send_modify(|deadline| *deadline = (*deadline).min(Some(Instant::now())));
    }
}
