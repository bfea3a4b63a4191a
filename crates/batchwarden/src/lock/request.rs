//! Lock requests.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Guard, LockInfo, LockName, Mode, deadlock::await_with_deadlock_detection, guard::Hold,
};
use crate::{Error, Result, Warden, db::Store};

const DEFAULT_LEASE: Duration = Duration::from_secs(60);
const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_LEASE: Duration = Duration::from_hours(7 * 24);

/// The timeout passed to SQL for an unbounded wait.
const MAX_WAIT: Duration = Duration::from_secs(1_000_000_000);

/// How long to wait for a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wait {
    /// Do not wait.
    #[default]
    No,
    /// Wait for at most this duration.
    For(Duration),
    /// Wait until the lock is granted or a deadlock is detected.
    Forever,
}

impl From<Duration> for Wait {
    fn from(duration: Duration) -> Self {
        if duration.is_zero() { Self::No } else { Self::For(duration) }
    }
}

impl Wait {
    pub(crate) fn begin(self) -> Deadline {
        Deadline(Instant::now() + self.duration())
    }

    pub(crate) fn duration(self) -> Duration {
        match self {
            Self::No => Duration::ZERO,
            Self::For(duration) => duration.min(MAX_WAIT),
            Self::Forever => MAX_WAIT,
        }
    }
}

/// The instant at which a wait times out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(pub(crate) Instant);

impl Deadline {
    pub(crate) fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub(crate) fn is_expired(self) -> bool {
        self.remaining().is_zero()
    }
}

/// The result of a lock request.
#[derive(Debug)]
#[must_use = "dropping a granted lock releases it"]
pub enum Acquired<G = Guard> {
    /// The lock was granted.
    Granted(G),
    /// The wait timed out. Contains the holders, which may have released the lock since.
    Busy(Vec<LockInfo>),
    /// Waiting would deadlock. The caller's other locks are still held.
    Deadlock,
}

impl<G> Acquired<G> {
    /// The guard, if the lock was granted.
    pub fn granted(self) -> Option<G> {
        match self {
            Self::Granted(guard) => Some(guard),
            _ => None,
        }
    }

    /// Applies `transform` to the guard, if the lock was granted.
    pub fn map<H>(self, transform: impl FnOnce(G) -> H) -> Acquired<H> {
        match self {
            Self::Granted(guard) => Acquired::Granted(transform(guard)),
            Self::Busy(holders) => Acquired::Busy(holders),
            Self::Deadlock => Acquired::Deadlock,
        }
    }
}

/// The store-level result of a request or a conversion.
pub(crate) enum Outcome<T> {
    Done(T),
    Busy,
    Deadlock,
}

impl<T> Outcome<T> {
    pub(crate) fn map<U>(self, transform: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Done(value) => Outcome::Done(transform(value)),
            Self::Busy => Outcome::Busy,
            Self::Deadlock => Outcome::Deadlock,
        }
    }

    /// Converts to `Acquired`, adding the holders of `name` if the lock is busy.
    pub(crate) async fn into_acquired(self, store: &Store, name: &LockName) -> Result<Acquired<T>> {
        Ok(match self {
            Self::Done(value) => Acquired::Granted(value),
            Self::Busy => Acquired::Busy(store.list_holders(name).await?),
            Self::Deadlock => Acquired::Deadlock,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) name: LockName,
    pub(crate) mode: Mode,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite needs no lease"))]
    pub(crate) lease: Duration,
    pub(crate) guarded: bool,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "SQLite stores no lease"))]
    pub(crate) guardian_id: Option<String>,
    pub(crate) within: Vec<i64>,
    pub(crate) host: String,
}

/// A lock request, created by [`Warden::lock`]. The default mode is exclusive.
#[derive(Debug)]
#[must_use = "nothing is locked until the request is acquired"]
pub struct Lock {
    pub(super) warden: Warden,
    pub(super) request: Result<Request>,
}

impl Warden {
    /// Creates a request for the lock `name`. An invalid name is reported on acquisition.
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        match LockName::new(name.as_ref()).map_err(|error| error.context("invalid lock name")) {
            Ok(name) => self.create_lock(name),
            Err(error) => Lock { warden: self.clone(), request: Err(error) },
        }
    }

    /// Applies [`Lock::within`] with `holders` to every lock and run of this handle, for a program
    /// that runs under its caller's locks.
    #[doc(hidden)]
    pub fn within(mut self, holders: impl IntoIterator<Item = i64>) -> Self {
        self.within = holders.into_iter().collect();
        self
    }

    pub(crate) fn create_lock(&self, name: LockName) -> Lock {
        let request = Request {
            name,
            mode: Mode::X,
            lease: DEFAULT_LEASE,
            guarded: false,
            guardian_id: self.guardian_id.as_deref().map(str::to_owned),
            within: self.within.to_vec(),
            host: self.host().to_owned(),
        };
        Lock { warden: self.clone(), request: Ok(request) }
    }
}

impl Lock {
    fn update_request(mut self, update: impl FnOnce(&mut Request)) -> Self {
        if let Ok(request) = &mut self.request {
            update(request);
        }
        self
    }

    /// Sets the lock mode.
    pub fn mode(self, mode: Mode) -> Self {
        self.update_request(|request| request.mode = mode)
    }

    /// Sets the maximum time until another host can acquire the lock after a crash: 1 second to 7
    /// days, by default 60 seconds. The lock survives an outage of half of it. SQLite needs none.
    pub fn lease(mut self, lease: Duration) -> Self {
        if !(MIN_LEASE..=MAX_LEASE).contains(&lease) {
            let message = format!("`lease` must be from 1 second to 7 days, got {lease:?}");
            self.request = Err(Error::invalid(message));
        }
        self.update_request(|request| request.lease = lease)
    }

    /// Declares that the work runs in other processes, so that the exit of this process alone does
    /// not release the lock.
    pub fn guarded(self) -> Self {
        self.update_request(|request| request.guarded = true)
    }

    /// Declares that the lock of `holder` ([`Guard::holder`]) is not released before this wait
    /// ends. This allows a wait-for cycle to be reported as [`Acquired::Deadlock`].
    pub fn within(self, holder: i64) -> Self {
        self.update_request(|request| request.within.push(holder))
    }

    /// Acquires the lock without waiting. Returns `None` if it is busy.
    pub async fn try_acquire(self) -> Result<Option<Guard>> {
        let outcome = acquire_guard(&self.warden.store, self.request?, Wait::No.begin()).await?;
        Ok(if let Outcome::Done(guard) = outcome { Some(guard) } else { None })
    }

    /// Acquires the lock, waiting in FIFO order. Dropping the future cancels the request.
    pub async fn acquire(self, wait: Wait) -> Result<Acquired> {
        let (store, request) = (&self.warden.store, self.request?);
        let name = request.name.clone();
        acquire_guard(store, request, wait.begin()).await?.into_acquired(store, &name).await
    }
}

pub(super) async fn acquire_guard(
    store: &Store,
    request: Request,
    deadline: Deadline,
) -> Result<Outcome<Guard>> {
    let wait = async {
        Ok(match store {
            #[cfg(feature = "postgres")]
            Store::Postgres(store) => {
                Box::pin(store.lock(&request, deadline)).await?.map(Hold::Postgres)
            }
            #[cfg(feature = "sqlite")]
            Store::Sqlite(store) => {
                Box::pin(store.lock(&request, deadline)).await?.map(Hold::Sqlite)
            }
        })
    };
    match await_with_deadlock_detection(store, &request, wait).await {
        Ok(outcome) => Ok(outcome.map(|hold| Guard { store: store.clone(), request, hold })),
        Err(error) => Err(error.context(format_args!("cannot acquire the lock {}", request.name))),
    }
}
