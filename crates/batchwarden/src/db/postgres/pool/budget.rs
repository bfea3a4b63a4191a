//! The count of a handle's open connections, by purpose.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::runtime::sync::lock_mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Short internal statements: records, claims, renewals and queries.
    Bookkeeping,
    /// A session that holds leased locks. It also runs bookkeeping when no other connection can.
    Lock,
    /// The user's SQL, a drain's claim or a long transaction.
    Work,
    /// A wait for a lock or a notification, which polling can replace.
    Wait,
}

/// How many connections are open or being opened, idle ones included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) bookkeeping: usize,
    pub(super) lock: usize,
    pub(super) work: usize,
    pub(super) wait: usize,
}

impl Counts {
    pub(super) fn get_total(&self) -> usize {
        self.bookkeeping + self.lock + self.work + self.wait
    }

    fn get_mut(&mut self, purpose: Purpose) -> &mut usize {
        match purpose {
            Purpose::Bookkeeping => &mut self.bookkeeping,
            Purpose::Lock => &mut self.lock,
            Purpose::Work => &mut self.work,
            Purpose::Wait => &mut self.wait,
        }
    }
}

#[derive(Default)]
pub(super) struct Budget {
    counts: Mutex<Counts>,
    /// Notified whenever a request that is waiting may be able to proceed.
    pub(super) changed: Notify,
}

impl Budget {
    pub(super) fn get_counts(&self) -> Counts {
        *lock_mutex(&self.counts)
    }

    /// Counts one more connection. The caller has checked the limits.
    pub(super) fn issue_permit(self: &Arc<Self>, purpose: Purpose) -> Permit {
        *lock_mutex(&self.counts).get_mut(purpose) += 1;
        Permit { budget: self.clone(), purpose }
    }
}

/// Counts one connection in the budget until dropped.
pub(crate) struct Permit {
    budget: Arc<Budget>,
    purpose: Purpose,
}

impl Permit {
    pub(crate) fn set_purpose(&mut self, purpose: Purpose) {
        let mut counts = lock_mutex(&self.budget.counts);
        *counts.get_mut(self.purpose) -= 1;
        *counts.get_mut(purpose) += 1;
        self.purpose = purpose;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *lock_mutex(&self.budget.counts).get_mut(self.purpose) -= 1;
        self.budget.changed.notify_waiters();
    }
}
