//! Deadlock detection for guards.
//!
//! The server detects deadlocks between sessions. Guards have no session: tasks share a handle, and
//! one task's wait does not block another's release. So a request lists in `within` the holders
//! that its wait blocks, and searches the store's claims for a cycle.

use std::time::Duration;

use tracing::Instrument;

use super::{Claim, Outcome, Request, claim::find_blockers};
use crate::Result;
use crate::db::{Store, dispatch_backend};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Awaits `wait`, and cancels it with `Outcome::Deadlock` if `request` completes a wait-for cycle.
pub(crate) async fn await_with_deadlock_detection<T>(
    store: &Store,
    request: &Request,
    wait: impl Future<Output = Result<Outcome<T>>>,
) -> Result<Outcome<T>> {
    let span = request.name.create_wait_span(request.mode);
    tokio::select! {
        biased;
        outcome = wait.instrument(span) => outcome,
        () = wait_for_deadlock(store, request), if !request.within.is_empty() => Ok(Outcome::Deadlock),
    }
}

async fn wait_for_deadlock(store: &Store, request: &Request) {
    let check_deadlock = async || {
        let claims =
            dispatch_backend!(store, store => store.list_claims(None).await).unwrap_or_default();
        let is_own_claim = |claim: &Claim| {
            !claim.is_held()
                && (claim.key, claim.mode) == (request.name.key(), request.mode)
                && (claim.pid, &claim.within) == (std::process::id(), &request.within)
        };
        claims.iter().position(is_own_claim).is_some_and(|index| completes_cycle(&claims, index))
    };
    let mut poll_interval = MIN_POLL_INTERVAL;
    loop {
        tokio::time::sleep(poll_interval).await;
        // A listing is not atomic, so confirm the cycle with a second one.
        if check_deadlock().await && check_deadlock().await {
            return;
        }
        poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
    }
}

/// Whether `claims[own_index]` transitively waits for itself. Later guard requests are ignored:
/// they detect the same cycle, and only the latest request is aborted.
fn completes_cycle(claims: &[Claim], own_index: usize) -> bool {
    let mut visited = vec![false; claims.len()];
    let mut stack: Vec<usize> = find_blockers(claims, own_index).collect();
    while let Some(index) = stack.pop() {
        let claim = &claims[index];
        if index == own_index {
            return true;
        } else if std::mem::replace(&mut visited[index], true) {
            continue;
        } else if claim.is_held() {
            stack.extend((0..claims.len()).filter(|&i| claims[i].within.contains(&claim.holder)));
        } else if claim.sql_session
            || claim.within.is_empty()
            || claim.since <= claims[own_index].since
        {
            stack.extend(find_blockers(claims, index));
        }
    }
    false
}
