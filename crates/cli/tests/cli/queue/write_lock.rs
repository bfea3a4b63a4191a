//! Sharing SQLite's write lock.

use std::time::Duration;

use batchwarden_testkit::{Scratch, wait_until};
use rusqlite::Connection;
use rustix::process::Signal;

use super::{enqueue_numbers, get_queue_field};
use crate::support::{Process, Shell};

fn hold_write_lock(store: &Scratch, file_name: &str) -> Connection {
    let connection = Connection::open(store.path(file_name)).unwrap();
    connection.busy_timeout(Duration::from_secs(60)).unwrap();
    connection.execute_batch("create table if not exists t (n); begin immediate").unwrap();
    connection
}

/// Sends TERM once the process has a handler for it, since the default action would prove nothing.
fn send_handled_term(process: &Process) {
    wait_until("a handler for TERM", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(mask.trim(), 16).unwrap() >> (Signal::TERM.as_raw() - 1) & 1 == 1
    });
    process.signal(Signal::TERM);
}

#[test]
fn workers_with_slow_statements_let_other_writers_in() {
    let store = Scratch::sqlite();
    enqueue_numbers(&store, 20_000, &[]);
    store.sql("create table sums (n)");
    let statement = "insert into sums with recursive s (n) as
        (select 1 union all select n + 1 from s where n < 100000) select sum(n) from s";
    let workers =
        [(); 2].map(|()| store.spawn(&["work", "q", "--workers", "4", "--sql", statement]));
    wait_until("the work to start", || store.sql("select count(*) > 5 from sums") == "1");
    for _ in 0..2 {
        store.sql("insert into sums values (0)");
    }
    store.run_cli(&["run", "other", "--", "true"]).assert_exit_code(0);
    for worker in workers {
        worker.signal(Signal::TERM);
        worker.wait().assert_exit_code(0);
    }
    assert_ne!(get_queue_field(&store, "depth"), 0);
}

#[test]
fn term_ends_a_worker_that_waits_for_the_write_lock() {
    let store = Scratch::sqlite();
    enqueue_numbers(&store, 1, &[]);
    let work = ["work", "q", "--until-empty", "--lease", "1h", "--", "sh", "-c"];
    let work = [&work[..], &["touch started; until [ -e go ]; do sleep 0.02; done"]].concat();
    let with_result = store.spawn(&work);
    store.wait_for_file("started");
    let _writer = hold_write_lock(&store, "state.db");
    store.write("go", "");
    let starting = store.spawn(&work);
    send_handled_term(&starting);
    send_handled_term(&with_result);
    starting.wait().assert_exit_code(143);
    with_result.wait().assert_exit_code(125).assert_stderr_contains("will run again");
}

#[test]
fn a_sql_job_waits_for_a_write_lock_outside_its_timeout_and_until_term() {
    let store = Scratch::sqlite();
    let writer = hold_write_lock(&store, "other.db");
    let sql = "attach 'other.db' as other; insert into other.t values (1)";
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let [waiting, stopped] =
        ["a", "b"].map(|job| store.spawn(&["run", job, "--timeout", "3s", "--sql", sql]));
    let overdue = "select count(*) from batchwarden.run
        where status <> 'RUNNING' or started_at < datetime('now', '-4 seconds')";
    wait_until("both runs to outlast their timeout", || store.sql(overdue) == "2");
    stopped.signal(Signal::TERM);
    stopped.wait().assert_exit_code(143);
    drop(writer);
    waiting.wait().assert_exit_code(0);
}

#[test]
fn term_ends_a_run_or_a_drain_that_cannot_record_its_start() {
    let store = Scratch::sqlite();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let _writer = hold_write_lock(&store, "state.db");
    let drain = ["drain", "t", "--where", "n = 0", "--set", "n = 1", "--sql", "select 1"];
    let processes = [store.spawn(&["run", "a", "--", "touch", "started"]), store.spawn(&drain)];
    wait_until("both to hold their locks", || {
        store.run_json(&["locks"]).as_array().unwrap().len() == 2
    });
    processes.iter().for_each(send_handled_term);
    let [run, drain] = processes;
    run.wait().assert_exit_code(143);
    drain
        .wait()
        .assert_exit_code(125)
        .assert_stderr_contains("interrupted while waiting for SQLite's write lock");
    assert!(!store.path("started").exists());
}

#[test]
fn term_ends_a_run_that_cannot_record_its_end() {
    let store = Scratch::sqlite();
    let run =
        store.spawn(&["run", "a", "--lease", "1h", "--", "sh", "-c", "touch started; sleep 120"]);
    store.wait_for_file("started");
    let _writer = hold_write_lock(&store, "state.db");
    run.signal(Signal::TERM);
    run.wait()
        .assert_exit_code(143)
        .assert_stderr_contains("ended as CANCELED")
        .assert_stderr_contains("the guardian will record it");
}
