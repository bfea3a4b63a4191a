//! The SQLite store: a few connections to one file, each used from a blocking thread.

pub(crate) mod connection;
mod external;
mod file_system;
pub(crate) mod migrate;
pub(crate) mod seal;
pub(crate) mod write_lock;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::{Connection, Transaction};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub(crate) use connection::run;

pub(crate) use self::write_lock::{WriteKind, WriteLock};
use super::{Reply, Statement, Upgrade};
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

const MAX_READERS: usize = 8;

/// An idle connection is closed after this timeout, because dispatch_backend uses almost 1 MB of memory.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Registers the features' SQL functions on a new connection to the given file.
pub(crate) type ConnectHook = fn(&Connection, &Arc<PathBuf>) -> Result<()>;

#[derive(Clone)]
pub(crate) struct Sqlite {
    /// The canonical path, so that every path to the file resolves to the same locks.
    pub(crate) path: Arc<PathBuf>,
    /// Idle connections with their last use time, oldest first.
    idle: Arc<Mutex<Vec<(Instant, Connection)>>>,
    readers: Arc<Semaphore>,
    on_connect: ConnectHook,
    pub(crate) write_lock: Arc<WriteLock>,
    /// The state of the locks that this handle holds.
    pub(crate) locks: Arc<super::Extension>,
}

impl Sqlite {
    pub(crate) async fn open(db: &str, upgrade: Upgrade, on_connect: ConnectHook) -> Result<Self> {
        let input_path = PathBuf::from(db);
        let opening = blocking(move || {
            let store = Self {
                path: Arc::new(connection::prepare_file(&input_path)?),
                idle: Arc::default(),
                readers: Arc::new(Semaphore::new(MAX_READERS)),
                write_lock: Arc::new(WriteLock::new()),
                locks: Arc::default(),
                on_connect,
            };
            let mut first = store.connect()?;
            migrate::ensure_schema(&mut first, upgrade)?;
            store.release_connection(first);
            Ok(store)
        });
        opening.await.map_err(|error| error.context(format_args!("cannot open the store {db}")))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a connection outside the pool. This blocks.
    pub(crate) fn connect(&self) -> Result<Connection> {
        let connection = connection::open(&self.path)?;
        (self.on_connect)(&connection, &self.path)?;
        Ok(connection)
    }

    /// Calls `read` with a connection, outside any transaction.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.readers.clone().acquire_owned().await;
        self.use_connection(move |connection| {
            let _permit = permit;
            read(connection)
        })
        .await
    }

    /// Calls `write` in a transaction, and commits on success. A drop ends the wait for the lock.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(WriteKind::Interactive, &CancellationToken::new(), |transaction| {
            seal::check_not_sealed(transaction)?;
            write(transaction)
        })
        .await
    }

    /// Like [`write`](Self::write). Canceling `interrupt` also ends the wait, with an error.
    pub(crate) async fn write_as<T: Send + 'static>(
        &self,
        kind: WriteKind,
        interrupt: &CancellationToken,
        write: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (permit, _abandon_on_drop) = self.write_lock.acquire_permit(kind, interrupt).await?;
        self.use_connection(move |connection| permit.run_transaction(connection, write)).await
    }

    pub(crate) async fn yield_write_lock(&self) {
        if let Some(pause) = self.write_lock.get_pause(false) {
            tokio::time::sleep(pause).await;
        }
    }

    async fn use_connection<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || {
            let idle = lock_mutex(&store.idle).pop();
            let mut connection = idle.map_or_else(|| store.connect(), |(_, idle)| Ok(idle))?;
            let outcome = call(&mut connection);
            store.release_connection(connection);
            outcome
        })
        .await
    }

    fn release_connection(&self, connection: Connection) {
        let mut idle = lock_mutex(&self.idle);
        idle.retain(|(last_used_at, _)| last_used_at.elapsed() < IDLE_TIMEOUT);
        idle.push((Instant::now(), connection));
    }

    pub(crate) async fn query(&self, query: Statement) -> Result<Reply> {
        self.read(move |connection| run(connection, &query)).await
    }

    pub(crate) async fn execute_transaction(
        &self,
        statements: Vec<Statement>,
    ) -> Result<Vec<Reply>> {
        self.write(move |tx| statements.iter().map(|statement| run(tx, statement)).collect()).await
    }

    pub(crate) async fn close(&self) {
        lock_mutex(&self.idle).clear();
    }
}

/// Runs `call` on a blocking thread, and propagates its panic to the caller.
pub(crate) async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(call).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::new(ErrorKind::Store, "the runtime is shutting down")),
    })
}

impl fmt::Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
