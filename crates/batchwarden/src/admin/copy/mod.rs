//! Moving a SQLite store to PostgreSQL.

mod export;
mod import;

use serde::Serialize;

use self::export::Export;
use self::import::Import;
use crate::{Error, ErrorKind, Result, Warden, db::Store, lock::LockState};

/// The state of the source SQLite store after a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceMode {
    /// Readable, but rejects new runs and tasks. A host still configured with it would otherwise
    /// run jobs concurrently with those on PostgreSQL.
    Sealed,
    /// Unchanged and writable, as for a trial run.
    InUse,
}

/// The result of copying one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CopiedTable {
    /// The table's name.
    pub table: String,
    /// The number of rows copied.
    pub rows: u64,
}

impl super::Admin<'_> {
    /// Copies this entire SQLite store, in one transaction, into the unused PostgreSQL store
    /// `target`. Ids are preserved, and fencing tokens remain monotonic. No job may be running.
    pub async fn copy_to(
        &self,
        target: &Warden,
        afterwards: SourceMode,
    ) -> Result<Vec<CopiedTable>> {
        let source = self.warden;
        let (Store::Sqlite(from), Store::Postgres(to)) = (&source.store, &target.store) else {
            return Err(Error::invalid(format!(
                "the copy must be from a SQLite file to PostgreSQL, got source {source} and target {target}"
            )));
        };
        source.sweep().await?;
        let export = Export::begin(from.clone()).await?;
        // Checked after `begin`: no run can record its start while the export has the write lock.
        let locks = source.store.list_locks().await?;
        if let Some(lock) = locks.into_iter().find(|lock| lock.state == LockState::Held) {
            let (pid, name) = (lock.pid, lock.name);
            let message = format!("pid {pid} holds the lock {name}; retry after it is released");
            return Err(Error::new(ErrorKind::Contention, message));
        }
        let import = Import::begin(to, &export.tables).await?;
        let mut copied = Vec::new();
        for table in &export.tables {
            let rows = import.copy_table(table, export.stream_rows(table)).await;
            let rows =
                rows.map_err(|error| error.context(format_args!("cannot copy {}", table.name)))?;
            copied.push(CopiedTable { table: table.name.clone(), rows });
        }
        import.commit(from.get_max_fence()?).await?;
        if afterwards == SourceMode::Sealed {
            export.seal(&target.to_string()).await.map_err(|error| {
                error
                    .context("the copy is complete, but the source store is not sealed")
                    .with_hint("ensure that no process uses it")
            })?;
        }
        Ok(copied)
    }
}
