//! A command's whole process tree, from inside its guardian.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process_group, wait,
};

use super::session::{SessionState, SessionWait};
use crate::os::users::is_inheritable;
use crate::os::{self, descriptors, processes, signals::exit_signal::ExitSignal};
use crate::supervise::protocol::{Report, Start};

/// With `kill_orphans` or after a stop request, the time from the command's exit to each signal.
const ORPHAN_TERM_DELAY: Duration = Duration::from_millis(200);
const ORPHAN_KILL_DELAY: Duration = Duration::from_millis(1200);

/// A process can fork between the scan of the tree and SIGKILL, so the kill is repeated.
const KILL_RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct ProcessTree {
    leader: Pid,
    group: i32,
    status: Option<WaitStatus>,
    kill_orphans: bool,
    /// Present from the command's exit, unless the rest of the tree is being ended.
    session_wait: Option<SessionWait>,
    orphan_code: Option<i32>,
    /// The signal with which the supervisor asked the tree to stop.
    stop_signal: Option<Signal>,
    term_at: Option<Duration>,
    kill_at: Option<Duration>,
    expired: bool,
    orphan_count: usize,
    _exit_signals: [ExitSignal; 2],
}

/// Arms the signals for the guardian's death: SIGCONT to the supervisor, which then kills the tree,
/// and, in case it is dead too, SIGKILL to the command and the process group that it leads.
fn arm_exit_signals(command: &mut Command, is_group_leader: bool) -> io::Result<[ExitSignal; 2]> {
    let (wake, kill) = (ExitSignal::new(Signal::CONT)?, ExitSignal::new(Signal::KILL)?);
    wake.set_target(getppid());
    os::set_parent_death_signal(command);
    if is_group_leader {
        kill.set_target_group(command);
    }
    Ok([wake, kill])
}

impl ProcessTree {
    pub fn start(start: Start, fds: Vec<OwnedFd>) -> Result<Self, Report> {
        let build_failure = |code, reason| Report::NotStarted { code, reason };
        let ([program, args @ ..], Ok([stdin, stdout, stderr])) =
            (&start.argv[..], <[_; 3]>::try_from(fds))
        else {
            let reason = "`argv` is empty, or this process is out of descriptors";
            return Err(build_failure(125, reason.into()));
        };
        let mut command = Command::new(program);
        command.args(args).process_group(start.group.unwrap_or(0));
        let is_other_user = start.credentials.is_some();
        // First, since a change of user clears the parent death signal.
        if let Some(credentials) = start.credentials {
            credentials.apply_to(&mut command, [&stdout, &stderr]).map_err(|error| {
                build_failure(125, format!("cannot give the output pipes to `user`: {error}"))
            })?;
        }
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        if is_other_user {
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inheritable(name)));
        }
        for (name, value) in start.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(cwd) = &start.cwd {
            if !Path::new(cwd).is_dir() {
                let reason = format!("the working directory {} does not exist", cwd.display());
                return Err(build_failure(126, reason));
            }
            command.current_dir(cwd);
        }
        if let Some(limit) = start.descriptor_limit {
            descriptors::set_child_soft_limit(&mut command, limit);
        }
        let _exit_signals = arm_exit_signals(&mut command, start.group.is_none())
            .map_err(|error| build_failure(125, format!("cannot guard the command: {error}")))?;
        let leader = Pid::from_child(&command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                build_failure(127, format!("{}: command not found", program.display()))
            }
            _ => build_failure(126, format!("cannot execute {}: {error}", program.display())),
        })?);
        let group = start.group.unwrap_or(leader.as_raw_pid());
        Ok(Self {
            leader,
            group,
            status: None,
            kill_orphans: start.kill_orphans,
            session_wait: None,
            orphan_code: None,
            stop_signal: None,
            term_at: None,
            kill_at: None,
            expired: false,
            orphan_count: 0,
            _exit_signals,
        })
    }

    /// Forwards the supervisor's stop request. The supervisor enforces the kill timeout.
    pub fn stop(&mut self, signal: Signal, whole_tree: bool) {
        self.stop_signal = Some(signal);
        // A shell starts background processes with INT and QUIT ignored.
        if self.session_wait.take().is_some() && signal != Signal::TERM {
            self.term_at = Some(os::get_uptime() + ORPHAN_TERM_DELAY);
        }
        if self.status.is_some() {
            self.orphan_code = Some(128 + signal.as_raw());
        }
        self.send_signal(signal, whole_tree);
    }

    /// Sends `signal` to each process once, and returns the process count.
    fn send_signal(&self, signal: Signal, whole_tree: bool) -> usize {
        let tree = processes::list_descendants(getpid());
        // Signalling a group is atomic, but safe only if the command is the group leader.
        let by_group =
            self.group == self.leader.as_raw_pid() && tree.iter().any(|p| p.group == self.group);
        if by_group {
            let _ = kill_process_group(self.leader, signal);
        }
        for process in &tree {
            if process.group != self.group || (whole_tree && !by_group) {
                process.signal(signal);
            }
            process.signal(Signal::CONT);
        }
        tree.len()
    }

    pub fn get_next_wakeup(&self, deadline: Option<Duration>) -> Option<Duration> {
        let poll_at = self.session_wait.as_ref().map(|wait| wait.next_poll_at);
        let deadline = deadline.filter(|_| !self.expired);
        [self.term_at, self.kill_at, poll_at, deadline].into_iter().flatten().min()
    }

    /// Reaps exited children and handles expired timers. Returns any report that is due.
    pub fn poll_state(&mut self, deadline: Option<Duration>) -> Option<Report> {
        let was_leader_running = self.status.is_none();
        if self.reap_children() {
            return Some(self.build_report(None));
        }
        let now = os::get_uptime();
        if was_leader_running && self.status.is_some() {
            match self.stop_signal {
                _ if self.expired => {}
                Some(Signal::TERM) => {}
                Some(_) => self.term_at = Some(now + ORPHAN_TERM_DELAY),
                None if self.kill_orphans => {
                    self.term_at = Some(now + ORPHAN_TERM_DELAY);
                    self.kill_at = Some(now + ORPHAN_KILL_DELAY);
                }
                None => self.session_wait = Some(SessionWait::new(self.leader, now)),
            }
        }
        if deadline.is_some_and(|at| at <= now) && !self.expired {
            (self.expired, self.kill_at, self.session_wait) = (true, Some(now), None);
        }
        if self.term_at.take_if(|at| *at <= now).is_some() {
            self.orphan_count = self.send_signal(Signal::TERM, true);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            self.send_signal(Signal::KILL, true);
            self.kill_at = Some(now + KILL_RETRY_INTERVAL);
        }
        match self.session_wait.as_mut()?.poll(now) {
            SessionState::Pending => None,
            SessionState::Delayed(attached) => Some(Report::Waiting(attached)),
            SessionState::Ended(detached) => Some(self.build_report(Some(detached))),
        }
    }

    pub fn kill_and_wait(mut self) {
        while !self.reap_children() {
            self.send_signal(Signal::KILL, true);
            std::thread::sleep(KILL_RETRY_INTERVAL);
        }
    }

    /// Reaps exited children. Returns true if none remains: in a subreaper, the tree is then empty.
    fn reap_children(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader && self.status.is_none() => {
                    self.status = Some(status)
                }
                Ok(Some((_, status))) if self.session_wait.is_some() => {
                    let code = Some(get_exit_code(status)).filter(|code| *code != 0);
                    self.orphan_code = code.or(self.orphan_code);
                }
                Ok(Some(_)) => {}
                Err(Errno::CHILD) => return true,
                Ok(None) | Err(_) => return false,
            }
        }
    }

    fn build_report(&self, detached: Option<String>) -> Report {
        let Some(status) = self.status.filter(|_| !self.expired) else { return Report::Expired };
        Report::Exited {
            code: get_exit_code(status),
            signal: status.terminating_signal(),
            orphan_count: self.orphan_count,
            orphan_code: self.orphan_code,
            detached,
        }
    }
}

/// The exit code as a shell reports it.
fn get_exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0))
}

/// Kills and reaps the processes that earlier attempts left running.
pub fn kill_detached() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            for process in processes::list_descendants(getpid()) {
                process.signal(Signal::KILL);
            }
            std::thread::sleep(KILL_RETRY_INTERVAL);
        }
    }
}
