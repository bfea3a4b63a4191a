//! `batchwarden drain`.

mod commands;
mod contention;
mod crashes;
mod failures;
mod input;
mod keyless;
mod lost_updates;
mod ownership;
mod policies;
mod repeats;
mod settings;
mod tables;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use batchwarden_testkit::{Scratch, on_both_stores, pg_bin, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Process, Shell};

/// Writes the row's id to the ledger, from which tests judge what took effect.
const RECORD: &str = "insert into ledger (id) values (cast($1->>'id' as integer))";

/// Makes the table `orders` with `rows` pending rows, and an empty `ledger`.
fn create_orders(store: &Scratch, rows: u32) {
    store.sql(&format!(
        "create table orders (id integer primary key, status text default 'pending', note text);
         create table ledger (id integer);
         with recursive n (i) as (select 1 union all select i + 1 from n where i < {rows})
         insert into orders (id) select i from n"
    ));
}

/// The arguments that drain `orders`, with `more`.
fn build_drain_args<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [&["drain", "orders", "--where", "status = 'pending'", "--set", "status = 'done'"], more]
        .concat()
}

/// The ledger's rows, then its distinct rows.
fn count_ledger(store: &Scratch) -> String {
    store.sql("select count(*), count(distinct id) from ledger")
}

fn list_ids(store: &Scratch, status: &str) -> String {
    store
        .sql(&format!("select id from orders where status = '{status}' order by id"))
        .replace('\n', " ")
}

fn wait_for_session(store: &Scratch, event: &str) {
    let count = format!(
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = '{event}'"
    );
    wait_until(event, || store.database().unwrap().admin_sql(&count) == "1");
}

/// A PostgreSQL session with a transaction open, until it is dropped.
struct Transaction(Child);

impl Transaction {
    /// Returns once `statements` have run.
    fn open(url: &str, statements: &str) -> Self {
        let mut psql = Command::new(pg_bin("psql"));
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut this = Self(psql.spawn().unwrap());
        this.send(&format!("begin; {statements}; select 'ready'"));
        let mut lines = BufReader::new(this.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"));
        this
    }

    fn send(&mut self, statements: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{statements};").unwrap();
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

on_both_stores!(
    every_row_is_worked_on_once_and_the_run_is_recorded,
    rows_are_taken_in_the_order_asked_for,
    several_drains_share_a_table,
    a_follower_takes_new_rows_until_it_is_signaled,
    a_follower_takes_a_new_row_that_has_a_failed_rows_key,
    a_dry_run_changes_and_records_nothing,
    a_missing_index_is_named_and_the_advice_works,
    the_statement_may_update_or_delete_its_own_row,
);

fn every_row_is_worked_on_once_and_the_run_is_recorded(store: Scratch) {
    create_orders(&store, 300);
    let ended = store
        .run_cli(&build_drain_args(&["--workers", "4", "--batch", "7", "--sql", RECORD]))
        .assert_exit_code(0);
    assert_eq!(ended.stderr, "batchwarden: orders: 300 done, 0 failed, 0 held by others\n");
    assert_eq!(
        (count_ledger(&store), list_ids(&store, "pending")),
        ("300|300".into(), String::new())
    );
    let run = store.sql("select job_name, status, rows_processed from batchwarden.job_run");
    assert_eq!(run, "drain:orders|SUCCESS|300");
    assert_eq!(store.sql("select max(rows_done) from batchwarden.job_heartbeat"), "300");
    assert_eq!(
        store.run_cli(&build_drain_args(&["--quiet", "--sql", RECORD])).assert_exit_code(0).stderr,
        ""
    );
    assert_eq!(count_ledger(&store), "300|300");
}

fn rows_are_taken_in_the_order_asked_for(store: Scratch) {
    create_orders(&store, 12);
    let number = "update orders set note = (select count(*) from orders o where o.note is not null)
                  where id = cast($1->>'id' as integer)";
    store
        .run_cli(&build_drain_args(&[
            "--order-by",
            "id % 2, id desc",
            "--batch",
            "5",
            "--sql",
            number,
        ]))
        .assert_exit_code(0);
    let order =
        store.sql("select id from orders order by cast(note as integer)").replace('\n', " ");
    assert_eq!(order, "12 10 8 6 4 2 11 9 7 5 3 1");
}

fn several_drains_share_a_table(store: Scratch) {
    create_orders(&store, 2000);
    let start = |batch| {
        store.spawn(&build_drain_args(&[
            "--json",
            "--workers",
            "2",
            "--batch",
            batch,
            "--sql",
            RECORD,
        ]))
    };
    let drains = ["1", "3", "10"].map(start);
    let done =
        drains.map(|drain| drain.wait().assert_exit_code(0).parse_json()["done"].as_u64().unwrap());
    assert_eq!((done.iter().sum::<u64>(), count_ledger(&store)), (2000, "2000|2000".into()));
}

fn a_follower_takes_new_rows_until_it_is_signaled(store: Scratch) {
    create_orders(&store, 2);
    let follower = store.spawn(&build_drain_args(&["--follow", "--sql", RECORD]));
    wait_until("the first rows", || count_ledger(&store) == "2|2");
    store.sql("insert into orders (id) values (0), (9)");
    wait_until("the new rows", || count_ledger(&store) == "4|4");
    follower.signal(Signal::TERM);
    follower.wait().assert_exit_code(0).assert_stderr_contains("4 done");
    assert_eq!(store.sql("select status from batchwarden.job_run"), "SUCCESS");
}

fn a_follower_takes_a_new_row_that_has_a_failed_rows_key(store: Scratch) {
    create_orders(&store, 0);
    store.sql("delete from orders; insert into orders (id, note) values (1, 'bad')");
    let follower = store.spawn(&build_drain_args(&["--follow", "--", "grep", "-qv", "bad"]));
    wait_until("the failure", || follower.stderr().contains("failed"));
    store.sql("delete from orders");
    // The second of these is listed only after a whole pass without the failed row.
    for (id, done) in [(2, 1), (3, 2), (1, 3)] {
        store.sql(&format!("insert into orders (id) values ({id})"));
        let count = "select count(*) from orders where status = 'done'";
        wait_until("the new row", || store.sql(count) == done.to_string());
    }
    follower.signal(Signal::TERM);
    follower.wait().assert_stderr_contains("3 done, 1 failed");
}

fn a_dry_run_changes_and_records_nothing(store: Scratch) {
    create_orders(&store, 20);
    let dry_run_args = build_drain_args(&["--dry-run", "--order-by", "id desc", "--sql", RECORD]);
    store
        .run_cli(&dry_run_args)
        .assert_exit_code(0)
        .assert_stdout_contains("20 rows of orders match");
    let preview = store.run_json(&dry_run_args);
    assert_eq!(preview["first_rows"][0], json!({"id": 20, "status": "pending", "note": null}));
    assert_eq!((count_ledger(&store), list_ids(&store, "done")), ("0|0".into(), String::new()));
    assert_eq!(store.sql("select count(*) from batchwarden.job_run"), "0");
}

fn a_missing_index_is_named_and_the_advice_works(store: Scratch) {
    create_orders(&store, 3000);
    let args = build_drain_args(&["--batch", "500", "--sql", "select 1"]);
    let ended =
        store.run_cli(&args).assert_exit_code(0).assert_stderr_contains("no index serves --where");
    store.sql(ended.stderr.split_once("such as: ").unwrap().1.lines().next().unwrap());
    store.sql("update orders set status = 'pending'");
    assert!(
        !store
            .run_cli(&args)
            .assert_exit_code(0)
            .assert_stderr_contains("3000 done")
            .stderr
            .contains("index")
    );
}

fn the_statement_may_update_or_delete_its_own_row(store: Scratch) {
    create_orders(&store, 10);
    let delete =
        "delete from orders where id = cast($1->>'id' as integer) and id > 3; -- the rest stay";
    store
        .run_cli(&build_drain_args(&["--batch", "4", "--sql", delete]))
        .assert_exit_code(0)
        .assert_stderr_contains("10 done");
    assert_eq!(
        (list_ids(&store, "done"), list_ids(&store, "pending")),
        ("1 2 3".into(), String::new())
    );
}

#[test]
fn a_terminal_shows_a_bar_with_rate_and_time_left() {
    let store = Scratch::sqlite();
    create_orders(&store, 8);
    let line = r#"stty cols 120 rows 24; batchwarden drain orders --where "status = 'pending'" --set "status = 'done'" -- sleep 0.1"#;
    let mut script = crate::support::build_isolated_command("script", store.dir());
    script.env("BATCHWARDEN_DB", store.db()).env("TERM", "xterm").args(["-qec", line, "/dev/null"]);
    Process::start(&mut script)
        .wait()
        .assert_exit_code(0)
        .assert_stdout_contains("/8 ")
        .assert_stdout_contains(" rows/s, ")
        .assert_stdout_contains(" left")
        .assert_stdout_contains("8 done");
}

#[test]
fn postgresql_claims_works_and_marks_in_one_call() {
    for batch in ["1", "5"] {
        for statement in [
            "insert into seen select current_query();",
            "with s as (insert into seen select current_query()) select $1 -- done",
        ] {
            let store = Scratch::postgres();
            create_orders(&store, 6);
            store.sql("create table seen (query text)");
            store
                .run_cli(&build_drain_args(&["--batch", batch, "--sql", statement]))
                .assert_exit_code(0);
            assert_eq!(
                store.sql("select count(*) from seen where query like '%pg_temp.batchwarden%'"),
                "6"
            );
        }
    }
}

on_both_stores!(a_disabled_drain_does_not_start);

fn a_disabled_drain_does_not_start(store: Scratch) {
    create_orders(&store, 1);
    store.run_cli(&build_drain_args(&["--sql", RECORD])).assert_exit_code(0);
    store.run_cli(&["disable", "drain:orders"]).assert_exit_code(0);
    store.sql("update orders set status = 'pending'");
    store
        .run_cli(&build_drain_args(&["--sql", RECORD]))
        .assert_exit_code(75)
        .assert_stderr_contains("disabled");
    assert_eq!(count_ledger(&store), "1|1");
}
