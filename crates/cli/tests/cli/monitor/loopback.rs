//! The logging calls inside the caller's own transaction, through the loopback.

use batchwarden_testkit::{Cluster, Scratch, wait_until};

use super::logging::{BEATS, DONE_KEYS, PROCEDURE, RUNS, Session};
use crate::support::{Process, Shell, build_isolated_command};

/// A store whose administrator has run what `loopback` prints.
pub fn create_loopback_store() -> (Scratch, Cluster) {
    let cluster = Cluster::builder()
        .hba("host all postgres all trust\nhost all all all scram-sha-256")
        .start();
    let store = Scratch::from(cluster.database());
    let database = store.database().unwrap();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(PROCEDURE);
    store.write(
        "loopback.sql",
        store.run_cli(&["loopback", database.name()]).assert_exit_code(0).stdout,
    );
    for _twice in 0..2 {
        let mut psql = build_isolated_command(cluster.bin("psql").to_str().unwrap(), store.dir());
        psql.args(["-X", "-f", "loopback.sql", database.admin_url()])
            .env("LOOPBACK_PASSWORD", database.owner().password());
        Process::start(&mut psql).wait().assert_exit_code(0);
    }
    (store, cluster)
}

#[test]
fn the_setup_script_rejects_an_empty_password() {
    let (store, cluster) = create_loopback_store();
    let mut psql = build_isolated_command(cluster.bin("psql").to_str().unwrap(), store.dir());
    psql.args(["-X", "-f", "loopback.sql", store.database().unwrap().admin_url()])
        .env("LOOPBACK_PASSWORD", "");
    Process::start(&mut psql)
        .wait()
        .assert_exit_code(3)
        .assert_stderr_contains("LOOPBACK_PASSWORD must be set");
    store.sql("call aggregate('succeed')");
}

#[test]
fn the_log_shows_at_once_and_a_success_waits_for_the_commit() {
    let (store, _cluster) = create_loopback_store();
    let (mut job, mut gate) = (Session::open(&store), Session::open(&store));
    gate.run_query("select pg_advisory_lock(1)");
    job.send("call aggregate('raise')");
    wait_until("the beat", || store.sql(BEATS) == "load|it's half done|500");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(75);
    drop(gate);
    assert!(job.read_result().contains("no rates"));
    assert_eq!(store.sql(RUNS), "FAILED|JOB_AGG|2027-01-31|2027-01|500|P0042");

    job.assert_fails("call aggregate('fail at commit')", "duplicate key");
    assert!(store.sql(RUNS).ends_with("FAILED|JOB_AGG|2027-01-31|2027-01|500|40000"));
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("rolled back after finish_success");

    assert_eq!(job.run_query("begin; call aggregate('succeed')"), "");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(75);
    assert_eq!(store.list_statuses("agg"), ["FAILED", "FAILED", "RUNNING"]);
    assert_eq!(store.sql(DONE_KEYS), "");
    job.run_query("commit");
    assert!(store.sql(RUNS).ends_with("SUCCESS|JOB_AGG|2027-01-31|2027-01|1000|"));
    assert_eq!(store.sql(DONE_KEYS), "2027-01");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(0);
}

#[test]
fn the_loopback_reconnects_and_serves_any_isolation_level() {
    let (store, cluster) = create_loopback_store();
    let mut job = Session::open(&store);
    let begin =
        "begin isolation level serializable; select batchwarden.define_job('j', sla => '1m')";
    assert_eq!(
        job.run_query(&format!(
            "{begin}; select batchwarden.start_run('j'); insert into total values (1)"
        )),
        "1"
    );
    cluster.admin_sql(
        "select pg_terminate_backend(pid, 30000) from pg_stat_activity where query like 'select batchwarden.log_write%'",
    );
    assert_eq!(job.run_query("select batchwarden.heartbeat(1, 'again')"), "");
    job.assert_fails("savepoint s; select batchwarden.finish_success(1)", "Commit the work");
    assert_eq!(job.run_query("rollback to s; commit; begin isolation level serializable; select batchwarden.finish_success(1); commit"), "");
    assert_eq!(store.sql(&format!("{RUNS}; {BEATS}")), "SUCCESS|||||\nagain||");
}

#[test]
fn a_success_that_commits_with_its_work_ends_after_its_last_beat() {
    let (store, _cluster) = create_loopback_store();
    store.sql("call aggregate('succeed')");
    let is_ordered = "select bool_and(started_at <= beat_at and beat_at <= ended_at)
        from batchwarden.job_run join batchwarden.job_heartbeat using (run_id)";
    assert_eq!(store.sql(is_ordered), "t");
}
