//! Moving a SQLite store to PostgreSQL.

use batchwarden_testkit::Scratch;
use serde_json::json;

use crate::support::Shell;

const SPECIAL_CHARACTERS: &str = "tab\tline\nreturn\rslash\\N 月";

#[test]
fn a_copy_is_complete_and_nothing_done_runs_again() {
    let (old, new) = (Scratch::sqlite(), Scratch::postgres());
    let verbose_script =
        r#"printf 'a\000\377\\'; batchwarden beat --rows 5 "$0"; test $BATCHWARDEN_ATTEMPT = 2"#;
    old.run_cli(&[
        "run",
        "close",
        "--key",
        SPECIAL_CHARACTERS,
        "--sla",
        "1.5s",
        "--retries",
        "1",
        "--backoff",
        "0",
        "--",
        "sh",
        "-c",
        verbose_script,
        SPECIAL_CHARACTERS,
    ])
    .assert_exit_code(0);
    old.run_cli(&["run", "off", "--", "false"]).assert_exit_code(1);
    old.run_cli(&["disable", "off"]).assert_exit_code(0);
    let (small, large) = (json!({ "text": SPECIAL_CHARACTERS }), json!("x".repeat(5000)));
    for payload in [&small, &large] {
        old.run_cli(&["enqueue", "mail", &payload.to_string()]).assert_exit_code(0);
    }
    let fence = |store: &Scratch| -> i64 {
        store
            .run_cli(&["lock", "name", "--", "printenv", "BATCHWARDEN_FENCE"])
            .assert_exit_code(0)
            .stdout
            .trim()
            .parse()
            .unwrap()
    };
    let old_fence = fence(&old);

    old.run_cli(&["copy", "--to", new.db()]).assert_exit_code(0).assert_stdout_contains("done_key");

    for listing in [&["jobs"][..], &["runs"], &["show", "1"], &["tasks", "mail"]] {
        assert_eq!(old.run_json(listing), new.run_json(listing), "{listing:?}");
    }
    assert!(fence(&new) > old_fence);
    new.run_cli(&["run", "close", "--key", SPECIAL_CHARACTERS, "--", "false"]).assert_exit_code(0);
    new.run_cli(&["run", "off", "--", "true"]).assert_exit_code(75);
    new.run_cli(&[
        "run",
        "close",
        "--",
        "sh",
        "-c",
        "batchwarden beat again; echo $BATCHWARDEN_RUN_ID",
    ])
    .assert_exit_code(0)
    .assert_stdout_contains("3");
    new.run_cli(&["enqueue", "mail", &large.to_string()]).assert_exit_code(0);
    let handled = new
        .run_cli(&["work", "mail", "--workers", "1", "--until-empty", "--", "cat"])
        .assert_exit_code(0)
        .stdout;
    let handled: Vec<serde_json::Value> =
        serde_json::Deserializer::from_str(&handled).into_iter().map(Result::unwrap).collect();
    assert_eq!(handled, [small, large.clone(), large]);

    old.run_cli(&["run", "close", "--", "touch", "ran"])
        .assert_exit_code(125)
        .assert_stderr_contains("was moved to");
    old.run_cli(&["enqueue", "mail", "1"])
        .assert_exit_code(125)
        .assert_stderr_contains("was moved to");
    old.run_cli(&["lock", "close", "--", "touch", "ran"])
        .assert_exit_code(125)
        .assert_stderr_contains("was moved to");
    assert!(!old.path("ran").exists());
    old.sql("drop trigger batchwarden_sealed_run");
    old.run_cli(&["lock", "close", "--", "true"]).assert_exit_code(0);
}

#[test]
fn a_copy_is_refused_while_work_runs_or_into_a_store_in_use() {
    let (old, new) = (Scratch::sqlite(), Scratch::postgres());
    let copy = ["copy", "--to", new.db(), "--rehearse"];
    old.run_cli(&copy)
        .assert_exit_code(2)
        .assert_stderr_contains("requires an existing SQLite store");
    old.run_cli(&[&["run", "job", "--", "batchwarden"][..], &copy].concat())
        .assert_exit_code(125)
        .assert_stderr_contains("holds the lock job");
    old.run_cli(&copy).assert_exit_code(0);
    old.run_cli(&["run", "job", "--", "true"]).assert_exit_code(0);
    old.run_cli(&copy).assert_exit_code(2).assert_stderr_contains("is in use");
    assert_eq!(new.list_statuses("job"), ["FAILED"]);
}
