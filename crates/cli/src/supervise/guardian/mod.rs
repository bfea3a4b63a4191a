//! The guardian process. It has one thread, and no connection unless its supervisor dies.

mod cleanup;
mod process_tree;
mod session;
pub mod spawn;

use std::ffi::CStr;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use batchwarden::run::PendingResult;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpid, set_child_subreaper};

use self::process_tree::ProcessTree;
use super::protocol::{self, CleanupInfo, GuardianRequest, Report};
use crate::os::{self, alarm::Alarm};

/// The process name. `pkill batchwarden` does not match it, so the guardian survives to clean up.
pub const NAME: &CStr = c"bw-guardian";

const CAUGHT_SIGNALS: [Signal; 6] =
    [Signal::CHILD, Signal::CONT, Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Whether this process was started as a guardian, or to discard output.
pub fn is_helper_process() -> bool {
    is_named(NAME) || is_named(super::discard::NAME)
}

fn is_named(expected: &CStr) -> bool {
    std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == expected.to_bytes())
}

#[derive(Default)]
struct Guardian {
    cleanup_info: Option<(CleanupInfo, Vec<OwnedFd>)>,
    deadline: Option<Duration>,
    tree: Option<ProcessTree>,
    is_delegated: bool,
    result: Option<PendingResult>,
}

/// Serves the supervisor at the other end of standard input.
pub fn main() {
    if is_named(super::discard::NAME) {
        return super::discard::main();
    }
    let mut guardian = Guardian::default();
    match (guardian.serve(), guardian.tree) {
        (Ok(()), _) if !guardian.is_delegated => return,
        (Ok(()), _) => {}
        (Err(_), Some(running)) => running.kill_and_wait(),
        (Err(_), None) => process_tree::kill_detached(),
    }
    // On SQLite the descriptors hold the locks until this process exits.
    if let Some((state, _descriptors)) = &guardian.cleanup_info {
        cleanup::clean_up(state, guardian.result.as_ref());
    }
}

impl Guardian {
    /// Returns an error if the supervisor disconnects without sending `Dismiss`.
    fn serve(&mut self) -> io::Result<()> {
        rustix::thread::set_name(NAME)?;
        set_child_subreaper(Some(getpid()))?;
        // The supervisor handles stop signals. A handler, unlike `SIG_IGN`, is reset by exec.
        let mut signals = os::signals::catch(&CAUGHT_SIGNALS)?;
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        // Resumes a stopped guardian at the deadline, since its command keeps running.
        let resume_timer = Alarm::new()?;
        loop {
            if let Some(deadline) = self.deadline.filter(|at| *at > os::get_uptime()) {
                resume_timer.set(deadline);
            }
            let wakeup = self.tree.as_ref().and_then(|tree| tree.get_next_wakeup(self.deadline));
            let delay = wakeup.map(|at| at.saturating_sub(os::get_uptime()));
            let timeout = delay.and_then(|delay| Timespec::try_from(delay).ok());
            let mut ready =
                [PollFd::new(&socket, PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
            let _ = poll(&mut ready, timeout.as_ref());
            // Read the socket first: after SIGSTOP, it may hold an extended deadline.
            let report = if ready[0].revents().is_empty() {
                let _ = signals.read(&mut [0; 64]);
                self.tree.as_mut().and_then(|tree| tree.poll_state(self.deadline))
            } else {
                match protocol::receive(&socket)? {
                    (GuardianRequest::Dismiss, _) if self.tree.is_none() => return Ok(()),
                    (request, fds) => self.handle_request(request, fds),
                }
            };
            if let Some(report) = report {
                if !matches!(report, Report::Waiting(_)) {
                    self.tree = None;
                }
                socket.write_all(format!("{}\n", serde_json::to_string(&report)?).as_bytes())?;
            }
        }
    }

    fn handle_request(&mut self, request: GuardianRequest, fds: Vec<OwnedFd>) -> Option<Report> {
        match request {
            GuardianRequest::Keep(cleanup_info) => self.cleanup_info = Some((cleanup_info, fds)),
            GuardianRequest::Deadline(deadline) => self.deadline = Some(deadline),
            GuardianRequest::Start(_) if self.deadline.is_some_and(|at| at <= os::get_uptime()) => {
                return Some(Report::Expired);
            }
            GuardianRequest::Start(start) => match ProcessTree::start(start, fds) {
                Ok(process_tree) => self.tree = Some(process_tree),
                Err(report) => return Some(report),
            },
            GuardianRequest::Signal { number, whole_tree } => {
                self.tree.as_mut()?.stop(Signal::from_named_raw(number)?, whole_tree);
            }
            GuardianRequest::Delegate(result) => (self.is_delegated, self.result) = (true, result),
            GuardianRequest::Dismiss => {}
        }
        None
    }
}
