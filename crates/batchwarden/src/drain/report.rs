//! A drain's events and results.

use std::fmt;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::run::Outcome;

/// A drain's progress. The fields from `stopped` on are set at its end.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// The number of rows processed and marked.
    pub done: u64,
    /// Rows whose work or mark failed.
    pub failed: u64,
    /// Rows that still matched at the end, because others held them.
    pub held: u64,
    /// The sum of `done`, `failed`, `held` and the known pending rows.
    pub total: u64,

    /// The first row that failed.
    pub first_failure: Option<Failure>,
    /// Whether the drain was stopped early. False for a follower that was asked to finish.
    pub stopped: bool,
    /// The job under which it is recorded.
    #[serde(rename = "job_name")]
    pub job: String,
    /// The id of the drain's run.
    pub run_id: Option<i64>,
    /// The reason that the drain did not start, such as that the job is disabled.
    #[serde(skip)]
    pub not_started: Option<Outcome>,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} done, {} failed, {} held by others", self.done, self.failed, self.held)
    }
}

/// A row that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The key, such as `id=7`.
    pub row: String,
    /// The error message.
    pub reason: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "row {} failed: {}", self.row, self.reason)
    }
}

/// A progress update, row failure or notice.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The counts so far, several times a second and once at the end.
    Progress(&'a Totals),
    /// A row failed, and the drain continues.
    Failed(&'a Failure),
    /// A human-readable message, such as that an index is missing or the store is unreachable.
    Notice(&'a str),
}

/// The result of a dry run.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// The table's name in the store's catalog.
    pub table: String,
    /// The number of matching rows.
    pub matching: u64,
    /// The first matching rows, as the JSON that the work would receive.
    pub first_rows: Vec<Box<RawValue>>,
    /// A hint, if no index serves the condition.
    pub missing_index: Option<String>,
}
