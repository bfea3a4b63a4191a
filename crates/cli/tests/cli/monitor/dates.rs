//! A success clears only the work that it did or supersedes.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use serde_json::{Value, json};

use super::delivery::start_serve;
use super::{build_numbers_sql, format_seconds_ago, list_alerts, run_with_results};
use crate::support::Shell;

on_both_stores!(
    a_rerun_of_the_oldest_date_leaves_the_later_ones_open,
    a_later_date_clears_a_failure_only_if_the_job_is_not_partitioned,
    a_backfill_longer_than_the_window_does_not_clear_a_later_date,
    pruning_neither_clears_an_open_date_nor_reopens_a_done_one,
    pruning_keeps_the_failures_that_reach_alert_after,
    each_date_of_a_gap_stays_open_until_it_succeeds,
    a_job_is_resolved_at_once_by_its_name,
    a_rerun_of_a_done_key_needs_force,
    a_check_closes_a_long_history_of_superseded_failures,
);

const DAY_SECONDS: u32 = 86_400;

fn run_date(store: &Scratch, job: &[&str], date: &str, letters: &str) {
    run_with_results(store, &[job, &["--date", date]].concat(), letters);
}

/// Returns the `dates` of the first alert of `job`, or null if it has none.
fn get_open_dates(store: &Scratch, job: &str) -> Value {
    store.run_cli(&["check", job, "--json"]).parse_json()[0]["dates"].clone()
}

fn a_rerun_of_the_oldest_date_leaves_the_later_ones_open(store: Scratch) {
    store.write("jobs.toml", "[job.load]\ncommand = 'test -e fixed'\nargs = ['{date}']");
    let _server = start_serve(&store);
    wait_until("the job", || store.run_cli(&["check", "load"]).code == Some(0));
    store
        .run_cli(&["backfill", "load", "--from", "2020-01-01", "--to", "2020-01-03", "--wait"])
        .assert_exit_code(1);
    store.write("fixed", "");
    store.run_cli(&["rerun", "1", "--wait"]).assert_exit_code(0);
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("2 dates are not done: 2020-01-02, 2020-01-03");
    let status = &store.run_json(&["status"])[0];
    assert_eq!(
        (&status["status"], &status["open_dates"]),
        (&json!("FAILED"), &json!(["2020-01-02", "2020-01-03"]))
    );

    store.run_cli(&["rerun", "3", "--wait"]).assert_exit_code(0);
    assert_eq!(get_open_dates(&store, "load"), json!(["2020-01-02"]));
    store.run_cli(&["resolve", "2", "--note", "loaded by hand"]).assert_exit_code(0);
    store.run_cli(&["check"]).assert_exit_code(0);
    assert_eq!(store.run_json(&["status"])[0]["status"], "SUCCESS");
}

fn a_later_date_clears_a_failure_only_if_the_job_is_not_partitioned(store: Scratch) {
    for job in [
        &["plain"][..],
        &["opted-out", "--key", "{date}", "--every-date=false"],
        &["flag", "--every-date"],
        &["key", "--key", "k-{date}"],
        &["offset", "--date-offset", "-1 day"],
    ] {
        run_date(&store, job, "2020-01-02", "F");
        run_date(&store, &job[..1], "2020-01-01", "S");
        store.run_cli(&["check", job[0]]).assert_exit_code(1);
        run_date(&store, job, "2020-01-03", "S");
    }
    let run_sql =
        |date, sql| store.run_cli(&["run", "sql", "--date", date, "--arg", "{date}", "--sql", sql]);
    run_sql("2020-01-02", "select cast($1 as text) from missing").assert_exit_code(1);
    run_sql("2020-01-03", "select cast($1 as text)").assert_exit_code(0);
    assert_eq!(
        list_alerts(&store),
        ["flag failed warn", "key failed warn", "offset failed warn", "sql failed warn"]
    );
}

fn a_backfill_longer_than_the_window_does_not_clear_a_later_date(store: Scratch) {
    run_date(&store, &["open"], "2020-02-01", "F");
    run_date(&store, &["done"], "2020-02-01", "FS");
    store.sql(&format!(
        "insert into batchwarden.run (job_name, correlation_id, status, target_date, started_at, ended_at)
         {0} select job_name, 'c', 'SUCCESS', '2020-01-01', {1}, {1} from numbers, batchwarden.job",
        build_numbers_sql(40),
        format_seconds_ago(&store, "0")
    ));
    assert_eq!(list_alerts(&store), ["open failed warn"]);
}

fn pruning_neither_clears_an_open_date_nor_reopens_a_done_one(store: Scratch) {
    let job = ["load", "--every-date"];
    for (date, letters) in [("2020-01-01", "F"), ("2020-01-02", "FS"), ("2020-01-03", "S")] {
        run_date(&store, &job, date, letters);
    }
    for (age_days, statuses) in
        [(40, &["FAILED", "FAILED", "SUCCESS"][..]), (200, &["FAILED", "SUCCESS"])]
    {
        let then = format_seconds_ago(&store, &(age_days * DAY_SECONDS).to_string());
        store.sql(&format!("update batchwarden.run set started_at = {then}, ended_at = {then}"));
        store.run_cli(&["prune"]).assert_exit_code(0);
        assert_eq!(store.list_statuses("load"), statuses);
        assert_eq!(get_open_dates(&store, "load"), json!(["2020-01-01"]));
    }
}

fn pruning_keeps_the_failures_that_reach_alert_after(store: Scratch) {
    run_with_results(&store, &["load", "--alert-after", "2"], "FFF");
    let expired_at = format_seconds_ago(&store, &(200 * DAY_SECONDS).to_string());
    store.sql(&format!(
        "update batchwarden.run set started_at = {expired_at}, ended_at = {expired_at}"
    ));
    store.run_cli(&["prune"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("load"), ["FAILED"; 2]);
    assert_eq!(list_alerts(&store), ["load failed_repeatedly warn"]);
}

fn each_date_of_a_gap_stays_open_until_it_succeeds(store: Scratch) {
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let first_date = today.checked_sub(jiff::Span::new().days(25)).unwrap();
    for job in [&["partitioned", "--every-date"][..], &["plain"]] {
        let call = [job, &["--schedule", "0 0 * * *"]].concat();
        run_with_results(&store, &call, "S");
        store.sql(&format!(
            "delete from batchwarden.run where job_name = '{0}';
             update batchwarden.job set next_run_at = '{first_date} 00:00:00.000000Z' where job_name = '{0}'",
            job[0]
        ));
        run_with_results(&store, &call, "S");
        assert_eq!(store.list_statuses(job[0]), ["MISSED", "SUCCESS"]);
    }
    assert_eq!(list_alerts(&store), ["partitioned not_started warn"]);
    let mut dates = get_open_dates(&store, "partitioned").as_array().unwrap().clone();
    assert_eq!(dates[0], json!(first_date));
    assert!(dates.len() >= 25, "{dates:?}");

    run_date(&store, &["partitioned"], dates.remove(3).as_str().unwrap(), "S");
    run_date(&store, &["partitioned"], &today.to_string(), "S");
    store.sql(&format!(
        "update batchwarden.run set ended_at = {}",
        format_seconds_ago(&store, &(200 * DAY_SECONDS).to_string())
    ));
    store.run_cli(&["prune"]).assert_exit_code(0);
    assert_eq!(get_open_dates(&store, "partitioned"), json!(dates));
}

fn a_job_is_resolved_at_once_by_its_name(store: Scratch) {
    for date in ["2020-01-01", "2020-01-02"] {
        run_date(&store, &["load", "--every-date"], date, "F");
    }
    store.run_cli(&["acknowledge", "load"]).assert_exit_code(0);
    run_date(&store, &["load"], "2020-01-03", "F");
    assert_eq!(store.run_cli(&["check", "--json"]).parse_json()[0]["acknowledged_at"], Value::Null);
    store
        .run_cli(&["resolve", "load", "--note", "not needed"])
        .assert_exit_code(0)
        .assert_stderr_contains("run 1 of")
        .assert_stderr_contains("run 3 of");
    store.run_cli(&["check"]).assert_exit_code(0);
    store
        .run_cli(&["resolve", "load", "--note", "again"])
        .assert_exit_code(2)
        .assert_stderr_contains("no open run");
}

fn a_rerun_of_a_done_key_needs_force(store: Scratch) {
    store.write("jobs.toml", "[job.bill]\ncommand = 'echo billed >> ledger'\nkey = 'january'");
    let _server = start_serve(&store);
    wait_until("the job", || store.run_cli(&["check", "bill"]).code == Some(0));
    store.run_cli(&["trigger", "bill", "--wait"]).assert_exit_code(0);
    store.run_cli(&["trigger", "bill", "--wait"]).assert_stderr_contains("the key was completed");
    for run_id in ["1", "2"] {
        store.run_cli(&["rerun", run_id]).assert_exit_code(2).assert_stderr_contains("--force");
    }
    store.run_cli(&["check"]).assert_exit_code(0);
    assert_eq!(store.read("ledger"), "billed\n");
    store.run_cli(&["rerun", "2", "--force", "--wait"]).assert_exit_code(0);
    assert_eq!(store.read("ledger"), "billed\nbilled\n");
}

fn a_check_closes_a_long_history_of_superseded_failures(store: Scratch) {
    run_with_results(&store, &["old"], "S");
    store.sql(&format!(
        "insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         {0} select 'old', 'c', case n % 2 when 1 then 'FAILED' else 'SUCCESS' end, {1}, {1} from numbers",
        build_numbers_sql(1000),
        format_seconds_ago(&store, "0")
    ));
    wait_until("the runs to be closed", || {
        store.run_cli(&["check"]).assert_exit_code(0);
        store.sql("select count(*) from batchwarden.run where status = 'FAILED' and not closed")
            == "0"
    });
}

#[test]
fn sql_callers_alone_prune_a_done_date_and_keep_an_open_one() {
    let store = Scratch::postgres();
    let script = "\\set ON_ERROR_STOP on
        select batchwarden.define_job('load', every_date => true, keep => '0s', keep_failed => '0s');
        select batchwarden.start_run('load', p_target_date => '2020-01-01') as id \\gset
        select batchwarden.finish_failed(:id);
        select batchwarden.start_run('load', p_target_date => '2020-01-02') as id \\gset
        select batchwarden.finish_failed(:id);
        select batchwarden.start_run('load', p_target_date => '2020-01-02') as id \\gset
        select batchwarden.finish_success(:id);
        select batchwarden.start_run('load', p_target_date => '2020-01-03') as id \\gset
        select batchwarden.finish_success(:id);";
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(script);
    assert_eq!(
        store.sql("select target_date from batchwarden.run where status = 'FAILED'"),
        "2020-01-01"
    );
    assert_eq!(get_open_dates(&store, "load"), json!(["2020-01-01"]));
}

#[test]
fn sql_callers_alone_keep_the_failures_that_reach_alert_after() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let definition =
        "select batchwarden.define_job('load', alert_after => 2, keep_failed => '0s');\n";
    let start = "select batchwarden.start_run('load') as id \\gset\n";
    let failure = format!("{start}select batchwarden.finish_failed(:id);\n");
    store.sql(&format!("{definition}{}{start}", failure.repeat(3)));
    assert_eq!(store.sql("select count(*) from batchwarden.run where status = 'FAILED'"), "2");
}
