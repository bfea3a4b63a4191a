//! The tables of `status`, `jobs`, `runs` and `locks`.

use batchwarden::alert::JobStatus;
use batchwarden::history::{JobRecord, RunRecord};
use batchwarden::internal::truncate_text;
use batchwarden::lock::{LockInfo, LockState};
use batchwarden::run::Status;
use jiff::Timestamp;

use crate::terminal::{
    Cell, Table, Tone, format_count, format_local_time, format_relative_time, format_seconds,
    format_single_line,
};

const NO_JOBS: &str = "No jobs yet. Try: batchwarden run hello -- echo hello";
const MAX_NOTE_CHARS: usize = 80;

pub fn build_status_cell(status: Status) -> Cell {
    let tone = match status {
        Status::Success => Tone::Good,
        Status::Running => Tone::Active,
        Status::Failed | Status::Timeout | Status::Lost => Tone::Bad,
        Status::Canceled | Status::Missed => Tone::Warn,
        Status::Skipped => Tone::Quiet,
    };
    Cell::toned(status, tone)
}

/// A run's rows, as `500 of 2,000` where the total is known and not reached.
pub fn format_row_count(run: &RunRecord) -> Option<String> {
    let done = run.rows_processed?;
    Some(match run.rows_total.filter(|total| *total != done) {
        Some(total) => format!("{} of {}", format_count(done), format_count(total)),
        None => format_count(done),
    })
}

fn summarize_run(run: &RunRecord) -> Option<String> {
    let resolved = run.resolved_note.as_ref().map(|note| format!("resolved: {note}"));
    let phase = run.phase.clone().filter(|_| run.status == Status::Running);
    let note = format_single_line(&resolved.or(run.error_message.clone()).or(phase)?);
    Some(truncate_text(note, MAX_NOTE_CHARS))
}

pub fn render_status(jobs: &[JobStatus], now: Timestamp) -> String {
    let needs_attention = |run: &RunRecord| {
        run.resolved_at.is_none() && (run.status.is_failure() || run.status == Status::Missed)
    };
    let get_sort_rank = |job: &JobStatus| match &job.last_run {
        run if job.alert.is_some() || run.as_ref().is_some_and(needs_attention) => 0,
        Some(run) if run.status == Status::Running => 1,
        _ => 2,
    };
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| (get_sort_rank(job), &job.job.job_name));
    let format_time = |time| format_relative_time(time, now);
    Table::new(jobs)
        .column("JOB", |row| row.job.job_name.as_str())
        .column("STATUS", |row| match &row.last_run {
            Some(run) => build_status_cell(run.status),
            None => Cell::toned("never run", Tone::Quiet),
        })
        .column("", |row| build_state_cell(&row.job, now))
        .column("ALERT", |row| format_alert(row).map(|text| Cell::toned(text, Tone::Bad)))
        .number("RUN", |row| row.last_run.as_ref().map(|run| run.run_id.to_string()))
        .column("STARTED", |row| row.last_run.as_ref().map(|run| format_time(run.started_at)))
        .number("TOOK", |row| row.last_run.as_ref().map(|run| format_seconds(run.elapsed(now))))
        .number("ROWS", |row| row.last_run.as_ref().and_then(format_row_count))
        .column("LAST SUCCESS", |row| match &row.last_run {
            Some(run) if run.status == Status::Success => None,
            _ => row.last_success_at.map(format_time),
        })
        .column("NEXT", |row| row.job.next_run_at.filter(|_| row.job.enabled).map(format_time))
        .column("NOTE", |row| match &row.waiting_for {
            Some(reason) => Some(format!("waiting for {reason}")),
            None => row.last_run.as_ref().and_then(summarize_run),
        })
        .render_or(NO_JOBS)
}

/// Returns the kind of the job's open alert, with the dates that it keeps open.
fn format_alert(status: &JobStatus) -> Option<String> {
    let kind = status.alert?;
    Some(match &status.open_dates[..] {
        [] => kind.to_string(),
        [date] => format!("{kind}: {date}"),
        [first, second] => format!("{kind}: {first}, {second}"),
        dates => format!("{kind}: {} dates from {}", dates.len(), dates[0]),
    })
}

/// Describes any state that prevents a job from running or alerting.
fn build_state_cell(job: &JobRecord, now: Timestamp) -> Cell {
    match job {
        JobRecord { retired_at: Some(_), .. } => Cell::toned("retired", Tone::Quiet),
        JobRecord { enabled: false, .. } => Cell::toned("disabled", Tone::Warn),
        JobRecord { muted_until: Some(until), .. } if *until > now => {
            Cell::toned("muted", Tone::Warn)
        }
        _ => Cell::default(),
    }
}

pub fn render_jobs(jobs: &[JobRecord]) -> String {
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| &job.job_name);
    Table::new(jobs)
        .column("JOB", |job| job.job_name.as_str())
        .column("", |job| build_state_cell(job, Timestamp::now()))
        .column("NAME", |job| job.display_name.as_deref())
        .column("GROUP", |job| job.job_group.as_deref())
        .column("TEAM", |job| job.owner_team.as_deref())
        .column("SCHEDULE", |job| job.schedule.as_deref())
        .column("ZONE", |job| job.tz.as_deref())
        .column("NEXT", |job| job.next_run_at.map(format_local_time))
        .number("SLA", |job| job.sla.map(format_seconds))
        .column("ALERTS", |job| job.alert_level.as_str())
        .column("FROM", |job| job.source.as_str())
        .render_or(NO_JOBS)
}

pub fn render_runs(runs: &[RunRecord], now: Timestamp) -> String {
    Table::new(runs)
        .number("RUN", |run| run.run_id.to_string())
        .column("JOB", |run| run.job_name.as_str())
        .column("STATUS", |run| build_status_cell(run.status))
        .column("STARTED", |run| format_local_time(run.started_at))
        .number("TOOK", |run| format_seconds(run.elapsed(now)))
        .number("TRIES", |run| (run.attempt > 1).then(|| run.attempt.to_string()))
        .number("ROWS", format_row_count)
        .column("KEY", |run| run.target_key.as_deref())
        .column("HOST", |run| run.host.as_deref())
        .column("NOTE", summarize_run)
        .render_or("No runs.")
}

pub fn render_locks(locks: &[LockInfo], now: Timestamp) -> String {
    Table::new(locks)
        .column("LOCK", |lock| lock.name.as_str())
        .column("STATE", |lock| match lock.state {
            LockState::Held => Cell::toned("held", Tone::Active),
            LockState::Waiting => Cell::toned("waiting", Tone::Warn),
        })
        .column("MODE", |lock| lock.mode.to_string().to_uppercase())
        .column("HOST", |lock| lock.host.clone() + if lock.sql_session { " (SQL)" } else { "" })
        .number("PID", |lock| lock.pid.to_string())
        .column("SINCE", |lock| lock.since.map(|since| format_relative_time(since, now)))
        .column("BLOCKED BY", |lock| lock.blockers_in_words())
        .render_or("No lock is held.")
}
