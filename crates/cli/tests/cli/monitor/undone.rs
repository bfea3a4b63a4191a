//! Work that was due and did not fail, but was not done either.

use batchwarden_testkit::{Scratch, on_both_stores, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::delivery::start_serve;
use super::{format_seconds_ago, list_alerts, run_with_results};
use crate::support::{Process, Shell};

on_both_stores!(
    a_hung_job_alerts_and_names_its_run,
    busy_calls_alert_after_the_grace_and_an_overrun_that_ends_does_not,
    a_held_lock_alerts_and_names_its_holder,
    a_busy_call_has_the_time_of_the_call_and_not_of_its_record,
    a_call_that_waits_forever_alerts_until_it_starts,
    a_wait_for_the_lock_that_term_ends_alerts,
    a_request_behind_a_hung_run_alerts,
    a_run_canceled_by_term_alerts_and_a_stopped_one_does_not,
    a_skipped_slot_does_not_change_the_state_of_a_job,
    a_child_whose_parents_cannot_start_it_alerts,
    a_skipped_child_alerts_unless_a_person_stopped_its_parent,
    a_job_and_a_queue_of_one_name_are_acknowledged_apart,
    a_statement_that_changes_no_row_has_few_rows,
);

const BLOCKING_SCRIPT: &str = "touch started; until [ -e go ]; do sleep 0.05; done";

/// Starts `arguments` with a command that blocks until the file `go` exists.
fn start_blocking(store: &Scratch, arguments: &[&str]) -> Process {
    let process = store.spawn(&[arguments, &["--", "sh", "-c", BLOCKING_SCRIPT]].concat());
    store.wait_for_file("started");
    std::fs::remove_file(store.path("started")).unwrap();
    process
}

fn serve_jobs(store: &Scratch, jobs: &str) -> Process {
    store.write("jobs.toml", jobs);
    let server = start_serve(store);
    wait_until("the jobs to be served", || server.stderr().contains("serving on"));
    server
}

/// Waits until `job` has a `not_started` alert, and returns its message.
fn wait_for_not_started(store: &Scratch, job: &str) -> String {
    wait_for("the alert", || {
        let alert = store.run_cli(&["check", job, "--json"]).parse_json()[0].clone();
        (alert["kind"] == "not_started").then(|| alert["message"].as_str().unwrap().to_owned())
    })
}

fn a_hung_job_alerts_and_names_its_run(store: Scratch) {
    let _server = serve_jobs(
        &store,
        &format!("[job.sync]\nschedule = 'every 1s'\ngrace = '1h'\ncommand = '{BLOCKING_SCRIPT}'"),
    );
    wait_until("a skipped slot", || store.list_statuses("sync").contains(&"SKIPPED".into()));
    store.run_cli(&["check"]).assert_exit_code(0);
    store.sql("update batchwarden.job set grace_sec = 1");
    let run_id = store.sql("select run_id from batchwarden.run where status = 'RUNNING'");
    wait_until("the skipped slots to alert", || {
        wait_for_not_started(&store, "sync").contains("was skipped")
    });
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains(&format!("run {run_id} (pid"));
    assert_eq!(store.run_json(&["status"])[0]["alert"], "not_started");
    store.write("go", "");
    wait_until("the alert to clear", || list_alerts(&store).is_empty());
}

fn busy_calls_alert_after_the_grace_and_an_overrun_that_ends_does_not(store: Scratch) {
    let backdate_calls = || {
        store.sql(&format!(
            "update batchwarden.busy_call set first_call_at = {}",
            format_seconds_ago(&store, "301")
        ))
    };
    let holder = start_blocking(&store, &["run", "sync"]);
    store.run_cli(&["run", "sync", "--", "true"]).assert_exit_code(75);
    store.run_cli(&["check"]).assert_exit_code(0);
    backdate_calls();
    store.sql(&format!(
        "update batchwarden.run set started_at = {}",
        format_seconds_ago(&store, "400")
    ));
    store.run_cli(&["run", "sync", "--", "true"]).assert_exit_code(75);
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("sync: not started")
        .assert_stdout_contains(&format!("run 1 (pid {}", holder.pid()));
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    store.run_cli(&["check"]).assert_exit_code(0);

    // The next overrun has the whole grace again.
    std::fs::remove_file(store.path("go")).unwrap();
    let _holder = start_blocking(&store, &["run", "sync"]);
    store.run_cli(&["run", "sync", "--", "true"]).assert_exit_code(75);
    store.run_cli(&["check"]).assert_exit_code(0);
}

fn a_held_lock_alerts_and_names_its_holder(store: Scratch) {
    let holder = start_blocking(&store, &["lock", "sync"]);
    store.run_cli(&["run", "sync", "--grace", "1ms", "--", "true"]).assert_exit_code(75);
    assert!(wait_for_not_started(&store, "sync").contains(&format!("pid {} on", holder.pid())));
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    assert_eq!(list_alerts(&store), ["sync not_started warn"]);
    run_with_results(&store, &["sync"], "S");
    store.run_cli(&["check"]).assert_exit_code(0);
}

fn a_call_that_waits_forever_alerts_until_it_starts(store: Scratch) {
    let holder = start_blocking(&store, &["run", "sync", "--grace", "1ms"]);
    let waiter = store.spawn(&["run", "sync", "--wait", "forever", "--", "true"]);
    assert!(wait_for_not_started(&store, "sync").contains("the job's lock was busy"));
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    waiter.wait().assert_exit_code(0);
    store.run_cli(&["check"]).assert_exit_code(0);
}

fn a_wait_for_the_lock_that_term_ends_alerts(store: Scratch) {
    let holder = start_blocking(&store, &["lock", "sync"]);
    let waiter = store.spawn(&["run", "sync", "--grace", "1ms", "--wait", "1h", "--", "true"]);
    wait_until("the wait", || store.run_json(&["locks"]).as_array().unwrap().len() == 2);
    waiter.signal(Signal::TERM);
    waiter.wait().assert_exit_code(143);
    store.write("go", "");
    holder.wait().assert_exit_code(0);
    assert_eq!(list_alerts(&store), ["sync not_started warn"]);
}

fn a_busy_call_has_the_time_of_the_call_and_not_of_its_record(store: Scratch) {
    let _holder = start_blocking(&store, &["lock", "sync"]);
    store
        .run_cli(&["run", "sync", "--wait", "2s", "--grace", "1500ms", "--", "true"])
        .assert_exit_code(75);
    assert_eq!(list_alerts(&store), ["sync not_started warn"]);
}

fn a_request_behind_a_hung_run_alerts(store: Scratch) {
    let _server =
        serve_jobs(&store, &format!("[job.load]\ngrace = '1s'\ncommand = '{BLOCKING_SCRIPT}'"));
    store.run_cli(&["trigger", "load", "--date", "2020-01-01"]).assert_exit_code(0);
    store.wait_for_file("started");
    store.run_cli(&["check"]).assert_exit_code(0);
    store.run_cli(&["trigger", "load", "--date", "2020-01-02"]).assert_exit_code(0);
    assert!(wait_for_not_started(&store, "load").contains("run 1 (pid"));
    store.write("go", "");
    wait_until("the alert to clear", || list_alerts(&store).is_empty());
}

fn a_run_canceled_by_term_alerts_and_a_stopped_one_does_not(store: Scratch) {
    let terminated = start_blocking(&store, &["run", "terminated", "--schedule", "0 2 1 1 *"]);
    terminated.signal(Signal::TERM);
    terminated.wait().assert_exit_code(143);
    let stopped = start_blocking(&store, &["run", "stopped", "--schedule", "0 2 1 1 *"]);
    store.run_cli(&["stop", "stopped"]).assert_exit_code(0);
    stopped.wait().assert_exit_code(143);
    assert_eq!(list_alerts(&store), ["terminated failed warn"]);
    store.run_cli(&["check"]).assert_stdout_contains("run 1 was canceled");
    run_with_results(&store, &["terminated"], "S");
    store.run_cli(&["check"]).assert_exit_code(0);
}

fn a_skipped_slot_does_not_change_the_state_of_a_job(store: Scratch) {
    for (job, letter) in [("bad", "F"), ("good", "S")] {
        run_with_results(&store, &[job], letter);
        store.run_cli(&["disable", job]).assert_exit_code(0);
        store
            .run_cli(&["run", job, "--schedule", "0 2 1 1 *", "--grace", "0s", "--", "true"])
            .assert_exit_code(75);
        assert_eq!(store.list_statuses(job)[1], "SKIPPED");
        store.run_cli(&["enable", job]).assert_exit_code(0);
    }
    let jobs = store.run_json(&["status"]);
    assert_eq!(json!([jobs[1]["status"], jobs[0]["status"]]), json!(["FAILED", "SUCCESS"]));
    assert_eq!(list_alerts(&store), ["bad failed warn"]);
}

fn a_child_whose_parents_cannot_start_it_alerts(store: Scratch) {
    let _server = serve_jobs(
        &store,
        "external = ['misspelt', 'early', 'late']
         [job.orphan]\nafter = 'misspelt'\ngrace = '1ms'\ncommand = 'true'
         [job.repeated]\nafter = ['early', 'late']\ngrace = '1ms'\ncommand = 'true'
         [job.today]\ncommand = 'true'
         [job.yesterday]\ndate_offset = '-1 year'\ncommand = 'true'
         [job.offset]\nafter = ['today', 'yesterday']\ngrace = '1ms'\ncommand = 'true'",
    );
    assert!(wait_for_not_started(&store, "orphan").contains("its parent misspelt has never run"));
    store.run_cli(&["check", "offset"]).assert_exit_code(0);
    for job in ["today", "yesterday"] {
        store.run_cli(&["trigger", job, "--wait"]);
    }
    assert!(wait_for_not_started(&store, "offset").contains("no date in common"));
    run_with_results(&store, &["early", "--date", "2020-01-01"], "SS");
    run_with_results(&store, &["late", "--date", "2020-02-01"], "SS");
    assert!(wait_for_not_started(&store, "repeated").contains("no date in common"));
}

fn a_skipped_child_alerts_unless_a_person_stopped_its_parent(store: Scratch) {
    let _server = serve_jobs(
        &store,
        "external = ['load']
         [job.report]\nafter = 'load'\ncommand = 'true'\ngrace = '1ms'\nevery_date = true
         [job.mail]\nafter = 'report'\ncommand = 'true'\ngrace = '1ms'",
    );
    let parent = start_blocking(&store, &["run", "load", "--date", "2020-01-01"]);
    store.run_cli(&["stop", "load"]).assert_exit_code(0);
    parent.wait().assert_exit_code(143);
    wait_until("the skips", || store.list_statuses("mail") == ["SKIPPED"]);
    store.run_cli(&["check"]).assert_exit_code(0);

    run_with_results(&store, &["load", "--date", "2020-01-02"], "F");
    assert!(wait_for_not_started(&store, "mail").contains("its parent report did not succeed"));
    run_with_results(&store, &["load", "--date", "2020-01-03"], "S");
    wait_until("the next date", || store.list_statuses("mail").contains(&"SUCCESS".into()));
    assert_eq!(list_alerts(&store), ["report not_started warn"]);
    store.run_cli(&["check"]).assert_stdout_contains("the date 2020-01-02 is not done");
    let parent_run_id = store
        .sql("select run_id from batchwarden.run where job_name = 'load' and status = 'FAILED'");
    store
        .run_cli(&["check"])
        .assert_stdout_contains(&format!("next: batchwarden show {parent_run_id}"));
}

fn a_job_and_a_queue_of_one_name_are_acknowledged_apart(store: Scratch) {
    run_with_results(&store, &["mail", "--alert-level", "critical"], "F");
    store.run_cli(&["enqueue", "mail", "{}", "--max-attempts", "1"]).assert_exit_code(0);
    store.run_cli(&["work", "mail", "--until-empty", "--", "false"]);
    store
        .run_cli(&["acknowledge", "mail"])
        .assert_exit_code(2)
        .assert_stderr_contains("--job or --queue");
    store.run_cli(&["acknowledge", "mail", "--queue", "--note", "on it"]).assert_exit_code(0);
    let listed = store.run_cli(&["check", "--json"]).parse_json();
    assert_eq!(
        json!([listed[0]["acknowledged_note"], listed[1]["acknowledged_note"]]),
        json!([null, "on it"])
    );
    run_with_results(&store, &["mail"], "S");
    store.run_cli(&["check", "mail"]).assert_exit_code(0);
}

fn a_statement_that_changes_no_row_has_few_rows(store: Scratch) {
    store.run_cli(&["run", "setup", "--sql", "create table item (n integer)"]).assert_exit_code(0);
    assert_eq!(store.run_json(&["show", "setup"])["rows_processed"], json!(null));
    store
        .sql(&format!("insert into item {} select n from numbers", super::build_numbers_sql(1000)));
    let run_update = || {
        store
            .run_cli(&["run", "touch", "--sql", "-- nightly\nupdate item set n = n"])
            .assert_exit_code(0)
    };
    for _ in 0..5 {
        run_update();
    }
    assert_eq!(store.run_json(&["show", "touch"])["rows_processed"], 1000);
    store.sql("delete from item");
    run_update();
    assert!(list_alerts(&store).contains(&"touch few_rows info".to_owned()));
    store.run_cli(&["check"]).assert_stdout_contains("processed 0 rows, but the median is 1,000");
}
