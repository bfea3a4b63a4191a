//! A command that only reads, or only changes what exists, never creates a store.

use batchwarden_testkit::{Scratch, on_both_stores};

use crate::support::{BINARY, Process, Shell, build_isolated_command};

on_both_stores!(reading_commands_fail_and_create_nothing, doctor_creates_nothing);

#[track_caller]
fn assert_no_store(store: &Scratch) {
    match store.database() {
        Some(database) => assert_eq!(database.sql("select to_regnamespace('batchwarden')"), ""),
        None => assert_eq!(store.dir().read_dir().unwrap().count(), 0),
    }
}

fn reading_commands_fail_and_create_nothing(store: Scratch) {
    store.run_cli(&["check"]).assert_exit_code(3).assert_stdout_contains("UNKNOWN");
    for args in [
        &["status"][..],
        &["jobs"],
        &["runs"],
        &["show", "1"],
        &["locks"],
        &["queues"],
        &["tasks", "mail"],
        &["outbox"],
        &["prune"],
        &["stop", "job"],
        &["trigger", "job"],
    ] {
        store.run_cli(args).assert_exit_code(125).assert_stderr_contains("batchwarden init");
    }
    assert_no_store(&store);
}

fn doctor_creates_nothing(store: Scratch) {
    store.run_cli(&["doctor"]).assert_exit_code(0).assert_stdout_contains("does not exist yet");
    assert_no_store(&store);
}

#[test]
fn doctor_fails_where_the_store_cannot_be_created() {
    let store = Scratch::postgres();
    let role = store.database().unwrap().role("stranger");
    store
        .run_cli(&["doctor", "--db", role.url()])
        .assert_exit_code(1)
        .assert_stdout_contains("cannot create the schema");
    store
        .run_cli(&["doctor", "--db", "./missing/state.db"])
        .assert_exit_code(1)
        .assert_stdout_contains("missing");
}

#[test]
fn check_is_unknown_for_a_user_with_no_store() {
    let store = Scratch::sqlite();
    let check = Process::start(build_isolated_command(BINARY, store.dir()).arg("check"));
    check.wait().assert_exit_code(3).assert_stdout_contains("state.db does not exist");
    assert_no_store(&store);
}

#[test]
fn check_leaves_another_applications_file_unchanged() {
    let store = Scratch::sqlite();
    store.sql("create table orders (id integer)");
    store.run_cli(&["check"]).assert_exit_code(3).assert_stdout_contains("no batchwarden tables");
    assert_eq!(store.sql("select name from sqlite_schema; pragma journal_mode"), "orders\ndelete");
}
