//! Transactions with rusqlite.

use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::Retry;
use crate::{BoxError, Error, Result};

impl Retry {
    /// Runs `work` in an immediate transaction and commits. While the file is busy or a table is
    /// locked it rolls back, sleeps and calls `work` again. Like rusqlite itself, it blocks.
    ///
    /// ```
    /// let mut connection = rusqlite::Connection::open_in_memory()?;
    /// connection.execute_batch("create table stock (n); insert into stock values (5)")?;
    /// let changed = batchwarden::retry::Retry::default()
    ///     .transaction_sqlite(&mut connection, |tx| Ok(tx.execute("update stock set n = 4", [])?))?;
    /// assert_eq!(changed, 1);
    /// # Ok::<(), batchwarden::BoxError>(())
    /// ```
    pub fn transaction_sqlite<T>(
        &self,
        connection: &mut Connection,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T, BoxError>,
    ) -> Result<T> {
        let previous_timeout_ms: u32 =
            connection.pragma_query_value(None, "busy_timeout", |row| row.get(0))?;
        connection.busy_timeout(Duration::from_millis(self.get_lock_timeout_ms()))?;
        let outcome = self.call_blocking(|| {
            let mut tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&mut tx)?;
            tx.commit().map_err(|error| Error::from(error).into_commit_error())?;
            Ok(value)
        });
        connection.busy_timeout(Duration::from_millis(previous_timeout_ms.into()))?;
        outcome
    }
}
