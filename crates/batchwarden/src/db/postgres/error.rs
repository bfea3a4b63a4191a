//! Conversion of PostgreSQL errors to the crate's error type.

use std::error::Error as _;

use crate::db::error_code::INSUFFICIENT_PRIVILEGE;
use crate::internal::api_name::{READER_ROLE, RUNTIME_ROLE};
use crate::{Error, ErrorKind};

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(db) = error.as_db_error() else {
            // The driver reports client-side COPY only by this text; no other statement causes it.
            if error.to_string() == "unexpected message from server" {
                let message = "COPY to or from the client is not supported, and the other \
                               statements may have run; run `psql` as a command instead";
                return Self::new(ErrorKind::Unsupported, message).with_source(error);
            }
            let is_disconnected = error.is_closed()
                || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
            let kind = if is_disconnected { ErrorKind::Unreachable } else { ErrorKind::Store };
            let cause = error.source().map_or_default(|cause| format!(": {cause}"));
            let message = format!("{error}{cause}");
            return Self::new(kind, message).with_source(error);
        };
        let code = db.code().code();
        let converted = Self::new(ErrorKind::from_sqlstate(code), db.message()).with_code(code);
        let hints = [db.detail(), db.hint()].into_iter().flatten();
        hints.fold(converted, |converted, hint| converted.with_hint(hint)).with_source(error)
    }
}

impl From<batchwarden_conninfo::Error> for Error {
    fn from(error: batchwarden_conninfo::Error) -> Self {
        let kind =
            if error.is_bad_settings() { ErrorKind::Invalid } else { ErrorKind::Unreachable };
        let code = error.db_error().map(|db| db.code().code().to_owned());
        Self::from_source(kind, code, error.into())
    }
}

#[cfg(feature = "sqlx")]
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|db| db.code()).map(String::from);
        let kind = match (&code, &error) {
            (Some(code), _) => ErrorKind::from_sqlstate(code),
            (None, sqlx::Error::Io(_)) => ErrorKind::Unreachable,
            (None, _) => ErrorKind::Store,
        };
        Self::from_source(kind, code, error.into())
    }
}

/// Appends a hint to a permission error (SQLSTATE 42501) on a batchwarden object.
pub(crate) fn add_grant_hint(error: Error) -> Error {
    match error.code() {
        Some(INSUFFICIENT_PRIVILEGE) => error.with_hint(format!(
            "the schema's owner grants the privileges with {}, or {READER_ROLE} to read only",
            RUNTIME_ROLE.with_argument("ROLE")
        )),
        _ => error,
    }
}
