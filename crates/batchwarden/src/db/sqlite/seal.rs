//! Refusing writes to a store that `copy` has moved to PostgreSQL.

use rusqlite::{Connection, OptionalExtension};

use super::Sqlite;
use crate::{Error, ErrorKind, Result};

impl Sqlite {
    pub(crate) async fn check_not_sealed(&self) -> Result<()> {
        self.read(|connection| check_not_sealed(connection)).await
    }
}

/// Fails if the store is sealed. The seal is a trigger whose only string literal is the message.
pub(crate) fn check_not_sealed(connection: &Connection) -> Result<()> {
    let query = "select sql from sqlite_schema where name = 'batchwarden_sealed_run'";
    let trigger: Option<String> =
        connection.prepare_cached(query)?.query_row([], |row| row.get(0)).optional()?;
    match trigger.as_ref().and_then(|sql| sql.split_once('\'')?.1.rsplit_once('\'')) {
        Some((message, _)) => Err(Error::new(ErrorKind::Store, message.replace("''", "'"))),
        None => Ok(()),
    }
}
