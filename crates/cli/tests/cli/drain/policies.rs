//! Row security and rules on the drained table, and rows that nobody holds but cannot be claimed.

use batchwarden_testkit::{Scratch, wait_until};

use super::{RECORD, Transaction, build_drain_args, count_ledger, create_orders, list_ids};
use crate::support::Shell;

/// Creates 5 orders, of which the owner may read all and update those with `id <= 3`.
fn create_restricted_orders() -> Scratch {
    let store = Scratch::postgres();
    create_orders(&store, 5);
    store.sql(
        "alter table orders enable row level security, force row level security;
         create policy read_all on orders for select using (true);
         create policy update_some on orders for update using (id <= 3)",
    );
    store
}

#[test]
fn rows_that_row_security_restricts_fail_and_only_locked_rows_are_held() {
    let store = create_restricted_orders();
    let _holder = Transaction::open(store.db(), "select from orders where id = 3 for update");
    let ended = store.run_cli(&build_drain_args(&["--sql", RECORD])).assert_exit_code(1);
    ended
        .assert_stderr_contains("row id=4 failed: row security")
        .assert_stderr_contains("2 done, 2 failed, 1 held by others");
    assert_eq!(store.list_statuses("drain:orders"), ["FAILED"]);
}

#[test]
fn a_follower_reports_rows_that_row_security_restricts() {
    let store = create_restricted_orders();
    let follower = store.spawn(&build_drain_args(&["--follow", "--sql", RECORD]));
    wait_until("the report", || follower.stderr().contains("row id=5 failed: row security"));
    assert_eq!(list_ids(&store, "done"), "1 2 3");
}

#[test]
fn rows_that_match_only_outside_the_workers_session_fail() {
    let store = Scratch::postgres();
    create_orders(&store, 3);
    let condition = "status = 'pending' and current_setting('app.tenant', true) is null";
    let statement = "select set_config('app.tenant', 'other', false)";
    let args = ["drain", "orders", "--where", condition, "--set", "status = 'done'"];
    let ended = store.run_cli(&[&args[..], &["--sql", statement]].concat()).assert_exit_code(1);
    ended
        .assert_stderr_contains("no other session holds the row")
        .assert_stderr_contains("1 done, 2 failed, 0 held");
}

#[test]
fn a_do_also_rule_fires_once_for_each_row() {
    for alter_table in ["", "alter table orders drop constraint orders_pkey"] {
        let store = Scratch::postgres();
        create_orders(&store, 6);
        store.sql(&format!(
            "create table audit (id integer);
             create rule audit as on update to orders where new.status = 'done'
             do also insert into audit values (old.id); {alter_table}"
        ));
        let sql_work = |batch| vec!["--batch", batch, "--sql", RECORD];
        for work in [sql_work("1"), sql_work("4"), vec!["--", "true"]] {
            store.sql("delete from audit; update orders set status = 'pending'");
            store
                .run_cli(&build_drain_args(&work))
                .assert_exit_code(0)
                .assert_stderr_contains("6 done, 0 failed");
            assert_eq!(store.sql("select count(*), count(distinct id) from audit"), "6|6");
        }
        assert_eq!(count_ledger(&store), "12|6");
    }
}

#[test]
fn a_do_instead_rule_is_refused_before_any_row() {
    let store = Scratch::postgres();
    create_orders(&store, 2);
    store.sql("create rule frozen as on update to orders where old.id = 2 do instead nothing");
    let ended = store.run_cli(&build_drain_args(&["--", "touch", "started"])).assert_exit_code(2);
    ended.assert_stderr_contains("DO INSTEAD rule frozen");
    assert!(!store.path("started").exists());
}
