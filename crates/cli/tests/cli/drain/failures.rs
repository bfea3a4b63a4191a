//! Rows that fail, or that still match after their update.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{RECORD, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

on_both_stores!(
    a_row_that_always_fails_is_named_and_its_batch_finishes,
    on_fail_marks_the_row_with_its_error,
    an_on_fail_that_leaves_the_row_matching_is_applied_once,
    an_on_fail_that_fails_is_reported,
    a_set_that_leaves_a_row_matching_is_named_and_its_work_undone,
    a_constraint_checked_at_commit_fails_only_its_row,
    a_table_of_failing_rows_ends_with_a_short_report,
);

/// 50 orders, of which the ledger refuses 7 and 33.
fn create_orders_with_two_bad_rows(store: &Scratch) {
    create_orders(store, 50);
    store.sql("drop table ledger; create table ledger (id integer constraint unlucky check (id not in (7, 33)))");
}

fn a_row_that_always_fails_is_named_and_its_batch_finishes(store: Scratch) {
    create_orders_with_two_bad_rows(&store);
    let ended = store
        .run_cli(&build_drain_args(&["--batch", "20", "--workers", "2", "--sql", RECORD]))
        .assert_exit_code(1);
    ended
        .assert_stderr_contains("row id=7 failed")
        .assert_stderr_contains("row id=33 failed")
        .assert_stderr_contains("unlucky")
        .assert_stderr_contains("48 done, 2 failed, 0 held");
    assert_eq!(
        (count_ledger(&store), list_ids(&store, "pending")),
        ("48|48".into(), "7 33".into())
    );
    let run = store.sql("select status, rows_processed, error_message from batchwarden.job_run");
    assert!(run.starts_with("FAILED|48|") && run.contains("unlucky"), "{run}");
}

fn on_fail_marks_the_row_with_its_error(store: Scratch) {
    create_orders_with_two_bad_rows(&store);
    store
        .run_cli(&build_drain_args(&[
            "--on-fail",
            "status = 'failed', note = $1",
            "--batch",
            "50",
            "--sql",
            RECORD,
        ]))
        .assert_exit_code(1);
    assert_eq!((count_ledger(&store), list_ids(&store, "failed")), ("48|48".into(), "7 33".into()));
    assert_eq!(store.sql("select count(*) from orders where note like '%unlucky%'"), "2");
}

fn an_on_fail_that_leaves_the_row_matching_is_applied_once(store: Scratch) {
    create_orders_with_two_bad_rows(&store);
    let count = "note = coalesce(note, '') || 'x'";
    store
        .run_cli(&build_drain_args(&["--on-fail", count, "--workers", "3", "--sql", RECORD]))
        .assert_exit_code(1)
        .assert_stderr_contains("2 failed");
    assert_eq!(store.sql("select note from orders where status = 'pending'"), "x\nx");
}

fn an_on_fail_that_fails_is_reported(store: Scratch) {
    create_orders_with_two_bad_rows(&store);
    let ended = store
        .run_cli(&build_drain_args(&["--on-fail", "id = 1", "--sql", RECORD]))
        .assert_exit_code(1);
    ended
        .assert_stderr_contains("unlucky")
        .assert_stderr_contains("--on-fail failed too")
        .assert_stderr_contains("48 done, 2 failed");
}

fn a_set_that_leaves_a_row_matching_is_named_and_its_work_undone(store: Scratch) {
    create_orders(&store, 10);
    let set = "status = case when id = 4 then 'pending' else 'done' end";
    let args = ["drain", "orders", "--where", "status = 'pending'", "--set", set, "--batch", "5"];
    let ended = store.run_cli(&[&args[..], &["--sql", RECORD]].concat()).assert_exit_code(1);
    ended
        .assert_stderr_contains("row id=4 failed: --set leaves the row matching --where")
        .assert_stderr_contains("9 done, 1 failed");
    assert_eq!(count_ledger(&store), "9|9");
    store
        .run_cli(&[&args[..], &["--", "cat"]].concat())
        .assert_exit_code(1)
        .assert_stderr_contains("row id=4 failed: its work is done, but --set leaves");
}

fn a_constraint_checked_at_commit_fails_only_its_row(store: Scratch) {
    create_orders(&store, 10);
    store.sql(
        "create table known (id integer primary key); insert into known select id from orders where id <> 6;
         drop table ledger; create table ledger (id integer references known deferrable initially deferred)",
    );
    store
        .run_cli(&build_drain_args(&["--batch", "10", "--sql", RECORD]))
        .assert_exit_code(1)
        .assert_stderr_contains("row id=6 failed");
    assert_eq!(count_ledger(&store), "9|9");
}

fn a_table_of_failing_rows_ends_with_a_short_report(store: Scratch) {
    create_orders(&store, 300);
    store.sql("drop table ledger; create table ledger (id integer check (id < 0))");
    let ended = store
        .run_cli(&build_drain_args(&["--batch", "64", "--sql", RECORD]))
        .assert_exit_code(1)
        .assert_stderr_contains("0 done, 300 failed");
    assert!(ended.stderr.lines().count() < 110, "{}", ended.stderr);
}

#[test]
fn a_procedure_cannot_commit_its_work_apart_from_the_mark() {
    let store = Scratch::postgres();
    create_orders(&store, 200);
    store.sql(
        "create procedure ship(id int) language plpgsql as $$ begin
             insert into ledger values (id);
             if id % 50 = 0 then commit; end if;
         end $$",
    );
    let args = build_drain_args(&["--order-by", "id", "--sql", "call ship(($1->>'id')::int)"]);
    store.run_cli(&args).assert_exit_code(1).assert_stderr_contains("196 done, 4 failed, 0 held");
    assert_eq!(
        (count_ledger(&store), list_ids(&store, "pending")),
        ("196|196".into(), "50 100 150 200".into())
    );
}
