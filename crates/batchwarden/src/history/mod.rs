//! Reading the history of jobs and runs, controlling jobs, and pruning.
//!
//! A run whose supervisor has died is reported as [`Lost`](crate::run::Status::Lost) immediately,
//! even to a read-only role.

pub(crate) mod completion;
mod control;
mod logs;
mod outlines;
mod prune;
pub(crate) mod queries;
mod read;
mod records;

pub use completion::RerunAdvice;
pub use logs::{LogPart, LogReader, LogUsage};
pub use outlines::RunOutline;
pub use read::RunFilter;
pub use records::{AttemptRecord, BeatRecord, RunDetail};

use crate::Warden;
pub use crate::run::records::{JobRecord, RunRecord};

/// Reads and prunes the records of jobs and runs.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    warden: &'a Warden,
}

impl Warden {
    /// Returns the [`History`] handle.
    pub fn history(&self) -> History<'_> {
        History { warden: self }
    }
}
