//! Mapping an outcome to a message and an exit code.

use batchwarden::internal::format_duration;
use batchwarden::lock::LockInfo;
use batchwarden::run::{Outcome, Report, Status};
use tracing::info;

use crate::os::signals::Caught;
use crate::terminal::{self, print_message};
use crate::{exit::Exit, supervise};

const MAX_LISTED_HOLDERS: usize = 3;

/// Success is printed only to a terminal, since cron mails all output.
pub fn report_outcome(job: &str, outcome: Outcome) -> Exit {
    match outcome {
        Outcome::Ran(report) => return report_completed_run(job, &report),
        Outcome::Busy(holders) => return report_busy(job, &holders),
        Outcome::Deadlock => return report_deadlock(job),
        Outcome::Canceled => return get_signal_exit(),
        Outcome::Disabled => {
            print_message!(
                "{job} was not started, as it is disabled; `batchwarden enable` enables it"
            );
            return Exit::NOT_STARTED;
        }
        Outcome::KeyDone { run_id } => {
            info!("{job} completed this key in run {run_id}; --force runs it again")
        }
        Outcome::SlotTaken { run_id, status: Status::Running } => {
            info!("{job} is running this slot in run {run_id}")
        }
        Outcome::SlotTaken { run_id, status: Status::Success } => {
            info!("{job} completed this slot in run {run_id}; --force runs it again");
        }
        Outcome::SlotTaken { run_id, status } => {
            print_message!(
                "this slot of {job} was consumed by run {run_id}, which ended as {status}; --force runs it again"
            );
        }
        other => {
            print_message!("{job} was not started: {other:?}");
            return Exit::NOT_STARTED;
        }
    }
    Exit::OK
}

fn report_completed_run(job: &str, report: &Report) -> Exit {
    let Report { run_id, attempts, duration, rows, ending, .. } = report;
    let mut elapsed = format_duration(*duration);
    if *attempts > 1 {
        elapsed += &format!(" and {attempts} attempts");
    }
    if ending.status == Status::Success {
        let rows = rows.map_or_default(|rows| format!(", rows: {}", terminal::format_count(rows)));
        info!("{job} succeeded in {elapsed} (run {run_id}{rows})");
        return Exit::OK;
    }
    let reason = ending.error_message.as_deref().unwrap_or_default();
    let code = ending.error_code.as_ref().map_or_default(|code| format!(" [{code}]"));
    print_message!(
        "{job} ended as {} after {elapsed}: {reason}{code}; see `batchwarden show {run_id}`",
        ending.status
    );
    match (ending.status, ending.exit_code) {
        (Status::Timeout, _) => Exit::TIMED_OUT,
        (Status::Lost, _) => Exit::INTERNAL_ERROR,
        (Status::Canceled, None | Some(0)) => get_signal_exit(),
        (_, Some(code)) => Exit(code),
        (_, None) => Exit::FAILED,
    }
}

pub fn report_busy(name: &str, holders: &[LockInfo]) -> Exit {
    let mut holder_list: Vec<_> =
        holders.iter().take(MAX_LISTED_HOLDERS).map(describe_holder).collect();
    if holders.len() > holder_list.len() {
        holder_list.push(format!("{} more", holders.len() - holder_list.len()));
    }
    let prefix = if holders.is_empty() { "" } else { ", held by " };
    if supervise::is_held_by_caller(name) {
        print_message!(
            "not started: the lock {name} is held by the command's own caller, so it would wait for itself; use a different name for the nested lock"
        );
    } else {
        print_message!("not started: the lock {name} is busy{prefix}{}", holder_list.join(" and "));
    }
    Exit::NOT_STARTED
}

fn describe_holder(holder: &LockInfo) -> String {
    let kind = if holder.sql_session { "SQL session" } else { "pid" };
    let since = holder.since.map(|since| format!(" since {}", terminal::format_local_time(since)));
    format!("{kind} {} on {}{}", holder.pid, holder.host, since.unwrap_or_default())
}

pub fn report_deadlock(name: &str) -> Exit {
    print_message!(
        "not started: waiting for the lock {name} would be a deadlock; `batchwarden locks` lists the blockers"
    );
    Exit::NOT_STARTED
}

/// The exit code for the signal that this process received; `stop` counts as TERM.
pub fn get_signal_exit() -> Exit {
    Exit(128 + Caught::last().map_or(libc::SIGTERM, |caught| caught.signal.as_raw()))
}
