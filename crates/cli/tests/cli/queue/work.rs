//! `work`.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::*;

on_both_stores!(
    a_failing_command_ends_dead_with_its_errors_and_can_be_requeued,
    a_statement_gets_the_payload_as_data,
    a_statement_that_overruns_is_cancelled,
);

fn a_failing_command_ends_dead_with_its_errors_and_can_be_requeued(store: Scratch) {
    enqueue_numbers(&store, 4, &["--max-attempts", "2"]);
    let script = r#"read n; case $n in
        2) echo "no luck at $BATCHWARDEN_ATTEMPT" >&2; exit 3;;
        3) exit 65;;
        esac; echo $n >> ledger"#;
    let work = ["work", "q", "--until-empty", "--backoff", "0", "--give-up-on", "65", "--json"];
    let worker_output = store.run_cli(&[&work[..], &["--", "sh", "-c", script]].concat());
    let worker_output =
        worker_output.assert_exit_code(1).assert_stderr_contains("2 tasks failed permanently");
    assert_eq!(worker_output.parse_json(), json!({"done": 2, "failed": 3, "dead": 2}));
    let dead = store.run_json(&["tasks", "q", "--dead"]);
    let task = dead.as_array().unwrap().iter().find(|task| task["payload"] == 2).unwrap();
    assert_eq!(task["errors"][0]["error"], "the command exited with 3: no luck at 1");
    store
        .run_cli(&["tasks", "q", "--dead"])
        .assert_exit_code(0)
        .assert_stdout_contains("no luck at 2");

    store
        .run_cli(&["requeue", "q", "999"])
        .assert_exit_code(2)
        .assert_stderr_contains("no dead task");
    store
        .run_cli(&["requeue", "q", &task["task_id"].to_string()])
        .assert_exit_code(0)
        .assert_stdout_contains("1 task");
    store.run_cli(&["requeue", "q"]).assert_exit_code(0).assert_stdout_contains("1 task");
    store
        .run_cli(&["work", "q", "--until-empty", "--", "sh", "-c", "cat >> ledger"])
        .assert_exit_code(0);
    assert_eq!(read_ledger(&store), [1, 2, 3, 4]);
}

fn a_statement_gets_the_payload_as_data(store: Scratch) {
    store.sql("create table names (name text)");
    store.run_cli(&["enqueue", "q", r#"{"name": "'); drop table names; --"}"#]).assert_exit_code(0);
    let work = |sql| store.run_cli(&["work", "q", "--until-empty", "--sql", sql]);
    work("insert into nmaes values (1)").assert_exit_code(2).assert_stderr_contains("nmaes");
    work("insert into names values ($1 ->> 'name')").assert_exit_code(0);
    assert_eq!(store.sql("select name from names"), "'); drop table names; --");
}

fn a_statement_that_overruns_is_cancelled(store: Scratch) {
    enqueue_numbers(&store, 1, &["--max-attempts", "1"]);
    let infinite_query =
        "with recursive n(i) as (select 1 union all select i from n) select count(*) from n";
    let sql = if store.is_postgres() { "select pg_sleep(600)" } else { infinite_query };
    store
        .run_cli(&["work", "q", "--until-empty", "--timeout", "0.3", "--sql", sql])
        .assert_exit_code(1)
        .assert_stderr_contains("timed out");
    if store.is_postgres() {
        let sleep_query = "select count(*) from pg_stat_activity
             where datname = current_database() and wait_event = 'PgSleep'";
        wait_until("the statement to end", || store.sql(sleep_query) == "0");
    }
}

#[test]
fn a_command_that_overruns_gets_term_and_fails() {
    let store = Scratch::sqlite();
    enqueue_numbers(&store, 1, &["--max-attempts", "1"]);
    let script = "trap 'exit 0' TERM; sleep 600 & wait";
    let work = ["work", "q", "--until-empty", "--timeout", "0.5", "--", "sh", "-c", script];
    store.run_cli(&work).assert_exit_code(1).assert_stderr_contains("timed out after 500ms");
}

#[test]
fn a_misspelt_command_costs_no_attempt() {
    let store = Scratch::sqlite();
    enqueue_numbers(&store, 1, &[]);
    store
        .run_cli(&["work", "q", "--", "./no-such"])
        .assert_exit_code(127)
        .assert_stderr_contains("no-such");
    store.run_cli(&["work", "q", "--workers", "0", "--", "true"]).assert_exit_code(2);
    assert_eq!(store.run_json(&["tasks", "q"])[0]["attempts"], 0);
}

#[test]
fn one_signal_finishes_running_tasks_and_a_second_releases_them() {
    let store = Scratch::sqlite();
    enqueue_numbers(&store, 3, &["--max-attempts", "1"]);
    let script = "read n; touch began$n; until [ -e go$n ]; do sleep 0.02; done; echo $n >> ledger";
    let worker = store.spawn(&["work", "q", "--workers", "2", "--", "sh", "-c", script]);
    store.wait_for_file("began1");
    store.wait_for_file("began2");
    worker.signal(Signal::TERM);
    wait_until("the signal to be noticed", || worker.stderr().contains("finishing"));
    store.write("go1", "");
    wait_until("the first task to end", || get_queue_field(&store, "running") == 1);
    worker.signal(Signal::TERM);
    worker.wait().assert_exit_code(0);
    assert_eq!((read_ledger(&store), get_queue_field(&store, "depth")), (vec![1], json!(2)));
    assert!(!store.path("began3").exists());
}
