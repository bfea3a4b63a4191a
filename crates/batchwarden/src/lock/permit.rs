//! Counting semaphores, built from locks.
//!
//! Each permit is an exclusive lock, so it has a lock's lease, guardian and fencing token. A holder
//! also has the semaphore's plain name in mode S, so that an exclusive lock of that name excludes it.
//! Waiters queue on one more lock, and only its holder polls for a permit.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;

use super::request::acquire_guard;
use super::{Acquired, Claim, Deadline, Guard, Lock, LockName, Mode, Outcome, Request, Wait};
use crate::db::{Store, dispatch_backend};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A request for a held lock releases it if its holder's process is dead. A waiter makes such
/// requests once in this many polls, and any caller for at most `MAX_HELD_CANDIDATES` permits.
const POLLS_PER_REAP: usize = 20;
const MAX_HELD_CANDIDATES: usize = 8;

/// One held permit of a counting semaphore. Like a [`Guard`], it is released on drop.
#[derive(Debug)]
#[must_use = "dropping a permit releases it"]
pub struct Permit {
    /// The permit's own lock, then the shared lock of the semaphore's name.
    guards: [Guard; 2],
}

impl Permit {
    /// The maximum number of permits of one semaphore.
    pub const MAX_COUNT: u32 = 1_000;

    /// The fencing token, which increases with each grant of this permit.
    pub fn fence(&self) -> i64 {
        self.guards[0].fence()
    }

    /// Completes when the permit is lost, as [`Guard::lost`] does.
    pub async fn lost(&self) {
        select_all(self.guards.iter().map(|guard| guard.lost().boxed())).await;
    }

    /// Releases the permit and waits for confirmation.
    pub async fn release(self) -> Result<()> {
        let [permit_guard, shared_guard] = self.guards;
        let shared_result = shared_guard.release().await;
        permit_guard.release().await.and(shared_result)
    }

    /// Returns the permit's locks, for a supervisor that passes them to a guardian.
    #[doc(hidden)]
    pub fn into_guards(self) -> Vec<Guard> {
        self.guards.into()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Semaphore {
    pub(crate) name: LockName,
    permits: u32,
}

/// The state of a semaphore's permits at one instant.
#[derive(Default)]
pub(crate) struct PermitUsage {
    free: Vec<LockName>,
    /// The permits that other processes hold.
    held: Vec<LockName>,
    /// How many permits this process holds.
    pub(crate) own_count: usize,
    waiter_count: usize,
    /// Whether a lock of the plain name, held or requested, conflicts with every permit.
    is_excluded: bool,
}

impl Semaphore {
    pub(crate) fn new(name: LockName, permits: u32) -> Result<Self> {
        if !(1..=Permit::MAX_COUNT).contains(&permits) {
            let max_count = Permit::MAX_COUNT;
            let message = format!("`permits` must be from 1 to {max_count}, got {permits}");
            return Err(Error::invalid(message));
        }
        Ok(Self { name, permits })
    }

    fn get_queue_name(&self) -> LockName {
        self.name.with_suffix("queue")
    }

    /// `claims` are those of all locks, and `host` is this process's.
    pub(crate) fn compute_usage(&self, claims: &[Claim], host: &str) -> PermitUsage {
        let queue_key = self.get_queue_name().key();
        let mut usage = PermitUsage {
            waiter_count: claims.iter().filter(|claim| claim.key == queue_key).count(),
            is_excluded: (claims.iter())
                .any(|claim| claim.key == self.name.key() && claim.mode.conflicts_with(Mode::S)),
            ..PermitUsage::default()
        };
        let holders: HashMap<_, _> =
            claims.iter().filter(|claim| claim.is_held()).map(|claim| (claim.key, claim)).collect();
        for name in (1..=self.permits).map(|number| self.name.with_suffix(number)) {
            match holders.get(&name.key()) {
                None => usage.free.push(name),
                Some(claim) if claim.pid == std::process::id() && claim.host == host => {
                    usage.own_count += 1;
                }
                Some(_) => usage.held.push(name),
            }
        }
        usage
    }

    pub(crate) async fn read_usage(&self, store: &Store, host: &str) -> Result<PermitUsage> {
        Ok(self.compute_usage(&store.list_all_claims().await?, host))
    }
}

impl PermitUsage {
    /// Counts the permits that a caller can acquire now without overtaking a waiter.
    pub(crate) fn count_available(&self) -> usize {
        if self.is_excluded { 0 } else { self.free.len().saturating_sub(self.waiter_count) }
    }

    /// Returns the permits that a caller outside the queue requests, in order.
    pub(crate) fn into_candidates(self) -> Vec<LockName> {
        let overtakes_waiter = self.waiter_count > 0 && self.free.len() <= self.waiter_count;
        if overtakes_waiter { Vec::new() } else { self.into_permits(MAX_HELD_CANDIDATES) }
    }

    /// Returns the free permits, then `held_count` held ones. Random order reduces contention.
    fn into_permits(mut self, held_count: usize) -> Vec<LockName> {
        fastrand::shuffle(&mut self.free);
        fastrand::shuffle(&mut self.held);
        self.free.into_iter().chain(self.held.into_iter().take(held_count)).collect()
    }
}

impl Store {
    pub(crate) async fn list_all_claims(&self) -> Result<Vec<Claim>> {
        dispatch_backend!(self, store => store.list_claims(None).await)
    }
}

impl Lock {
    /// Acquires one of `permits` permits, from 1 to [`Permit::MAX_COUNT`], waiting in FIFO order.
    ///
    /// Callers with the same name share the permits, also with a scheduler's
    /// pool of that name. An exclusive lock of the name
    /// excludes them all. The lock's [`mode`](Self::mode) is ignored, and a wait for a permit takes no
    /// part in deadlock detection.
    pub async fn acquire_permit(self, permits: u32, wait: Wait) -> Result<Acquired<Permit>> {
        let (store, request) = (&self.warden.store, self.request?);
        let semaphore = Semaphore::new(request.name.clone(), permits)?;
        let acquirer = Acquirer { store, request, semaphore, deadline: wait.begin() };
        acquirer.acquire_permit().await?.into_acquired(store, &acquirer.semaphore.name).await
    }
}

struct Acquirer<'a> {
    store: &'a Store,
    request: Request,
    semaphore: Semaphore,
    deadline: Deadline,
}

impl Acquirer<'_> {
    async fn acquire_permit(&self) -> Result<Outcome<Permit>> {
        let outcome = match self.try_permits(self.read_usage().await?.into_candidates()).await? {
            Some(guard) => Outcome::Done(guard),
            None if self.deadline.is_expired() => Outcome::Busy,
            None => self.wait_in_queue().await?,
        };
        let permit_guard = match outcome {
            Outcome::Done(guard) => guard,
            Outcome::Busy => return Ok(Outcome::Busy),
            Outcome::Deadlock => return Ok(Outcome::Deadlock),
        };
        let outcome =
            self.acquire_lock(self.semaphore.name.clone(), Mode::S, self.deadline).await?;
        let rejection = match outcome {
            Outcome::Done(shared_guard) => {
                return Ok(Outcome::Done(Permit { guards: [permit_guard, shared_guard] }));
            }
            Outcome::Busy => Outcome::Busy,
            Outcome::Deadlock => Outcome::Deadlock,
        };
        permit_guard.release().await.map(|()| rejection)
    }

    async fn wait_in_queue(&self) -> Result<Outcome<Guard>> {
        let queue_name = self.semaphore.get_queue_name();
        let queue_guard = match self.acquire_lock(queue_name, Mode::X, self.deadline).await? {
            Outcome::Done(guard) => guard,
            rejection => return Ok(rejection),
        };
        let mut poll_count = 0;
        let outcome = loop {
            poll_count += 1;
            let held_count = if poll_count % POLLS_PER_REAP == 0 { MAX_HELD_CANDIDATES } else { 0 };
            let poll =
                async { self.try_permits(self.read_usage().await?.into_permits(held_count)).await };
            match poll.await {
                Ok(Some(guard)) => break Outcome::Done(guard),
                // Like a wait for a lock, this outlasts an outage that is shorter than the lease.
                Err(error) if queue_guard.is_lost() || !is_outage(&error) => return Err(error),
                _ if self.deadline.is_expired() => break Outcome::Busy,
                _ => tokio::time::sleep(self.deadline.remaining().min(POLL_INTERVAL)).await,
            }
        };
        queue_guard.release().await.map(|()| outcome)
    }

    async fn read_usage(&self) -> Result<PermitUsage> {
        self.semaphore.read_usage(self.store, &self.request.host).await
    }

    async fn try_permits(&self, names: Vec<LockName>) -> Result<Option<Guard>> {
        for name in names {
            if let Outcome::Done(guard) = self.acquire_lock(name, Mode::X, Wait::No.begin()).await?
            {
                return Ok(Some(guard));
            }
        }
        Ok(None)
    }

    async fn acquire_lock(
        &self,
        name: LockName,
        mode: Mode,
        deadline: Deadline,
    ) -> Result<Outcome<Guard>> {
        acquire_guard(self.store, Request { name, mode, ..self.request.clone() }, deadline).await
    }
}

fn is_outage(error: &Error) -> bool {
    error.kind() == crate::ErrorKind::Unreachable
}
