//! Locks on SQLite, stored in a directory next to the database so that they need no write lock.
//!
//! The lock table is sharded by key. Each update holds one shard's file lock for microseconds,
//! removes the entries of dead processes, and grants unblocked requests. A holder keeps a liveness
//! FIFO open, and a waiter blocks on its blocker's liveness FIFO and on its own wake-up FIFO.
//! Holders also set a [`marker`] outside the directory, in case that is deleted.

pub(crate) mod directory;
mod fifo;
mod hold;
mod marker;
mod shard;
mod table;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use rusqlite::{Connection, functions::FunctionFlags};
use rustix::fs::OFlags;

pub(crate) use hold::Hold;

use self::directory::LockDirectory;
use self::fifo::Fifo;
use self::marker::MarkerFile;
use self::shard::ShardId;
use super::{Claim, Deadline, Outcome, Request};
use crate::Result;
use crate::db::sqlite::{Sqlite, blocking};
use crate::runtime::sync::lock_mutex;

const SEAL_FLAG_FILE: &str = "sealed";

/// The lock state of one store handle.
#[derive(Default)]
struct HeldLocks {
    /// The liveness FIFO shared by all locks that end with this process.
    liveness_fifo: Mutex<Weak<Fifo>>,
    marker_file: Mutex<Weak<MarkerFile>>,
}

impl Sqlite {
    fn get_held_locks(&self) -> &HeldLocks {
        self.locks.get_or_init(HeldLocks::default)
    }

    pub(crate) async fn lock(
        &self,
        request: &Request,
        deadline: Deadline,
    ) -> Result<Outcome<Hold>> {
        let directory = LockDirectory::of(self.path.clone());
        loop {
            directory.prepare()?;
            let liveness_fifo = if request.guarded {
                Arc::new(Fifo::create(&directory)?)
            } else {
                self.get_liveness_fifo(&directory)?
            };
            if directory.open(SEAL_FLAG_FILE, OFlags::RDONLY)?.is_some() {
                self.check_not_sealed().await?;
            }
            let hold =
                Hold::take(self.clone(), directory.clone(), liveness_fifo, request, deadline);
            match hold.await? {
                // A wait ends early only if its entry or its FIFO was deleted.
                Outcome::Busy if !deadline.is_expired() => {}
                outcome => return Ok(outcome),
            }
        }
    }

    /// Creates the flag file without which lock requests skip the check for a seal.
    #[cfg(feature = "postgres")]
    pub(crate) fn enable_seal_check(&self) -> Result<()> {
        let directory = LockDirectory::of(self.path.clone());
        directory.prepare()?;
        directory.ensure_file(SEAL_FLAG_FILE)?;
        directory.sync()
    }

    fn get_liveness_fifo(&self, directory: &LockDirectory) -> Result<Arc<Fifo>> {
        let mut shared = lock_mutex(&self.get_held_locks().liveness_fifo);
        let liveness_fifo = shared.upgrade().filter(|liveness_fifo| !liveness_fifo.is_deleted());
        let liveness_fifo =
            liveness_fifo.map_or_else(|| Fifo::create(directory).map(Arc::new), Ok)?;
        *shared = Arc::downgrade(&liveness_fifo);
        Ok(liveness_fifo)
    }

    /// One descriptor serves all of this handle's holds.
    fn get_marker_file(&self) -> Option<Arc<MarkerFile>> {
        let mut shared = lock_mutex(&self.get_held_locks().marker_file);
        let file = shared.upgrade().or_else(|| MarkerFile::open(&self.path).map(Arc::new))?;
        *shared = Arc::downgrade(&file);
        Some(file)
    }

    pub(crate) async fn release_holder(&self, holder: i64) -> Result<()> {
        let directory = LockDirectory::of(self.path.clone());
        table::update_shard(&directory, ShardId::from_holder(holder), |table| {
            let is_match = |entry: &mut table::Entry| entry.guarded && entry.claim.holder == holder;
            for entry in table.entries.extract_if(.., is_match) {
                entry.liveness_fifo.remove(&directory);
            }
        })?;
        Ok(())
    }

    /// Returns an upper bound of all fencing tokens issued by this store.
    #[cfg(feature = "postgres")]
    pub(crate) fn get_max_fence(&self) -> Result<i64> {
        let directory = LockDirectory::of(self.path.clone());
        ShardId::all().try_fold(0, |max_id: i64, id| {
            let shard = shard::Shard::read(&directory, id)?;
            Ok(max_id.max(shard.map_or(0, |shard| shard.get_max_id())))
        })
    }

    /// Lists the claims on `key`, or on all locks if it is `None`. Waiters are in FIFO order.
    pub(crate) async fn list_claims(&self, key: Option<i64>) -> Result<Vec<Claim>> {
        let directory = LockDirectory::of(self.path.clone());
        let mut claims = match key {
            Some(key) => table::list_live_claims(&directory, [ShardId::from_key(key)])?,
            None => blocking(move || table::list_live_claims(&directory, ShardId::all())).await?,
        };
        claims.retain(|claim| key.is_none_or(|key| key == claim.key));
        Ok(claims)
    }
}

/// Registers the SQL function `batchwarden.is_alive(holder)` on `connection` to `database`.
pub(crate) fn register_is_alive(connection: &Connection, database: &Arc<PathBuf>) -> Result<()> {
    let directory = LockDirectory::of(database.clone());
    let flags = FunctionFlags::SQLITE_UTF8;
    Ok(connection.create_scalar_function("batchwarden_is_alive", 1, flags, move |call| {
        let Some(holder) = call.get::<Option<i64>>(0)? else { return Ok(false) };
        let claims = table::list_live_claims(&directory, [ShardId::from_holder(holder)])
            .map_err(|error| rusqlite::Error::UserFunctionError(error.into()))?;
        Ok(claims.iter().any(|claim| claim.holder == holder && claim.is_held())
            || directory.open_marker_file().is_some_and(|file| file.has_holder(holder)))
    })?)
}
