//! Checks on a listing: why its rows could not be claimed, and whether finished rows have moved.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::{KeyDispatcher, PAGE_SIZE, Pass};
use crate::Result;
use crate::drain::backend::{RowState, Scan, Table};
use crate::internal::api_name::{CONDITION, SQL};

/// A row that is listed, not held and still not claimed fails after this many consecutive checks.
/// One check is inconclusive, since its holder may have committed just before it.
const MAX_MISSES: u32 = 10;

impl<T: Table> KeyDispatcher<'_, T> {
    /// Lists the rows again and returns how many other sessions hold. Rows that cannot be claimed
    /// for another reason fail, and those worth another pass are left in `pass.miss_counts`.
    pub(super) async fn check_missed_rows(&self, pass: &mut Pass<T>) -> Result<u64> {
        let ambiguous_count = self.list_rows(pass).await?.ambiguous_count;
        self.lock_tracker().pass.ambiguous_count = ambiguous_count;
        let (mut held_count, mut miss_counts) = (0, HashMap::new());
        while pass.unread_count > 0 {
            self.read_page(pass).await?;
            let keys = {
                let tracker = &mut *self.lock_tracker();
                let keys = tracker.take(usize::MAX)?;
                for key in &keys {
                    tracker.in_flight.remove(key);
                }
                keys
            };
            let states = self.probe_rows(pass, &keys).await?;
            for (key, state) in keys.into_iter().zip(states) {
                let miss_count = pass.miss_counts.get(&key).map_or(1, |count| count + 1);
                match explain_miss(state) {
                    None => held_count += 1,
                    Some(reason) if state == RowState::Restricted || miss_count == MAX_MISSES => {
                        self.record_failure(&key, reason, Some(key.clone()), &HashSet::new());
                    }
                    // With no key, this may be a missed row that moved before its work.
                    Some(_) if ambiguous_count > 0 && !self.table.has_stable_keys() => {
                        self.record_discarded_keys();
                    }
                    Some(_) if ambiguous_count > 0 => {}
                    Some(_) => _ = miss_counts.insert(key, miss_count),
                }
            }
        }
        (pass.checked_at, pass.miss_counts) = (Some(Instant::now()), miss_counts);
        Ok(held_count)
    }

    /// Whether a finished row of a table with no key may have left its recorded address. Any update
    /// moves a row, and the listing could then hold it as if it were new.
    pub(super) async fn has_moved_rows(&self, pass: &mut Pass<T>) -> Result<bool> {
        if pass.unread_count == 0 {
            return Ok(false);
        }
        let addresses = self.lock_tracker().addresses.clone();
        let Some(addresses) = addresses else { return Ok(true) };
        for page in addresses.chunks(PAGE_SIZE) {
            if self.probe_rows(pass, page).await?.contains(&RowState::Missing) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// After an error `pass.scan` is `None`, so the next pass connects again.
    async fn probe_rows(&self, pass: &mut Pass<T>, keys: &[T::Key]) -> Result<Vec<RowState>> {
        let mut scan = pass.scan.take().expect("a pass that was just listed has a scan");
        let mut attempts = self.drain.spec.retry.attempts();
        let states = loop {
            match scan.probe_rows(keys).await {
                Ok(states) => break states,
                Err(error) => attempts.pause(error).await?,
            }
        };
        pass.scan = Some(scan);
        Ok(states)
    }
}

/// Returns why a listed row that is always in `state` cannot be claimed, or `None` if it is held.
fn explain_miss(state: RowState) -> Option<String> {
    Some(match state {
        RowState::Held => return None,
        RowState::Restricted => format!(
            "row security lets this role read the row but not update it; \
             add an UPDATE policy that covers it, or exclude it in {CONDITION}"
        ),
        RowState::Free => format!(
            "no other session holds the row, but it does not match in a worker's session; \
             check whether {SQL} changes a setting or role that {CONDITION} or row security reads"
        ),
        RowState::Unmatched => format!(
            "the row is listed, but does not match when it is claimed; \
             {CONDITION} must give the same result each time it is evaluated"
        ),
        RowState::Missing => String::from(
            "the row is listed, but cannot be found by its key; \
             check the key's index for corruption, or use a key of another type",
        ),
    })
}
