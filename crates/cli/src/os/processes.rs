//! The process tree, as `/proc` shows it.

use std::path::Path;
use std::sync::LazyLock;

use procfs::{FromRead, process::Stat};
use rustix::process::{Pid, Signal, kill_process};

/// Whether the kernel was built with `CONFIG_PROC_CHILDREN`.
static HAS_CHILDREN_FILES: LazyLock<bool> =
    LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// In clock ticks since boot.
    pub started: u64,
    /// All its threads have exited, and its parent has not reaped it.
    pub is_zombie: bool,
}

/// Reads one file, and accepts a process name that is not UTF-8.
fn read_stat(pid: Pid) -> Option<Stat> {
    Stat::from_file(format!("/proc/{}/stat", pid.as_raw_pid())).ok()
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = read_stat(pid)?;
        Some(Self {
            pid,
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            started: stat.starttime,
            is_zombie: stat.state == 'Z' && stat.num_threads <= 1,
        })
    }

    /// Reads the program name, which unlike the arguments contains no secret.
    pub fn read_name(&self) -> Option<String> {
        Some(read_stat(self.pid)?.comm.trim_end().to_owned())
    }

    /// Sends `signal`, ignoring an exited process.
    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(self.pid, signal);
    }
}

/// Lists descendants, parents first, in linear time. A concurrent reap can hide a sibling.
pub fn list_descendants(root: Pid) -> Vec<Process> {
    if !*HAS_CHILDREN_FILES {
        return scan_descendants(root, |_| true);
    }
    add_descendants(list_children(root), list_children)
}

/// The children of `root` that `filter` accepts, and all their descendants, parents first. It reads
/// every process of the host, and omits none that exists throughout the call.
pub fn scan_descendants(root: Pid, filter: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut processes = scan_processes();
    let mut take_children = |parent: Pid| -> Vec<Process> {
        processes.extract_if(.., |process| process.parent == parent.as_raw_pid()).collect()
    };
    let children = take_children(root).into_iter().filter(filter).collect();
    add_descendants(children, take_children)
}

/// The children of all threads of `parent`.
pub fn list_children(parent: Pid) -> Vec<Process> {
    if !*HAS_CHILDREN_FILES {
        let mut processes = scan_processes();
        processes.retain(|process| process.parent == parent.as_raw_pid());
        return processes;
    }
    let threads = std::fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid()));
    let pids: String = (threads.into_iter().flatten().flatten())
        .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    pids.split_whitespace().filter_map(read_process).collect()
}

fn scan_processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read_process(entry.file_name().to_str()?)).collect()
}

fn read_process(pid: &str) -> Option<Process> {
    Process::read(Pid::from_raw(pid.parse().ok()?)?)
}

fn add_descendants(
    mut processes: Vec<Process>,
    mut get_children: impl FnMut(Pid) -> Vec<Process>,
) -> Vec<Process> {
    let mut index = 0;
    while let Some(parent) = processes.get(index).map(|process| process.pid) {
        processes.extend(get_children(parent));
        index += 1;
    }
    processes
}
