//! Waiting for the processes that remain in a command's session after the command has exited.
//!
//! The kernel reports neither a call of `setsid` nor the exit of a grandchild, so this polls.

use std::time::Duration;

use rustix::process::{Pid, getpid};

use crate::os::processes::{self, Process};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

const REPORT_DELAY: Duration = Duration::from_secs(3);

const MAX_NAMED_COUNT: usize = 10;

pub struct SessionWait {
    /// The guardian's session, and the one that the command leads if it called `setsid` itself.
    session_ids: [i32; 2],
    started_at: Duration,
    pub next_poll_at: Duration,
    is_reported: bool,
    was_empty: bool,
}

pub enum SessionState {
    Pending,
    /// The wait has lasted [`REPORT_DELAY`], for the processes described. It is returned once.
    Delayed(String),
    /// Only the processes described remain, and all have left the session.
    Ended(String),
}

impl SessionWait {
    pub fn new(command_pid: Pid, now: Duration) -> Self {
        let own_session = Process::read(getpid()).map_or(0, |guardian| guardian.session);
        Self {
            session_ids: [own_session, command_pid.as_raw_pid()],
            started_at: now,
            next_poll_at: now,
            is_reported: false,
            was_empty: false,
        }
    }

    pub fn poll(&mut self, now: Duration) -> SessionState {
        if now < self.next_poll_at {
            return SessionState::Pending;
        }
        let elapsed = now - self.started_at;
        self.next_poll_at = now + (elapsed / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        // A zombie child counts until it is reaped: it may have forked after the list was read.
        let own_pid = getpid();
        let (attached, detached): (Vec<_>, Vec<_>) = processes::list_descendants(own_pid)
            .into_iter()
            .filter(|process| !process.is_zombie || process.parent == own_pid.as_raw_pid())
            .partition(|process| process.is_zombie || self.session_ids.contains(&process.session));
        // One list can omit a process that is being reparented, so two consecutive lists must agree.
        let is_empty = attached.is_empty() && !detached.is_empty();
        if std::mem::replace(&mut self.was_empty, is_empty) && is_empty {
            return SessionState::Ended(describe_processes(&detached));
        }
        if !self.is_reported && elapsed >= REPORT_DELAY && !attached.is_empty() {
            self.is_reported = true;
            return SessionState::Delayed(describe_processes(&attached));
        }
        SessionState::Pending
    }
}

fn describe_processes(processes: &[Process]) -> String {
    let describe_process = |process: &Process| {
        let name = process.read_name().unwrap_or_else(|| "a process".to_owned());
        format!("{name} (pid {})", process.pid.as_raw_pid())
    };
    let names: Vec<_> = processes.iter().take(MAX_NAMED_COUNT).map(describe_process).collect();
    match processes.len() - names.len() {
        0 => names.join(", "),
        omitted_count => format!("{} and {omitted_count} more", names.join(", ")),
    }
}
