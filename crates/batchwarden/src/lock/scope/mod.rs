//! Locks on the caller's own connection or transaction.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

use tracing::{Instrument, Span};

#[cfg(feature = "sqlite")]
pub use self::sqlite::Savepoint;
use super::{Acquired, Converted, Guard, LockName, Mode, Wait};
use crate::{Error, Result, Warden};

/// A connection or a transaction that locks can be bound to.
///
/// | Driver | Locks last for the scope | Locks last until commit or rollback |
/// | --- | --- | --- |
/// | tokio-postgres | `Client`, `&mut Client` | `&Transaction` |
/// | sqlx | `PgConnection`, `PoolConnection` | `&mut Transaction` |
/// | rusqlite | `Connection`, `&mut Connection` | `Transaction`, ended with [`Scope::commit`] or a drop |
pub trait ScopeConnection: private::Driver {}

impl<C: private::Driver> ScopeConnection for C {}

mod private {
    use super::*;

    /// The locks that a scope has requested. A lock on a PostgreSQL session has no guard.
    pub type HeldLocks = HashMap<LockName, Option<Guard>>;

    pub enum Call {
        Request(Mode, Wait),
        Convert(Mode, Wait),
        Release,
    }

    pub struct CallArgs<'a> {
        pub warden: &'a Warden,
        pub held: &'a mut HeldLocks,
        pub name: &'a LockName,
        pub call: Call,
    }

    /// `None` if a request finds the lock held, or a conversion or a release finds it not held.
    pub type CallResult = Option<Converted>;

    pub trait Driver {
        fn call(&mut self, args: CallArgs<'_>) -> impl Future<Output = Result<CallResult>>;

        /// Ensures that the locks in `held` are released when the scope is dropped.
        fn release_on_drop(&mut self, _held: &HeldLocks) {}
    }
}

use private::{Call, CallArgs, CallResult, Driver, HeldLocks};

/// The caller's connection or transaction, with locks bound to its lifetime.
///
/// It dereferences to the connection. A scope is a single lock owner, like an Oracle session: a
/// wait blocks the release of all its locks, so deadlocks are detected automatically.
///
/// On PostgreSQL the session owns the locks. They need no lease, remain held while the server
/// executes for a dead client, and end with the connection, so there is no loss to signal. Dropping
/// the future does not cancel a wait in the server, as with any query; bound it with a [`Wait`].
///
/// ```no_run
/// # use batchwarden::lock::{Mode, Wait};
/// # #[cfg(feature = "postgres")]
/// # async fn example(warden: batchwarden::Warden, mut client: tokio_postgres::Client) -> Result<(), batchwarden::BoxError> {
/// let transaction = client.transaction().await?;
/// if warden.scope(&transaction).lock("customer:42", Mode::X, Wait::No).await?.granted().is_some() {
///     transaction.execute("call bill(42)", &[]).await?;
/// }
/// transaction.commit().await?; // releases the lock
/// # Ok(()) }
/// ```
pub struct Scope<C: ScopeConnection> {
    /// Dropped first, so that a rollback comes before the release.
    connection: Option<C>,
    held: HeldLocks,
    warden: Warden,
}

impl Warden {
    /// Creates a scope that binds locks to `connection`, which must be in this store's database.
    pub fn scope<C: ScopeConnection>(&self, connection: C) -> Scope<C> {
        Scope { connection: Some(connection), held: HeldLocks::new(), warden: self.clone() }
    }
}

impl<C: ScopeConnection> Scope<C> {
    /// Acquires the lock `name`. Locks are not reentrant: it is an error if this scope holds it.
    pub async fn lock(&mut self, name: &str, mode: Mode, wait: Wait) -> Result<Acquired<()>> {
        let name = LockName::new(name)?;
        let Some(result) = self.call(&name, Call::Request(mode, wait)).await? else {
            let message = format!("this scope already holds the lock {name}; convert it instead");
            return Err(Error::invalid(message));
        };
        Ok(match result {
            Converted::Done => Acquired::Granted(()),
            Converted::Busy => Acquired::Busy(self.warden.store.list_holders(&name).await?),
            Converted::Deadlock => Acquired::Deadlock,
        })
    }

    /// Converts the lock `name`, which this scope must hold, to `mode`.
    pub async fn convert(&mut self, name: &str, mode: Mode, wait: Wait) -> Result<Converted> {
        let result = self.call(&LockName::new(name)?, Call::Convert(mode, wait)).await?;
        result.ok_or_else(|| Error::invalid(format!("this scope does not hold the lock {name}")))
    }

    /// Releases the lock `name` before the scope ends. Returns false if it was not held.
    pub async fn unlock(&mut self, name: &str) -> Result<bool> {
        Ok(self.call(&LockName::new(name)?, Call::Release).await? == Some(Converted::Done))
    }

    async fn call(&mut self, name: &LockName, call: Call) -> Result<CallResult> {
        let connection =
            self.connection.as_mut().expect("`connection` is set until the scope ends");
        let span = match call {
            Call::Request(mode, _) | Call::Convert(mode, _) => name.create_wait_span(mode),
            Call::Release => Span::none(),
        };
        let args = CallArgs { warden: &self.warden, held: &mut self.held, name, call };
        connection.call(args).instrument(span).await
    }
}

impl<C: ScopeConnection> Deref for Scope<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.connection.as_ref().expect("`connection` is set until the scope ends")
    }
}

impl<C: ScopeConnection> DerefMut for Scope<C> {
    fn deref_mut(&mut self) -> &mut C {
        self.connection.as_mut().expect("`connection` is set until the scope ends")
    }
}

impl<C: ScopeConnection> Drop for Scope<C> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.as_mut().filter(|_| !self.held.is_empty()) {
            connection.release_on_drop(&self.held);
        }
    }
}
