//! Held locks and pending requests as both stores report them, and the wait-for relation.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Mode;

/// A held lock or a pending request. A pending conversion has one of each, with the same `holder`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) key: i64,
    pub(crate) name: String,
    pub(crate) mode: Mode,
    #[serde(rename = "standing")]
    pub(crate) state: ClaimState,
    pub(crate) holder: i64,
    pub(crate) host: String,
    pub(crate) pid: u32,
    pub(crate) sql_session: bool,
    pub(crate) since: Option<Timestamp>,
    /// The holders that cannot release their locks before this wait ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) within: Vec<i64>,
}

/// The state of a claim, in grant priority order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClaimState {
    Held,
    Converting,
    Queued,
}

impl Claim {
    pub(crate) fn is_held(&self) -> bool {
        self.state == ClaimState::Held
    }
}

impl AsRef<Self> for Claim {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Returns the indexes of the claims that block `claims[index]`. Waiters must be in FIFO order.
///
/// A conversion waits only for holders. A new request also waits for conversions and for earlier
/// requests, so that readers cannot starve a writer.
pub(crate) fn find_blockers<T: AsRef<Claim>>(
    claims: &[T],
    index: usize,
) -> impl DoubleEndedIterator<Item = usize> {
    let waiter = claims[index].as_ref();
    let candidate_count = if waiter.is_held() { 0 } else { claims.len() };
    (0..candidate_count).filter(move |&other_index| {
        let other = claims[other_index].as_ref();
        let has_priority = match (other.state, waiter.state) {
            (ClaimState::Held, _) => other.holder != waiter.holder,
            (ClaimState::Converting, ClaimState::Queued) => true,
            (ClaimState::Queued, ClaimState::Queued) => other_index < index,
            _ => false,
        };
        has_priority && other.key == waiter.key && other.mode.conflicts_with(waiter.mode)
    })
}
