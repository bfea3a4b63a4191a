//! Exit codes.

use batchwarden::{Error, ErrorKind};

use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub i32);

impl Exit {
    pub const OK: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const USAGE: Self = Self(2);
    /// Only for `check`: the state could not be determined.
    pub const UNKNOWN: Self = Self(3);
    pub const NOT_STARTED: Self = Self(75);
    pub const TIMED_OUT: Self = Self(124);
    pub const INTERNAL_ERROR: Self = Self(125);

    /// Prints `error`, and returns the exit code for its kind.
    pub fn report(error: &Error) -> Self {
        terminal::print_message(error);
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::NotFound => Self::USAGE,
            ErrorKind::Failed => Self::FAILED,
            _ => Self::INTERNAL_ERROR,
        }
    }

    pub fn now(self) -> ! {
        std::process::exit(self.0)
    }
}
