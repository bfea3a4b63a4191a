//! Work that is a command.

use batchwarden_testkit::{Scratch, on_both_stores, pg_bin, wait_until};
use rustix::process::Signal;

use super::{RECORD, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

/// Records that it has started, and continues when the file `go` appears.
pub const PAUSE: &str = "cat >> started; until [ -e go ]; do sleep 0.02; done";

pub fn wait_for_commands(store: &Scratch, count: usize) {
    wait_until("the commands to start", || store.read("started").lines().count() == count);
}

on_both_stores!(
    commands_run_in_parallel_and_leave_the_store_writable,
    a_failed_command_fails_only_its_row,
    a_command_that_cannot_be_started_fails_no_row,
    only_rows_held_by_others_remain,
    term_finishes_the_rows_in_progress_and_a_second_cancels_them,
    stop_ends_a_drain_and_leaves_its_row_unmarked,
    an_interrupted_command_that_exits_0_leaves_its_row_unmarked,
);

fn commands_run_in_parallel_and_leave_the_store_writable(store: Scratch) {
    create_orders(&store, 6);
    let running = store.spawn(&build_drain_args(&["--workers", "4", "--", "sh", "-c", PAUSE]));
    wait_for_commands(&store, 4);
    store.sql("insert into orders (id) values (7)");
    store.write("go", "");
    running.wait().assert_exit_code(0).assert_stderr_contains("7 done");
    assert_eq!(store.read("started").lines().count(), 7);
}

fn a_failed_command_fails_only_its_row(store: Scratch) {
    create_orders(&store, 5);
    let failing_script = "if grep -q 3; then echo 'no threes' >&2; exit 9; fi";
    let args = build_drain_args(&[
        "--batch",
        "5",
        "--on-fail",
        "status = 'failed', note = $1",
        "--",
        "sh",
        "-c",
        failing_script,
    ]);
    store
        .run_cli(&args)
        .assert_exit_code(1)
        .assert_stderr_contains("row id=3 failed")
        .assert_stderr_contains("4 done, 1 failed");
    assert_eq!(list_ids(&store, "done"), "1 2 4 5");
    assert_eq!(
        store.sql("select note from orders where status = 'failed'"),
        "the command exited with 9: no threes"
    );
}

fn a_command_that_cannot_be_started_fails_no_row(store: Scratch) {
    create_orders(&store, 3);
    store.write("plain", "");
    for (command, code) in [("./missing", 127), ("missing", 127), ("./plain", 126)] {
        store
            .run_cli(&build_drain_args(&["--on-fail", "status = 'failed'", "--", command]))
            .assert_exit_code(code)
            .assert_stderr_contains(command);
    }
    assert_eq!(list_ids(&store, "pending"), "1 2 3");
}

fn only_rows_held_by_others_remain(store: Scratch) {
    create_orders(&store, 10);
    let holder = store.spawn(&build_drain_args(&["--workers", "2", "--", "sh", "-c", PAUSE]));
    wait_for_commands(&store, 2);
    store
        .run_cli(&build_drain_args(&["--sql", RECORD]))
        .assert_exit_code(0)
        .assert_stderr_contains("8 done, 0 failed, 2 held by others");
    store
        .run_cli(&build_drain_args(&["--", "false"]))
        .assert_exit_code(0)
        .assert_stderr_contains("0 done, 0 failed, 2 held by others");
    store.write("go", "");
    holder.wait().assert_exit_code(0).assert_stderr_contains("2 done, 0 failed, 0 held");
    assert_eq!(count_ledger(&store), "8|8");
}

fn term_finishes_the_rows_in_progress_and_a_second_cancels_them(store: Scratch) {
    create_orders(&store, 5);
    let script = format!("trap 'touch trapped; exit 1' TERM; {PAUSE}");
    let args = build_drain_args(&[
        "--batch",
        "3",
        "--on-fail",
        "status = 'failed'",
        "--",
        "sh",
        "-c",
        &script,
    ]);
    let start_and_signal = |started| {
        let running = store.spawn(&args);
        wait_for_commands(&store, started);
        running.signal(Signal::TERM);
        wait_until("the signal to be heard", || running.stderr().contains("finishing"));
        running
    };
    let cancelled = start_and_signal(1);
    cancelled.signal(Signal::TERM);
    cancelled.wait().assert_exit_code(143).assert_stderr_contains("0 done, 0 failed");
    assert!(store.path("trapped").exists());
    let finished = start_and_signal(2);
    store.write("go", "");
    finished.wait().assert_exit_code(143).assert_stderr_contains("1 done, 0 failed");
    assert_eq!(list_ids(&store, "pending"), "2 3 4 5");
    assert_eq!(store.sql("select status from batchwarden.job_run"), "CANCELED\nCANCELED");
}

fn stop_ends_a_drain_and_leaves_its_row_unmarked(store: Scratch) {
    create_orders(&store, 2);
    let running = store.spawn(&build_drain_args(&["--job", "ship", "--", "sh", "-c", PAUSE]));
    wait_for_commands(&store, 1);
    store.run_cli(&["stop", "ship"]).assert_exit_code(0);
    running.wait().assert_exit_code(143);
    assert_eq!(
        (list_ids(&store, "pending"), store.list_statuses("ship")),
        ("1 2".into(), vec!["CANCELED".into()])
    );
}

#[test]
fn a_command_that_updates_its_own_row_gets_a_message_and_not_a_hang() {
    let store = Scratch::postgres();
    create_orders(&store, 3);
    let psql = pg_bin("psql");
    let script =
        r#"if grep -q 2; then "$0" -X "$1" -c "update orders set note = 'mine' where id = 2"; fi"#;
    let ended = store.run_cli(&build_drain_args(&[
        "--",
        "sh",
        "-c",
        script,
        psql.to_str().unwrap(),
        store.db(),
    ]));
    ended
        .assert_exit_code(1)
        .assert_stderr_contains("row id=2 failed: its work is blocked on its own claimed row")
        .assert_stderr_contains("2 done, 1 failed");
    assert_eq!(store.sql("select count(note) from orders"), "0");
}

#[test]
fn a_command_may_insert_rows_that_refer_to_its_own() {
    let store = Scratch::postgres();
    create_orders(&store, 1);
    store.sql("alter table ledger add foreign key (id) references orders");
    let psql = pg_bin("psql");
    store
        .run_cli(&build_drain_args(&[
            "--",
            psql.to_str().unwrap(),
            "-X",
            store.db(),
            "-c",
            "insert into ledger values (1)",
        ]))
        .assert_exit_code(0);
    assert_eq!(count_ledger(&store), "1|1");
}

fn an_interrupted_command_that_exits_0_leaves_its_row_unmarked(store: Scratch) {
    create_orders(&store, 2);
    let script = format!("trap 'exit 0' TERM; {PAUSE}");
    let running = store.spawn(&build_drain_args(&["--job", "ship", "--", "sh", "-c", &script]));
    wait_for_commands(&store, 1);
    store.run_cli(&["stop", "ship"]).assert_exit_code(0);
    running.wait().assert_exit_code(143).assert_stderr_contains("0 done, 0 failed");
    assert_eq!(list_ids(&store, "pending"), "1 2");
}
