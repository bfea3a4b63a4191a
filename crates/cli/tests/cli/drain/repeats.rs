//! Rows that come back after their commit.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{RECORD, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

on_both_stores!(
    a_row_that_matches_again_is_done_once_and_named,
    more_rows_than_memory_keeps_are_done_once,
    a_statement_that_changes_the_key_fails_its_row,
    a_new_row_may_have_the_key_of_a_deleted_one,
    rows_that_come_back_under_new_keys_are_done_once,
    a_statement_that_inserts_its_row_anew_terminates,
    a_failed_row_that_matches_again_is_not_tried_again,
    a_command_may_beat,
);

/// Marking any row makes the one before it pending again, and marking row 1 the last, on and on.
fn create_rematching_orders(store: &Scratch, rows: u32) -> String {
    create_orders(store, rows);
    format!(
        "update orders set status = 'pending' where id = (cast($1->>'id' as integer) + {rows} - 2) % {rows} + 1"
    )
}

fn create_delete_trigger(store: &Scratch, when: &str, statement: &str) {
    store.sql(&match store.database() {
        Some(_) => format!(
            "create function refill() returns trigger language plpgsql as $$ begin {statement}; return null; end $$;
             create trigger refill after delete on orders for each row when ({when}) execute function refill()"
        ),
        None => format!("create trigger refill after delete on orders when {when} begin {statement}; end"),
    });
}

fn a_row_that_matches_again_is_done_once_and_named(store: Scratch) {
    let rematch_statement = create_rematching_orders(&store, 40);
    let ended = store
        .run_cli(&build_drain_args(&["--order-by", "id", "--sql", &rematch_statement]))
        .assert_exit_code(0);
    ended
        .assert_stderr_contains("40 done, 0 failed, 0 held")
        .assert_stderr_contains("match --where again")
        .assert_stderr_contains("id=1; id=2;")
        .assert_stderr_contains("and 29 more");
}

fn more_rows_than_memory_keeps_are_done_once(store: Scratch) {
    let rematch_statement = create_rematching_orders(&store, 56_000);
    let ended = store
        .run_cli(&build_drain_args(&["--batch", "1000", "--sql", &rematch_statement]))
        .assert_exit_code(0);
    ended
        .assert_stderr_contains("56000 done, 0 failed, 0 held")
        .assert_stderr_contains("match --where again");
}

fn a_statement_that_changes_the_key_fails_its_row(store: Scratch) {
    create_orders(&store, 4);
    let rekey_statement =
        "update orders set id = id + 10 where id = cast($1->>'id' as integer) and id % 2 = 0";
    for batch in ["1", "3"] {
        store.sql("update orders set status = 'pending'");
        let ended = store
            .run_cli(&build_drain_args(&["--batch", batch, "--sql", rekey_statement]))
            .assert_exit_code(1);
        ended
            .assert_stderr_contains("row id=2 failed: --sql changes the row's key")
            .assert_stderr_contains("2 done, 2 failed");
        assert_eq!(
            (list_ids(&store, "done"), list_ids(&store, "pending")),
            ("1 3".into(), "2 4".into())
        );
    }
}

fn a_new_row_may_have_the_key_of_a_deleted_one(store: Scratch) {
    create_orders(&store, 2);
    create_delete_trigger(&store, "old.id = 2", "insert into orders (id, note) values (1, 'new')");
    let delete = "delete from orders where id = cast($1->>'id' as integer) and note is null";
    store
        .run_cli(&build_drain_args(&["--order-by", "id", "--sql", delete]))
        .assert_exit_code(0)
        .assert_stderr_contains("3 done");
    assert_eq!(list_ids(&store, "done"), "1");
}

const REKEYED_WARNING: &str = "may be finished ones under new keys";

/// A row is due while any row with a higher id exists, so the mark of one revives the one before.
fn rows_that_come_back_under_new_keys_are_done_once(store: Scratch) {
    create_orders(&store, 30);
    let (due, rekey_statement) = ("id < (select max(id) from orders o)", "id = id + 100");
    let record = "insert into ledger select cast($1->>'id' as integer) % 100";
    for work in [&["--sql", record][..], &["--", "true"]] {
        let args =
            ["drain", "orders", "--where", due, "--set", rekey_statement, "--order-by", "id"];
        store
            .run_cli(&[&args, work].concat())
            .assert_exit_code(0)
            .assert_stderr_contains("29 done")
            .assert_stderr_contains(REKEYED_WARNING);
    }
    assert_eq!(count_ledger(&store), "29|29");
}

fn a_statement_that_inserts_its_row_anew_terminates(store: Scratch) {
    create_orders(&store, 20);
    create_delete_trigger(&store, "true", "insert into orders (id) values (old.id + 20)");
    let delete = "delete from orders where id = cast($1->>'id' as integer)";
    let ended = store
        .run_cli(&build_drain_args(&["--workers", "3", "--batch", "2", "--sql", delete]))
        .assert_exit_code(0);
    ended
        .assert_stderr_contains("20 done")
        .assert_stderr_contains(REKEYED_WARNING)
        .assert_stderr_contains("20 of them");
    assert_eq!(store.sql("select min(id), max(id) from orders"), "21|40");
}

fn a_failed_row_that_matches_again_is_not_tried_again(store: Scratch) {
    create_orders(&store, 2);
    let due = "coalesce(note, '') < (select max(coalesce(note, '')) from orders o) or note is null";
    let latest = "note = (select max(coalesce(note, '')) from orders o) || 'x'";
    let args = ["drain", "orders", "--where", due, "--set", latest, "--on-fail", latest];
    let ended = store.run_cli(&[&args[..], &["--", "false"]].concat()).assert_exit_code(1);
    ended.assert_stderr_contains("0 done, 2 failed").assert_stderr_contains("match --where again");
}

fn a_command_may_beat(store: Scratch) {
    create_orders(&store, 2);
    store
        .run_cli(&build_drain_args(&["--", "batchwarden", "beat", "working"]))
        .assert_exit_code(0)
        .assert_stderr_contains("2 done");
}

#[test]
fn a_condition_on_the_clock_takes_each_row_once_whatever_becomes_of_its_key() {
    let moving = "update orders set part = 1 - part where id = ($1->>'id')::int";
    let moving = format!("with moved as ({moving}) {RECORD}");
    for (key, set, statement, batch) in [
        ("", "at = now()", RECORD, "1"),
        ("", "at = now()", RECORD, "7"),
        (", primary key (id, part)", "at = now(), id = id + 1000", RECORD, "1"),
        (", primary key (id, part)", "at = now(), id = id + 1000", RECORD, "7"),
        (", primary key (id, part)", "at = now()", &moving, "7"),
    ] {
        let store = Scratch::postgres();
        store.sql(&format!(
            "create table orders (id integer, part integer, at timestamptz{key}) partition by list (part);
             create table first partition of orders for values in (0);
             create table second partition of orders for values in (1);
             insert into orders select id, 0, '2000-01-01' from generate_series(1, 60) id;
             create table ledger (id integer)"
        ));
        let args = ["drain", "orders", "--where", "at < now()", "--set", set, "--workers", "3"];
        let ended = store.run_cli(&[&args[..], &["--batch", batch, "--sql", statement]].concat());
        ended.assert_exit_code(0).assert_stderr_contains(REKEYED_WARNING);
        assert_eq!(count_ledger(&store), "60|60", "{key} {set} {batch}");
    }
}

#[test]
fn a_condition_on_the_clock_takes_each_row_once() {
    let store = Scratch::postgres();
    create_orders(&store, 200);
    store.sql("alter table orders add at timestamptz default '2000-01-01'");
    let args =
        ["drain", "orders", "--where", "at < now()", "--set", "at = now()", "--workers", "3"];
    store
        .run_cli(&[&args[..], &["--sql", RECORD]].concat())
        .assert_exit_code(0)
        .assert_stderr_contains("and 190 more");
    assert_eq!(count_ledger(&store), "200|200");
    store.sql("delete from orders where id > 5");
    let ended = store.run_cli(&[&args[..], &["--", "true"]].concat()).assert_exit_code(0);
    ended.assert_stderr_contains("5 done").assert_stderr_contains("match --where again");
}
