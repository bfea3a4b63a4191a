//! Exit codes, retries, keys, dates and bad input.

use std::os::unix::fs::PermissionsExt;

use batchwarden_testkit::{Scratch, on_both_stores};
use serde_json::json;

use super::build_shell_args;
use crate::support::{Process, Shell};

on_both_stores!(
    the_exit_code_is_the_commands_and_a_good_run_is_silent,
    the_command_receives_its_run_context,
    retries_are_attempts_of_one_run,
    a_key_that_succeeded_runs_again_only_by_force,
    the_business_date_follows_the_jobs_zone_and_offset,
    a_disabled_job_does_not_start,
    a_manual_run_keeps_the_stored_settings,
);

fn the_exit_code_is_the_commands_and_a_good_run_is_silent(store: Scratch) {
    let result = store
        .run_cli(&["run", "job", "--", "printf", "%s|", "a b", "$HOME", "--db"])
        .assert_exit_code(0);
    assert_eq!((result.stdout.as_str(), result.stderr.as_str()), ("a b|$HOME|--db|", ""));
    store
        .run_cli(&build_shell_args("job", "exit 3"))
        .assert_exit_code(3)
        .assert_stderr_contains("batchwarden show 2");
    store.run_cli(&build_shell_args("job", "kill -9 $$")).assert_exit_code(137);
    store
        .run_cli(&["run", "job", "--", "no-such-program"])
        .assert_exit_code(127)
        .assert_stderr_contains("no-such-program");
    store.write("plain", "true");
    std::fs::set_permissions(store.path("plain"), PermissionsExt::from_mode(0o644)).unwrap();
    store.run_cli(&["run", "job", "--", "./plain"]).assert_exit_code(126);
    assert_eq!(
        store.sql("select status, exit_code from batchwarden.job_run order by run_id"),
        "SUCCESS|0\nFAILED|3\nFAILED|137\nFAILED|127\nFAILED|126"
    );
}

fn the_command_receives_its_run_context(store: Scratch) {
    let script = "echo $BATCHWARDEN_JOB $BATCHWARDEN_RUN_ID $BATCHWARDEN_ATTEMPT $BATCHWARDEN_DATE $BATCHWARDEN_KEY $MINE $PWD
                  batchwarden run inner -- true";
    let ended = store.run_cli(&build_shell_args(
        "job --date 2027/3/1 --key k-{date} --env MINE=a=b --cwd /",
        script,
    ));
    assert_eq!(ended.assert_exit_code(0).stdout, "job 1 1 2027-03-01 k-2027-03-01 a=b /\n");
    assert_eq!(
        store.sql("select count(*), count(distinct correlation_id) from batchwarden.job_run"),
        "2|1"
    );
}

fn retries_are_attempts_of_one_run(store: Scratch) {
    let script = "echo $BATCHWARDEN_ATTEMPT >> ledger; case $BATCHWARDEN_ATTEMPT in 1) exit 5;; 2) sleep 120;; esac";
    assert_eq!(
        store
            .run_cli(&build_shell_args("job --retries 5 --backoff 10ms --timeout 3s", script))
            .assert_exit_code(0)
            .stderr,
        ""
    );
    assert_eq!(store.read("ledger"), "1\n2\n3\n");
    let run = store.run_json(&["show", "1"]);
    assert_eq!((&run["status"], &run["attempt"]), (&json!("SUCCESS"), &json!(3)));
    assert_eq!(
        (&run["attempts"][0]["status"], &run["attempts"][1]["exit_code"]),
        (&json!("TIMEOUT"), &json!(5))
    );
    store
        .run_cli(&build_shell_args("job --retries 1 --backoff 10ms", "exit 4"))
        .assert_exit_code(4)
        .assert_stderr_contains("2 attempts");
}

fn a_key_that_succeeded_runs_again_only_by_force(store: Scratch) {
    store
        .run_cli(&build_shell_args("job --key k", "echo failed >> ledger; exit 1"))
        .assert_exit_code(1);
    for head in
        ["job --key k", "job --key k", "job --key other", "job --key k --force", "second --key k"]
    {
        store
            .run_cli(&build_shell_args(head, "echo $BATCHWARDEN_JOB $BATCHWARDEN_KEY >> ledger"))
            .assert_exit_code(0);
    }
    assert_eq!(store.read("ledger"), "failed\njob k\njob other\njob k\nsecond k\n");
}

fn the_business_date_follows_the_jobs_zone_and_offset(store: Scratch) {
    let date = |head: &[&str], host_zone| {
        let mut command = store
            .build_command(&[&["run"], head, &["--", "printenv", "BATCHWARDEN_DATE"]].concat());
        let date = Process::start(command.env("BATCHWARDEN_TZ", host_zone))
            .wait()
            .assert_exit_code(0)
            .stdout;
        let started = store.run_json(&["runs"])[0]["started_at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap();
        (date.trim().parse::<jiff::civil::Date>().unwrap(), started)
    };
    // Midnight may fall between working out the date and recording the start.
    let assert_date_in_zone = |(date, started): (_, jiff::Timestamp), hours: i8, days: i64| {
        let on = |at| jiff::tz::offset(hours).to_datetime(at).date() + jiff::Span::new().days(days);
        assert!(
            [started, started - jiff::SignedDuration::from_secs(60)].map(on).contains(&date),
            "{date} at {started}"
        );
    };
    assert_date_in_zone(date(&["east"], "Pacific/Kiritimati"), 14, 0);
    assert_date_in_zone(date(&["east"], "Pacific/Pago_Pago"), 14, 0);
    assert_date_in_zone(
        date(&["east", "--tz", "-11:00", "--date-offset", "-1 week"], "UTC"),
        -11,
        -7,
    );
    assert_date_in_zone(date(&["east"], "UTC"), 14, 0);
}

fn a_disabled_job_does_not_start(store: Scratch) {
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(0);
    store.run_cli(&["disable", "job"]).assert_exit_code(0);
    store
        .run_cli(&build_shell_args("job --force --sla 1h", "touch ran"))
        .assert_exit_code(75)
        .assert_stderr_contains("disabled");
    store.run_cli(&["status"]).assert_stdout_contains("disabled");
    assert!(!store.path("ran").exists());
    store.run_cli(&["enable", "job"]).assert_exit_code(0);
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(0);
    store
        .run_cli(&["disable", "Job"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean \"job\"");
}

fn a_manual_run_keeps_the_stored_settings(store: Scratch) {
    let stored = |head| {
        store.run_cli(&build_shell_args(head, "true")).assert_exit_code(0);
        let job = store.run_json(&["jobs"])[0].clone();
        json!([job["sla"], job["job_group"], job["alert_level"]])
    };
    assert_eq!(
        stored("job --sla 45m --group close --alert-level critical"),
        json!([2700.0, "close", "critical"])
    );
    assert_eq!(stored("job"), json!([2700.0, "close", "critical"]));
    assert_eq!(stored("job --sla 0"), json!([null, "close", "critical"]));
}

#[test]
fn bad_input_is_named_and_nothing_is_started() {
    let store = Scratch::sqlite();
    let long = "n".repeat(129);
    for (args, cause) in [
        (&[""][..], "empty"),
        (&[&long], "128"),
        (&["job", "--timeout", "soon"], "not a duration"),
        (&["job", "--timeout", "0"], "timeout of 0"),
        (&["job", "--wait", "1 month"], "not a duration"),
        (&["job", "--lease", "10ms"], "at least 1s"),
        (&["job", "--date", "01/02/2027"], "2027-01-31"),
        (&["job", "--date", "2027-02-30"], "not a date"),
        (&["job", "--date", "270102"], "not a date"),
        (&["job", "--date-offset", "-3h"], "whole days"),
        (&["job", "--tz", "Europe/Berln"], "Europe/Berlin"),
        (&["job", "--key", ""], "a key must"),
        (&["job", "--env", "NAME"], "NAME=VALUE"),
        (&["job", "--sql", "select 1"], "cannot be used"),
    ] {
        store
            .run_cli(&[&["run"], args, &["--", "touch", "ran"]].concat())
            .assert_exit_code(2)
            .assert_stderr_contains(cause);
    }
    store.run_cli(&["run", "job"]).assert_exit_code(2).assert_stderr_contains("COMMAND");
    store.run_cli(&["beat", "hello"]).assert_exit_code(2).assert_stderr_contains("batchwarden run");
    assert_eq!(store.dir().read_dir().unwrap().count(), 0);
}
