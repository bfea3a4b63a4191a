//! A lock that is held.

use std::os::fd::OwnedFd;
use std::{fmt, time::Instant};

use tokio::sync::watch;

use super::{LockName, Mode, Outcome, Request, Wait, deadlock::await_with_deadlock_detection};
use crate::db::{Store, dispatch_backend};
use crate::{Error, Result, Warden};

/// A store-specific held lock, released on drop.
pub(super) enum Hold {
    #[cfg(feature = "postgres")]
    Postgres(crate::lock::postgres::Hold),
    #[cfg(feature = "sqlite")]
    Sqlite(crate::lock::sqlite::Hold),
}

macro_rules! dispatch_hold {
    ($hold:expr, $inner:ident => $body:expr) => {
        match $hold {
            #[cfg(feature = "postgres")]
            Hold::Postgres($inner) => $body,
            #[cfg(feature = "sqlite")]
            Hold::Sqlite($inner) => $body,
        }
    };
}

/// A held lock. Dropping it releases the lock, in a panic or a cancelled future too.
///
/// On PostgreSQL a drop releases in the background. Call [`release`](Self::release) before the
/// program exits, or other hosts must wait until the lease expires.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    pub(super) store: Store,
    pub(super) request: Request,
    pub(super) hold: Hold,
}

/// The result of a conversion. Unless it is `Done`, the previous mode is still held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Converted {
    /// The lock is held in the new mode.
    Done,
    /// The wait timed out.
    Busy,
    /// Waiting would deadlock, as when two shared holders both convert to exclusive.
    Deadlock,
}

impl Outcome<()> {
    pub(super) fn into_converted(self) -> Converted {
        match self {
            Self::Done(()) => Converted::Done,
            Self::Busy => Converted::Busy,
            Self::Deadlock => Converted::Deadlock,
        }
    }
}

/// The handle with which a guardian process keeps a lock after its holder is killed, and releases
/// it once the work has terminated. On PostgreSQL the lock is kept until the lease expires.
#[derive(Debug)]
#[doc(hidden)]
pub struct LockHandoff {
    /// Identifies the grant. It is not secret.
    pub token: String,
    /// On SQLite, the lock is held for as long as any process has this open.
    pub fd: Option<OwnedFd>,
}

impl Guard {
    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.request.name
    }

    /// The current lock mode.
    pub fn mode(&self) -> Mode {
        dispatch_hold!(&self.hold, hold => hold.grant().0)
    }

    /// The fencing token, which increases with each grant and conversion of this lock. Send it with
    /// each write, and have the receiver reject a token lower than the highest it has seen.
    pub fn fence(&self) -> i64 {
        dispatch_hold!(&self.hold, hold => hold.grant().1)
    }

    /// The holder id of this grant, unique in the store. It equals the initial fencing token.
    pub fn holder(&self) -> i64 {
        dispatch_hold!(&self.hold, hold => hold.holder())
    }

    /// Completes if the lease was not renewed and 20% of it remains. The work must then stop. On
    /// SQLite it never completes.
    pub async fn lost(&self) {
        dispatch_hold!(&self.hold, hold => hold.lost().await);
    }

    /// Whether [`lost`](Self::lost) has completed, for work that polls between steps.
    pub fn is_lost(&self) -> bool {
        dispatch_hold!(&self.hold, hold => hold.is_lost())
    }

    /// The instant by which the work must have terminated: 10% of the lease before its expiry. Each
    /// renewal extends it. It is `None` if there is no lease.
    pub fn deadline(&self) -> watch::Receiver<Option<Instant>> {
        dispatch_hold!(&self.hold, hold => hold.deadline())
    }

    /// Converts the lock to `mode` without releasing it. Conversions precede new requests.
    ///
    /// If the future is dropped, [`mode`](Self::mode) returns the mode that is held.
    pub async fn convert(&mut self, mode: Mode, wait: Wait) -> Result<Converted> {
        let within = [&self.request.within[..], &[self.holder()]].concat();
        self.convert_within(mode, wait, within).await
    }

    pub(super) async fn convert_within(
        &mut self,
        mode: Mode,
        wait: Wait,
        within: Vec<i64>,
    ) -> Result<Converted> {
        if mode == self.mode() {
            return Ok(Converted::Done);
        }
        let request = Request { mode, within, ..self.request.clone() };
        let hold = &mut self.hold;
        let wait =
            async { dispatch_hold!(hold, hold => hold.convert(&request, wait.begin()).await) };
        let outcome = await_with_deadlock_detection(&self.store, &request, wait).await;
        outcome.map(Outcome::into_converted).map_err(|error| {
            error.context(format_args!("cannot convert the lock {}", request.name))
        })
    }

    /// Releases the lock and waits for confirmation, retrying in an outage until the lease expires.
    pub async fn release(self) -> Result<()> {
        let name = self.request.name;
        dispatch_hold!(self.hold, hold => hold.release().await)
            .map_err(|error| error.context(format_args!("cannot release the lock {name}")))
    }

    /// Returns the handle for a guardian process. The lock must be [guarded](super::Lock::guarded).
    #[doc(hidden)]
    pub fn lock_handoff(&self) -> Result<LockHandoff> {
        if !self.request.guarded {
            let message = "cannot hand off a lock that was acquired without `Lock::guarded()`";
            return Err(Error::invalid(message));
        }
        let fd = dispatch_hold!(&self.hold, hold => hold.duplicate_liveness_fd())?;
        Ok(LockHandoff { token: self.holder().to_string(), fd })
    }

    /// Returns a store that uses this lock's session while that is connected. Drop it before the
    /// release, so that the connection can return to the pool.
    pub(crate) fn store(&self) -> Store {
        dispatch_hold!(&self.hold, hold => hold.store())
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guard({} in mode {})", self.name(), self.mode())
    }
}

impl Warden {
    /// Releases the lock that `lock_handoff` identifies. It does nothing if that is already released.
    #[doc(hidden)]
    pub async fn release_lock_handoff(&self, lock_handoff: LockHandoff) -> Result<()> {
        let holder = (lock_handoff.token.parse()).map_err(|_| {
            Error::invalid(format!("{:?} is not a valid lock handoff token", lock_handoff.token))
        })?;
        dispatch_backend!(&self.store, store => store.release_holder(holder).await)
    }
}
