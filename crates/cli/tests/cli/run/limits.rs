//! The limit on open files, and running as PID 1.

use std::fs::File;
use std::process::Command;

use batchwarden_testkit::{Scratch, on_both_stores, wait_for, wait_until};

use super::build_shell_args;
use crate::support::{Process, Shell, build_isolated_command};

on_both_stores!(
    serve_runs_1000_commands_at_once_from_a_soft_limit_of_1024,
    a_low_hard_limit_caps_concurrency_and_fails_nothing,
);

/// Records its soft limit, and blocks while the file `gate` is locked.
const SCRIPT: &str = "ulimit -Sn >> started; exec flock --shared gate true";

/// The binary, started by `launcher`.
fn build_command(store: &Scratch, launcher: &[&str], args: &[&str]) -> Command {
    let mut command = build_isolated_command(launcher[0], store.dir());
    command.args(&launcher[1..]).arg("batchwarden").args(args).env("BATCHWARDEN_DB", store.db());
    command
}

/// Starts `serve` under the limits `SOFT:HARD`, and makes `job_count` jobs due together.
fn start_jobs(store: &Scratch, limits: &str, job_count: usize) -> Process {
    let jobs: String = (0..job_count)
        .map(|index| format!("[job.child{index}]\nafter = ['parent']\ncommand = '{SCRIPT}'\n"))
        .collect();
    let header = format!("workers = {job_count}\n[job.parent]\ncommand = 'true'");
    store.write("jobs.toml", format!("{header}\n{jobs}"));
    let launcher = ["prlimit", &format!("--nofile={limits}")];
    let serve = Process::start(&mut build_command(store, &launcher, &["serve", "jobs.toml"]));
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    store.run_cli(&["trigger", "parent"]).assert_exit_code(0);
    serve
}

fn lock_gate(store: &Scratch) -> File {
    let gate = File::create(store.path("gate")).unwrap();
    gate.lock().unwrap();
    gate
}

/// Waits in steps, so that the deadline of each wait applies to progress and not to the total.
fn wait_for_count(description: &str, expected: usize, get_count: impl Fn() -> usize) {
    let mut count = 0;
    while count < expected {
        count = wait_for(description, || Some(get_count()).filter(|current| *current > count));
    }
}

fn wait_for_starts(store: &Scratch, expected: usize) {
    wait_for_count("commands to start", expected, || store.read("started").lines().count());
}

fn assert_jobs_succeed(store: &Scratch, job_count: usize) {
    let ended_runs = "select count(*) from batchwarden.run where status <> 'RUNNING'";
    wait_for_count("runs to end", job_count + 1, || store.sql(ended_runs).parse().unwrap());
    assert_eq!(store.sql("select distinct status from batchwarden.run"), "SUCCESS");
}

fn serve_runs_1000_commands_at_once_from_a_soft_limit_of_1024(store: Scratch) {
    let gate = lock_gate(&store);
    let _serve = start_jobs(&store, "1024:12000", 1000);
    wait_for_starts(&store, 1000);
    gate.unlock().unwrap();
    assert_jobs_succeed(&store, 1000);
    assert_eq!(store.read("started"), "1024\n".repeat(1000));
}

fn a_low_hard_limit_caps_concurrency_and_fails_nothing(store: Scratch) {
    let gate = lock_gate(&store);
    let serve = start_jobs(&store, "128:128", 60);
    let log = serve.stderr();
    let (before, _) = log.split_once(" of 60 workers").expect(&log);
    wait_for_starts(&store, before.rsplit(' ').next().unwrap().parse().unwrap());
    gate.unlock().unwrap();
    assert_jobs_succeed(&store, 60);

    store.sql("create table item (id int primary key, done int)");
    for id in 0..30 {
        store.run_cli(&["enqueue", "queue", "1"]).assert_exit_code(0);
        store.sql(&format!("insert into item values ({id}, 0)"));
    }
    for subcommand in [
        &["work", "queue", "--until-empty"][..],
        &["drain", "item", "--where", "done = 0", "--set", "done = 1"],
    ] {
        store.write("started", "");
        let command = ["--workers", "30", "--", "sh", "-c", "echo >> started; sleep 0.2"];
        let args = [subcommand, &command].concat();
        let mut command = build_command(&store, &["prlimit", "--nofile=128"], &args);
        Process::start(&mut command)
            .wait()
            .assert_exit_code(0)
            .assert_stderr_contains("of 30 workers");
        assert_eq!(store.read("started").lines().count(), 30);
    }
}

#[test]
fn run_gives_its_command_the_original_limits() {
    let store = Scratch::sqlite();
    let args = build_shell_args("job", "ulimit -Sn; ulimit -Hn");
    let mut command = build_command(&store, &["prlimit", "--nofile=300:900"], &args);
    assert_eq!(Process::start(&mut command).wait().assert_exit_code(0).stdout, "300\n900\n");
}

#[test]
fn as_pid_1_it_reaps_children_that_it_did_not_start() {
    let store = Scratch::sqlite();
    store.write("jobs.toml", "[job.idle]\ncommand = 'true'");
    // The observer outlives the other child, and sees its entry in /proc go when it is reaped.
    let script = r#"cat fifo & orphan=$!
        (until grep -q batchwarden /proc/1/comm; do sleep 0.05; done; : > fifo
         while [ -e /proc/$orphan ]; do sleep 0.05; done; touch reaped) &
        exec "$@""#;
    let script = format!("mkfifo fifo; {script}");
    let namespace = "unshare --user --map-root-user --pid --mount-proc --kill-child sh -c";
    let launcher: Vec<_> = namespace.split(' ').chain([script.as_str(), "sh"]).collect();
    for args in [
        &["serve", "jobs.toml"][..],
        &["work", "queue", "--", "true"],
        &build_shell_args("job", "sleep 120"),
    ] {
        let _process = Process::start(&mut build_command(&store, &launcher, args));
        store.wait_for_file("reaped");
        std::fs::remove_file(store.path("reaped")).unwrap();
    }
}
