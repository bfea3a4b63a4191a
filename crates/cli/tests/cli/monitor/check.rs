//! `check`, with no daemon.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{format_seconds_ago, list_alerts, run_with_results};
use crate::support::Shell;

on_both_stores!(
    the_exit_code_follows_the_most_severe_alert,
    a_failure_reports_its_progress,
    an_overrun_alerts_while_it_runs_and_silence_only_with_a_stall,
    a_long_job_that_never_starts_alerts_after_its_grace,
    a_killed_supervisor_is_an_alert,
    a_job_whose_scheduler_has_gone_is_an_alert,
    a_queue_alerts_when_it_backs_up_or_has_dead_tasks,
);

const WAIT_FOR_GO_FILE: &str = "while [ ! -e go ]; do sleep 0.05; done";

fn the_exit_code_follows_the_most_severe_alert(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store
        .run_cli(&["check"])
        .assert_exit_code(0)
        .assert_stdout_contains("OK: nothing needs attention");
    run_with_results(&store, &["minor", "--alert-level", "info"], "F");
    store.run_cli(&["check"]).assert_exit_code(0).assert_stdout_contains("OK: 1 info");
    run_with_results(&store, &["export", "--group", "night"], "F");
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("WARNING: 1 warn, 1 info (export, minor)");
    run_with_results(&store, &["billing", "--alert-level", "critical"], "F");
    store.run_cli(&["check"]).assert_exit_code(2).assert_stdout_contains("CRITICAL");
    store.run_cli(&["check", "--group", "night"]).assert_exit_code(1);
    store.run_cli(&["check", "minor"]).assert_exit_code(0);
    store
        .run_cli(&["check", "biling"])
        .assert_exit_code(3)
        .assert_stdout_contains("UNKNOWN")
        .assert_stderr_contains("did you mean");

    store.run_cli(&["mute", "billing", "--for", "1h"]).assert_exit_code(0);
    store.run_cli(&["acknowledge", "export", "--note", "on it"]).assert_exit_code(0);
    // A check of one job must not clear the acknowledgements of other jobs.
    store.run_cli(&["check", "minor"]).assert_exit_code(0).assert_stdout_contains("1 info");
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("1 muted")
        .assert_stdout_contains("on it");
    assert_eq!(list_alerts(&store), ["export failed warn", "minor failed info"]);
    store.run_cli(&["check", "--all"]).assert_exit_code(1).assert_stdout_contains("muted until");
    store.run_cli(&["unmute", "billing"]).assert_exit_code(0);
    store.run_cli(&["check"]).assert_exit_code(2);
    store.run_cli(&["retire", "billing"]).assert_exit_code(0);
    run_with_results(&store, &["export"], "S");
    store.run_cli(&["check"]).assert_exit_code(0);
}

#[test]
fn check_exits_unknown_when_it_cannot_evaluate() {
    let store = Scratch::sqlite();
    store
        .run_cli(&["check", "--db", "missing/state.db"])
        .assert_exit_code(3)
        .assert_stdout_contains("UNKNOWN");
    store
        .run_cli(&["check", "--notify", "missing.toml"])
        .assert_exit_code(3)
        .assert_stderr_contains("missing.toml");
    store.run_cli(&["check", "--no-such-flag"]).assert_exit_code(3);
    store.run_cli(&["check", "--help"]).assert_exit_code(0);
}

fn a_failure_reports_its_progress(store: Scratch) {
    let script =
        r#"batchwarden beat --phase "$(printf 'lo\033[2Jad|x')" --rows 1200 --total 5000; exit 3"#;
    store.run_cli(&["run", "export", "--", "sh", "-c", script]).assert_exit_code(3);
    store.run_cli(&["run", "stuck", "--timeout", "0.1", "--", "sleep", "60"]).assert_exit_code(124);
    assert_eq!(list_alerts(&store), ["export failed warn", "stuck timed_out warn"]);
    let displayed = store
        .run_cli(&["check"])
        .assert_stdout_contains("1,200 of 5,000 rows")
        .assert_stdout_contains("next: batchwarden show 1");
    assert!(
        displayed.stdout.contains(r"phase lo\u{1b}[2Jad")
            && !displayed.stdout.contains(['\x1b', '|'])
    );
}

fn an_overrun_alerts_while_it_runs_and_silence_only_with_a_stall(store: Scratch) {
    let start = |job: &[&str]| {
        store.spawn(&[&["run"], job, &["--", "sh", "-c", WAIT_FOR_GO_FILE]].concat())
    };
    let runs =
        [start(&["quiet"]), start(&["long", "--sla", "1h"]), start(&["silent", "--stall", "1h"])];
    wait_until("all three to run", || store.run_json(&["runs"]).as_array().unwrap().len() == 3);
    assert!(list_alerts(&store).is_empty());
    store.sql(&format!(
        "update batchwarden.run set started_at = {}",
        format_seconds_ago(&store, "7200")
    ));
    assert_eq!(list_alerts(&store), ["long past_sla warn", "silent stalled warn"]);
    store.write("go", "");
    runs.into_iter().for_each(|run| drop(run.wait().assert_exit_code(0)));
    assert!(list_alerts(&store).is_empty());
}

fn a_long_job_that_never_starts_alerts_after_its_grace(store: Scratch) {
    run_with_results(
        &store,
        &["nightly", "--schedule", "every 1h", "--expected", "6h", "--sla", "7h"],
        "S",
    );
    let due = |seconds| {
        store.sql(&format!(
            "update batchwarden.job set next_run_at = {}",
            format_seconds_ago(&store, seconds)
        ))
    };
    due("120");
    assert!(list_alerts(&store).is_empty());
    due("301");
    assert_eq!(list_alerts(&store), ["nightly not_started warn"]);
    store.run_cli(&["disable", "nightly"]).assert_exit_code(0);
    assert!(list_alerts(&store).is_empty());
}

fn a_killed_supervisor_is_an_alert(store: Scratch) {
    let run = store.spawn(&[
        "run",
        "export",
        "--",
        "sh",
        "-c",
        &format!("touch began; {WAIT_FOR_GO_FILE}"),
    ]);
    store.wait_for_file("began");
    run.signal(Signal::KILL);
    wait_until("the alert", || list_alerts(&store) == ["export lost warn"]);
    store.run_cli(&["check"]).assert_stdout_contains("look before running it again");
}

fn a_job_whose_scheduler_has_gone_is_an_alert(store: Scratch) {
    store.write("jobs.toml", "[job.export]\ncommand = 'true'\ngrace = '0s'");
    let server = super::delivery::start_serve(&store);
    wait_until("the job to be served", || server.stderr().contains("serving on"));
    assert!(list_alerts(&store).is_empty());
    server.signal(Signal::TERM);
    server.wait().assert_exit_code(0);
    assert_eq!(list_alerts(&store), ["export no_scheduler warn"]);
}

fn a_queue_alerts_when_it_backs_up_or_has_dead_tasks(store: Scratch) {
    store.run_cli(&["enqueue", "mail", "{}", "--max-attempts", "1"]).assert_exit_code(0);
    assert!(list_alerts(&store).is_empty());
    store.run_cli(&["work", "mail", "--until-empty", "--", "false"]);
    store.run_cli(&["enqueue", "idle", "{}"]).assert_exit_code(0);
    store.sql(&format!(
        "update batchwarden.task set run_at = {}",
        format_seconds_ago(&store, "1000")
    ));
    assert_eq!(list_alerts(&store), ["idle backlog warn", "mail dead_tasks warn"]);
    store.run_cli(&["requeue", "mail"]).assert_exit_code(0);
    assert_eq!(list_alerts(&store), ["idle backlog warn"]);
}

#[test]
fn a_role_that_only_reads_sees_a_lost_run() {
    let store = Scratch::postgres();
    let reader = store.database().unwrap().role("reader");
    store.run_cli(&["migrate", "--reader-role", reader.name()]).assert_exit_code(0);
    store.sql("select batchwarden.start_run('export')");
    wait_until("the alert", || {
        store.run_cli(&["check", "--db", reader.url()]).stdout.contains("export: lost")
    });
    assert_eq!(store.sql("select status from batchwarden.run"), "RUNNING");
}
