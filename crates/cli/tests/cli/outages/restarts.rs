//! The store stops, and comes back.

use std::time::Duration;

use batchwarden_testkit::{Cluster, Link};

use super::*;

#[test]
fn with_the_store_down_nothing_is_run() {
    let store = Scratch::postgres();
    let link = Link::to(store.database().unwrap().port());
    link.cut();
    let db = store.database().unwrap().url_via(&[link.port()]);
    for verb in ["run", "lock"] {
        let args = ["--db", &db, verb, "job", "--", "touch", "ran"];
        store.run_cli(&args).assert_exit_code(125).assert_stderr_contains("cannot connect");
    }
    assert!(!store.path("ran").exists());
}

#[test]
fn a_result_that_comes_during_an_outage_is_kept() {
    let cluster = Cluster::start();
    let store = Scratch::from(cluster.database());
    let wrapper = start_holder(&store, "a", &["run", "job"]);
    cluster.stop();
    std::thread::sleep(Duration::from_secs(1));
    wait_for_work(&store, "a");
    end_work(&store, "a", 3);
    std::thread::sleep(Duration::from_secs(3));
    cluster.start_again();
    wrapper.wait().assert_exit_code(3);
    assert_eq!(store.sql("select status, exit_code from batchwarden.job_run"), "FAILED|3");
    assert_eq!(store.sql("select batchwarden.try_lock('job')"), "t");
}

#[test]
fn after_a_restart_the_lock_is_refused_even_before_its_holder_is_back() {
    let cluster = Cluster::start();
    let (store, link) = (Scratch::from(cluster.database()), Link::to(cluster.port()));
    let db = store.database().unwrap().url_via(&[link.port()]);
    let wrapper = start_holder(&store, "a", &["--db", &db, "run", "job", "--lease", "5m"]);
    for stop in [Cluster::stop, Cluster::crash] {
        link.cut();
        stop(&cluster);
        cluster.start_again();
        assert_eq!(store.sql("select batchwarden.try_lock('job')"), "f");
        store.run_cli(&["run", "job", "--sql", "select 1"]).assert_exit_code(75);
        store.run_cli(&["lock", "job", "--mode", "shared", "--", "true"]).assert_exit_code(75);
        link.restore();
    }
    finish_holder(&store, "a", wrapper);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"]);
}
