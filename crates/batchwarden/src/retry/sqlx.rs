//! Transactions with sqlx.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::Retry;
use crate::{BoxError, Error, Result};

impl Retry {
    /// Like [`transaction`](Self::transaction), with sqlx. `connection` must not be in a
    /// transaction already, as only a whole one can be retried.
    ///
    /// ```no_run
    /// # async fn example(pool: sqlx::PgPool) -> Result<(), batchwarden::BoxError> {
    /// batchwarden::retry::Retry::default()
    ///     .transaction_sqlx(&mut *pool.acquire().await?, async |tx| {
    ///         sqlx::query("update stock set n = n - 1 where id = 1").execute(&mut *tx).await?;
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn transaction_sqlx<T>(
        &self,
        connection: &mut PgConnection,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, BoxError> + Clone,
    ) -> Result<T> {
        if connection.is_in_transaction() {
            return Err(Error::invalid(
                "`connection` is already in a transaction; retry the outermost transaction",
            ));
        }
        let mut attempts = self.attempts();
        loop {
            let begin = AssertSqlSafe(format!("begin; {}", self.build_transaction_settings()));
            let mut tx = connection.begin_with(begin).await.map_err(convert_error)?;
            let error = match work.clone()(&mut tx).await.map_err(Error::from_user_error) {
                Ok(value) => match commit(tx).await {
                    Ok(()) => return Ok(attempts.succeeded(value)),
                    Err(error) => error,
                },
                Err(error) => {
                    drop(tx);
                    error
                }
            };
            // Dropping the transaction only queued its rollback. If this fails, the connection is
            // lost and the server rolls back automatically.
            let _ = connection.ping().await;
            attempts.pause(error).await?;
        }
    }
}

/// `commit` in an aborted transaction rolls back and reports success, so a `select` runs first.
async fn commit(mut tx: sqlx::Transaction<'_, sqlx::Postgres>) -> Result<()> {
    let committed = async {
        tx.execute("select").await?;
        tx.commit().await
    };
    committed.await.map_err(|error| convert_error(error).into_commit_error())
}

fn convert_error(error: sqlx::Error) -> Error {
    Error::from_user_error(error.into())
}
