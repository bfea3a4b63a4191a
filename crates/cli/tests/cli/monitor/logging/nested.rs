//! `start_run` under our runner, with a name other than the runner's.

use batchwarden_testkit::{Scratch, wait_until};

use super::{DONE_KEYS, Session, create_logging_store};
use crate::monitor::list_alerts;
use crate::monitor::loopback::create_loopback_store;
use crate::support::Shell;

/// It waits while the advisory lock 1 is held.
const STEP: &str = "
    create table ledger (name text);
    create procedure step(p_name text, p_day int, p_mode text default '') language plpgsql as $$
    declare
        v_run bigint := batchwarden.start_run(p_name, null, date '2026-01-01' + p_day, 'key ' || p_day);
    begin
        if p_mode <> 'read' then insert into ledger values (p_name); end if;
        perform batchwarden.heartbeat(v_run, 'load');
        if p_mode = 'wait' then
            perform pg_advisory_xact_lock(1), batchwarden.heartbeat(v_run, 'resumed');
        end if;
        if p_mode in ('raise', 'swallow') then raise 'no rates'; end if;
        if p_mode <> 'return' then perform batchwarden.finish_success(v_run, p_day); end if;
    exception when others then
        perform batchwarden.finish_failed(v_run, sqlstate, sqlerrm);
        if p_mode <> 'swallow' then raise; end if;
    end $$";

const NESTED_RUNS: &str =
    "select job_name, status, target_date, target_key, rows_processed, error_code
    from batchwarden.job_run where job_name <> 'runner' order by run_id";

fn create_store() -> Scratch {
    let store = create_logging_store();
    store.sql(STEP);
    store
}

fn check_steps_are_separate_runs(store: &Scratch) {
    store.sql(STEP);
    store.write(
        "jobs.toml",
        "[job.runner]\nsql = \"call step('a', 1); call step('b', 2); call step('a', 3)\"",
    );
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("the jobs file to load", || serve.stderr().contains("serving on"));
    store.run_cli(&["trigger", "runner", "--wait"]).assert_exit_code(0);
    assert_eq!(
        store.sql(NESTED_RUNS),
        "a|SUCCESS|2026-01-02|key 1|1|\nb|SUCCESS|2026-01-03|key 2|2|\na|SUCCESS|2026-01-04|key 3|3|"
    );
    let shared = "select count(distinct correlation_id), string_agg(scheduler_job_name, ' '), count(target_key)
        from batchwarden.job_run";
    assert_eq!(store.sql(shared), "1|runner runner runner|3");
    assert_eq!(store.sql("select count(distinct run_id) from batchwarden.job_heartbeat"), "3");
    store.run_cli(&["run", "b", "--key", "key 2", "--", "false"]).assert_exit_code(0);

    store.run_cli(&["run", "other", "--sql", "call step('b', 4, 'raise')"]).assert_exit_code(1);
    assert_eq!(list_alerts(store), ["b failed warn", "other failed warn"]);
}

#[test]
fn each_other_name_is_a_separate_run() {
    check_steps_are_separate_runs(&create_logging_store());
}

#[test]
fn each_other_name_is_a_separate_run_with_the_loopback() {
    let (store, _cluster) = create_loopback_store();
    check_steps_are_separate_runs(&store);
}

#[test]
fn a_nested_run_succeeds_only_if_its_work_commits() {
    let store = create_store();
    let run = |sql: &str| store.run_cli(&["run", "runner", "--sql", sql]);
    run("do 'begin call step(''a'', 1); commit; call step(''b'', 2); perform 1 / 0; end'")
        .assert_exit_code(1);
    run("do 'begin call step(''c'', 3); perform 1 / 0; exception when others then null; end'")
        .assert_exit_code(0);
    run("call step('d', 4, 'swallow'); call step('d', 5)")
        .assert_exit_code(1)
        .assert_stderr_contains("no rates");
    run("call step('e', 6, 'return')").assert_exit_code(0);
    run("begin read only; call step('f', 7, 'read'); commit").assert_exit_code(0);
    let statuses =
        "select string_agg(concat_ws(' ', job_name, status, error_code), ', ' order by run_id)
        from batchwarden.job_run where job_name <> 'runner'";
    assert_eq!(
        store.sql(statuses),
        "a SUCCESS, b FAILED 40000, c FAILED 40000, d FAILED P0001, d SUCCESS, e LOST, f SUCCESS"
    );
    assert_eq!(store.sql(&format!("{DONE_KEYS} order by 1")), "key 1\nkey 5\nkey 7");
    assert_eq!(store.sql("select count(*) from batchwarden.nested_success"), "0");
}

#[test]
fn a_contention_retry_supersedes_a_nested_run_that_was_rolled_back() {
    let store = create_store();
    store.sql("create sequence attempt");
    let sql = "do $$ begin
        insert into ledger values ('a');
        perform batchwarden.finish_success(batchwarden.start_run('a'));
        if nextval('attempt') = 1 then raise deadlock_detected; end if;
    end $$";
    store.run_cli(&["run", "runner", "--sql", sql]).assert_exit_code(0);
    assert_eq!(store.list_statuses("a"), ["FAILED", "SUCCESS"]);
    assert_eq!(list_alerts(&store), Vec::<String>::new());
}

#[test]
fn a_nested_run_is_visible_alerts_and_stops_while_the_runner_works() {
    let store = create_store();
    store.sql("select batchwarden.define_job('b', sla => '1ms')");
    let mut gate = Session::open(&store);
    gate.run_query("select pg_advisory_lock(1)");
    let runner = store.spawn(&[
        "run",
        "runner",
        "--sql",
        "call step('a', 1)",
        "--sql",
        "call step('b', 2, 'wait')",
    ]);
    wait_until("the first step to end and the second to start", || {
        store.sql(NESTED_RUNS) == "a|SUCCESS|2026-01-02|key 1|1|\nb|RUNNING|2026-01-03|key 2||"
    });
    wait_until("the alert", || list_alerts(&store).iter().any(|alert| alert.starts_with("b ")));
    store.run_cli(&["run", "b", "--sql", "select 1"]).assert_exit_code(75);
    store.run_cli(&["stop", "b"]).assert_exit_code(0);
    drop(gate);
    runner.wait().assert_exit_code(1).assert_stderr_contains("stopped on request");
    assert_eq!(store.list_statuses("b"), ["CANCELED"]);
}

#[test]
fn a_nested_run_ends_with_its_runner_and_respects_disable() {
    let store = create_store();
    let mut gate = Session::open(&store);
    gate.run_query("select pg_advisory_lock(1)");
    store
        .run_cli(&["run", "runner", "--timeout", "2", "--sql", "call step('a', 1, 'wait')"])
        .assert_exit_code(124);
    assert_eq!(store.list_statuses("a"), ["TIMEOUT"]);
    store.run_cli(&["disable", "a"]).assert_exit_code(0);
    store
        .run_cli(&["run", "runner", "--sql", "call step('a', 2)"])
        .assert_exit_code(1)
        .assert_stderr_contains("a is disabled");
    let unknown = "select batchwarden.finish_success(999)";
    store
        .run_cli(&["run", "runner", "--sql", unknown])
        .assert_exit_code(1)
        .assert_stderr_contains("there is no run 999");
    assert_eq!(store.sql("select count(*) from ledger"), "0");
}

#[test]
fn a_canceled_nested_run_alerts_unless_a_person_stopped_its_runner() {
    let store = create_store();
    let mut gate = Session::open(&store);
    gate.run_query("select pg_advisory_lock(1)");
    let start = |name: &str| {
        let runner =
            store.spawn(&["run", "runner", "--sql", &format!("call step('{name}', 1, 'wait')")]);
        wait_until("the nested run", || {
            store.sql(NESTED_RUNS).contains(&format!("{name}|RUNNING"))
        });
        runner
    };
    let stopped = start("a");
    store.run_cli(&["stop", "runner"]).assert_exit_code(0);
    stopped.wait();
    let terminated = start("b");
    terminated.signal(rustix::process::Signal::TERM);
    terminated.wait().assert_exit_code(143);
    assert_eq!([store.list_statuses("a"), store.list_statuses("b")], [["CANCELED"]; 2]);
    assert_eq!(list_alerts(&store), ["b failed warn", "runner failed warn"]);
}
