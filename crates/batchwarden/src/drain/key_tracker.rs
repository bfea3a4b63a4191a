//! Tracks a drain's pending, in-flight, failed and finished keys.

use std::collections::{HashSet, VecDeque};
use std::{hash::Hash, io};

use super::{Totals, finished::FinishedKeys};
use crate::internal::api_name::{CONDITION, FOLLOW, SET};

/// The maximum number of rows named in the notice about rows that match again.
const MAX_REPORTED_ROWS: usize = 10;

/// How many row addresses of a table with no key are kept in memory.
const MAX_ADDRESSES: usize = 50_000;

#[derive(Default)]
pub(super) struct KeyTracker<K> {
    pub(super) waiting: VecDeque<K>,
    pub(super) in_flight: HashSet<K>,
    /// Rows that failed and still match.
    pub(super) failed_keys: HashSet<K>,
    pub(super) finished: FinishedKeys,
    /// The addresses of processed rows in a keyless table. `None` beyond [`MAX_ADDRESSES`].
    pub(super) addresses: Option<Vec<K>>,
    /// Whether listed keys were discarded before their work, and no listing has been offered since.
    pub(super) has_discarded_keys: bool,
    pub(super) pass: PassState<K>,
    pub(super) totals: Totals,
}

/// The state accumulated since the rows were last listed.
#[derive(Default)]
pub(super) struct PassState<K> {
    pub(super) listed: u64,
    /// Whether any row was processed or in flight before the listing, which may contain it again.
    may_repeat: bool,
    /// Whether a new listing could contain keys that this one did not.
    pub(super) changed: bool,
    pub(super) missed: u64,
    /// The failed keys whose rows are known to still match.
    relisted_failed_keys: HashSet<K>,
    /// The number of rows that no longer match after their mark, and whether any lost its key.
    finished_count: u64,
    pub(super) has_untracked_keys: bool,
    /// The number of finished rows in the listing, and the first keys among them.
    repeat_count: u64,
    first_repeated_keys: Vec<K>,
    /// The number of listed rows skipped because they may be finished rows with new keys.
    pub(super) ambiguous_count: u64,
}

impl<K> PassState<K> {
    /// Whether a next listing of `listed` rows suggests that the drain produces its own input.
    ///
    /// A finished row with a new key is indistinguishable from a new row. So the listing must then
    /// have shrunk by half of the marked rows, which guarantees termination.
    pub(super) fn is_cycle_suspected(&self, listed: u64) -> bool {
        self.has_untracked_keys && 2 * listed + self.finished_count > 2 * self.listed
    }

    /// Formats a notice about the matching rows that were skipped, if there are any.
    pub(super) fn format_remaining_rows(&self, format: impl Fn(&K) -> String) -> Option<String> {
        let mut rows: Vec<_> = self.first_repeated_keys.iter().map(format).collect();
        if self.repeat_count > MAX_REPORTED_ROWS as u64 {
            rows.push(format!("and {} more", self.repeat_count - MAX_REPORTED_ROWS as u64));
        }
        match (self.ambiguous_count, self.repeat_count) {
            (0, 0) => None,
            (0, _) => Some(format!(
                "rows that were done match {CONDITION} again, and are left to the next drain: {}; \
                 if that is unintended, make {SET} exclude them permanently",
                rows.join("; ")
            )),
            (ambiguous_count, _) => Some(format!(
                "rows that match {CONDITION} may be finished ones under new keys, and are left to the \
                 next drain: {ambiguous_count} of them; if they are new, use {FOLLOW} to process them as they arrive"
            )),
        }
    }
}

impl<K: Clone + Default + Eq + Hash> KeyTracker<K> {
    pub(super) fn new() -> Self {
        Self { addresses: Some(Vec::new()), ..Self::default() }
    }

    pub(super) fn get_processed_count(&self) -> u64 {
        self.totals.done + self.totals.failed
    }

    /// Clears `waiting`, resets the per-pass state, and returns that of the previous pass.
    pub(super) fn begin_pass(&mut self) -> PassState<K> {
        self.waiting.clear();
        let may_repeat = self.get_processed_count() > 0 || !self.in_flight.is_empty();
        std::mem::replace(&mut self.pass, PassState { may_repeat, ..PassState::default() })
    }

    pub(super) fn record_failed_key(&mut self, key: K) {
        self.pass.relisted_failed_keys.insert(key.clone());
        self.failed_keys.insert(key);
    }

    /// After a whole pass, removes the failed keys that it did not list: new rows may reuse them.
    pub(super) fn prune_failed_keys(&mut self) {
        self.failed_keys.retain(|key| self.pass.relisted_failed_keys.contains(key));
    }

    /// Records that a row no longer matches. `key` is `None` if the row no longer has its key.
    pub(super) fn record_finished_row(&mut self, key: Option<&K>) {
        self.pass.finished_count += 1;
        match key {
            Some(key) => self.finished.insert(key),
            None => self.pass.has_untracked_keys = true,
        }
    }

    /// Records the key that a mark assigned. The listing may contain it for an earlier row.
    pub(super) fn record_new_key(&mut self, key: &K) {
        self.finished.insert(key);
        self.pass.may_repeat = true;
    }

    pub(super) fn record_address(&mut self, address: K) {
        match &mut self.addresses {
            Some(addresses) if addresses.len() < MAX_ADDRESSES => addresses.push(address),
            addresses => *addresses = None,
        }
    }

    /// Moves up to `limit` claimable keys from `waiting` to `in_flight`, and returns them.
    pub(super) fn take(&mut self, limit: usize) -> io::Result<Vec<K>> {
        let mut claimable_keys = Vec::new();
        while claimable_keys.len() < limit
            && let Some(key) = self.waiting.pop_front()
        {
            if self.pass.may_repeat && self.finished.contains(&key)? {
                self.pass.repeat_count += 1;
                if self.pass.first_repeated_keys.len() < MAX_REPORTED_ROWS {
                    self.pass.first_repeated_keys.push(key);
                }
            } else if self.failed_keys.contains(&key) {
                self.pass.relisted_failed_keys.insert(key);
            } else if self.in_flight.insert(key.clone()) {
                claimable_keys.push(key);
            }
        }
        Ok(claimable_keys)
    }
}
