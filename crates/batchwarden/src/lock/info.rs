//! Listing lock holders and waiters.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::{Claim, ClaimState, LockName, Mode, claim::find_blockers};
use crate::Result;
use crate::db::{Store, dispatch_backend};

/// A held lock or a pending request. A holder with a pending conversion appears as both.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name. DBMS_LOCK's numbered locks are shown as `#42`, and a name unknown to the
    /// store as `?` followed by its hash.
    pub name: String,
    /// The held or requested mode.
    pub mode: Mode,
    /// Whether the lock is held or requested.
    pub state: LockState,
    /// The host's name, or the address of a SQL session's client.
    pub host: String,
    /// The process on that host, or the server's process for a SQL session.
    pub pid: u32,
    /// Whether a SQL session acquired the lock directly.
    pub sql_session: bool,
    /// When the hold or the wait began. It is not known for a SQL session's hold.
    pub since: Option<Timestamp>,
    /// The holder id, as returned by [`Guard::holder`](super::Guard::holder).
    pub holder: Option<i64>,
    /// The holders that block this waiter or, if there are none, the preceding waiter.
    pub blocked_by: Vec<Blocker>,
}

/// Whether a lock is held or requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LockState {
    /// The lock is held.
    Held,
    /// A new request or a conversion is pending.
    Waiting,
}

/// The process of a holder or waiter that blocks a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// As in [`LockInfo::host`].
    pub host: String,
    /// As in [`LockInfo::pid`].
    pub pid: u32,
}

impl LockInfo {
    /// Formats the first 3 entries of [`blocked_by`](Self::blocked_by) and the count of the rest.
    pub fn blockers_in_words(&self) -> String {
        let listed = Vec::from_iter(self.blocked_by.iter().take(3).map(ToString::to_string));
        match self.blocked_by.len() - listed.len() {
            0 => listed.join(", "),
            omitted_count => format!("{} and {omitted_count} more", listed.join(", ")),
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} on {}", self.pid, self.host)
    }
}

impl Store {
    pub(crate) async fn list_locks(&self) -> Result<Vec<LockInfo>> {
        Ok(build_lock_infos(self.list_all_claims().await?))
    }

    /// Lists the holders of the lock `name`.
    pub(crate) async fn list_holders(&self, name: &LockName) -> Result<Vec<LockInfo>> {
        let mut claims =
            dispatch_backend!(self, store => store.list_claims(Some(name.key())).await)?;
        claims.retain(|claim| claim.is_held());
        claims.iter_mut().for_each(|claim| claim.name = name.to_string());
        Ok(build_lock_infos(claims))
    }
}

fn build_lock_infos(mut claims: Vec<Claim>) -> Vec<LockInfo> {
    claims.sort_by(|a, b| (&a.name, a.key, a.state).cmp(&(&b.name, b.key, b.state)));
    claims
        .chunk_by(|a, b| a.key == b.key)
        .flat_map(|lock| (0..lock.len()).map(move |index| build_lock_info(lock, index)))
        .collect()
}

fn build_lock_info(lock: &[Claim], index: usize) -> LockInfo {
    let claim = &lock[index];
    let build_blocker = |&i: &usize| Blocker { host: lock[i].host.clone(), pid: lock[i].pid };
    let mut blocker_indexes: Vec<_> =
        find_blockers(lock, index).take_while(|&i| lock[i].is_held()).collect();
    if blocker_indexes.is_empty() {
        blocker_indexes.extend(find_blockers(lock, index).next_back());
    }
    LockInfo {
        name: claim.name.clone(),
        mode: claim.mode,
        state: if claim.is_held() { LockState::Held } else { LockState::Waiting },
        host: claim.host.clone(),
        pid: claim.pid,
        sql_session: claim.sql_session,
        since: claim.since,
        holder: (claim.holder > 0 && claim.state != ClaimState::Queued).then_some(claim.holder),
        blocked_by: blocker_indexes.iter().map(build_blocker).collect(),
    }
}
