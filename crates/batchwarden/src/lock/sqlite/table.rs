//! The entries of a shard, and the grants and wake-ups that follow each update.

use std::collections::{HashMap, hash_map};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::shard::{Shard, ShardId};
use super::{LockDirectory, fifo::FifoId};
use crate::Result;
use crate::lock::{Claim, ClaimState, find_blockers};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) claim: Claim,
    /// Constant from request to release. The holder id is allocated separately, at the grant.
    #[serde(rename = "ticket")]
    pub(super) request_id: i64,
    pub(super) fence: i64,
    #[serde(rename = "life")]
    pub(super) liveness_fifo: FifoId,
    /// Whether `liveness_fifo` belongs to this entry alone.
    pub(super) guarded: bool,
    /// The waiter's wake-up FIFO. A request without one is non-blocking, and is not queued.
    #[serde(rename = "bell")]
    pub(super) wakeup_fifo: Option<FifoId>,
    /// The liveness FIFO of a blocker, whose exit the waiter must detect.
    #[serde(rename = "watching")]
    pub(super) blocker_fifo: Option<FifoId>,
}

impl AsRef<Claim> for Entry {
    fn as_ref(&self) -> &Claim {
        &self.claim
    }
}

pub(super) struct Table {
    pub(super) entries: Vec<Entry>,
    pub(super) shard: Shard,
}

/// Applies `update` to a shard, wakes the affected waiters, and returns the resulting entries.
pub(super) fn update_shard(
    directory: &LockDirectory,
    id: ShardId,
    update: impl FnOnce(&mut Table),
) -> Result<Vec<Entry>> {
    let shard = Shard::write(directory, id)?;
    let mut table = Table { entries: shard.parse_entries()?, shard };
    let dead = remove_dead_entries(directory, &mut table.entries, &mut HashMap::new())?;
    update(&mut table);
    let wakeup_fifos = table.grant_unblocked();
    table.shard.save(directory, &table.entries)?;
    wakeup_fifos.into_iter().for_each(|wakeup_fifo| wakeup_fifo.notify_waiter(directory));
    let dead_fifos = dead.iter().flat_map(|entry| [Some(entry.liveness_fifo), entry.wakeup_fifo]);
    dead_fifos.flatten().for_each(|fifo| fifo.remove(directory));
    Ok(table.entries)
}

/// Lists the claims of live processes, without writing.
pub(super) fn list_live_claims(
    directory: &LockDirectory,
    ids: impl IntoIterator<Item = ShardId>,
) -> Result<Vec<Claim>> {
    let (mut claims, mut liveness_cache) = (Vec::new(), HashMap::new());
    for id in ids {
        if let Some(shard) = Shard::read(directory, id)? {
            let mut entries = shard.parse_entries()?;
            remove_dead_entries(directory, &mut entries, &mut liveness_cache)?;
            claims.extend(entries.into_iter().map(|entry| entry.claim));
        }
    }
    Ok(claims)
}

fn remove_dead_entries(
    directory: &LockDirectory,
    entries: &mut Vec<Entry>,
    alive: &mut HashMap<FifoId, bool>,
) -> Result<Vec<Entry>> {
    for entry in &*entries {
        if let hash_map::Entry::Vacant(vacant_entry) = alive.entry(entry.liveness_fifo) {
            vacant_entry.insert(entry.liveness_fifo.is_alive(directory)?);
        }
    }
    // A holder whose FIFO was deleted still has its marker.
    let is_orphan = |entry: &Entry| {
        entry.claim.is_held()
            && entry.liveness_fifo.exists(directory).is_ok_and(|exists| !exists)
            && directory.open_marker_file().is_some_and(|file| file.has_holder(entry.claim.holder))
    };
    Ok(entries.extract_if(.., |entry| !alive[&entry.liveness_fifo] && !is_orphan(entry)).collect())
}

impl Table {
    /// Grants all unblocked requests, and returns the wake-up FIFOs to notify.
    fn grant_unblocked(&mut self) -> Vec<FifoId> {
        let mut wakeup_fifos = Vec::new();
        while let Some(index) = self.find_next_grant() {
            let mut entry = self.entries.remove(index);
            wakeup_fifos.extend(entry.wakeup_fifo.take());
            entry.claim.state = ClaimState::Held;
            entry.claim.within.clear();
            entry.blocker_fifo = None;
            entry.fence = self.shard.allocate_id();
            let old = self.entries.iter().position(|old| old.request_id == entry.request_id);
            if old.is_none() {
                entry.claim.holder = entry.fence;
            }
            entry.claim.since =
                old.map_or(Some(Timestamp::now()), |old| self.entries.remove(old).claim.since);
            self.entries.insert(0, entry);
        }
        self.entries.retain(|entry| entry.claim.is_held() || entry.wakeup_fifo.is_some());
        // Each waiter watches its nearest blocker, so a release does not wake the whole queue.
        for index in 0..self.entries.len() {
            let blocker_index = find_blockers(&self.entries, index).next_back();
            let nearest = blocker_index.map(|i| self.entries[i].liveness_fifo);
            let entry = &mut self.entries[index];
            let previous_fifo = std::mem::replace(&mut entry.blocker_fifo, nearest);
            if previous_fifo.is_some() && previous_fifo != nearest {
                wakeup_fifos.extend(entry.wakeup_fifo);
            }
        }
        wakeup_fifos
    }

    fn find_next_grant(&self) -> Option<usize> {
        [ClaimState::Converting, ClaimState::Queued].into_iter().find_map(|state| {
            (0..self.entries.len()).find(|&index| {
                self.entries[index].claim.state == state
                    && find_blockers(&self.entries, index).next().is_none()
            })
        })
    }
}
