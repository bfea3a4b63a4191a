//! A process that the harness started, or one of its descendants.

use std::os::fd::OwnedFd;
use std::{fs, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// A process held by pidfd, so a signal never reaches a later process that reuses the pid.
pub struct Process {
    pub pid: u32,
    handle: OwnedFd,
}

impl Process {
    pub fn open(pid: u32) -> Option<Self> {
        let handle = pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()?;
        Some(Self { pid, handle })
    }

    /// Sends `signal`. Returns false if the process has already exited.
    pub fn signal(&self, signal: Signal) -> bool {
        !self.exits_within(Duration::ZERO) && pidfd_send_signal(&self.handle, signal).is_ok()
    }

    pub fn exits_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).expect("timeout overflows a Timespec");
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&timeout)) == Ok(1)
    }

    pub fn is_dead_or_stopped(&self) -> bool {
        self.exits_within(Duration::ZERO)
            || self.read_status_field("State").is_some_and(|state| state == "T")
    }

    pub fn open_parent(&self) -> Option<Self> {
        Self::open(self.read_status_number("PPid")? as u32)
    }

    pub fn list_children(&self) -> Vec<Self> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let child_pids: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        let children = child_pids.split(' ').filter_map(|pid| Self::open(pid.parse().ok()?));
        let children = children
            .filter(|child| child.read_status_number("PPid") == Some(self.pid.into()))
            .collect();
        if self.exits_within(Duration::ZERO) { Vec::new() } else { children }
    }

    pub fn list_descendants(&self) -> Vec<Self> {
        let subtree = |child: Self| child.list_descendants().into_iter().chain([child]);
        self.list_children().into_iter().flat_map(subtree).collect()
    }

    /// Reads a numeric `field` of `/proc/PID/status`, such as `RssAnon`.
    pub fn read_status_number(&self, field: &str) -> Option<u64> {
        self.read_status_field(field)?.parse().ok()
    }

    fn read_status_field(&self, field: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.split_whitespace().next().map(str::to_owned)
    }

    pub fn is_guardian(&self) -> bool {
        self.read_status_field("Name").is_some_and(|name| name == "bw-guardian")
    }

    pub fn count_descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid)).map_or(0, Iterator::count) as u64
    }
}
