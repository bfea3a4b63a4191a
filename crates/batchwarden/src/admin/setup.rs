//! Creating and upgrading a store, directly or through a script that an administrator runs.

use crate::db::{self, Store, Upgrade};
use crate::internal::api_name::DB;
use crate::runtime::setters::define_setters;
use crate::{Error, Result, Warden};

/// Whether `db` names a PostgreSQL database, and so not a SQLite file.
pub fn is_postgres(db: &str) -> bool {
    db::is_connection_string(db)
}

/// What to install in a store, beyond the schema that every use creates.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Setup {
    /// Adds the `dbms_*` schemas, with Oracle's names. PostgreSQL only.
    pub oracle: bool,
    /// Roles that may run jobs, take locks and work queues, but not change the schema.
    pub runtime_roles: Vec<String>,
    /// Roles that may only read.
    pub reader_roles: Vec<String>,
}

impl Setup {
    define_setters! { oracle: bool, runtime_roles: [String], reader_roles: [String] }

    /// Opens the store, applies every pending migration, including backward-incompatible ones, and
    /// installs the configured schemas and grants.
    pub async fn apply(&self, db: &str) -> Result<Warden> {
        self.check_backend(db)?;
        let warden = Warden::open(db, Upgrade::Full).await?;
        match &warden.store {
            #[cfg(feature = "postgres")]
            Store::Postgres(postgres) => {
                postgres.acquire_dedicated().await?.execute_script(&self.postgres_script()).await?;
            }
            #[cfg(feature = "sqlite")]
            Store::Sqlite(_) => {}
        }
        Ok(warden)
    }

    /// Returns the SQL that applies this setup to an empty or outdated PostgreSQL database.
    #[cfg(feature = "postgres")]
    pub fn postgres_script(&self) -> String {
        let runtime = self.runtime_roles.iter().map(|role| Self::runtime_grants(role));
        let readers = self.reader_roles.iter().map(|role| Self::reader_grants(role));
        let grants: String = runtime.chain(readers).collect();
        db::postgres::migrate::build_script(self.oracle, &grants)
    }

    /// Returns the SQL that creates batchwarden's tables in a SQLite file.
    #[cfg(feature = "sqlite")]
    pub fn sqlite_script(&self) -> Result<String> {
        self.check_backend("")?;
        let script = db::sqlite::migrate::build_script(0, db::migrations::MIGRATIONS);
        Ok(format!("begin;\n{script}commit;\n"))
    }

    /// Returns the statements that grant `role` every privilege except schema changes.
    #[cfg(feature = "postgres")]
    pub fn runtime_grants(role: &str) -> String {
        substitute_role(include_str!("../../routines/setup/grant_runtime.sql"), role)
    }

    /// Returns the statements that grant `role` read access.
    #[cfg(feature = "postgres")]
    pub fn reader_grants(role: &str) -> String {
        substitute_role(include_str!("../../routines/setup/grant_reader.sql"), role)
    }

    /// The `psql` script that lets `role` log from inside its own transactions.
    #[cfg(feature = "postgres")]
    pub fn loopback_script(role: &str) -> Result<String> {
        if role.is_empty() || role.contains(char::is_control) {
            return Err(Error::invalid(format!("{role:?} is not a valid role name")));
        }
        Ok(substitute_role(include_str!("../../routines/setup/loopback.sql"), role))
    }

    fn check_backend(&self, db: &str) -> Result<()> {
        let needs_postgres =
            self.oracle || !self.runtime_roles.is_empty() || !self.reader_roles.is_empty();
        if needs_postgres && !is_postgres(db) {
            return Err(Error::invalid(format!(
                "the Oracle packages and roles need PostgreSQL, and this store is a SQLite file; set {DB} to a PostgreSQL URL"
            )));
        }
        Ok(())
    }
}

/// Replaces `:role` with `role` as an identifier, and `:name` with it as a string literal.
#[cfg(feature = "postgres")]
fn substitute_role(template: &str, role: &str) -> String {
    let identifier = format!("\"{}\"", role.replace('"', "\"\""));
    let literal = format!("E'{}'", role.replace('\\', "\\\\").replace('\'', "''"));
    let parts: Vec<_> =
        template.split(":role").map(|part| part.replace(":name", &literal)).collect();
    parts.join(&identifier)
}
