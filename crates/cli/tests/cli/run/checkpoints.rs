//! `checkpoint`, and `save_checkpoint` in SQL.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use super::build_shell_args;
use crate::support::Shell;

on_both_stores!(
    a_checkpoint_lasts_until_its_date_and_key_succeed,
    a_rerun_resumes_unless_it_is_from_the_start,
    a_later_slot_resumes_only_under_the_same_key,
    a_new_parent_run_discards_the_checkpoint_of_a_child_without_a_key,
    a_sql_checkpoint_commits_with_the_work,
);

/// Prints the checkpoint, appends `x` to it, and fails.
const ADVANCE_SCRIPT: &str = r#"echo "[$BATCHWARDEN_CHECKPOINT]"; batchwarden checkpoint "${BATCHWARDEN_CHECKPOINT}x"; exit 1"#;

fn a_checkpoint_lasts_until_its_date_and_key_succeed(store: Scratch) {
    let print_script = r#"echo "[$BATCHWARDEN_CHECKPOINT]""#;
    let crash_script = "batchwarden lock inner -- batchwarden checkpoint -月; kill -9 $PPID";
    for (head, script, expected) in [
        ("job --date 2027-01-01 --retries 1 --backoff 0", ADVANCE_SCRIPT, "[]\n[x]\n"),
        ("job --date 2027-01-02", print_script, "[]\n"),
        ("job --date 2027-01-01 --key other", print_script, "[]\n"),
        ("other --date 2027-01-01", print_script, "[]\n"),
        ("job --date 2027-01-01", "exit 1", ""),
        ("job --date 2027-01-01", ADVANCE_SCRIPT, "[xx]\n"),
        ("job --date 2027-01-01 --from-start --retries 1 --backoff 0", ADVANCE_SCRIPT, "[]\n[x]\n"),
        ("job --date 2027-01-01", crash_script, ""),
        ("job --date 2027-01-01", print_script, "[-月]\n"),
        ("job --date 2027-01-01", ADVANCE_SCRIPT, "[]\n"),
    ] {
        // Standard output is a file, from which a retry that resumes must remove nothing.
        assert_eq!(store.run_cli(&build_shell_args(head, script)).stdout, expected, "{head}");
    }
    store.run_cli(&["resolve", "10", "--note", "done manually"]).assert_exit_code(0);
    let args = build_shell_args("job --date 2027-01-01", print_script);
    assert_eq!(store.run_cli(&args).stdout, "[]\n");
    assert_eq!(store.sql("select count(*) from batchwarden.checkpoint"), "0");

    store.run_cli(&["checkpoint", "1"]).assert_exit_code(2).assert_stderr_contains("under");
    store
        .run_cli(&["run", "job", "--", "batchwarden", "checkpoint", &"x".repeat(65_537)])
        .assert_exit_code(2)
        .assert_stderr_contains("at most 65536 bytes, got 65537");
}

fn a_rerun_resumes_unless_it_is_from_the_start(store: Scratch) {
    let job =
        format!("[job.load]\ndate = 2027-01-01\nmax_output = 0\ncommand = '{ADVANCE_SCRIPT}'");
    store.write("jobs.toml", job);
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    for (args, expected) in [
        (&["trigger", "load", "--wait"][..], "[]\n"),
        (&["rerun", "1", "--wait"], "[x]\n"),
        (&["rerun", "2", "--wait", "--from-start"], "[]\n"),
    ] {
        store.run_cli(args).assert_exit_code(1);
        assert_eq!(store.run_cli(&["logs", "load"]).stdout, expected, "{args:?}");
    }
}

fn a_new_parent_run_discards_the_checkpoint_of_a_child_without_a_key(store: Scratch) {
    let child_keys = format!("after = ['load']\ncommand = '{ADVANCE_SCRIPT}'");
    let jobs = format!(
        "[job.load]\ncommand = 'true'\n[job.transform]\n{child_keys}\n[job.invoice]\nkey = 'invoice-{{date}}'\n{child_keys}"
    );
    store.write("jobs.toml", jobs);
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    for expected_invoice_log in ["[]\n", "[x]\n"] {
        store.run_cli(&["trigger", "load", "--date", "2027-01-01", "--wait"]).assert_exit_code(1);
        assert_eq!(store.run_cli(&["logs", "transform"]).stdout, "[]\n");
        assert_eq!(store.run_cli(&["logs", "invoice"]).stdout, expected_invoice_log);
    }
}

fn a_sql_checkpoint_commits_with_the_work(store: Scratch) {
    let function = if store.is_postgres() {
        "batchwarden.save_checkpoint"
    } else {
        "batchwarden_save_checkpoint"
    };
    let checkpoint = "current_setting('batchwarden.checkpoint')";
    let run_sql = |flags: &[&str], sql: &str| {
        store.run_cli(&[&["run", "job", "--date", "2027-01-01", "--sql", sql], flags].concat())
    };
    run_sql(&[], "create table ledger (entry text)").assert_exit_code(0);
    let failing_sql = format!(
        "begin; insert into ledger values ({checkpoint} || 'x'); select {function}({checkpoint} || 'x'); commit;
         begin; insert into ledger values ('lost'); select {function}('lost'); select * from missing"
    );
    run_sql(&["--retries", "1", "--backoff", "0"], &failing_sql).assert_exit_code(1);
    for _ in 0..2 {
        run_sql(&[], &format!("insert into ledger values ('y' || {checkpoint})"))
            .assert_exit_code(0);
    }
    assert_eq!(store.sql("select entry from ledger order by 1"), "x\nxx\ny\nyxx");

    if store.is_postgres() {
        let forged_sql = format!("set batchwarden.run_id = 1; select {function}('forged')");
        run_sql(&[], &forged_sql).assert_exit_code(1).assert_stderr_contains("of a SQL job");
    } else {
        let autocommit_sql = format!("insert into ledger values ({function}('early'))");
        run_sql(&[], &autocommit_sql).assert_exit_code(1).assert_stderr_contains("`begin`");
    }
}

fn a_later_slot_resumes_only_under_the_same_key(store: Scratch) {
    for (job, expected) in [("hourly", "[]\n"), ("daily --key {date}", "[x]\n")] {
        let outputs = [1, 2].map(|hour| {
            let head = format!("{job} --schedule FREQ=YEARLY;BYDATE=20260101;BYHOUR={hour}");
            store.run_cli(&build_shell_args(&head, ADVANCE_SCRIPT)).stdout
        });
        assert_eq!(outputs, ["[]\n", expected], "{job}");
    }
}
