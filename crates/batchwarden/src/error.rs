//! The crate's error type.

use std::fmt;

/// Any error that a job's or a handler's own code returns.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is batchwarden's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Invalid input. Nothing was changed.
    Invalid,
    /// The job, run or queue does not exist.
    NotFound,
    /// The store has not been created, and the caller asked not to create it.
    NoStore,
    /// The store is unreachable, or the connection to it was lost.
    Unreachable,
    /// The role or user lacks a privilege, or the store is read-only.
    Denied,
    /// A transaction conflicted with another and was rolled back.
    Contention,
    /// The connection was lost during a commit, which may or may not have taken effect.
    OutcomeUnknown,
    /// The store's schema is incompatible with this version.
    Schema,
    /// The store's type or configuration cannot provide the required guarantees.
    Unsupported,
    /// The lock was lost while the work was running.
    LockLost,
    /// The caller's code failed. Its error is the [source](std::error::Error::source).
    Failed,
    /// Any other failure of the store or the operating system.
    Store,
}

/// An error whose message names the operation, its target and a remedy, but never a password.
///
/// Its `Display` form includes the cause.
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    code: Option<String>,
    source: Option<BoxError>,
}

impl Error {
    /// Creates an error with `kind` and `message`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Inner { kind, message: message.into(), code: None, source: None }))
    }

    /// Creates an error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Creates an error with the message of `source`.
    pub(crate) fn from_source(kind: ErrorKind, code: Option<String>, source: BoxError) -> Self {
        Self(Box::new(Inner { kind, message: source.to_string(), code, source: Some(source) }))
    }

    /// Returns the category of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the database's error code: a SQLSTATE, or the name of a SQLite result code.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unreachable | ErrorKind::Contention)
    }

    /// Whether the store is temporarily [unreachable](ErrorKind::Unreachable). False for a wrong
    /// password, database name or certificate.
    pub fn is_outage(&self) -> bool {
        #[cfg(feature = "postgres")]
        if let Some(login_error) = self.0.source.as_ref().and_then(|source| source.downcast_ref()) {
            return batchwarden_conninfo::Error::is_transient(login_error);
        }
        self.kind() == ErrorKind::Unreachable
    }

    /// Prepends the failed operation: the message becomes `{operation}: {message}`.
    pub fn context(mut self, operation: impl fmt::Display) -> Self {
        self.0.message = format!("{operation}: {}", self.0.message);
        self
    }

    /// Appends a hint: the message becomes `{message}; {hint}`.
    pub fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {hint}", self.0.message);
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_code(mut self, code: impl Into<String>) -> Self {
        self.0.code = Some(code.into());
        self
    }

    pub(crate) fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.0.source = Some(source.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            _ => ErrorKind::Store,
        };
        Self::new(kind, error.to_string()).with_source(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        std::io::Error::from(errno).into()
    }
}

impl From<batchwarden_calendar::Error> for Error {
    fn from(error: batchwarden_calendar::Error) -> Self {
        Self::invalid(error.to_string()).with_source(error)
    }
}

/// Formats `error` and each cause not already in the text. The sources of an `Error` are
/// skipped, because its message includes them.
pub(crate) fn format_error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| {
        error.source().filter(|_| !error.is::<Error>())
    });
    chain.skip(1).map(|cause| cause.to_string()).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
