//! Evaluating a user's query as a condition, outside any run.

use std::time::Duration;

use jiff::civil::Date;

use super::external_sql::Database;
use super::{Sql, with_date};
use crate::Result;
use crate::db::Store;
#[cfg(feature = "sqlite")]
use crate::db::sqlite::blocking;

impl Sql {
    /// Whether the query returns a row whose first column is not false, zero, empty or null. The
    /// database cancels it after `timeout`.
    pub(crate) async fn evaluate_condition(
        &self,
        store: &Store,
        date: Date,
        timeout: Duration,
    ) -> Result<bool> {
        let query = with_date(&self.statements.concat(), date);
        let args = self.args.clone();
        match (self.database.as_deref().map(Database::parse).transpose()?, store) {
            #[cfg(feature = "postgres")]
            (Some(Database::Postgres(info)), _) => {
                let session = crate::db::postgres::Connection::open_external(&info).await?;
                let result = postgres::evaluate_query(&session, &query, &args, timeout).await;
                session.close().await;
                result
            }
            #[cfg(feature = "postgres")]
            (None, Store::Postgres(store)) => {
                let session = store.acquire_work_session().await?;
                let result = postgres::evaluate_query(&session, &query, &args, timeout).await;
                crate::db::postgres::work_session::clean_up_session(
                    &session,
                    session.discard_state(),
                )
                .await;
                store.release_work_session(session);
                result
            }
            #[cfg(feature = "sqlite")]
            (Some(Database::Sqlite(path)), _) => {
                let file = crate::db::sqlite::Sqlite::for_external_file(&path);
                blocking(move || sqlite::evaluate_query(file.connect()?, &query, &args, timeout))
                    .await
            }
            #[cfg(feature = "sqlite")]
            (None, Store::Sqlite(store)) => {
                let file = store.clone();
                blocking(move || sqlite::evaluate_query(file.connect()?, &query, &args, timeout))
                    .await
            }
        }
    }
}

/// Whether a text or JSON value satisfies a condition.
fn is_true_text(text: &[u8]) -> bool {
    !["", "0", "false", "null"].iter().any(|literal| text.eq_ignore_ascii_case(literal.as_bytes()))
}

#[cfg(feature = "postgres")]
mod postgres {
    use std::pin::pin;
    use std::time::Duration;

    use futures_util::TryStreamExt;
    use tokio_postgres::types::{FromSql, Type};
    use tokio_postgres::{Column, Statement};

    use crate::db::postgres::Connection;
    use crate::run::Sql;
    use crate::run::postgres::Literal;
    use crate::{BoxError, Result};

    struct Truth(bool);

    impl FromSql<'_> for Truth {
        /// In the binary format, false and zero have no nonzero byte. A numeric zero has a digit
        /// count of zero, which is its first two bytes. `jsonb` is a version byte and then text.
        fn from_sql(data_type: &Type, bytes: &[u8]) -> Result<Self, BoxError> {
            if *data_type == Type::JSONB {
                return Ok(Self(super::is_true_text(bytes.get(1..).unwrap_or_default())));
            }
            if [Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::JSON].contains(data_type) {
                return Ok(Self(super::is_true_text(bytes)));
            }
            let byte_count = if *data_type == Type::NUMERIC { 2 } else { bytes.len() };
            Ok(Self(bytes.iter().take(byte_count).any(|byte| *byte != 0)))
        }

        fn accepts(_: &Type) -> bool {
            true
        }
    }

    fn has_custom_type(statement: &Statement) -> bool {
        let mut types =
            statement.params().iter().chain(statement.columns().iter().map(Column::type_));
        types.any(|data_type| Type::from_oid(data_type.oid()).is_none())
    }

    pub(super) async fn evaluate_query(
        session: &Connection,
        query: &str,
        args: &[String],
        timeout: Duration,
    ) -> Result<bool> {
        session.execute_script(&format!("set statement_timeout = {}", timeout.as_millis())).await?;
        let prepared = session.client().prepare(query).await?;
        // The driver looks up other types with a cached statement, which a reset deallocates.
        if has_custom_type(&prepared) {
            session.mark_single_use();
        }
        Sql::check_arguments(&Vec::from_iter(1..=prepared.params().len()), args)?;
        let args: Vec<_> = args.iter().map(|arg| Literal(Some(arg))).collect();
        let mut rows = pin!(session.client().query_raw(&prepared, args).await?);
        let Some(row) = rows.try_next().await? else { return Ok(false) };
        while rows.try_next().await?.is_some() {}
        Ok(row.is_empty() || row.try_get::<_, Option<Truth>>(0)?.is_some_and(|truth| truth.0))
    }
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::time::{Duration, Instant};

    use rusqlite::Connection;
    use rusqlite::types::ValueRef;

    use crate::Result;
    use crate::run::Sql;

    pub(super) fn evaluate_query(
        mut connection: Connection,
        query: &str,
        args: &[String],
        timeout: Duration,
    ) -> Result<bool> {
        let start_time = Instant::now();
        connection.progress_handler(10_000, Some(move || start_time.elapsed() > timeout))?;
        let mut statement = connection.prepare(query)?;
        let positions = crate::run::sqlite::list_argument_positions(&statement);
        Sql::check_arguments(&positions, args)?;
        for (index, position) in (1..).zip(positions) {
            let arg = args.get(position.wrapping_sub(1));
            let arg = arg.ok_or_else(|| Sql::build_missing_argument_error(position))?;
            statement.raw_bind_parameter(index, arg)?;
        }
        let mut rows = statement.raw_query();
        let Some(row) = rows.next()? else { return Ok(false) };
        Ok(match row.get_ref(0)? {
            ValueRef::Null => false,
            ValueRef::Integer(number) => number != 0,
            ValueRef::Real(number) => number != 0.0,
            ValueRef::Text(bytes) => super::is_true_text(bytes),
            ValueRef::Blob(bytes) => !bytes.is_empty(),
        })
    }
}
