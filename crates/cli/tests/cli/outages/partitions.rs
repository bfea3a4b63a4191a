//! Network partitions: a link that drops traffic without closing the connection.

use batchwarden_testkit::{Direction, Link};

use super::*;

/// The link stays silent, so the takeover can only come from the lease.
fn another_host_takes_over_from_a_dead_command(silent: Direction) {
    let store = Scratch::postgres();
    let link = Link::to(store.database().unwrap().port());
    let db = store.database().unwrap().url_via(&[link.port()]);
    let first = start_holder(&store, "a", &["--db", &db, "run", "job", "--lease", "4s"]);
    link.silence(silent);
    // Two leases, counted by the server from before the second host asks.
    let second =
        Process::start(&mut build_holder_command(&store, "b", &["run", "job", "--wait", "8s"]));
    finish_holder(&store, "b", second);
    first.wait().assert_exit_code(125);
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS"]);
}

#[test]
fn a_two_way_partition_ends_the_command_before_the_takeover() {
    another_host_takes_over_from_a_dead_command(Direction::Both);
}

#[test]
fn a_partition_towards_the_store_ends_the_command_before_the_takeover() {
    another_host_takes_over_from_a_dead_command(Direction::ToServer);
}

#[test]
fn a_partition_from_the_store_ends_the_command_before_the_takeover() {
    another_host_takes_over_from_a_dead_command(Direction::ToClient);
}

/// Such a lock has no lease. By default the server would send its reply again for a quarter of an hour.
#[test]
fn the_server_times_out_a_sql_jobs_unresponsive_client() {
    let store = Scratch::postgres();
    let note =
        "create table seen as select setting from pg_settings where name = 'tcp_user_timeout'";
    store.run_cli(&["run", "job", "--sql", note]).assert_exit_code(0);
    assert_eq!(store.sql("table seen"), "30000");
}
