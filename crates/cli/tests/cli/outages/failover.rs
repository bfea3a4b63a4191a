//! A standby takes over.

use batchwarden_testkit::{Cluster, PgBouncer, psql};

use super::*;

#[test]
fn holders_and_waiters_move_when_the_primary_turns_read_only() {
    let primary = Cluster::start();
    let store = Scratch::from(primary.database());
    let standby = primary.synchronous_standby();
    let db = store.database().unwrap().url_via(&[primary.port(), standby.port()]);
    let first = start_holder(&store, "a", &["--db", &db, "run", "job", "--lease", "12s"]);
    let second = Process::start(&mut build_holder_command(
        &store,
        "b",
        &["--db", &db, "run", "job", "--wait", "1m"],
    ));
    wait_for_waiter(&store);
    let _daemons = daemons::start_daemons(&store, &db);
    daemons::assert_daemons_work(&store, store.db());

    primary
        .admin_sql("alter system set default_transaction_read_only = on; select pg_reload_conf()");
    wait_until("the primary to be read-only", || store.sql("show transaction_read_only") == "on");
    standby.promote();
    finish_holder(&store, "a", first);
    finish_holder(&store, "b", second);
    store.run_cli(&["--db", &db, "run", "job", "--sql", "select 1"]).assert_exit_code(0);

    let promoted = store.database().unwrap().url_via(&[standby.port()]);
    psql(&promoted, "delete from done").unwrap();
    daemons::assert_daemons_work(&store, &promoted);

    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
    let runs = store.run_json(&["--db", &db, "runs", "job"]);
    let statuses: Vec<_> = runs.as_array().unwrap().iter().map(|run| &run["status"]).collect();
    assert_eq!(statuses, ["SUCCESS"; 3]);
}

/// PgBouncer greets each client with what its first server connection reported, however long ago.
#[test]
fn poolers_that_remember_the_old_roles_do_not_hide_the_new_primary() {
    let first = Cluster::start();
    let store = Scratch::from(first.database());
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let (second, database) = (first.standby(), store.database().unwrap());
    let poolers = [&first, &second].map(|server| PgBouncer::session_on(server.port(), database, 5));
    for pooler in &poolers {
        psql(&database.url_via(&[pooler.port()]), "select").unwrap();
    }
    first.crash();
    second.promote();
    first.follow(&second);
    let db = database.url_via(&poolers.each_ref().map(PgBouncer::port));
    store.run_cli(&["--db", &db, "run", "job", "--", "true"]).assert_exit_code(0);
}
