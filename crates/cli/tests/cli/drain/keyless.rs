//! Rows that match again after their key or address has changed.

use batchwarden_testkit::Scratch;

use super::{
    RECORD, Transaction, build_drain_args, count_ledger, create_orders, list_ids, wait_for_session,
};
use crate::support::Shell;

fn create_keyless_orders(row_count: u32) -> Scratch {
    let store = Scratch::postgres();
    create_orders(&store, row_count);
    store.sql("alter table orders drop constraint orders_pkey");
    store
}

#[test]
fn a_few_rows_that_match_again_after_their_mark_are_done_once() {
    let store = create_keyless_orders(20);
    store.sql("alter table orders add due timestamptz, add revision integer default 0");
    let set = "revision = revision + 1, due = case when id <= 3 then now() else 'infinity' end";
    let args = ["drain", "orders", "--where", "due < now()", "--set", set];
    let sql_work = |batch| vec!["--batch", batch, "--sql", RECORD];
    for alter_table in ["", "alter table orders add primary key (id, revision)"] {
        store.sql(alter_table);
        for work in [sql_work("1"), sql_work("7"), vec!["--", "true"]] {
            store.sql("update orders set due = '2000-01-01', revision = 0");
            let ended = store.run_cli(&[&args[..], &work].concat()).assert_exit_code(0);
            ended
                .assert_stderr_contains("20 done, 0 failed, 0 held")
                .assert_stderr_contains("match --where again");
            assert_eq!(store.sql("select min(revision), max(revision) from orders"), "1|1");
        }
    }
    assert_eq!(count_ledger(&store), "80|20");
}

#[test]
fn a_finished_row_that_another_update_moves_is_done_once() {
    let store = create_keyless_orders(20);
    let statement = format!(
        "with reset as (update orders set status = 'pending' where id = 1 and $1->>'id' = '20') {RECORD}"
    );
    let ended = store
        .run_cli(&build_drain_args(&["--order-by", "id", "--sql", &statement]))
        .assert_exit_code(0);
    ended.assert_stderr_contains("20 done").assert_stderr_contains("left to the next drain");
    assert_eq!((count_ledger(&store), list_ids(&store, "pending")), ("20|20".into(), "1".into()));
}

#[test]
fn an_interrupted_pass_that_cannot_resume_fails() {
    // The drain fetches 2000 keys at a time.
    let store = create_keyless_orders(2100);
    let blocker = Transaction::open(store.db(), "select pg_advisory_xact_lock(1)");
    let statement = "select pg_advisory_xact_lock(1) where $1->>'id' = '1000'";
    let args = build_drain_args(&["--order-by", "id", "--batch", "100", "--sql", statement]);
    let process = store.spawn(&args);
    wait_for_session(&store, "advisory");
    store.sql(
        "delete from orders where id = 1;
         select pg_terminate_backend(pid, 30000) from pg_stat_activity
         where datname = current_database() and query like 'fetch %'",
    );
    drop(blocker);
    process.wait().assert_exit_code(1).assert_stderr_contains("the pass was interrupted");
    store.run_cli(&args).assert_exit_code(0);
    assert_eq!(list_ids(&store, "pending"), "");
}

#[test]
fn a_row_that_is_inserted_during_the_drain_is_done() {
    let store = create_keyless_orders(20);
    let statement = format!(
        "with added as (insert into orders (id) select 21 where $1->>'id' = '20') {RECORD}"
    );
    store
        .run_cli(&build_drain_args(&["--sql", &statement]))
        .assert_exit_code(0)
        .assert_stderr_contains("21 done");
    assert_eq!(count_ledger(&store), "21|21");
}

#[test]
fn a_drain_that_leaves_rows_that_moved_before_their_work_fails() {
    let store = create_keyless_orders(5);
    let statement = format!(
        "with moved as (update orders set note = 'moved' where id in (1, 5) and $1->>'id' = '2') {RECORD}"
    );
    let args = build_drain_args(&["--order-by", "id", "--sql", &statement]);
    store.run_cli(&args).assert_exit_code(1).assert_stderr_contains("its rows were moved");
    assert_eq!(list_ids(&store, "pending"), "5");
    store.run_cli(&args).assert_exit_code(0);
    assert_eq!(count_ledger(&store), "5|5");
}
