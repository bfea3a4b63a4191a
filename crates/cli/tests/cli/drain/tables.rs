//! Tables of every shape.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{RECORD, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

on_both_stores!(quoted_names_and_a_composite_key_work, a_table_with_no_key_works);

fn quoted_names_and_a_composite_key_work(store: Scratch) {
    store.sql(
        r#"create table "Order Items" ("Order" text, "line ""no""" integer, id integer, "Sent" integer,
                                       primary key ("line ""no""", "Order"));
           insert into "Order Items" values ('a', 1, 1, 0), ('a', 2, 2, 0), ('b', 1, 3, 0), ('{b,"}', 2, 4, 0);
           create table ledger (id integer check (id <> 3))"#,
    );
    for table in ["Order Items", r#""Order Items""#] {
        store.sql(r#"delete from ledger; update "Order Items" set "Sent" = 0"#);
        let condition = r#""Order Items"."Sent" = 0"#;
        let args = [
            "drain",
            table,
            "--where",
            condition,
            "--set",
            r#""Sent" = 1"#,
            "--batch",
            "3",
            "--sql",
            RECORD,
        ];
        store
            .run_cli(&args)
            .assert_exit_code(1)
            .assert_stderr_contains("=b failed")
            .assert_stderr_contains("3 done, 1 failed");
        assert_eq!(store.sql(r#"select id from "Order Items" where "Sent" = 0"#), "3");
    }
}

fn a_table_with_no_key_works(store: Scratch) {
    store.sql(
        "create table orders (id integer, status text, note text); create table ledger (id integer check (id <> 2));
         insert into orders (id, status) values (1, 'pending'), (1, 'pending'), (2, 'pending'), (3, 'pending')",
    );
    store
        .run_cli(&build_drain_args(&["--on-fail", "note = $1", "--batch", "2", "--sql", RECORD]))
        .assert_exit_code(1)
        .assert_stderr_contains("3 done, 1 failed");
    assert_eq!((count_ledger(&store), list_ids(&store, "done")), ("3|2".into(), "1 1 3".into()));
    store
        .run_cli(&build_drain_args(&["--", "cat"]))
        .assert_exit_code(0)
        .assert_stderr_contains("1 done");
}

#[test]
fn partitions_work_even_when_the_mark_moves_the_row() {
    for key in ["", ", primary key (id, status)"] {
        let store = Scratch::postgres();
        store.sql(&format!(
            "create table orders (id integer, status text{key}) partition by list (status);
             create table waiting partition of orders for values in ('pending') partition by hash (id);
             create table even partition of waiting for values with (modulus 2, remainder 0);
             create table odd partition of waiting for values with (modulus 2, remainder 1);
             create table finished partition of orders default;
             insert into orders select id, 'pending' from generate_series(1, 100) id;
             create table ledger (id integer)"
        ));
        store
            .run_cli(&build_drain_args(&["--workers", "3", "--batch", "4", "--sql", RECORD]))
            .assert_exit_code(0)
            .assert_stderr_contains("100 done");
        assert_eq!(
            (count_ledger(&store), store.sql("select count(*) from finished")),
            ("100|100".into(), "100".into())
        );
    }
}

#[test]
fn keys_of_any_type_round_trip_as_text() {
    let store = Scratch::postgres();
    store.sql(
        r#"create schema "Shop"; create type "Shop".size as enum ('S', 'XL');
           create table "Shop".orders (
               a uuid, b timestamptz, c bytea, d numeric(9, 2), e char(3), f "Shop".size, g float8, h int[],
               found boolean, status text, primary key (a, b, c, d, e, f, g, h) include (found));
           insert into "Shop".orders
           values (gen_random_uuid(), clock_timestamp(), '\x00ff', 1.5, 'x', 'XL', 0.1::float8 + 0.2, '{1,2}', null, 'pending')"#,
    );
    let args = [
        "drain",
        "Shop.orders",
        "--where",
        "found is null",
        "--set",
        "found = true",
        "--sql",
        "select 1",
    ];
    store.run_cli(&args).assert_exit_code(0).assert_stderr_contains("1 done");
}

#[test]
fn a_name_that_could_mean_two_tables_is_refused() {
    let store = Scratch::postgres();
    create_orders(&store, 1);
    let mut args = build_drain_args(&["--sql", RECORD]);
    args[1] = "Orders";
    store.run_cli(&args).assert_exit_code(0).assert_stderr_contains("1 done");
    store.sql(r#"create table "Orders" (like orders)"#);
    store.run_cli(&args).assert_exit_code(2).assert_stderr_contains("could mean");
}

#[test]
fn a_keyless_row_that_its_statement_moves_is_failed_and_not_repeated() {
    let store = Scratch::postgres();
    store.sql(
        "create table orders (n integer, status text); insert into orders values (0, 'pending')",
    );
    store
        .run_cli(&build_drain_args(&["--sql", "update orders set n = n + 1"]))
        .assert_exit_code(1)
        .assert_stderr_contains("no primary key");
    assert_eq!(store.sql("select * from orders"), "0|pending");
}

#[test]
fn sqlite_keys_may_be_blobs_or_null() {
    let store = Scratch::sqlite();
    store.sql(
        "create table orders (id blob primary key, status text) without rowid;
         insert into orders values (x'00ff', 'pending')",
    );
    assert_eq!(
        store.run_cli(&build_drain_args(&["--", "cat"])).assert_exit_code(0).parse_json()["id"],
        r"\x00ff"
    );
    store.sql(
        "drop table orders; create table orders (id text primary key, status text); create table ledger (id);
         insert into orders values (null, 'pending'), (null, 'pending')",
    );
    store
        .run_cli(&build_drain_args(&["--sql", RECORD]))
        .assert_exit_code(0)
        .assert_stderr_contains("2 done");
}
