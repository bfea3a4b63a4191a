//! Lock conflicts, in `drain` and in `run --sql`.

use batchwarden_testkit::{Cluster, Scratch};

use super::{RECORD, Transaction, build_drain_args, count_ledger, create_orders, wait_for_session};
use crate::support::{ProcessOutput, Shell};

#[test]
fn rows_locked_by_another_program_are_counted_and_not_waited_for() {
    let store = Scratch::postgres();
    create_orders(&store, 3000);
    let _holder = Transaction::open(
        store.db(),
        "select count(*) from (select from orders where id > 5 for update) held",
    );
    store
        .run_cli(&build_drain_args(&["--sql", RECORD]))
        .assert_exit_code(0)
        .assert_stderr_contains("5 done, 0 failed, 2995 held by others");
}

#[test]
fn batches_that_deadlock_are_retried_and_the_totals_are_right() {
    let store = Scratch::postgres();
    create_orders(&store, 200);
    let database = store.database().unwrap();
    database.admin_sql(&format!("alter role {} set deadlock_timeout = '10ms'", database.name()));
    store.sql("create table stock as select id, 0 as n from generate_series(0, 4) id");
    let add = "update stock set n = n + 1 from pg_sleep(0.001) where id = ($1->>'id')::int % 5";
    store
        .run_cli(&build_drain_args(&["--workers", "4", "--batch", "7", "--sql", add]))
        .assert_exit_code(0)
        .assert_stderr_contains("200 done");
    assert_eq!(store.sql("select min(n), max(n) from stock"), "40|40");
    let deadlocks = "select deadlocks from pg_stat_database where datname = current_database()";
    batchwarden_testkit::wait_until("a deadlock in the statistics", || store.sql(deadlocks) != "0");
}

#[test]
fn a_row_that_loses_a_conflict_is_retried_and_takes_effect_once() {
    let store = Scratch::postgres();
    create_orders(&store, 1);
    store.sql(
        "create sequence tries;
         create procedure ship(id int) language plpgsql as $$ begin
             insert into ledger values (id);
             if nextval('tries') < 3 then raise serialization_failure; end if;
         end $$",
    );
    store
        .run_cli(&build_drain_args(&["--sql", "call ship(($1->>'id')::int)"]))
        .assert_exit_code(0)
        .assert_stderr_contains("1 done");
    assert_eq!(
        (count_ledger(&store), store.sql("select last_value from tries")),
        ("1|1".into(), "3".into())
    );
}

/// Other tests' DDL would make a session catch up in a transaction, which looks like a commit.
fn create_isolated_store() -> (Cluster, Scratch) {
    let server = Cluster::start();
    let store = server.database().into();
    (server, store)
}

/// Runs `call job()` into a real deadlock that it loses. `first` comes before its two updates.
fn run_as_deadlock_victim(store: &Scratch, first: &str) -> ProcessOutput {
    create_orders(store, 2);
    let database = store.database().unwrap();
    database.admin_sql(&format!("alter role {} set deadlock_timeout = '20ms'", database.name()));
    store.sql(&format!(
        "create procedure job() language plpgsql as $$ begin
             {first};
             update orders set note = 'job' where id = 1;
             perform pg_advisory_xact_lock(1);
             update orders set note = 'job' where id = 2;
         end $$"
    ));
    let blocker = Transaction::open(store.db(), "select pg_advisory_xact_lock(1)");
    let blocking_sql = "set deadlock_timeout = '1h'; select from orders where id = 2 for update";
    let mut competing_session = Transaction::open(database.admin_url(), blocking_sql);
    let job = store.spawn(&["run", "job", "--sql", "call job()"]);
    wait_for_session(store, "advisory");
    competing_session.send("select from orders where id = 1 for update; rollback");
    wait_for_session(store, "transactionid");
    drop(blocker);
    job.wait()
}

#[test]
fn a_procedure_that_meets_a_deadlock_before_any_commit_is_retried() {
    let (_server, store) = create_isolated_store();
    store.sql("create sequence tries");
    let ended = run_as_deadlock_victim(&store, "insert into ledger values (nextval('tries'))")
        .assert_exit_code(0);
    assert_eq!((ended.stderr.as_str(), store.sql("select id from ledger").as_str()), ("", "2"));
    assert_eq!(store.sql("select status, attempt from batchwarden.job_run"), "SUCCESS|1");
}

#[test]
fn a_procedure_that_commits_and_then_meets_a_deadlock_is_not_retried() {
    let store = Scratch::postgres();
    run_as_deadlock_victim(&store, "insert into ledger values (1); commit")
        .assert_exit_code(1)
        .assert_stderr_contains("not retried");
    assert_eq!(count_ledger(&store), "1|1");
    assert_eq!(store.sql("select status, error_code from batchwarden.job_run"), "FAILED|40P01");
}

#[test]
fn sql_is_retried_only_if_it_left_nothing_behind() {
    let (_server, store) = create_isolated_store();
    store.sql(
        "create sequence tries;
         create function lose_once() returns void language plpgsql as $$ begin
             if nextval('tries') = 1 then raise serialization_failure; end if;
         end $$",
    );
    for (script, is_retried) in [
        ("select lose_once()", true),
        ("select 1; select lose_once()", true),
        ("begin; select lose_once(); commit", true),
        ("begin; commit; select lose_once()", false),
        ("begin; commit; begin; select lose_once(); commit", false),
        ("begin; commit and chain; select lose_once(); commit", false),
        ("select pg_advisory_lock(1); select lose_once()", false),
    ] {
        store.sql("alter sequence tries restart");
        store.run_cli(&["run", "job", "--sql", script]).assert_exit_code(if is_retried {
            0
        } else {
            1
        });
        assert_eq!(store.sql("select last_value > 1 from tries") == "t", is_retried, "{script}");
    }
}

#[test]
fn a_sqlite_script_that_finds_the_file_busy_is_retried_only_before_its_first_commit() {
    let store = Scratch::sqlite();
    store.sql("create table ledger (id integer)");
    let other = rusqlite::Connection::open(store.path("other.db")).unwrap();
    other.execute_batch("create table t (n); begin immediate").unwrap();
    let script = |first| {
        format!(
            "attach 'other.db' as other; pragma busy_timeout = 0; {first} insert into other.t values (1)"
        )
    };
    store
        .run_cli(&["run", "job", "--sql", &script("insert into ledger values (1);")])
        .assert_exit_code(1)
        .assert_stderr_contains("not retried");
    store
        .run_cli(&["run", "job", "--sql", &script("begin; insert into ledger values (2);")])
        .assert_exit_code(1)
        .assert_stderr_contains("gave up after 6 attempts");
    assert_eq!(count_ledger(&store), "1|1");
}
