//! Scopes on PostgreSQL drivers, which call the same functions as `dbms_lock`.

use futures_util::FutureExt;
use tokio_postgres::{Client, Transaction, types::Type};

use super::{Call, CallArgs, CallResult, Driver, HeldLocks};
use crate::lock::{Converted, Mode, Wait};
use crate::{Error, Result, db::Store};

/// A statement and its parameters: `name`, `mode`, `timeout`, `until_commit` and `key`.
struct Query<'a>(&'static str, &'a str, i32, f64, bool, i64);

async fn execute_call(
    CallArgs { warden, held, name, call }: CallArgs<'_>,
    until_commit: bool,
    send: impl AsyncFnOnce(Query<'_>) -> Result<i32>,
) -> Result<CallResult> {
    if !matches!(warden.store, Store::Postgres(_)) {
        let message = format!("a PostgreSQL lock would not exclude the clients of {warden}");
        return Err(Error::invalid(message).with_hint("use the connection's own store handle"));
    }
    let (text, mode, wait) = match call {
        Call::Request(mode, wait) => {
            ("select batchwarden.lock_request(batchwarden.lock_named($1), $2, $3, $4)", mode, wait)
        }
        Call::Convert(mode, wait) => ("select batchwarden.lock_convert($5, $2, $3)", mode, wait),
        Call::Release => ("select batchwarden.lock_release($5)", Mode::X, Wait::No),
    };
    // Record it before sending, since a request whose future is dropped may still be granted.
    let is_new = matches!(call, Call::Request(..)) && held.insert(name.clone(), None).is_none();
    let timeout = wait.duration().as_secs_f64();
    let query = Query(text, name.as_str(), mode as i32, timeout, until_commit, name.key());
    let result = send(query).await?;
    if (is_new && result != 0) || matches!(call, Call::Release) {
        held.remove(name);
    }
    Ok(match result {
        0 => Some(Converted::Done),
        1 => Some(Converted::Busy),
        2 => Some(Converted::Deadlock),
        _ => None,
    })
}

async fn send(client: &Client, query: Query<'_>) -> Result<i32> {
    let Query(text, name, mode, timeout, until_commit, key) = query;
    let params: [(&(dyn tokio_postgres::types::ToSql + Sync), Type); 5] = [
        (&name, Type::TEXT),
        (&mode, Type::INT4),
        (&timeout, Type::FLOAT8),
        (&until_commit, Type::BOOL),
        (&key, Type::INT8),
    ];
    Ok(client.query_typed_one(text, &params).await?.try_get(0)?)
}

impl Driver for Client {
    async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
        execute_call(args, false, async |query| send(self, query).await).await
    }

    /// The first poll enqueues the request, and the driver then sends it in the background.
    fn release_on_drop(&mut self, held: &HeldLocks) {
        let keys: Vec<String> = held.keys().map(|name| name.key().to_string()).collect();
        let array = format!("'{{{}}}'::bigint[]", keys.join(","));
        let release = format!("select batchwarden.lock_release(pg_catalog.unnest({array}))");
        let _ = tokio::task::unconstrained(self.batch_execute(&release)).now_or_never();
    }
}

impl Driver for &mut Client {
    async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
        Driver::call(&mut **self, args).await
    }

    fn release_on_drop(&mut self, held: &HeldLocks) {
        Driver::release_on_drop(&mut **self, held);
    }
}

impl Driver for &Transaction<'_> {
    async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
        execute_call(args, true, async |query| send(self.client(), query).await).await
    }
}

#[cfg(feature = "sqlx")]
mod with_sqlx {
    use sqlx::{PgConnection, Postgres, Transaction, pool::PoolConnection};

    use super::{CallArgs, CallResult, Driver, HeldLocks, Query, Result, execute_call};

    async fn send(connection: &mut PgConnection, query: Query<'_>) -> Result<i32> {
        let Query(text, name, mode, timeout, until_commit, key) = query;
        let query = sqlx::query_scalar(text).bind(name).bind(mode).bind(timeout);
        Ok(query.bind(until_commit).bind(key).fetch_one(connection).await?)
    }

    /// The scope owns the connection, and closing that releases the locks.
    impl Driver for PgConnection {
        async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
            execute_call(args, false, async |query| send(self, query).await).await
        }
    }

    impl Driver for PoolConnection<Postgres> {
        async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
            Driver::call(&mut **self, args).await
        }

        /// sqlx can send nothing from a drop, and the pool's next user must not inherit the locks.
        fn release_on_drop(&mut self, _: &HeldLocks) {
            self.close_on_drop();
        }
    }

    impl Driver for &mut Transaction<'_, Postgres> {
        async fn call(&mut self, args: CallArgs<'_>) -> Result<CallResult> {
            execute_call(args, true, async |query| send(self, query).await).await
        }
    }
}
