//! Transactions with tokio-postgres.

use tokio_postgres::{Client, Transaction};

use super::Retry;
use crate::{BoxError, Error, Result};

/// A PostgreSQL isolation level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Each statement sees what was committed before it.
    ReadCommitted,
    /// The whole transaction sees one snapshot.
    RepeatableRead,
    /// As if transactions ran one at a time.
    Serializable,
}

impl Retry {
    /// The isolation level of PostgreSQL transactions. The default is the session's.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = Some(isolation);
        self
    }

    /// Runs `work` in a transaction and commits. After contention it rolls back, waits and calls
    /// `work` again, so `work` should change nothing outside the database.
    ///
    /// Each attempt calls a new clone of `work`. It may borrow immutably, even inside a spawned
    /// task, but not mutably: pass results out through its return value.
    ///
    /// ```no_run
    /// # async fn example(mut client: tokio_postgres::Client) -> batchwarden::Result<()> {
    /// use batchwarden::retry::Retry;
    ///
    /// Retry::default()
    ///     .transaction(&mut client, async |tx| {
    ///         tx.execute("update stock set n = n - 1 where id = $1", &[&1]).await?;
    ///         tx.execute("update stock set n = n + 1 where id = $1", &[&2]).await?;
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    pub async fn transaction<T>(
        &self,
        client: &mut Client,
        work: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, BoxError> + Clone,
    ) -> Result<T> {
        let mut attempts = self.attempts();
        loop {
            let mut tx = client.transaction().await?;
            tx.batch_execute(&self.build_transaction_settings()).await?;
            let error = match work.clone()(&mut tx).await.map_err(Error::from_user_error) {
                Ok(value) => match commit(tx).await {
                    Ok(()) => return Ok(attempts.succeeded(value)),
                    Err(error) => error,
                },
                Err(error) => {
                    // If this fails, the connection is lost and the server rolls back.
                    let _ = tx.rollback().await;
                    error
                }
            };
            attempts.pause(error).await?;
        }
    }

    /// Returns the SQL to execute immediately after `begin`.
    pub(crate) fn build_transaction_settings(&self) -> String {
        let isolation = match self.isolation {
            None => "",
            Some(Isolation::ReadCommitted) => "; set transaction isolation level read committed",
            Some(Isolation::RepeatableRead) => "; set transaction isolation level repeatable read",
            Some(Isolation::Serializable) => "; set transaction isolation level serializable",
        };
        format!("set local lock_timeout = {}{isolation}", self.get_lock_timeout_ms())
    }
}

/// `commit` in an aborted transaction rolls back and reports success. The preceding `select` fails
/// instead, in the same round trip.
async fn commit(tx: Transaction<'_>) -> Result<()> {
    let outcome = tx.batch_execute("select; commit").await;
    outcome.map_err(|error| Error::from(error).into_commit_error())?;
    // The value owns nothing, and dropping it would send a rollback.
    std::mem::forget(tx);
    Ok(())
}
