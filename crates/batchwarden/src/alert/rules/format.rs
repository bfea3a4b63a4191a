//! Formatting helpers for alert messages.

use jiff::Timestamp;

use crate::alert::rule_inputs::RunFact;
use crate::internal::{format_row_progress, format_seconds};

/// ` (phase load, 1,200 of 5,000 rows)`, or as much of that as the run reported.
pub(super) fn format_progress(run: &RunFact) -> String {
    let phase = run.phase.as_ref().map(|phase| format!("phase {phase}"));
    let rows = run.rows_processed.map(|done| format_row_progress(done, run.rows_total));
    match Vec::from_iter(phase.into_iter().chain(rows)).join(", ") {
        empty if empty.is_empty() => empty,
        details => format!(" ({details})"),
    }
}

pub(super) fn format_time_since(then: Timestamp, now: Timestamp) -> String {
    format_seconds(now.duration_since(then).as_secs_f64())
}

/// Quotes `name` as a single shell word.
pub(super) fn quote_shell_word(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || "-_.:/@+".contains(c)) {
        name.to_owned()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
