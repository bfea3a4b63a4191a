//! Finding the database error inside an error from the user's code.

use std::error::Error as StdError;

use crate::{BoxError, Error, ErrorKind};

impl Error {
    /// Converts an error from the user's code. Contention is detected anywhere in its source chain.
    pub(crate) fn from_user_error(error: BoxError) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(converted) => return *converted,
            Err(other) => other,
        };
        #[cfg(feature = "postgres")]
        let error = match error.downcast::<tokio_postgres::Error>() {
            Ok(driver) => return (*driver).into(),
            Err(other) => other,
        };
        #[cfg(feature = "sqlite")]
        let error = match error.downcast::<rusqlite::Error>() {
            Ok(driver) => return (*driver).into(),
            Err(other) => other,
        };
        let outermost: &(dyn StdError + 'static) = &*error;
        let classification = std::iter::successors(Some(outermost), |&cause| cause.source())
            .find_map(classify_cause);
        let (kind, code) = classification.unwrap_or((ErrorKind::Failed, None));
        Self::from_source(kind, code, error)
    }
}

/// Returns the kind and code of a database error. Wrappers such as anyhow expose only the source of
/// the driver's error, so those source types are matched too.
fn classify_cause(cause: &(dyn StdError + 'static)) -> Option<(ErrorKind, Option<String>)> {
    let get_kind_and_code =
        |converted: &Error| Some((converted.kind(), converted.code().map(str::to_owned)));
    #[cfg(feature = "postgres")]
    let from_sqlstate = |code: &str| Some((ErrorKind::from_sqlstate(code), Some(code.to_owned())));
    #[cfg(feature = "postgres")]
    if let Some(db) = cause.downcast_ref::<tokio_postgres::error::DbError>() {
        return from_sqlstate(db.code().code());
    }
    #[cfg(feature = "sqlx")]
    if let Some(db) = cause.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>() {
        return from_sqlstate(&db.code()?);
    }
    #[cfg(feature = "sqlx")]
    if let Some(sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut) = cause.downcast_ref() {
        return Some((ErrorKind::Unreachable, None));
    }
    #[cfg(feature = "sqlite")]
    if let Some(failure) = cause.downcast_ref::<rusqlite::ffi::Error>() {
        return get_kind_and_code(&rusqlite::Error::SqliteFailure(*failure, None).into());
    }
    get_kind_and_code(cause.downcast_ref()?)
}
