//! A command lasts until the last process of its session has exited. Other processes are left running.

use std::io::Write;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::signals::start_terminal;
use super::{build_shell_args, is_alive, read_pid};
use crate::support::{Process, Shell};

on_both_stores!(
    every_command_waits_for_the_tail_of_its_pipeline,
    every_command_can_kill_its_orphans,
    a_background_process_keeps_the_lock_and_is_named,
    a_daemon_is_left_running_and_named,
    a_timeout_ends_background_processes_and_daemons,
);

/// Its tail writes `out` two seconds after the command has exited.
const PIPELINE: &str = "seq 1000 > >(sleep 2; sort -n | wc -l > out)";

/// Starts a daemon that keeps writing to its inherited output, until the scratch directory is gone.
const DAEMON: &str = "setsid sh -c 'echo $$ > daemon; while echo tick && echo tick >&2 && echo >> ticks; do sleep 0.02; done' &
    until [ -s daemon ]; do sleep 0.02; done";

const BACKGROUND: &str = "sleep 120 & echo $! > background";

/// Runs `script` once under each subcommand, and calls `check` when it counts as finished.
fn run_under_each_subcommand(store: &Scratch, script: &str, kill_orphans: bool, check: impl Fn()) {
    store.write("script", script);
    store.run_cli(&["enqueue", "queue", "1"]).assert_exit_code(0);
    store.sql("create table item (id int primary key, done int); insert into item values (1, 0)");
    let flags: &[&str] = if kill_orphans { &["--kill-orphans"] } else { &[] };
    for subcommand in [
        &["run", "job"][..],
        &["lock", "name"],
        &["work", "queue", "--until-empty"],
        &["drain", "item", "--where", "done = 0", "--set", "done = 1"],
    ] {
        store.run_cli(&[subcommand, flags, &["--", "bash", "script"]].concat()).assert_exit_code(0);
        check();
    }
    let jobs = format!("[job.served]\ncommand = 'bash script'\nkill_orphans = {kill_orphans}");
    store.write("jobs.toml", jobs);
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    store.run_cli(&["trigger", "served", "--wait"]).assert_exit_code(0);
    check();
}

fn every_command_waits_for_the_tail_of_its_pipeline(store: Scratch) {
    run_under_each_subcommand(&store, PIPELINE, false, || {
        assert_eq!(store.read("out"), "1000\n");
        store.write("out", "");
    });
}

fn every_command_can_kill_its_orphans(store: Scratch) {
    let script = format!("{BACKGROUND}; setsid sleep 120 & echo $! > daemon");
    run_under_each_subcommand(&store, &script, true, || {
        assert!(!is_alive(read_pid(&store, "background")) && !is_alive(read_pid(&store, "daemon")));
    });
}

fn wait_for_notice(wrapper: &Process, pid: i32) {
    let notice = format!("waiting for sleep (pid {pid})");
    wait_until(&notice, || wrapper.stderr().contains(&notice));
}

fn a_background_process_keeps_the_lock_and_is_named(store: Scratch) {
    let wrapper = store.spawn(&build_shell_args("job", &format!("{DAEMON}; {BACKGROUND}")));
    let background_pid = read_pid(&store, "background");
    wait_for_notice(&wrapper, background_pid);
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);
    store.run_cli(&["stop", "job"]).assert_exit_code(0);
    wrapper.wait().assert_exit_code(143);
    assert!(!is_alive(background_pid) && !is_alive(read_pid(&store, "daemon")));
    assert_eq!(store.list_statuses("job"), ["CANCELED"]);
    store.run_cli(&["show", "1"]).assert_stdout_contains("waiting for sleep");
}

fn a_daemon_is_left_running_and_named(store: Scratch) {
    // This reads both pipes to their end, so it returns only if the daemon holds neither.
    let output = store.build_command(&build_shell_args("job", DAEMON)).output().unwrap();
    assert_eq!(output.status.code(), Some(0));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("batchwarden"));
    let daemon_pid = read_pid(&store, "daemon");
    store
        .run_cli(&["show", "1"])
        .assert_stdout_contains("left running")
        .assert_stdout_contains(&format!("sh (pid {daemon_pid})"));
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(0);
    let tick_count = store.read("ticks").len();
    wait_until("the daemon to write more", || store.read("ticks").len() > tick_count + 5);
}

fn a_timeout_ends_background_processes_and_daemons(store: Scratch) {
    store
        .run_cli(&build_shell_args("job --timeout 4s", &format!("{BACKGROUND}; {DAEMON}")))
        .assert_exit_code(124);
    assert!(!is_alive(read_pid(&store, "background")) && !is_alive(read_pid(&store, "daemon")));
}

#[test]
fn a_process_that_leaves_the_session_late_ends_the_wait() {
    let store = Scratch::sqlite();
    let script = "(sleep 1; exec setsid sh -c 'while [ -e daemon ]; do sleep 0.1; done') & echo $! > daemon; exit 3";
    store.run_cli(&build_shell_args("job", script)).assert_exit_code(3);
    assert!(is_alive(read_pid(&store, "daemon")));
}

#[test]
fn a_daemon_that_writes_without_pause_does_not_hold_the_run() {
    let store = Scratch::sqlite();
    let script = "touch flag; setsid sh -c 'while [ -e flag ]; do echo x; done' & sleep 0.1";
    store.run_cli(&build_shell_args("job", script)).assert_exit_code(0);
}

#[test]
fn a_stop_between_attempts_ends_the_daemon_of_the_first() {
    let store = Scratch::sqlite();
    let script = format!("{DAEMON}; exit 1");
    let wrapper =
        store.spawn(&build_shell_args("job --retries 1 --backoff 1h --max-backoff 1h", &script));
    let daemon_pid = read_pid(&store, "daemon");
    wait_until("the attempt to end", || {
        store.run_cli(&["show", "1"]).stdout.contains("left running")
    });
    wrapper.signal(Signal::TERM);
    wrapper.wait();
    assert!(!is_alive(daemon_pid));
}

#[test]
fn a_signal_that_ends_the_tail_is_not_exit_0() {
    let store = Scratch::sqlite();
    let wrapper = store.spawn(&["lock", "name", "--", "sh", "-c", BACKGROUND]);
    wait_for_notice(&wrapper, read_pid(&store, "background"));
    wrapper.signal(Signal::TERM);
    wrapper.wait().assert_exit_code(143);
}

#[test]
fn a_canceled_run_is_not_exit_0() {
    let store = Scratch::sqlite();
    let wrapper =
        store.spawn(&build_shell_args("job", "trap 'exit 0' TERM; touch started; sleep 120"));
    store.wait_for_file("started");
    wrapper.signal(Signal::TERM);
    wrapper.wait().assert_exit_code(143);
}

#[test]
fn at_a_terminal_the_tail_is_awaited_and_ctrl_c_cancels_it() {
    let store = Scratch::sqlite();
    let (shell, mut keyboard) = start_terminal(&store);
    writeln!(keyboard, "batchwarden run job -- bash -c '{PIPELINE}'; cp out copy").unwrap();
    wait_until("the whole output", || store.read("copy") == "1000\n");
    writeln!(
        keyboard,
        "batchwarden run job -- bash -c ': > >(exec tail -f /dev/null)'; echo $? > code"
    )
    .unwrap();
    wait_until("the notice", || shell.stdout().contains("tail (pid"));
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);
    keyboard.write_all(b"\x03").unwrap();
    wait_until("the exit code", || store.read("code") == "130\n");
    assert_eq!(store.list_statuses("job"), ["SUCCESS", "CANCELED"]);
}
