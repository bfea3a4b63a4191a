//! Behind PgBouncer.

use std::time::Duration;

use batchwarden_testkit::{Link, PgBouncer, psql};

use super::*;

const CLAIM_COUNT_SQL: &str = "select count(*) from batchwarden.lock_claim";

#[test]
fn a_session_pooler_keeps_locks_and_leaks_none() {
    let store = Scratch::postgres();
    let pooler = PgBouncer::session(store.database().unwrap(), 5);
    let run = ["--db", pooler.url(), "run", "job"];
    let first = start_holder(&store, "a", &run);
    store.run_cli(&[&run[..], &["--", "true"]].concat()).assert_exit_code(75);
    store.run_cli(&[&run[..], &["--sql", "select 1"]].concat()).assert_exit_code(75);
    assert_eq!(psql(pooler.url(), "select batchwarden.try_lock('job')").unwrap(), "f");

    let second = Process::start(&mut build_holder_command(
        &store,
        "b",
        &[&run[..], &["--wait", "1m"]].concat(),
    ));
    wait_for_waiter(&store);
    first.signal(Signal::KILL);
    finish_holder(&store, "b", second);
    store
        .run_cli(&[&run[..], &["--sql", "select batchwarden.try_lock('other')"]].concat())
        .assert_exit_code(0);

    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS", "SUCCESS"]);
    wait_until("every lock to be free", || store.sql(CLAIM_COUNT_SQL) == "0");
}

#[test]
fn network_latency_is_not_taken_for_a_full_pooler() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let database = store.database().unwrap();
    let pooler = PgBouncer::session(database, 5);
    let link = Link::to(pooler.port());
    // Opening a connection takes at least two round trips, so more than a second.
    link.delay(Duration::from_millis(260));
    let url = database.url_via(&[link.port()]);
    store.run_cli(&["--db", &url, "run", "job", "--sql", "select 1"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"]);
}

#[test]
fn a_session_that_the_pooler_has_taken_back_holds_no_sql_jobs_lock() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let pooler = PgBouncer::session(store.database().unwrap(), 5);
    let sql = ["--db", pooler.url(), "run", "job", "--retries", "1", "--backoff", "1h", "--sql"];
    store.sql("create sequence tries");
    let failing =
        "do $$ begin perform nextval('tries'), pg_advisory_unlock_all(); raise 'not now'; end $$";
    let pausing = store.spawn(&[&sql[..], &[failing]].concat());
    let has_failed = "select count(*) from pg_stat_activity where datname = current_database()
        and application_name like 'batchwarden job %' and state = 'idle' and query like '%set application_name%'
        and (select is_called from tries)";
    wait_until("the first attempt to fail", || store.sql(has_failed) == "1");
    store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(75);

    pausing.signal(Signal::KILL);
    store.run_cli(&["run", "job", "--wait", "1m", "--", "true"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS"]);
}

#[test]
fn a_sql_job_that_renames_its_session_and_drops_its_locks_is_still_alone() {
    let store = Scratch::postgres();
    store.sql("create table go ()");
    let pooler = PgBouncer::session(store.database().unwrap(), 5);
    let work = "do $$ begin
        perform pg_advisory_unlock_all(), set_config('application_name', 'renamed', false);
        while not exists (select from go) loop perform pg_sleep(0.02); end loop;
    end $$";
    let first = store.spawn(&["--db", pooler.url(), "run", "job", "--sql", work]);
    let active_count_sql = "select count(*) from pg_stat_activity
        where datname = current_database() and wait_event = 'PgSleep'";
    wait_until("the work", || store.sql(active_count_sql) == "1");
    store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(75);
    store.sql("insert into go default values");
    first.wait().assert_exit_code(0);
}

#[test]
fn a_transaction_pooler_is_refused_by_name_even_when_it_is_busy() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    for size in [1, 3] {
        let pooler = PgBouncer::transaction(store.database().unwrap(), size);
        let commands: [&[&str]; 3] = [
            &["run", "job", "--", "touch", "ran"],
            &["lock", "job", "--", "touch", "ran"],
            &["run", "job", "--sql", "select 1"],
        ];
        let start = |args: &&[&str]| store.spawn(&[&["--db", pooler.url()], *args].concat());
        let concurrent_processes: Vec<_> = commands.iter().cycle().take(12).map(start).collect();
        for process in concurrent_processes {
            process
                .wait()
                .assert_exit_code(125)
                .assert_stderr_contains("pooler in transaction mode");
        }
        assert_eq!(store.sql(CLAIM_COUNT_SQL), "0");
    }
    assert!(!store.path("ran").exists());
    assert_eq!(store.sql("select count(*) from batchwarden.job_run"), "0");
}

#[test]
fn a_lock_that_ends_at_commit_holds_in_a_transaction_pooler() {
    let store = Scratch::postgres();
    let pooler = PgBouncer::transaction(store.database().unwrap(), 1);
    let lock_query = "begin; select batchwarden.try_lock('job', release_on_commit => true); commit";
    let holder = start_holder(&store, "a", &["run", "job"]);
    assert_eq!(psql(pooler.url(), lock_query).unwrap(), "f");
    finish_holder(&store, "a", holder);
    assert_eq!(psql(pooler.url(), lock_query).unwrap(), "t");
    assert_eq!(store.sql(CLAIM_COUNT_SQL), "0");
}
