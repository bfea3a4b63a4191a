//! Secrets in a jobs file's `env`.

use batchwarden_testkit::{Scratch, wait_until};

use crate::support::{Process, Shell};

fn write_job(store: &Scratch, env: &str) {
    let command = r#"echo "$FIRST $SECOND $API_TOKEN" | tee -a ledger"#;
    store.write("jobs.toml", format!("[job.a]\ncommand = '{command}'\nenv = {env}\n"));
}

#[test]
fn values_from_a_variable_and_a_file_reach_the_command_and_are_masked() {
    let store = Scratch::sqlite();
    write_job(
        &store,
        "{ FIRST = { env = 'SOURCE' }, SECOND = { file = 'vault' }, API_TOKEN = 'literal' }",
    );
    store.write("vault", "from-file\r\n");
    let serve =
        Process::start(store.build_command(&["serve", "jobs.toml"]).env("SOURCE", "from-variable"));
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    store.run_cli(&["trigger", "a", "--wait"]).assert_exit_code(0);
    store.write("vault", "rotated");
    store.run_cli(&["trigger", "a", "--wait"]).assert_exit_code(0);
    assert_eq!(
        store.read("ledger"),
        "from-variable from-file literal\nfrom-variable rotated literal\n"
    );
    for run_id in ["1", "2"] {
        assert_eq!(store.run_json(&["show", run_id])["output"], "*** *** ***\n");
    }

    std::fs::remove_file(store.path("vault")).unwrap();
    store.run_cli(&["trigger", "a", "--wait"]).assert_exit_code(1);
    let run = store.run_json(&["show", "3"]);
    assert_eq!(run["status"], "FAILED");
    assert!(run["error_message"].as_str().unwrap().contains("SECOND: cannot read"), "{run}");
}

#[test]
fn a_bad_reference_is_refused_without_showing_a_secret() {
    let store = Scratch::sqlite();
    for (env, cause) in [
        ("{ PW = { env = 'UNSET' } }", "the variable UNSET is not set"),
        ("{ PW = { env = 'sesame!' } }", "the name of a variable"),
        ("{ PW = { file = 'absent' } }", "cannot read"),
        ("{ PW = { file = '.' } }", "not a regular file"),
        ("{ PW = { value = 'sesame' } }", "{ file = \"PATH\" }"),
    ] {
        write_job(&store, env);
        let process_output = store
            .run_cli(&["serve", "--check", "jobs.toml"])
            .assert_exit_code(2)
            .assert_stderr_contains("jobs.toml:3")
            .assert_stderr_contains(cause);
        assert!(!process_output.stderr.contains("sesame"), "{}", process_output.stderr);
    }
}

#[test]
fn check_warns_of_a_variable_reference_that_nothing_expands() {
    let store = Scratch::sqlite();
    for value in ["sesame${SECRET}", "$SECRET", "/opt/sesame:$PATH"] {
        write_job(&store, &format!("{{ PW = '{value}' }}"));
        let process_output = store.run_cli(&["serve", "--check", "jobs.toml"]).assert_exit_code(0);
        let process_output = process_output
            .assert_stderr_contains("jobs.toml:3: `env.PW` is used literally")
            .assert_stderr_contains("{ env = \"NAME\" }");
        assert!(!process_output.stderr.contains("sesame"), "{}", process_output.stderr);
    }
    store.write("jobs.toml", "[job.a]\ncommand = 'echo ${HOME}'\nenv = { PW = 'pa$$W0RD' }");
    assert_eq!(store.run_cli(&["serve", "--check", "jobs.toml"]).assert_exit_code(0).stderr, "");
}

#[test]
fn check_names_an_empty_file_and_a_pasted_code_fence() {
    let store = Scratch::sqlite();
    store.write("jobs.toml", "");
    store
        .run_cli(&["serve", "--check", "jobs.toml"])
        .assert_exit_code(0)
        .assert_stderr_contains("has no jobs");
    store.write("jobs.toml", "```toml\n[job.a]\ncommand = 'x'\n```\n");
    store
        .run_cli(&["serve", "--check", "jobs.toml"])
        .assert_exit_code(2)
        .assert_stderr_contains("Markdown code fence");
}

#[test]
fn an_unknown_key_with_a_table_value_lists_the_valid_keys() {
    let store = Scratch::sqlite();
    for (text, valid_key) in [
        ("[notify.ops]\npagerduty = { env = 'KEY' }", "healthchecks"),
        ("[notify.ops.pagerduty]\nkey = 'x'", "healthchecks"),
        ("[job.a]\ncommand = 'x'\nresources = { cpu = 1 }", "max_backoff"),
        ("[logging]\nlevel = 'info'", "external"),
    ] {
        store.write("jobs.toml", text);
        let process_output = store
            .run_cli(&["serve", "--check", "jobs.toml"])
            .assert_exit_code(2)
            .assert_stderr_contains(valid_key);
        assert!(!process_output.stderr.contains("[job.NAME]"), "{}", process_output.stderr);
    }
}
