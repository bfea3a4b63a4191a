//! `run --sql`.

mod statements;

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::build_shell_args;
use crate::support::Shell;

on_both_stores!(
    sql_gets_its_arguments_and_run_context_as_data,
    an_argument_that_the_sql_does_not_use_is_refused,
    failed_sql_is_recorded_with_its_code,
    a_transaction_left_open_is_a_failure,
    sql_is_cancelled_by_a_timeout_or_a_signal,
);

const ENDLESS: &str =
    "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n";

fn get_endless_sql(store: &Scratch) -> &'static str {
    if store.is_postgres() { "select pg_sleep(120)" } else { ENDLESS }
}

fn sql_gets_its_arguments_and_run_context_as_data(store: Scratch) {
    store.sql("create table t (day date, note text, job text)");
    let insert =
        "insert into t (note, day, job) values ($2, $1, current_setting('batchwarden.job'))";
    let injection_text = "'); drop table t; --";
    let args = [
        "run",
        "it's",
        "--date",
        "2027-03-01",
        "--sql",
        insert,
        "--arg",
        "{date}",
        "--arg",
        injection_text,
    ];
    assert_eq!(store.run_cli(&args).assert_exit_code(0).stderr, "");
    assert_eq!(store.sql("select * from t"), format!("2027-03-01|{injection_text}|it's"));
    assert_eq!(store.run_json(&["show", "1"])["rows_processed"], 1);
}

fn an_argument_that_the_sql_does_not_use_is_refused(store: Scratch) {
    store.sql("create table t (a text, b text)");
    for (sql, unused) in
        [("insert into t values ('$1', '$2')", 1), ("insert into t values ($1, '')", 2)]
    {
        let ended = store.run_cli(&["run", "job", "--sql", sql, "--arg", "a", "--arg", "b"]);
        ended
            .assert_exit_code(1)
            .assert_stderr_contains(&format!("does not use its argument {unused}"));
    }
    assert_eq!(store.sql("select count(*) from t"), "0");
}

#[test]
fn a_script_on_sqlite_may_spread_its_arguments_over_its_statements() {
    let store = Scratch::sqlite();
    let script = "create table t (a); insert into t values ($2); insert into t values ($1)";
    store.run_cli(&["run", "job", "--sql", script, "--arg", "a", "--arg", "b"]).assert_exit_code(0);
    assert_eq!(store.sql("select a from t"), "b\na");
}

#[test]
fn a_copy_to_or_from_the_client_fails_by_name() {
    let store = Scratch::postgres();
    store.sql("create table t (n int); insert into t values (1)");
    for sql in ["copy t to stdout", "select 1; copy t from stdin"] {
        store
            .run_cli(&["run", "job", "--sql", sql])
            .assert_exit_code(1)
            .assert_stderr_contains("run `psql` as a command");
    }
    assert_eq!(store.list_statuses("job"), ["FAILED"; 2]);
}

fn failed_sql_is_recorded_with_its_code(store: Scratch) {
    store.sql("create table t (n int primary key)");
    let twice = "begin; insert into t values (1); insert into t values (1); commit";
    store
        .run_cli(&[
            "run",
            "job",
            "--key",
            "k",
            "--retries",
            "1",
            "--backoff",
            "10ms",
            "--sql",
            twice,
        ])
        .assert_exit_code(1);
    let code = if store.is_postgres() { "23505" } else { "SQLITE_CONSTRAINT" };
    assert_eq!(
        store.sql("select status, attempt, error_code from batchwarden.job_run"),
        format!("FAILED|2|{code}")
    );
    store
        .run_cli(&["run", "job", "--key", "k", "--sql", "insert into t values (2)"])
        .assert_exit_code(0);
    assert_eq!(store.sql("select n from t"), "2");
}

fn a_transaction_left_open_is_a_failure(store: Scratch) {
    store.sql("create table t (n int)");
    store
        .run_cli(&["run", "job", "--sql", "begin; insert into t values (1)"])
        .assert_exit_code(1)
        .assert_stderr_contains("left a transaction open");
    assert_eq!(store.sql("select count(*) from t"), "0");
}

fn sql_is_cancelled_by_a_timeout_or_a_signal(store: Scratch) {
    store
        .run_cli(&["run", "job", "--timeout", "0.3", "--sql", get_endless_sql(&store)])
        .assert_exit_code(124);
    let wrapper = store.spawn(&["run", "job", "--sql", get_endless_sql(&store)]);
    wait_until("the run", || store.list_statuses("job").len() == 2);
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);
    wrapper.signal(Signal::TERM);
    wrapper.wait().assert_exit_code(143);
    assert_eq!(store.list_statuses("job"), ["TIMEOUT", "CANCELED"]);
}

#[test]
fn a_procedure_may_commit_and_then_fail() {
    let store = Scratch::postgres();
    store.sql(
        "create table t (n int);
         create procedure half() language plpgsql as $$ begin
             insert into t values (1); commit; raise notice 'half-way';
             insert into t values (2); raise exception 'no rate for %', 'JPY' using errcode = '22012';
         end $$",
    );
    store
        .run_cli(&["run", "job", "--sql", "call half()"])
        .assert_exit_code(1)
        .assert_stderr_contains("NOTICE: half-way")
        .assert_stderr_contains("no rate for JPY");
    assert_eq!(store.sql("select n from t"), "1");
    let run = store.run_json(&["show", "1"]);
    assert_eq!(json!([run["error_code"], run["output"]]), json!(["22012", "NOTICE: half-way\n"]));
}

#[test]
fn a_procedure_that_swallows_the_cancel_loses_its_session() {
    let store = Scratch::postgres();
    let ignores_cancel = "do $$ begin loop begin perform pg_sleep(120); exception when query_canceled then null; end; end loop; end $$";
    store
        .run_cli(&[
            "run",
            "job",
            "--timeout",
            "0.5",
            "--kill-after",
            "0.5",
            "--retries",
            "2",
            "--sql",
            ignores_cancel,
        ])
        .assert_exit_code(124);
    store.run_cli(&build_shell_args("job --wait forever", "true")).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["TIMEOUT", "SUCCESS"]);
}

#[test]
fn a_session_that_is_ended_makes_the_run_lost_and_is_not_retried() {
    let store = Scratch::postgres();
    let terminate_self = "select pg_terminate_backend(pg_backend_pid())";
    store
        .run_cli(&["run", "job", "--retries", "2", "--sql", terminate_self])
        .assert_exit_code(125)
        .assert_stderr_contains("unknown");
    assert_eq!(store.sql("select status, attempt from batchwarden.job_run"), "LOST|1");
}

/// A job that drops its advisory locks, guards itself, and works until the table `go` has a row.
const UNLOCKING: &str = "do $$ begin
    perform pg_advisory_unlock_all();
    assert batchwarden.try_lock('job') and batchwarden.unlock('job');
    while not exists (select from go) loop perform pg_sleep(0.02); end loop;
end $$";

const WORKER: &str = "select pid from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";

#[test]
fn a_job_that_drops_its_advisory_locks_keeps_its_lock() {
    let store = Scratch::postgres();
    store.sql("create table go ()");
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let other_role = store.database().unwrap().role("stranger");
    store.sql(&format!(
        "grant usage on schema batchwarden to {0}; grant execute on all routines in schema batchwarden to {0}",
        other_role.name()
    ));
    let first = store.spawn(&["run", "job", "--sql", UNLOCKING]);
    wait_until("the work", || !store.sql(WORKER).is_empty());

    let holder = store.sql("select holder from batchwarden.lock_holder");
    let look = format!("select batchwarden.try_lock('job'), batchwarden.is_alive({holder})");
    assert_eq!([store.sql(&look), other_role.sql(&look)], ["f|t", "f|t"]);
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);
    store.run_cli(&["run", "job", "--sql", "select 1"]).assert_exit_code(75);

    let second = store.spawn(&build_shell_args("job --wait forever", "true"));
    wait_until("the wait", || store.sql("select count(*) from batchwarden.lock_waiter") == "1");
    store.sql("insert into go default values");
    assert_eq!(first.wait().assert_exit_code(0).stderr, "");
    second.wait().assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["SUCCESS", "SUCCESS"]);
}

#[test]
fn the_lock_of_a_killed_client_lasts_until_its_sql_has_ended() {
    let store = Scratch::postgres();
    store.sql("create table go (); create table done ()");
    let work = "do $$ begin
        while not exists (select from go) loop perform pg_sleep(0.02); end loop;
        insert into done default values;
    end $$";
    let first = store.spawn(&["run", "job", "--sql", work]);
    wait_until("the work", || !store.sql(WORKER).is_empty());
    first.signal(Signal::KILL);
    first.wait();
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(75);

    let after = "select 1 / count(*) from done";
    let second = store.spawn(&["run", "job", "--wait", "forever", "--sql", after]);
    wait_until("the wait", || store.sql("select count(*) from batchwarden.lock_waiter") == "1");
    store.sql("insert into go default values");
    second.wait().assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS"]);
}

#[test]
fn a_second_attempt_finds_the_jobs_lock_and_nothing_else_of_the_first() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.sql("create sequence tries; create table seen (found text)");
    let work = "do $$ begin
        insert into seen select concat_ws(' ', dbms_lock.request(7, 6, 0), current_setting('timezone') = 'Asia/Tokyo',
            count(*) filter (where classid = 0 and objid = 8), current_setting('batchwarden.attempt'),
            (select count(*) from batchwarden.lock_session where pid = pg_backend_pid() and runner))
        from pg_locks where pid = pg_backend_pid() and locktype = 'advisory';
        perform pg_advisory_lock(8), pg_advisory_lock(8), pg_advisory_lock_shared(8), pg_advisory_lock(0, 8);
        create temp table scratch (); prepare leftover as select 1; set timezone = 'Asia/Tokyo';
        commit;
        assert nextval('tries') > 1;
    end $$";
    store
        .run_cli(&["run", "job", "--retries", "1", "--backoff", "10ms", "--sql", work])
        .assert_exit_code(0);
    assert_eq!(store.sql("select found from seen order by 1"), "0 f 0 1 1\n0 f 0 2 1");
}

#[test]
fn a_job_that_dropped_its_advisory_locks_holds_nothing_once_its_session_ends() {
    let store = Scratch::postgres();
    store.sql("create table go ()");
    let first = store.spawn(&["run", "job", "--sql", UNLOCKING]);
    wait_until("the work", || !store.sql(WORKER).is_empty());
    // One transaction, whose first look at the sessions still shows the job's.
    let takeover = format!(
        "begin; select batchwarden.try_lock('job');
         select pg_terminate_backend({}); select batchwarden.try_lock('job', 60); commit",
        store.sql("select backend_pid from batchwarden.lock_holder")
    );
    assert_eq!(store.sql(&takeover), "f\nt\nt");
    first.wait().assert_exit_code(125);
}

#[test]
fn a_later_session_with_the_same_pid_is_not_taken_for_the_job() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let is_live = |role: &str, since: &str| {
        format!("batchwarden.lock_backend_lives(pg_backend_pid(), {role}, {since})")
    };
    let us = "to_regrole(quote_ident(session_user))";
    let lookups =
        [is_live(us, "now()"), is_live(us, "pg_postmaster_start_time()"), is_live("0", "now()")];
    assert_eq!(store.sql(&format!("select {}", lookups.join(", "))), "t|f|f");
}

#[test]
fn a_long_write_transaction_on_sqlite_fails_no_run_and_loses_none() {
    let store = Scratch::sqlite();
    let early = super::start_holder(&store, "early --lease 1s");
    let writer = rusqlite::Connection::open(store.db()).unwrap();
    writer.execute_batch("pragma busy_timeout = 60000; begin immediate").unwrap();
    let runs: Vec<_> = (0..32)
        .map(|n| store.spawn(&build_shell_args(&format!("job{n}"), "batchwarden beat hello")))
        .collect();
    store.write("go", "");
    // Not a wait for anything: this is how long the write lock is held.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(store.list_statuses("early"), ["RUNNING"]);
    writer.execute_batch("commit").unwrap();
    for run in runs.into_iter().chain([early]) {
        assert_eq!(run.wait().assert_exit_code(0).stderr, "");
    }
    assert_eq!(
        store.sql("select status, count(*) from batchwarden.job_run group by status"),
        "SUCCESS|33"
    );
    assert_eq!(store.sql("select count(*) from batchwarden.job_heartbeat"), "32");
}
