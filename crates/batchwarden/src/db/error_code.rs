//! The SQLSTATEs and SQLite result codes that affect control flow, and their classification.
#![cfg_attr(not(all(feature = "postgres", feature = "sqlite")), allow(dead_code))]

use crate::{Error, ErrorKind};

pub(crate) const FEATURE_NOT_SUPPORTED: &str = "0A000";
pub(crate) const ACTIVE_TRANSACTION: &str = "25001";
/// As on a standby, or on a former primary after a failover.
pub(crate) const READ_ONLY_TRANSACTION: &str = "25006";
const IN_FAILED_TRANSACTION: &str = "25P02";
pub(crate) const INVALID_TRANSACTION_TERMINATION: &str = "2D000";
pub(crate) const TRANSACTION_ROLLBACK: &str = "40000";
const COMPLETION_UNKNOWN: &str = "40003";
pub(crate) const SYNTAX_OR_ACCESS_CLASS: &str = "42";
pub(crate) const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub(crate) const UNDEFINED_TABLE: &str = "42P01";
pub(crate) const TOO_MANY_CONNECTIONS: &str = "53300";
pub(crate) const LOCK_NOT_AVAILABLE: &str = "55P03";
pub(crate) const SQLITE_BUSY: &str = "SQLITE_BUSY";
pub(crate) const SQLITE_INTERRUPT: &str = "SQLITE_INTERRUPT";

impl ErrorKind {
    pub(crate) fn from_sqlstate(code: &str) -> Self {
        match code {
            "40001" | "40P01" | LOCK_NOT_AVAILABLE => Self::Contention,
            INSUFFICIENT_PRIVILEGE | READ_ONLY_TRANSACTION => Self::Denied,
            TOO_MANY_CONNECTIONS | "57P01" | "57P02" | "57P03" | "57P05" => Self::Unreachable,
            _ if code.starts_with("08") => Self::Unreachable,
            _ => Self::Store,
        }
    }
}

#[cfg(feature = "sqlite")]
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode as Code;
        let (kind, code) = match error.sqlite_error_code() {
            Some(Code::DatabaseBusy) => (ErrorKind::Contention, SQLITE_BUSY),
            Some(Code::DatabaseLocked) => (ErrorKind::Contention, "SQLITE_LOCKED"),
            Some(Code::ReadOnly) => (ErrorKind::Denied, "SQLITE_READONLY"),
            Some(Code::PermissionDenied) => (ErrorKind::Denied, "SQLITE_ERROR"),
            Some(Code::CannotOpen) => (ErrorKind::Unreachable, "SQLITE_ERROR"),
            Some(Code::OperationInterrupted) => (ErrorKind::Store, SQLITE_INTERRUPT),
            Some(Code::SystemIoFailure) => (ErrorKind::Store, "SQLITE_IOERR"),
            Some(Code::DatabaseCorrupt) => (ErrorKind::Store, "SQLITE_CORRUPT"),
            Some(Code::DiskFull) => (ErrorKind::Store, "SQLITE_FULL"),
            Some(Code::ConstraintViolation) => (ErrorKind::Store, "SQLITE_CONSTRAINT"),
            Some(Code::TypeMismatch) => (ErrorKind::Store, "SQLITE_MISMATCH"),
            _ => (ErrorKind::Store, "SQLITE_ERROR"),
        };
        Self::from_source(kind, Some(code.to_owned()), error.into())
    }
}

impl Error {
    /// Whether the PostgreSQL server, the database or the role is at its connection limit.
    pub fn is_server_full(&self) -> bool {
        self.code() == Some(TOO_MANY_CONNECTIONS)
    }

    /// Whether the store itself failed, so that no statement or row is the cause.
    pub(crate) fn is_store_failure(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unreachable | ErrorKind::OutcomeUnknown)
            || self.code().is_some_and(|code| match code {
                "SQLITE_FULL" | "SQLITE_IOERR" | "SQLITE_CORRUPT" | "SQLITE_READONLY" => true,
                // 53100 is a full disk, and class 58 is an error of the server's operating system.
                _ => [READ_ONLY_TRANSACTION, "53100"].contains(&code) || code.starts_with("58"),
            })
    }

    /// Classifies a `commit` error: a response means a rollback, and none an unknown outcome.
    pub(crate) fn into_commit_error(self) -> Self {
        let is_outcome_unknown = self.kind() == ErrorKind::Unreachable
            || matches!(self.code(), Some(COMPLETION_UNKNOWN | "SQLITE_IOERR"));
        if self.code() == Some(IN_FAILED_TRANSACTION) {
            self.with_hint("nothing was committed: return the database's error, or use a savepoint")
        } else if is_outcome_unknown {
            self.with_kind(ErrorKind::OutcomeUnknown)
                .context("outcome unknown: the commit received no response")
                .with_hint("check whether it took effect before retrying")
        } else {
            self
        }
    }
}
