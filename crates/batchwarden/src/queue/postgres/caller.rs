//! Calling the queue's functions on the caller's own connection, with either driver.

use tokio_postgres::GenericClient;

use crate::Result;
use crate::db::postgres::connection::bind;
use crate::db::{Statement, sql};
use crate::queue::queries::{ClaimToken, EnqueueOptions};

/// A call of one of the queue's functions, which returns an id or null.
pub struct Call(pub(super) Statement);

impl Call {
    pub(crate) fn add_tasks(options: &EnqueueOptions, payloads: String) -> Self {
        Self(sql!(
            "select batchwarden.add_tasks(
                 $1, $2, batchwarden.plus(coalesce($3, batchwarden.now()), $4), $5, $6, $7)",
            options.queue,
            payloads,
            options.run_at,
            options.delay,
            options.priority,
            options.max_attempts,
            options.unique_key,
        ))
    }

    pub(crate) fn complete_task(claim_token: ClaimToken) -> Self {
        Self(sql!(COMPLETE_TASK, claim_token.lease_id, claim_token.holder, claim_token.task_id))
    }
}

pub(super) const COMPLETE_TASK: &str = "select batchwarden.complete_task($1, $2, $3)";

/// Your own transaction or connection on the store's database: a `&Transaction` or `&Client` of
/// tokio-postgres or, with the feature `sqlx`, a `&mut Transaction` or `&mut PgConnection`.
pub trait PostgresTransaction: Send {
    #[doc(hidden)]
    fn call(&mut self, call: Call) -> impl Future<Output = Result<Option<i64>>> + Send;
}

impl<C: GenericClient + Sync> PostgresTransaction for &C {
    async fn call(&mut self, Call(statement): Call) -> Result<Option<i64>> {
        let params: Vec<_> = statement.params.iter().map(bind).collect();
        let rows = self.client().query_typed(&statement.text, &params).await?;
        Ok(rows[0].try_get(0)?)
    }
}

#[cfg(feature = "sqlx")]
impl PostgresTransaction for &mut sqlx::PgConnection {
    async fn call(&mut self, Call(statement): Call) -> Result<Option<i64>> {
        use crate::db::Value;
        let mut text = statement.text.into_owned();
        // sqlx supports jiff's types only through another crate, so timestamps are bound as text.
        for (number, value) in (1..).zip(&statement.params) {
            if matches!(value, Value::Time(_)) {
                text = text.replace(&format!("${number}"), &format!("${number}::timestamptz"));
            }
        }
        let mut query = sqlx::query_scalar(sqlx::AssertSqlSafe(text));
        for value in statement.params {
            query = match value {
                Value::Bool(v) => query.bind(v),
                Value::Int(v) => query.bind(v),
                Value::Float(v) => query.bind(v),
                Value::Text(v) => query.bind(v),
                Value::Bytes(v) => query.bind(v),
                Value::Time(v) => query.bind(v.map(|instant| instant.to_string())),
                Value::Date(v) => query.bind(v.map(|date| date.to_string())),
            };
        }
        let result = query.fetch_one(&mut **self).await;
        result.map_err(|error| crate::Error::from_user_error(error.into()))
    }
}

#[cfg(feature = "sqlx")]
impl PostgresTransaction for &mut sqlx::Transaction<'_, sqlx::Postgres> {
    async fn call(&mut self, call: Call) -> Result<Option<i64>> {
        let mut connection: &mut sqlx::PgConnection = self;
        connection.call(call).await
    }
}
