//! A SQLite file other than the store.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{MAX_READERS, Sqlite, WriteLock};

impl Sqlite {
    /// Returns a handle whose [`connect`](Self::connect) opens `path` as it is: it creates no file
    /// and no table.
    pub(crate) fn for_external_file(path: &Path) -> Self {
        Self {
            path: Arc::new(path.to_owned()),
            idle: Arc::default(),
            readers: Arc::new(Semaphore::new(MAX_READERS)),
            write_lock: Arc::new(WriteLock::new()),
            locks: Arc::default(),
            on_connect: |_, _| Ok(()),
        }
    }
}
