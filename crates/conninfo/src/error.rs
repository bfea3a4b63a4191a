//! The crate's one error type.

use std::fmt::{self, Display};
use std::path::Path;

use tokio_postgres::error::{DbError, SqlState};

/// A settings or connection error. Its message includes the cause.
#[derive(Debug)]
pub struct Error {
    kind: Kind,
    message: String,
    db_error: Option<Box<DbError>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    BadSettings,
    /// This server is unreachable or unsuitable, but another host may succeed.
    Unavailable,
    /// The server rejected the client, or the client rejected the server.
    Refused,
}

impl Error {
    /// Whether the settings are malformed or unsupported, as opposed to a connection failure.
    pub fn is_bad_settings(&self) -> bool {
        self.kind == Kind::BadSettings
    }

    /// Whether no server responded, or the server is starting or at its connection limit.
    pub fn is_transient(&self) -> bool {
        let code = self.db_error().map(DbError::code);
        self.is_unavailable() || code == Some(&SqlState::TOO_MANY_CONNECTIONS)
    }

    /// The server's own error, if it sent one.
    pub fn db_error(&self) -> Option<&DbError> {
        self.db_error.as_deref()
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.kind == Kind::Unavailable
    }

    pub(crate) fn bad_settings(message: impl Display) -> Self {
        Self::new(Kind::BadSettings, message)
    }

    pub(crate) fn bad_file(label: &str, path: &Path, cause: impl Display) -> Self {
        Self::bad_settings(cause).context(format_args!("cannot use the {label} {}", path.display()))
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(Kind::Unavailable, message)
    }

    pub(crate) fn refused(message: impl Display) -> Self {
        Self::new(Kind::Refused, message)
    }

    fn new(kind: Kind, message: impl Display) -> Self {
        let mut message = message.to_string();
        let starts_with_word = message.as_bytes().get(1).is_some_and(u8::is_ascii_lowercase);
        if let Some(first) = message.get_mut(..1).filter(|_| starts_with_word) {
            first.make_ascii_lowercase();
        }
        Self { kind, message, db_error: None }
    }

    pub(crate) fn from_driver(error: tokio_postgres::Error) -> Self {
        if let Some(db_error) = error.as_db_error() {
            let not_ready = *db_error.code() == SqlState::CANNOT_CONNECT_NOW;
            let kind = if not_ready { Kind::Unavailable } else { Kind::Refused };
            let message = db_error.message();
            return Self { db_error: Some(Box::new(db_error.clone())), ..Self::new(kind, message) };
        }
        match std::error::Error::source(&error) {
            Some(cause) if !cause.is::<std::io::Error>() => Self::refused(cause),
            Some(cause) => Self::unavailable(cause),
            None => Self::unavailable(error),
        }
    }

    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Prepends the error of the previous attempt.
    pub(crate) fn chain(self, previous: Option<Self>) -> Self {
        let Some(previous) = previous.filter(|previous| previous.message != self.message) else {
            return self;
        };
        let message = format!("{}; {}", previous.message, self.message);
        Self { kind: self.kind, message, db_error: self.db_error.or(previous.db_error) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
