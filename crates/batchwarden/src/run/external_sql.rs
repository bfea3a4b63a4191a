//! SQL on a database other than the store.

use super::{Job, Outcome, Sql};
use crate::db::is_connection_string;
use crate::{Error, Result};

/// A validated [`Sql::database`].
pub(super) enum Database {
    #[cfg(feature = "postgres")]
    Postgres(Box<batchwarden_conninfo::ConnInfo>),
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
}

impl Database {
    /// Also registers the passwords of `database` as secrets.
    pub(super) fn parse(database: &str) -> Result<Self> {
        match is_connection_string(database) {
            #[cfg(feature = "postgres")]
            true if batchwarden_conninfo::ConnInfo::is_postgres(database) => {
                crate::secrets::register_store(database);
                Ok(Self::Postgres(batchwarden_conninfo::ConnInfo::parse(database)?.into()))
            }
            #[cfg(feature = "sqlite")]
            false if !database.trim().is_empty() => Ok(Self::Sqlite(database.into())),
            _ => Err(Error::invalid(
                "`database` must be a postgres:// URL, a key=value string or the path of a SQLite file",
            )),
        }
    }
}

impl Sql {
    /// Runs the SQL on `database` and not on the store: a PostgreSQL URL or `key=value` string, or
    /// the path of an existing SQLite file. Nothing is installed there.
    ///
    /// The job's lock stays in the store. On PostgreSQL each attempt opens its own session, which
    /// first waits until every earlier session of the job on that database has ended.
    pub fn database(mut self, database: impl Into<String>) -> Self {
        self.database = Some(database.into());
        self
    }

    /// Validates a value for [`database`](Self::database), without connecting.
    #[doc(hidden)]
    pub fn validate_database(database: &str) -> Result<()> {
        Database::parse(database).map(drop)
    }
}

impl Job {
    pub(super) async fn execute_external_sql(self, database: &str, sql: Sql) -> Result<Outcome> {
        match Database::parse(database)? {
            #[cfg(feature = "postgres")]
            Database::Postgres(info) => {
                use super::postgres::external::ExternalStatement;
                let scope = if self.settings.per_host { self.warden.host() } else { "" };
                let mut work = ExternalStatement::new(*info, sql, &self.name, scope);
                self.execute(&mut work).await
            }
            #[cfg(feature = "sqlite")]
            Database::Sqlite(path) => {
                let sqlite = crate::db::sqlite::Sqlite::for_external_file(&path);
                self.execute(&mut super::sqlite::Script { sqlite, sql }).await
            }
        }
    }
}
