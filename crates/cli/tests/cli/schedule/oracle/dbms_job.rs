//! DBMS_JOB, and date expressions in `repeat_interval`.
//!
//! The first three tests cover the scenarios of pg_dbms_job's test suite.

use batchwarden_testkit::{Scratch, wait_until};
use rustix::process::Signal;

use super::{Site, assert_role_refused, create_job_owner};
use crate::schedule::Daemon;
use crate::support::Shell;

const INSERT_ENTRY: &str = "insert into ledger values ('ran');";

fn format_job_name(job: &str) -> String {
    format!("DBMS_JOB$_{job}")
}

/// Returns the job's number. `timing` are the arguments `next_date` and `interval`.
#[track_caller]
fn submit_job(site: &Site, what: &str, timing: &str) -> String {
    site.sql(&format!("call dbms_job.submit(null, $what${what}$what$, {timing})"))
}

fn query_user_job(site: &Site, job: &str, columns: &str) -> String {
    site.sql(&format!("select {columns} from dbms_job.user_jobs where job = {job}"))
}

#[track_caller]
fn wait_for_user_job(site: &Site, job: &str, columns: &str, expected: &str) {
    wait_until(&format!("{columns} of job {job} to be {expected:?}"), || {
        query_user_job(site, job, columns) == expected
    });
}

/// Submits a job that runs until `release_job`, and waits for its start.
fn start_blocking_job(site: &Site) -> String {
    site.sql("delete from ledger");
    let what = "while not exists (select from ledger) loop perform pg_sleep(0.05); end loop;";
    let job = submit_job(site, what, "now()");
    wait_for_user_job(site, &job, "this_date is not null", "t");
    job
}

fn release_job(site: &Site) {
    site.sql(INSERT_ENTRY);
}

#[test]
fn a_running_job_survives_a_reload_and_a_graceful_stop_but_not_a_second_signal() {
    let site = Site::new();
    let serve = site.serve(&site.app);
    let job = start_blocking_job(&site);
    serve.signal(Signal::HUP);
    serve.signal(Signal::TERM);
    serve.wait_for_log("no more jobs will start");
    assert_eq!(query_user_job(&site, &job, "this_date is not null"), "t");
    release_job(&site);
    serve.wait().assert_exit_code(0);
    assert_eq!(site.query_log(&format_job_name(&job), "status"), "SUCCEEDED");
    assert_eq!(query_user_job(&site, &job, "job"), "");

    let serve = site.serve(&site.app);
    let job = start_blocking_job(&site);
    serve.signal(Signal::TERM);
    serve.wait_for_log("no more jobs will start");
    serve.stop();
    assert_eq!(site.query_log(&format_job_name(&job), "status"), "STOPPED");
}

#[test]
fn jobs_start_at_next_date_and_repeat_unless_they_are_broken() {
    let site = Site::new();
    let _serves = [site.serve(&site.app), site.serve(&site.app)];
    let failing = submit_job(&site, "BEGIN INSERT INTO missing VALUES (1); END;", "localtimestamp");
    let earliest_start = site.sql("select date_trunc('second', now()) + interval '3 seconds'");
    let delayed = submit_job(&site, "null;", &format!("'{earliest_start}', null"));
    let repeating =
        submit_job(&site, INSERT_ENTRY, "now(), $$localtimestamp + '2 seconds'::interval$$");
    let count_entries = || site.read_ledger().lines().count();

    site.wait_for_log(&format_job_name(&failing), "FAILED");
    site.wait_for_log(&format_job_name(&delayed), "SUCCEEDED");
    let is_on_time = format!("actual_start_date >= '{earliest_start}'");
    assert_eq!(site.query_log(&format_job_name(&delayed), &is_on_time), "t");

    wait_until("two runs", || count_entries() >= 2);
    site.sql(&format!("call dbms_job.broken({repeating}, true)"));
    let repeating_name = format_job_name(&repeating);
    let slot_phase = "extract(epoch from req_start_date) % 2";
    let phases = site.query_log(&repeating_name, slot_phase);
    assert!(phases.lines().all(|phase| phases.starts_with(phase)), "{phases}");
    // A job that is due later shows that the broken job's next slot has passed.
    let later = submit_job(&site, "null;", "now() + interval '3 seconds'");
    let broken_at = site.sql("select now()");
    site.wait_for_log(&format_job_name(&later), "SUCCEEDED");
    let is_late = format!("req_start_date > '{broken_at}'");
    assert!(!site.query_log(&repeating_name, &is_late).contains('t'));
    assert_eq!(query_user_job(&site, &repeating, "broken, next_date::date"), "Y|4000-01-01");

    let entry_count = count_entries();
    site.sql(&format!("call dbms_job.broken({repeating}, false)"));
    wait_until("two more runs", || count_entries() >= entry_count + 2);
    assert_eq!(query_user_job(&site, &repeating, "broken, failures, last_date is null"), "N|0|f");
}

#[test]
fn the_procedures_change_run_and_remove_a_job() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    let daily = "now() + interval '1 day', $$current_timestamp + '1 day'::interval$$";
    let removed = submit_job(&site, "vacuum analyze;", daily);
    site.sql(&format!("call dbms_job.remove({removed})"));
    assert_eq!(site.sql("select count(*) from dbms_job.user_jobs"), "0");

    let job = submit_job(&site, "vacuum analyze;", daily);
    let call = |name: &str, arguments: &str| format!("call dbms_job.{name}({job}, {arguments})");
    let assert_attributes = |expected: &str| {
        wait_for_user_job(&site, &job, r#"what, next_date::date, "interval""#, expected);
    };
    site.assert_refused(&call("next_date", "null"), "next_date must not be null");
    site.assert_refused(&call("what", "null"), "what must not be null");
    let monthly = "date_trunc('day', current_timestamp) + '1 month'::interval";
    site.sql(&call("next_date", "date '2200-01-01'"));
    site.sql(&call("interval", &format!("$${monthly}$$")));
    site.sql(&call("what", "'begin perform version(); end;'"));
    site.sql(&call("change", "null, null, null"));
    assert_attributes(&format!("begin perform version(); end;|2200-01-01|{monthly}"));
    site.sql(&call("change", "'null;', '2201-02-03', 'sysdate + 7'"));
    assert_attributes("null;|2201-02-03|sysdate + 7");

    site.sql(&call("what", &format!("$${INSERT_ENTRY}$$")));
    site.sql(&call("broken", "true"));
    site.sql(&call("run", "false"));
    assert_eq!(site.read_ledger(), "ran");
    let days_until_next = "broken, round(extract(epoch from next_date - last_date) / 86400)";
    wait_for_user_job(&site, &job, days_until_next, "N|7");
    site.sql(&call("interval", "null"));
    site.sql(&call("run", "force => true"));
    assert_eq!(site.read_ledger(), "ran\nran");
    assert_eq!(site.query_log(&format_job_name(&job), "status"), "SUCCEEDED\nSUCCEEDED");
    assert_eq!(query_user_job(&site, &job, "job"), "");
}

#[test]
fn a_failed_job_is_retried_with_backoff_until_its_sixteenth_failure() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    let [once, daily, frequent] = ["null", "'sysdate + 1'", "'sysdate + 50/86400'"]
        .map(|interval| submit_job(&site, "raise 'no input';", &format!("now(), {interval}")));
    let wait_for_retry = |job: &str, expected: &str| {
        let columns = format!(
            "broken, failures, floor(extract(epoch from next_date - (select max(req_start_date)
             from ds.user_scheduler_job_run_details where job_name = '{}')) / 60)",
            format_job_name(job)
        );
        wait_for_user_job(&site, job, &columns, expected);
    };
    wait_for_retry(&once, "N|1|1");
    wait_for_retry(&daily, "N|1|1");
    wait_for_retry(&frequent, "N|1|0");

    for (job, failure_count) in [(&once, 15), (&daily, 3)] {
        site.sql(&format!(
            "update ds.object set failures_in_a_row = {failure_count} where name = '{}';
             call dbms_job.next_date({job}, now())",
            format_job_name(job)
        ));
    }
    wait_for_retry(&daily, "N|4|8");
    wait_for_user_job(&site, &once, "broken, failures", "Y|16");
    assert_eq!(site.query_job(&format_job_name(&once), "state"), "BROKEN");
    site.store.run_cli(&["check"]).assert_stdout_contains("no input");
}

#[test]
fn a_date_expression_uses_the_jobs_zone_and_breaks_the_job_if_it_does_not_advance() {
    let site = Site::new();
    site.sql(
        "set timezone = 'Asia/Tokyo';
         call ds.create_job('nightly', 'PLSQL_BLOCK', 'null;', start_date => '2020-01-01',
             repeat_interval => 'trunc(sysdate) + 1 + 2/24', enabled => true)",
    );
    let stalled = submit_job(&site, INSERT_ENTRY, "now(), 'trunc(sysdate) + 23/24'");
    let injected = submit_job(&site, INSERT_ENTRY, "now(), 'now(); drop table ledger'");
    let _serve = site.serve(&site.app);
    wait_until("the next date", || {
        site.query_job("NIGHTLY", "(next_run_date at time zone 'Asia/Tokyo')::time") == "02:00:00"
    });
    site.wait_for_state(&format_job_name(&stalled), "BROKEN");
    site.wait_for_state(&format_job_name(&injected), "BROKEN");
    assert_eq!(site.read_ledger(), "");
    site.store.run_cli(&["check"]).assert_stdout_contains("does not advance");

    site.sql(&format!(
        "call dbms_job.interval({stalled}, 'sysdate + 1'); call dbms_job.broken({stalled}, false)"
    ));
    site.wait_for_log(&format_job_name(&stalled), "FAILED\nSUCCEEDED");
    assert!(!site.store.run_cli(&["check"]).stdout.contains("does not advance"));
}

#[test]
fn job_numbers_are_unique_and_only_the_owner_uses_a_job() {
    let site = Site::new();
    site.sql("call dbms_job.isubmit(job => 2, what => 'null;', next_date => '4000-01-01')");
    for number_type in ["integer", "bigint", "numeric", "double precision"] {
        site.sql(&format!(
            r#"do $$ declare n {number_type}; begin
                   call dbms_job.submit(job => n, what => 'null;', next_date => localtimestamp,
                                        "interval" => 'sysdate + 1', no_parse => false, instance => 0);
                   call dbms_job.broken(n, true);
               end $$"#
        ));
    }
    site.sql("begin; call dbms_job.submit(null, 'null;'); rollback");
    let list_jobs = "select string_agg(job || broken, ' ' order by job) from dbms_job";
    assert_eq!(site.sql(&format!("{list_jobs}.user_jobs")), "1Y 2N 3Y 4Y 5Y");
    assert_eq!(query_user_job(&site, "2", r#"next_date::date, "interval""#), "4000-01-01|null");
    assert_eq!(site.database().admin_sql(&format!("{list_jobs}.dba_jobs")), "1Y 2N 3Y 4Y 5Y");
    site.assert_refused("call dbms_job.isubmit(2, 'null;', now())", "already exists");
    site.assert_refused(
        "begin; call dbms_job.run(1); call dbms_job.interval(1, null)",
        "has not computed the next_date of job 1",
    );
    site.assert_refused("call dbms_job.remove(1.5)", "job must be an integer");
    site.assert_refused("call dbms_job.interval(2, 'FREQ=DAILY')", "a date expression such as");

    let other = create_job_owner(&site.store, "other");
    assert_eq!(other.sql(&format!("{list_jobs}.all_jobs")), "");
    for call in ["remove(2)", "run(2)", "what(2, 'null;')", "broken(2, true)"] {
        assert_role_refused(&other, &format!("call dbms_job.{call}"), "has no job DBMS_JOB$_2");
    }
    assert_role_refused(&other, "call dbms_job.isubmit(2, 'null;', now())", "another role");

    site.sql(
        "call dbms_job.run(2); call dbms_job.remove(3);
         update batchwarden.job set retired_at = now() - interval '31 days' where job_name = 'DBMS_JOB$_2';
         select count(nextval('dbms_job.batchwarden_job_number')) from generate_series(7, 99);
         call dbms_job.submit(null, 'null;')",
    );
    let retained = "select job_name from batchwarden.job where retired_at is not null
                    union all select job_name from batchwarden.run";
    assert_eq!(site.sql(retained), "DBMS_JOB$_3");
}

#[test]
fn another_products_schema_dbms_job_is_left_unchanged() {
    let store = Scratch::postgres();
    let count_routines =
        "select count(*) from pg_proc where pronamespace = 'dbms_job'::regnamespace";
    store.sql("create schema dbms_job");
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    assert_eq!(store.sql(count_routines), "0");
    store.sql("drop schema dbms_job");
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    assert_ne!(store.sql(count_routines), "0");
}
