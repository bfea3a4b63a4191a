//! A SQLite store's locks hold when `FILE-locks` is deleted.

use batchwarden_testkit::{Scratch, wait_until};

use super::wait_for_locks;
use crate::support::{Process, Shell};

const HOLD: &str = "touch started; until [ -e go ]; do sleep 0.02; done; echo first >> ledger";

fn start_holder(store: &Scratch, args: &[&str]) -> Process {
    let holder = store.spawn(&[args, &["--", "sh", "-c", HOLD]].concat());
    store.wait_for_file("started");
    holder
}

fn delete_lock_files(store: &Scratch, pattern: &str) {
    let mut command = crate::support::build_isolated_command("sh", store.dir());
    assert!(command.args(["-c", &format!("rm -r {pattern}")]).status().unwrap().success());
}

#[test]
fn a_live_run_keeps_its_lock_and_is_not_lost() {
    for pattern in ["state.db-locks", "state.db-locks/table-*", "state.db-locks/fifo-*"] {
        let store = Scratch::sqlite();
        let holder = start_holder(&store, &["run", "backup"]);
        delete_lock_files(&store, pattern);
        store.run_cli(&["run", "backup", "--", "true"]).assert_exit_code(75);
        store.run_cli(&["run", "other", "--", "true"]).assert_exit_code(0);
        assert_eq!(store.list_statuses("backup"), ["RUNNING"], "{pattern}");
        store.write("go", "");
        assert_eq!(holder.wait().assert_exit_code(0).stderr, "");
        store.run_cli(&["run", "backup", "--", "true"]).assert_exit_code(0);
        assert_eq!(store.list_statuses("backup"), ["SUCCESS", "SUCCESS"], "{pattern}");
    }
}

#[test]
fn a_dead_run_frees_its_lock_even_if_its_pid_is_reused() {
    let store = Scratch::sqlite();
    let endless_command =
        "with recursive n(i) as (select 1 union all select i from n) select count(*) from n";
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let holder = store.spawn(&["run", "report", "--sql", endless_command]);
    wait_until("the run to start", || store.sql("select status from batchwarden.run") == "RUNNING");
    delete_lock_files(&store, "state.db-locks");
    store.run_cli(&["run", "report", "--", "true"]).assert_exit_code(75);
    drop(holder);
    store.sql(&format!("update batchwarden.run set pid = {}", std::process::id()));
    store.run_cli(&["run", "report", "--", "true"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("report"), ["LOST", "SUCCESS"]);
}

#[test]
fn a_lock_holder_keeps_its_mode_and_its_waiter_follows_it() {
    let store = Scratch::sqlite();
    let holder = start_holder(&store, &["lock", "a", "--mode", "shared"]);
    delete_lock_files(&store, "state.db-locks");
    store.run_cli(&["lock", "a", "--mode", "shared", "--", "true"]).assert_exit_code(0);
    store.run_cli(&["lock", "a", "--", "true"]).assert_exit_code(75);
    let waiter =
        store.spawn(&["lock", "a", "--wait", "1m", "--", "sh", "-c", "echo second >> ledger"]);
    wait_for_locks(&store, 1);
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    waiter.wait().assert_exit_code(0);
    assert_eq!(store.read("ledger"), "first\nsecond\n");
}

#[test]
fn a_wait_that_began_before_the_deletion_is_granted_after_the_release() {
    let store = Scratch::sqlite();
    let holder = start_holder(&store, &["lock", "a"]);
    let waiter =
        store.spawn(&["lock", "a", "--wait", "1m", "--", "sh", "-c", "echo second >> ledger"]);
    wait_for_locks(&store, 2);
    delete_lock_files(&store, "state.db-locks");
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    waiter.wait().assert_exit_code(0);
    assert_eq!(store.read("ledger"), "first\nsecond\n");
}
