//! Lock names and their hashed keys.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};

use crate::runtime::constants::MAX_LOCK_NAME_BYTES;
use crate::{Error, Result};

/// The name of a lock: 1 to 128 bytes, case-sensitive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LockName {
    text: String,
    key: i64,
}

impl LockName {
    /// Validates `name`. An empty, too long or reserved name is rejected, never truncated.
    pub fn new(name: &str) -> Result<Self> {
        let message = match name.len() {
            0 => "`name` must not be empty".to_owned(),
            length if length > MAX_LOCK_NAME_BYTES => {
                format!("`name` must have at most {MAX_LOCK_NAME_BYTES} bytes, but has {length}")
            }
            _ if name.contains('\0') => format!("`name` must not contain NUL, got {name:?}"),
            _ if name.starts_with("ORA$") => {
                format!("names that begin with ORA$ are reserved, got {name:?}")
            }
            _ => return Ok(Self { text: name.to_owned(), key: hash_name(name) }),
        };
        Err(Error::invalid(message))
    }

    /// Returns the display name.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the per-host lock name for `host`. Names contain no NUL, so its key cannot collide.
    pub(crate) fn per_host(&self, host: &str) -> Self {
        Self { text: format!("{self}@{host}"), key: hash_name(&format!("{self}\0{host}")) }
    }

    /// Returns the name of one lock of this semaphore. No host name begins with NUL.
    pub(super) fn with_suffix(&self, suffix: impl fmt::Display) -> Self {
        Self { text: format!("{self}#{suffix}"), key: hash_name(&format!("{self}\0\0{suffix}")) }
    }

    pub(crate) fn key(&self) -> i64 {
        self.key
    }

    /// Creates the span of a request for this lock in `mode`, or of a conversion to `mode`.
    pub(super) fn create_wait_span(&self, mode: super::Mode) -> tracing::Span {
        tracing::info_span!("lock_wait", lock = %self, %mode)
    }
}

/// Returns the same 60-bit hash as `batchwarden.lock_key` in SQL.
fn hash_name(name: &str) -> i64 {
    Sha256::digest(name)[..8].iter().fold(0, |key, &byte| key << 8 | i64::from(byte)) & !15
}

impl fmt::Display for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl AsRef<str> for LockName {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl FromStr for LockName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}
