//! Blocking lock API. Each method mirrors the async one of the same name in [`lock`](super).

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::{Acquired, Converted, LockInfo, Mode, ScopeConnection, Wait};
use crate::{Result, blocking::Warden};

impl Warden {
    /// Creates a request for the lock `name`.
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        Lock { warden: self.clone(), inner: self.inner.lock(name) }
    }

    /// Acquires all of `locks` or none, in name order.
    pub fn lock_all(
        &self,
        locks: impl IntoIterator<Item = Lock>,
        wait: Wait,
    ) -> Result<Acquired<Vec<Guard>>> {
        let locks = locks.into_iter().map(|lock| lock.inner);
        let acquired = self.runtime.block_on(self.inner.lock_all(locks, wait))?;
        Ok(acquired.map(|guards| guards.into_iter().map(|guard| self.wrap_guard(guard)).collect()))
    }

    /// Lists all held locks and pending requests, ordered by name.
    pub fn locks(&self) -> Result<Vec<LockInfo>> {
        self.runtime.block_on(self.inner.store.list_locks())
    }

    /// Creates a scope that binds locks to the caller's `connection` or transaction.
    pub fn scope<C: ScopeConnection>(&self, connection: C) -> Scope<C> {
        Scope { inner: self.inner.scope(connection), warden: self.clone() }
    }

    fn wrap_guard(&self, guard: super::Guard) -> Guard {
        Guard { inner: Some(guard), warden: self.clone() }
    }
}

/// A lock request. The default mode is exclusive.
#[derive(Debug)]
#[must_use = "nothing is locked until the request is acquired"]
pub struct Lock {
    warden: Warden,
    inner: super::Lock,
}

impl Lock {
    /// Sets the lock mode.
    pub fn mode(self, mode: Mode) -> Self {
        Self { inner: self.inner.mode(mode), ..self }
    }

    /// Sets the lease: the maximum time until another host can acquire the lock after a crash.
    pub fn lease(self, lease: Duration) -> Self {
        Self { inner: self.inner.lease(lease), ..self }
    }

    /// Declares that the lock of `holder` is not released before this wait ends.
    pub fn within(self, holder: i64) -> Self {
        Self { inner: self.inner.within(holder), ..self }
    }

    /// Acquires the lock without waiting. Returns `None` if it is busy.
    pub fn try_acquire(self) -> Result<Option<Guard>> {
        let guard = self.warden.runtime.block_on(self.inner.try_acquire())?;
        Ok(guard.map(|guard| self.warden.wrap_guard(guard)))
    }

    /// Acquires the lock, waiting in FIFO order for at most `wait`.
    pub fn acquire(self, wait: Wait) -> Result<Acquired<Guard>> {
        let acquired = self.warden.runtime.block_on(self.inner.acquire(wait))?;
        Ok(acquired.map(|guard| self.warden.wrap_guard(guard)))
    }
}

/// A held lock. Dropping it releases the lock, and blocks until the store confirms the release.
///
/// It has the [plain methods](super::Guard) of the async guard, such as `fence` and `is_lost`.
#[derive(Debug)]
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    inner: Option<super::Guard>,
    warden: Warden,
}

impl Guard {
    /// Converts the lock to `mode` without releasing it.
    pub fn convert(&mut self, mode: Mode, wait: Wait) -> Result<Converted> {
        let guard = self.inner.as_mut().expect("`inner` is set until the release");
        self.warden.runtime.block_on(guard.convert(mode, wait))
    }

    /// Releases the lock, and returns any error that a drop would only log.
    pub fn release(mut self) -> Result<()> {
        self.release_inner()
    }

    fn release_inner(&mut self) -> Result<()> {
        self.inner.take().map_or(Ok(()), |guard| self.warden.runtime.block_on(guard.release()))
    }
}

impl Deref for Guard {
    type Target = super::Guard;

    fn deref(&self) -> &super::Guard {
        self.inner.as_ref().expect("`inner` is set until the release")
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Err(error) = self.release_inner() {
            tracing::warn!(%error, "cannot release a lock; it is held until its lease expires");
        }
    }
}

/// The caller's connection or transaction, with locks bound to its lifetime.
pub struct Scope<C: ScopeConnection> {
    inner: super::Scope<C>,
    warden: Warden,
}

impl<C: ScopeConnection> Scope<C> {
    /// Acquires the lock `name` in `mode`.
    pub fn lock(&mut self, name: &str, mode: Mode, wait: Wait) -> Result<Acquired<()>> {
        self.warden.runtime.block_on(self.inner.lock(name, mode, wait))
    }

    /// Changes the mode of a lock that this scope holds.
    pub fn convert(&mut self, name: &str, mode: Mode, wait: Wait) -> Result<Converted> {
        self.warden.runtime.block_on(self.inner.convert(name, mode, wait))
    }

    /// Releases the lock `name` before the scope ends. Returns false if it was not held.
    pub fn unlock(&mut self, name: &str) -> Result<bool> {
        self.warden.runtime.block_on(self.inner.unlock(name))
    }
}

#[cfg(feature = "sqlite")]
impl Scope<rusqlite::Transaction<'_>> {
    /// Commits, and then releases the locks.
    pub fn commit(self) -> Result<()> {
        self.warden.runtime.block_on(self.inner.commit())
    }
}

impl<C: ScopeConnection> Deref for Scope<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.inner
    }
}

impl<C: ScopeConnection> DerefMut for Scope<C> {
    fn deref_mut(&mut self) -> &mut C {
        &mut self.inner
    }
}
