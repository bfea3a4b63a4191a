//! `show`.

use batchwarden::history::{RunDetail, RunFilter};
use batchwarden::{Error, ErrorKind, Result, Warden};
use jiff::Timestamp;

use super::lists::{build_status_cell, format_row_count};
use crate::terminal::{
    Cell, Table, Tone, escape_control_characters, format_count, format_local_time,
    format_relative_time, format_seconds,
};

const MAX_LISTED_BEATS: usize = 20;

/// Resolves `name`, a run id or a job name, to a run id. A job name means its latest run.
pub async fn resolve_run_id(warden: &Warden, name: &str) -> Result<i64> {
    if let Ok(run_id) = name.parse() {
        return Ok(run_id);
    }
    let job = warden.history().get_job(name).await?.job_name;
    let filter = RunFilter::default().job(job).limit(1);
    let runs = warden.history().list_runs(&filter).await?;
    let build_error = || Error::new(ErrorKind::NotFound, format!("{name} has not run yet"));
    runs.first().map(|run| run.run_id).ok_or_else(build_error)
}

pub fn render_run(detail: &RunDetail, now: Timestamp) -> String {
    let mut sections =
        vec![render_summary(detail, now), render_attempts(detail), render_beats(detail)];
    if let omitted_count @ 1.. = detail.beats.len().saturating_sub(MAX_LISTED_BEATS) {
        sections.push(format!("--json also has the {omitted_count} earlier beats."));
    }
    if !detail.output.is_empty() {
        let output = escape_control_characters(detail.output.trim_end());
        sections.push(format!("\x1b[1mOUTPUT\x1b[0m\n{output}"));
        if output.contains(" bytes left out]\n") {
            sections.push(format!(
                "`batchwarden logs {}` prints all stored output.",
                detail.run.run_id
            ));
        }
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

fn render_summary(detail: &RunDetail, now: Timestamp) -> String {
    let run = &detail.run;
    let format_time =
        |at: Timestamp| format!("{} ({})", format_local_time(at), format_relative_time(at, now));
    let process = run.pid.map_or_default(|pid| format!(", pid {pid}"));
    let elapsed_label = if run.ended_at.is_some() { "Took" } else { "So far" };
    let fields = [
        ("Run", Some(format!("{} of {}", run.run_id, run.job_name))),
        ("Status", Some(run.status.to_string())),
        ("Reason", run.error_message.clone()),
        ("Error code", run.error_code.clone()),
        ("Exit code", run.exit_code.map(|code| code.to_string())),
        ("Resolved", run.resolved_note.clone()),
        ("Slot", run.scheduled_at.map(format_local_time)),
        ("Slots", (run.slots > 1).then(|| format_count(run.slots))),
        ("Started", Some(format_time(run.started_at))),
        (elapsed_label, Some(format_seconds(run.elapsed(now)))),
        ("Attempt", (run.attempt > 1).then(|| run.attempt.to_string())),
        ("Phase", run.phase.clone()),
        ("Rows", format_row_count(run)),
        ("Date", run.target_date.map(|date| date.to_string())),
        ("Key", run.target_key.clone()),
        ("Parameters", run.format_params()),
        ("Host", run.host.as_ref().map(|host| format!("{host}{process}"))),
        ("Correlation", Some(run.correlation_id.clone())),
    ];
    Table::new(fields.iter().filter(|(_, value)| value.is_some()))
        .column("", |(name, _)| Cell::toned(name, Tone::Quiet))
        .column("", |(name, value)| match *name {
            "Status" => build_status_cell(run.status),
            _ => value.as_deref().into(),
        })
        .render()
}

fn render_attempts(detail: &RunDetail) -> String {
    Table::new(detail.attempts.iter().rev())
        .number("ATTEMPT", |row| row.attempt.to_string())
        .column("STATUS", |row| build_status_cell(row.status))
        .column("STARTED", |row| format_local_time(row.started_at))
        .number("TOOK", |row| {
            format_seconds(row.ended_at.duration_since(row.started_at).as_secs_f64())
        })
        .column("REASON", |row| row.error_message.as_deref())
        .render_or("")
}

fn render_beats(detail: &RunDetail) -> String {
    Table::new(detail.beats.iter().take(MAX_LISTED_BEATS).rev())
        .column("BEAT", |beat| format_local_time(beat.beat_at))
        .column("PHASE", |beat| beat.phase.as_deref())
        .number("ROWS", |beat| beat.rows_done.map(format_count))
        .column("MESSAGE", |beat| beat.message.as_deref())
        .render_or("")
}
