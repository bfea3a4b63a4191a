//! `pkg_job_monitor`, `set_session_longops`, and the logging calls with ora2pg's types.

use batchwarden_testkit::{Scratch, wait_until};

use super::{create_oracle_store, extract_examples};
use crate::monitor::list_alerts;
use crate::monitor::logging::{BEATS, DONE_KEYS, Session};
use crate::monitor::loopback::create_loopback_store;
use crate::support::Shell;

const PAGE: &str = include_str!("../../../../../../docs/oracle-monitoring.md");

/// Records one run of the job `load` for each key, in one transaction.
const LOOP_PROCEDURE: &str = "
    create table loaded (key text);
    create procedure load_all(p_keys text[], p_fails boolean default false) language plpgsql as $$
    declare
        v_key text;
        v_run_id numeric;
        v_rindex bigint := dbms_application_info.set_session_longops_nohint();
        v_slno integer;
    begin
        foreach v_key in array p_keys loop
            v_run_id := pkg_job_monitor.start_run('load', p_target_key => v_key);
            insert into loaded values (v_key);
            call dbms_application_info.set_session_longops(v_rindex, v_slno, v_key, sofar => 1, totalwork => 4);
            call pkg_job_monitor.finish_success(v_run_id);
        end loop;
        if p_fails then raise 'no rates'; end if;
    end $$";

#[test]
fn a_scheduled_monthly_procedure_records_its_month_alerts_and_survives_a_rollback() {
    let store = create_oracle_store();
    let [definition, sla_query, join_query, _] = extract_examples(PAGE, "sql")[..] else {
        panic!("expected four SQL examples");
    };
    store.sql(definition);
    let settings = "select enabled_flag, expected_minutes, sla_minutes, alert_level
        from pkg_job_monitor.job_master where job_name = 'MONTHLY_AGG'";
    assert_eq!(store.sql(settings), "Y|20|45|CRITICAL");
    store.sql(
        "insert into sale select now() - interval '1 month', shop, 5 from unnest('{a, a, b}'::text[]) as shop;
         select batchwarden.define_job('MONTHLY_AGG', sla => '1ms', alert_level => 'critical')",
    );
    let month = store.sql("select to_char(now() - interval '1 month', 'YYYY-MM')");

    let mut blocker = Session::open(&store);
    blocker.run_query("begin; lock table sale");
    let _serve = store.spawn(&["serve"]);
    store.sql(
        "begin;
         call dbms_scheduler.set_attribute('JOB_MONTHLY_AGG', 'repeat_interval', 'FREQ=MONTHLY'::text);
         call dbms_scheduler.set_attribute('JOB_MONTHLY_AGG', 'start_date', now() + interval '2 seconds');
         commit",
    );
    wait_until("the SLA query to find the run", || {
        store.sql(sla_query) == format!("MONTHLY_AGG|{month}|CRITICAL")
    });
    assert!(list_alerts(&store).contains(&"MONTHLY_AGG past_sla critical".to_owned()));
    drop(blocker);
    let success = format!("JOB_MONTHLY_AGG|SUCCEEDED|MONTHLY_AGG|SUCCESS|{month}|2|");
    wait_until("the success", || store.sql(join_query) == success);

    store.sql(
        "alter table monthly_total add check (total < 0) not valid;
         call dbms_scheduler.run_job('JOB_MONTHLY_AGG', use_current_session => false)",
    );
    let failure = format!("JOB_MONTHLY_AGG|FAILED|MONTHLY_AGG|FAILED|{month}||23514");
    wait_until("the failure", || store.sql(join_query) == format!("{success}\n{failure}"));
    assert_eq!(store.sql("select sum(total) from monthly_total"), "15");
    let beats = "select string_agg(phase, ' ' order by heartbeat_id), min(to_char(target_date, 'YYYY-MM-DD'))
        from pkg_job_monitor.job_heartbeat join pkg_job_monitor.job_run using (run_id)";
    assert_eq!(store.sql(beats), format!("DELETE AGGREGATE DELETE AGGREGATE|{month}-01"));
}

#[test]
fn each_iteration_of_a_loop_in_one_transaction_is_a_run() {
    let (store, _cluster) = create_loopback_store();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.sql(LOOP_PROCEDURE);
    let mut session = Session::open(&store);
    assert_eq!(session.run_query("begin; call load_all('{a, b}')"), "");
    store.run_cli(&["lock", "load", "--", "true"]).assert_exit_code(75);
    session.run_query("commit");
    session.assert_fails("call load_all('{c, d}', true)", "no rates");
    let run = |job, sql| store.run_cli(&["run", job, "--sql", sql]);
    run("other", "call load_all('{e, f}')").assert_exit_code(0);
    run("load", "call load_all('{g, h}')").assert_exit_code(0);

    let runs = "select string_agg(concat_ws(' ', target_key, status, phase, rows_total), ', ' order by run_id)
        from batchwarden.run where job_name = 'load'";
    assert_eq!(
        store.sql(runs),
        "a SUCCESS a 4, b SUCCESS b 4, c FAILED c 4, d FAILED d 4, \
         e SUCCESS e 4, f SUCCESS f 4, g SUCCESS g 4, h SUCCESS h 4"
    );
    assert_eq!(store.sql(&format!("{DONE_KEYS} order by 1")), "a\nb\ne\nf\ng\nh");

    // The success of a later iteration does not hide the failure of the runner.
    run("load", "call load_all('{i, j}'); commit; select 1 / 0").assert_exit_code(1);
    assert_eq!(list_alerts(&store), ["load failed warn"]);
    let dated_runs = "select target_key, status, target_date is not null from batchwarden.run
        where target_key in ('i', 'j') order by run_id";
    assert_eq!(store.sql(dated_runs), "i|FAILED|t\nj|SUCCESS|f");

    // The scheduler counts one run, however many the action records under the job's name.
    store.sql(
        r#"call dbms_scheduler.create_job('"load2"', 'PLSQL_BLOCK', $$begin
               for v_day in 1..3 loop
                   call pkg_job_monitor.finish_success(pkg_job_monitor.start_run('load2', null, date '2020-01-01' + v_day));
               end loop;
           end$$, enabled => true, auto_drop => false)"#,
    );
    let _serve = store.spawn(&["serve"]);
    let state = "select state, run_count from dbms_scheduler.user_scheduler_jobs";
    wait_until("the scheduled job to end", || store.sql(state) == "SUCCEEDED|1");
    assert_eq!(store.list_statuses("load2"), ["SUCCESS"; 3]);
    let has_effects = "select batchwarden.can_have_external_effects('select interval ''1 day''')";
    assert_eq!(store.sql(has_effects), "f");
}

#[test]
fn the_calls_accept_the_types_of_converted_code() {
    let store = create_oracle_store();
    let mut session = Session::open(&store);
    let calls = "
        select batchwarden.start_run('a', p_target_date => timestamp '2027-01-31 23:00');
        select batchwarden.heartbeat(1::numeric, 'load', null, 5::numeric);
        select batchwarden.finish_success(1::numeric, 6::numeric);
        select batchwarden.start_run('a'::varchar, null, timestamptz '2027-02-01 12:00');
        select batchwarden.finish_failed(2::numeric, -20001, 'no rates');
        select pkg_job_monitor.start_run('a', null, date '2027-02-02');
        call pkg_job_monitor.heartbeat(3, 'sum', p_rows_done => 7::real);
        call pkg_job_monitor.finish_failed(3::numeric, -20002, 'no rates')";
    assert_eq!(session.run_query(calls).split_whitespace().collect::<Vec<_>>(), ["1", "2", "3"]);
    store.sql("select pkg_job_monitor.start_run('a')");
    let runs =
        "select status, detailed_status, to_char(target_date, 'MM-DD'), rows_processed, error_code
        from pkg_job_monitor.job_run order by run_id";
    let expected = "SUCCESS|SUCCESS|01-31|6|\nFAILED|FAILED|02-01||-20001\nFAILED|FAILED|02-02|7|-20002\nFAILED|LOST|||";
    wait_until("the last run to be lost", || store.sql(runs) == expected);

    let longops_example = extract_examples(PAGE, "sql")[3];
    store.sql(longops_example);
    store.run_cli(&["run", "b", "--sql", longops_example]).assert_exit_code(0);
    assert!(store.sql(BEATS).starts_with("load||5\nsum||7\nload|sale: "));
    assert!(store.sql(BEATS).ends_with("load|sale: 3 of 3 files|3"));

    let reader = store.database().unwrap().role("reader");
    let queries = ["job_master", "job_run", "job_heartbeat"]
        .map(|view| format!("select count(*) > 0 from pkg_job_monitor.{view}"));
    for query in &queries {
        assert!(reader.try_sql(query).unwrap_err().contains("permission denied"));
    }
    assert_eq!(reader.sql("select count(*) from dbms_lock.dbms_lock_allocated"), "0");
    store.run_cli(&["migrate", "--reader-role", reader.name()]).assert_exit_code(0);
    assert_eq!(reader.sql(&queries.join(";")), "t\nt\nt");
}

#[test]
fn an_existing_package_of_the_same_name_is_not_replaced() {
    let store = Scratch::postgres();
    store.sql(
        "create schema pkg_job_monitor; create table pkg_job_monitor.job_run as select 7 as run_id",
    );
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    assert_eq!(store.sql("select * from pkg_job_monitor.job_run"), "7");
    store.sql("drop schema pkg_job_monitor cascade");
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    assert_eq!(store.sql("select count(*) from pkg_job_monitor.job_run"), "0");
}
