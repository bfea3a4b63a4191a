//! Drains that are killed, and connections that break.

use batchwarden_testkit::{Cluster, Direction, Link, Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::commands::{PAUSE, wait_for_commands};
use super::{
    RECORD, Transaction, build_drain_args, count_ledger, create_orders, list_ids, wait_for_session,
};
use crate::support::Shell;

on_both_stores!(each_row_takes_effect_once_while_drains_are_killed, a_crash_frees_its_rows_at_once);

fn count_ledger_rows(store: &Scratch) -> u32 {
    store.sql("select count(*) from ledger").parse().unwrap()
}

fn each_row_takes_effect_once_while_drains_are_killed(store: Scratch) {
    create_orders(&store, 1);
    let start = |batch| {
        store.spawn(&build_drain_args(&[
            "--follow",
            "--workers",
            "2",
            "--batch",
            batch,
            "--sql",
            RECORD,
        ]))
    };
    let mut interrupted = 0;
    for round in 1..=8 {
        let before = count_ledger_rows(&store);
        store.sql(&format!(
            "with recursive n (i) as (select 1 union all select i + 1 from n where i < 4000)
             insert into orders (id) select {round} * 10000 + i from n"
        ));
        let killed_processes = ["1", "9"].map(start);
        wait_until("some progress", || count_ledger_rows(&store) > before);
        killed_processes.iter().for_each(|killed_process| killed_process.signal(Signal::KILL));
        drop(killed_processes);
        interrupted += u32::from(count_ledger_rows(&store) <= round * 4000);
        let apart = "select (select count(*) from ledger) - (select count(*) from orders where status = 'done')";
        assert_eq!(store.sql(apart), "0");
    }
    assert!(interrupted > 0, "no drain was killed in the middle of its work");
    let _survivor = start("500");
    wait_until("the last row", || list_ids(&store, "pending").is_empty());
    assert_eq!(count_ledger(&store), "32001|32001");
}

fn a_crash_frees_its_rows_at_once(store: Scratch) {
    create_orders(&store, 4);
    let killed_process = store.spawn(&build_drain_args(&[
        "--workers",
        "2",
        "--batch",
        "2",
        "--",
        "sh",
        "-c",
        PAUSE,
    ]));
    wait_for_commands(&store, 2);
    killed_process.signal(Signal::KILL);
    killed_process.wait();
    wait_until("the rows to be free", || {
        store.run_cli(&build_drain_args(&["--", "cat"])).stderr.contains(" 0 held")
    });
    assert_eq!(list_ids(&store, "done"), "1 2 3 4");
    let remaining_entries =
        std::fs::read_dir(format!("{}-drain", store.db())).map_or(0, Iterator::count);
    assert_eq!(remaining_entries, 0);
}

#[test]
fn a_crash_frees_the_row_of_a_statement_that_is_still_running() {
    let store = Scratch::postgres();
    create_orders(&store, 1);
    let killed_process = store.spawn(&build_drain_args(&["--sql", "select pg_sleep(600)"]));
    wait_for_session(&store, "PgSleep");
    killed_process.signal(Signal::KILL);
    wait_until("the row to be free", || {
        store.run_cli(&build_drain_args(&["--sql", RECORD])).stderr.contains("1 done")
    });
}

on_both_stores!(a_second_term_cancels_a_running_statement);

fn a_second_term_cancels_a_running_statement(store: Scratch) {
    create_orders(&store, 2);
    let infinite_query = "insert into ledger
        with recursive n (i) as (select 1 union all select i from n where cast($1->>'id' as integer) = 2)
        select count(*) from n";
    let infinite_query = if store.is_postgres() {
        "insert into ledger select 1 from pg_sleep(600 * (($1->>'id')::int - 1))"
    } else {
        infinite_query
    };
    let running = store.spawn(&build_drain_args(&[
        "--on-fail",
        "status = 'failed'",
        "--sql",
        infinite_query,
    ]));
    wait_until("the first row", || list_ids(&store, "done") == "1");
    running.signal(Signal::TERM);
    wait_until("the signal to be heard", || running.stderr().contains("finishing"));
    running.signal(Signal::TERM);
    running.wait().assert_exit_code(143).assert_stderr_contains("1 done, 0 failed");
    assert_eq!(list_ids(&store, "pending"), "2");
}

#[test]
fn a_connection_that_drops_during_commit_is_an_unknown_outcome() {
    let store = Scratch::postgres();
    create_orders(&store, 3);
    let database = store.database().unwrap();
    let link = Link::to(database.port());
    let blocker = Transaction::open(store.db(), "select pg_advisory_xact_lock(1)");
    let gated = "insert into ledger select ($1->>'id')::int from pg_advisory_xact_lock(1)";
    let running = store.spawn(&build_drain_args(&[
        "--db",
        &database.url_via(&[link.port()]),
        "--sql",
        gated,
    ]));
    wait_for_session(&store, "advisory");
    link.silence(Direction::ToClient);
    drop(blocker);
    wait_until("the commit", || count_ledger_rows(&store) == 1);
    link.cut();
    link.restore();
    running.wait().assert_exit_code(125).assert_stderr_contains("outcome unknown");
    store
        .run_cli(&build_drain_args(&["--sql", RECORD]))
        .assert_exit_code(0)
        .assert_stderr_contains("2 done");
    assert_eq!(count_ledger(&store), "3|3");
}

#[test]
fn a_broken_connection_neither_stops_a_command_nor_repeats_it() {
    let store = Scratch::postgres();
    create_orders(&store, 2);
    let database = store.database().unwrap();
    let link = Link::to(database.port());
    let running = store.spawn(&build_drain_args(&[
        "--db",
        &database.url_via(&[link.port()]),
        "--",
        "sh",
        "-c",
        PAUSE,
    ]));
    wait_for_commands(&store, 1);
    link.cut();
    store.write("go", "");
    wait_until("the outage to be noticed", || running.stderr().contains("connecting again"));
    link.restore();
    running.wait().assert_exit_code(0).assert_stderr_contains("2 done");
    assert_eq!(store.read("started").lines().count(), 2);
}

#[test]
fn a_follower_resumes_after_its_store_restarts() {
    let cluster = Cluster::start();
    let store = Scratch::from(cluster.database());
    create_orders(&store, 1);
    let follower = store.spawn(&build_drain_args(&["--follow", "--workers", "2", "--sql", RECORD]));
    wait_until("the first row", || count_ledger_rows(&store) == 1);
    cluster.stop();
    wait_until("the outage to be noticed", || follower.stderr().contains("connecting again"));
    cluster.start_again();
    store.sql("insert into orders (id) values (2)");
    wait_until("the second row", || count_ledger_rows(&store) == 2);
    follower.signal(Signal::TERM);
    follower.wait().assert_exit_code(0).assert_stderr_contains("2 done");
}
