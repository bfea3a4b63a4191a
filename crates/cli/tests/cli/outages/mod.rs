//! Faults in the store, the network, the clocks and our own processes.
//!
//! Overlap is judged from the file `ledger`, to which each holder's work keeps adding its name.

mod clocks;
mod connection_limits;
mod daemons;
mod failover;
mod migration;
mod partitions;
mod poolers;
mod restarts;
mod stopped;

use std::process::Command;

use batchwarden_testkit::{Scratch, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Process, Shell};

/// Writes `$1` to the ledger until the file `$1.end` names an exit code. The writing is a
/// grandchild's, which killing the command alone would miss.
const WORK: &str = r#"
(until [ -s "$1.end" ]; do echo "$1" >> ledger || exit; sleep 0.02; done)
exit "$(cat "$1.end")"
"#;

/// `batchwarden ARGS -- WORK` on a host called `name`.
fn build_holder_command(store: &Scratch, name: &str, args: &[&str]) -> Command {
    let mut command =
        store.build_command(&[args, &["--", "sh", "-c", WORK, "work", name]].concat());
    command.env("BATCHWARDEN_HOST", name);
    command
}

/// Starts a holder, and waits until its work is under way.
fn start_holder(store: &Scratch, name: &str, args: &[&str]) -> Process {
    let process = Process::start(&mut build_holder_command(store, name, args));
    wait_for_work(store, name);
    process
}

/// Waits until `name` adds to the ledger, from now on.
fn wait_for_work(store: &Scratch, name: &str) {
    let lines = || store.read("ledger").lines().filter(|line| *line == name).count();
    let before = lines();
    wait_until(&format!("the work of {name}"), || lines() > before);
}

fn end_work(store: &Scratch, name: &str, code: i32) {
    store.write(&format!("{name}.end"), code.to_string());
}

/// Who worked, in order. A name that comes back after another's is an overlap.
fn list_holder_sequence(store: &Scratch) -> Vec<String> {
    let mut holder_sequence: Vec<_> = store.read("ledger").lines().map(str::to_owned).collect();
    holder_sequence.dedup();
    holder_sequence
}

/// Lets `name` work long enough for an earlier holder that still lived to show in the ledger.
fn finish_holder(store: &Scratch, name: &str, process: Process) {
    (0..5).for_each(|_| wait_for_work(store, name));
    end_work(store, name, 0);
    process.wait().assert_exit_code(0);
}

fn wait_for_waiter(store: &Scratch) {
    let waiters = "select count(*) from batchwarden.lock_claim where standing = 'queued'";
    wait_until("someone to wait for the lock", || store.sql(waiters) != "0");
}

fn signal_guardian(wrapper: &Process, signal: Signal) {
    kill_process(find_guardian(wrapper), signal).unwrap();
}

fn find_guardian(wrapper: &Process) -> Pid {
    let children = format!("/proc/{0}/task/{0}/children", wrapper.pid());
    let first = || std::fs::read_to_string(&children).ok()?.split(' ').next()?.parse().ok();
    Pid::from_raw(wait_for("the guardian", first)).unwrap()
}
