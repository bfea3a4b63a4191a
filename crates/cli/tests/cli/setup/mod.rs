//! Store selection, connection and schema creation.

mod copy;
mod formats;
mod help;
mod missing_store;
mod release;
mod roles;
mod secrets;
mod store_selection;
mod upgrade;

use batchwarden_testkit::{Scratch, on_both_stores};

use crate::support::{Process, Shell};

on_both_stores!(
    twenty_first_uses_at_once_make_one_schema,
    the_printed_script_makes_a_working_store,
    a_store_that_is_too_new_is_refused,
    doctor_passes_a_healthy_store,
);

fn twenty_first_uses_at_once_make_one_schema(store: Scratch) {
    let processes: Vec<Process> = (0..20).map(|_| store.spawn(&["migrate"])).collect();
    for process in processes {
        process.wait().assert_exit_code(0).assert_stdout_contains("up to date");
    }
    assert_eq!(store.sql("select version, suits_from from batchwarden.schema_version"), "2|1");
}

fn the_printed_script_makes_a_working_store(store: Scratch) {
    store.sql(&store.run_cli(&["migrate", "--print"]).assert_exit_code(0).stdout);
    assert_eq!(store.sql("select count(*) from batchwarden.job_run"), "0");
    store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(0);
}

fn a_store_that_is_too_new_is_refused(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql("update batchwarden.schema_version set version = 99");
    store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(0);
    store.sql("update batchwarden.schema_version set suits_from = 99");
    store
        .run_cli(&["run", "job", "--", "touch", "ran"])
        .assert_exit_code(125)
        .assert_stderr_contains("upgrade batchwarden");
    assert!(!store.path("ran").exists());
}

fn doctor_passes_a_healthy_store(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store
        .run_cli(&["doctor"])
        .assert_exit_code(0)
        .assert_stdout_contains("save the setting with `batchwarden init`")
        .assert_stdout_contains("can be taken");
    store.run_cli(&["init"]).assert_exit_code(0);
    assert_eq!(store.run_json(&["doctor"])[0]["health"], "ok");
}
