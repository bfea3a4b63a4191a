//! The details of a run, with the names that `--json` uses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::run::{Status, records::RunRecord};

/// A heartbeat: a row of the view `job_heartbeat`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct BeatRecord {
    /// The beat's id.
    pub heartbeat_id: i64,
    /// The run id.
    pub run_id: i64,
    /// The time at which the job sent the beat.
    pub beat_at: Timestamp,
    /// The phase that the job was in.
    pub phase: Option<String>,
    /// The message that the job supplied.
    pub message: Option<String>,
    /// The number of rows processed.
    pub rows_done: Option<i64>,
}

/// An attempt that failed and was followed by another.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct AttemptRecord {
    /// The attempt number, from 1.
    pub attempt: u32,
    /// The final status.
    pub status: Status,
    /// The start time.
    pub started_at: Timestamp,
    /// The end time.
    pub ended_at: Timestamp,
    /// Its command's exit code.
    pub exit_code: Option<i32>,
    /// A short code for its error.
    pub error_code: Option<String>,
    /// The error message.
    pub error_message: Option<String>,
}

/// A run with all that is stored about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunDetail {
    /// The run.
    #[serde(flatten)]
    pub run: RunRecord,
    /// The attempts before its latest, newest first.
    pub attempts: Vec<AttemptRecord>,
    /// The first 100 and last 900 beats, newest first.
    pub beats: Vec<BeatRecord>,
    /// The first 16 KiB and the last 48 KiB of its output.
    pub output: String,
}
