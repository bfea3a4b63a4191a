//! `run` and `lock`. Overlap is judged from what the job itself writes, never from our history.

mod checkpoints;
mod exclusion;
mod filters;
mod history;
mod input;
mod limits;
mod logs;
mod output;
mod redirections;
mod session;
mod settings;
mod signals;
mod sql;
mod termination;
mod tree;

use batchwarden_testkit::{Scratch, wait_for};

use crate::support::{Process, Shell};

/// A script that says it has started, and runs until the file `go` exists or its directory is gone.
const HOLD: &str = "touch started; while [ ! -e go ] && [ -e started ]; do sleep 0.05; done";

/// The arguments of `run JOB FLAGS -- sh -c SCRIPT`, where `head` is the job and the flags.
fn build_shell_args<'a>(head: &'a str, script: &'a str) -> Vec<&'a str> {
    ["run"].into_iter().chain(head.split(' ')).chain(["--", "sh", "-c", script]).collect()
}

/// Starts a run that holds its lock until [`release_holder`].
fn start_holder(store: &Scratch, head: &str) -> Process {
    let holder = store.spawn(&build_shell_args(head, HOLD));
    store.wait_for_file("started");
    holder
}

fn release_holder(store: &Scratch, holder: Process) {
    store.write("go", "");
    holder.wait().assert_exit_code(0);
}

/// The process id that the job writes to `file`.
fn read_pid(store: &Scratch, file: &str) -> i32 {
    wait_for(file, || store.read(file).strip_suffix('\n')?.parse().ok())
}

/// A field of a process's status, if the process exists.
fn read_status_field(pid: i32, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().to_owned())
}

fn is_alive(pid: i32) -> bool {
    read_status_field(pid, "State:").is_some_and(|state| !state.starts_with('Z'))
}
