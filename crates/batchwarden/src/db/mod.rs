//! The database layer: one handle over PostgreSQL and SQLite.
//!
//! Shared SQL is written once: see [`dialect`]. Durations are stored as seconds.
//! Each feature owns its queries and any PostgreSQL and SQLite back ends; this module has none.
//!
//! There are no interactive transactions here: [`Store::execute_transaction`] pipelines its statements, so a
//! process that is suspended mid-transaction holds no row lock.

pub(crate) mod dialect;
pub(crate) mod error_code;
mod extension;
pub(crate) mod migrations;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod reply;
mod routines;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod statement;
pub(crate) mod stored_settings;

use std::fmt;

use serde::de::DeserializeOwned;

pub(crate) use dialect::Dialect;
pub(crate) use extension::Extension;
pub(crate) use migrations::Upgrade;
pub(crate) use reply::Reply;
pub(crate) use statement::{Param, Statement, Value, sql};

use crate::{Error, Result};

#[derive(Clone)]
pub(crate) enum Store {
    #[cfg(feature = "postgres")]
    Postgres(postgres::Postgres),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlite::Sqlite),
}

/// Evaluates `$body` with `$inner` bound to the back end of `$store`.
macro_rules! dispatch_backend {
    ($store:expr, $inner:ident => $body:expr) => {
        match $store {
            #[cfg(feature = "postgres")]
            $crate::db::Store::Postgres($inner) => $body,
            #[cfg(feature = "sqlite")]
            $crate::db::Store::Sqlite($inner) => $body,
        }
    };
}
pub(crate) use dispatch_backend;

/// Whether `db` is a URL or a key=value string, not a file path. `user:password@host` and Oracle's
/// `user/password@host` also match, so that they are rejected without echoing the password.
pub(crate) fn is_connection_string(db: &str) -> bool {
    let after_first_word =
        db.trim_start().trim_start_matches(|c: char| c.is_alphanumeric() || "_+:".contains(c));
    let is_login = !db.starts_with(['/', '.', '~'])
        && db.rsplit_once('@').is_some_and(|(user, _)| user.contains([':', '/']));
    let schemes = ["postgres:", "postgresql:", "sqlite:", "file:"];
    let is_url = db.contains("://") || schemes.iter().any(|scheme| db.starts_with(scheme));
    is_url || is_login || after_first_word.trim_start().starts_with('=')
}

impl Store {
    pub(crate) async fn open(
        db: &str,
        upgrade: Upgrade,
        #[cfg(feature = "sqlite")] on_connect: sqlite::ConnectHook,
    ) -> Result<Self> {
        if db.trim().is_empty() {
            return Err(Error::invalid(
                "the store's name is empty; expected a PostgreSQL URL or the path of a SQLite file",
            ));
        }
        #[cfg(feature = "postgres")]
        crate::secrets::register_store(db);
        match is_connection_string(db) {
            #[cfg(feature = "postgres")]
            true => postgres::Postgres::open(db, upgrade).await.map(Self::Postgres),
            #[cfg(feature = "sqlite")]
            false if upgrade == Upgrade::Existing && matches!(std::fs::exists(db), Ok(false)) => {
                Err(Error::new(crate::ErrorKind::NoStore, format!("the store {db} does not exist")))
            }
            #[cfg(feature = "sqlite")]
            false => sqlite::Sqlite::open(db, upgrade, on_connect).await.map(Self::Sqlite),
            #[cfg(not(all(feature = "postgres", feature = "sqlite")))]
            server => Err(Error::invalid(format!(
                "this program was built without batchwarden's `{}` feature",
                if server { "postgres" } else { "sqlite" }
            ))),
        }
    }

    /// Runs a read-only query. A row decodes to a struct by name, a tuple by position, or a scalar.
    pub(crate) async fn fetch<T: DeserializeOwned>(&self, query: Statement) -> Result<Vec<T>> {
        dispatch_backend!(self, store => store.query(query).await)?.rows()
    }

    pub(crate) async fn fetch_optional<T: DeserializeOwned>(
        &self,
        query: Statement,
    ) -> Result<Option<T>> {
        Ok(self.fetch(query).await?.into_iter().next())
    }

    pub(crate) async fn fetch_one<T: DeserializeOwned>(&self, query: Statement) -> Result<T> {
        dispatch_backend!(self, store => store.query(query).await)?.decode_one()
    }

    /// Like `fetch`, but forces an index scan. PostgreSQL underestimates the row count of a job
    /// scope, and would otherwise read and sort all of it.
    pub(crate) async fn search_by_index<T: DeserializeOwned>(
        &self,
        query: Statement,
    ) -> Result<Vec<T>> {
        self.fetch_by_index(query).await?.rows()
    }

    pub(crate) async fn fetch_by_index(&self, query: Statement) -> Result<Reply> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => {
                Ok(self.execute_transaction_by_index(vec![query]).await?.remove(0))
            }
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.query(query).await,
        }
    }

    /// Like [`Store::execute_transaction`], with plans that do not depend on the tables' statistics.
    pub(crate) async fn execute_transaction_by_index(
        &self,
        mut statements: Vec<Statement>,
    ) -> Result<Vec<Reply>> {
        if self.dialect() == Dialect::Sqlite {
            return self.execute_transaction(statements).await;
        }
        statements.insert(0, sql!(dialect::FORCE_INDEX_SCANS));
        Ok(self.execute_transaction(statements).await?.split_off(1))
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Dialect::Postgres,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// Whether a network partition can isolate this process while others reach the store.
    pub(crate) fn can_partition(&self) -> bool {
        self.dialect() == Dialect::Postgres
    }

    pub(crate) async fn write(&self, statement: Statement) -> Result<Reply> {
        Ok(self.execute_transaction(vec![statement]).await?.remove(0))
    }

    /// Runs `statements` as one transaction in one round trip, and returns the result of each.
    pub(crate) async fn execute_transaction(
        &self,
        statements: Vec<Statement>,
    ) -> Result<Vec<Reply>> {
        dispatch_backend!(self, store => store.execute_transaction(statements).await)
    }

    /// Runs `statements` as one transaction. With none, it makes no round trip.
    pub(crate) async fn write_all(&self, statements: Vec<Statement>) -> Result<()> {
        if !statements.is_empty() {
            self.execute_transaction(statements).await?;
        }
        Ok(())
    }

    /// Fails if `copy` has moved this store to another.
    pub(crate) async fn check_not_sealed(&self) -> Result<()> {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Ok(()),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(store) => store.check_not_sealed().await,
        }
    }

    pub(crate) async fn close(&self) {
        dispatch_backend!(self, store => store.close().await);
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        dispatch_backend!(self, store => store.fmt(f))
    }
}
