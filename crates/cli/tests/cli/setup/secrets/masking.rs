//! Secrets are masked in all stored data, and pass-through output is unchanged.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use crate::support::{Process, ProcessOutput, Shell};

on_both_stores!(
    a_traced_password_is_masked_in_output_errors_attempts_and_beats,
    task_and_row_errors_are_masked,
);

const PASSWORD: &str = "Xq7-hunter2-Zk9";

fn run_with_password(store: &Scratch, args: &[&str]) -> ProcessOutput {
    Process::start(store.build_command(args).env("PGPASSWORD", PASSWORD)).wait()
}

fn run_script(store: &Scratch, script: &str) -> ProcessOutput {
    run_with_password(store, &["run", "job", "--", "sh", "-c", script])
}

fn get_output(store: &Scratch, run_id: &str) -> String {
    store.run_json(&["show", run_id])["output"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_masked(text: &str) {
    assert!(text.contains("***") && !text.contains("Xq7") && !text.contains("Zk9"), "{text}");
}

fn a_traced_password_is_masked_in_output_errors_attempts_and_beats(store: Scratch) {
    let script = r#"batchwarden beat --phase "$PGPASSWORD" "$PGPASSWORD"; false "$PGPASSWORD""#;
    let args = ["run", "job", "--retries", "1", "--backoff", "10ms", "--", "sh", "-xc", script];
    run_with_password(&store, &args)
        .assert_exit_code(1)
        .assert_stderr_contains(&format!("+ false {PASSWORD}\n"));
    let run = store.run_json(&["show", "1"]);
    assert_masked(&run.to_string());
    assert!(run["error_message"].as_str().unwrap().ends_with("+ false ***"));
    assert_eq!(run["attempts"][0]["error_message"], run["error_message"]);
    assert_eq!([&run["beats"][0]["phase"], &run["beats"][0]["message"]], ["***", "***"]);
}

fn task_and_row_errors_are_masked(store: Scratch) {
    let fail = ["--", "sh", "-c", r#"echo "denied: $PGPASSWORD" >&2; exit 1"#];
    store.run_cli(&["enqueue", "mail", "{}", "--max-attempts", "1"]).assert_exit_code(0);
    run_with_password(&store, &[&["work", "mail", "--until-empty"][..], &fail].concat());
    assert_masked(&store.run_json(&["tasks", "mail", "--dead"]).to_string());

    store.sql("create table item (id integer primary key, state text); insert into item values (1, 'new')");
    let drain = ["drain", "item", "--where", "state = 'new'", "--set", "state = 'done'"];
    run_with_password(&store, &[&drain[..], &fail].concat()).assert_exit_code(1);
    let run_id = store.sql("select max(run_id) from batchwarden.run");
    assert_masked(&store.run_json(&["show", &run_id]).to_string());
}

#[test]
fn a_secret_is_masked_across_writes_and_the_other_stream() {
    let store = Scratch::sqlite();
    // Each part is written once the previous one has been forwarded.
    let script = "printf '[Xq7-hun'; until [ -e 1 ]; do sleep 0.02; done; printf other >&2
                  until [ -e 2 ]; do sleep 0.02; done; printf 'ter2-Zk9] Xq'";
    let run = Process::start(
        store.build_command(&["run", "job", "--", "sh", "-c", script]).env("PGPASSWORD", PASSWORD),
    );
    wait_until("the first part", || run.stdout() == "[Xq7-hun");
    store.write("1", "");
    wait_until("standard error", || run.stderr().contains("other"));
    store.write("2", "");
    assert_eq!(run.wait().assert_exit_code(0).stdout, format!("[{PASSWORD}] Xq"));
    assert_eq!(get_output(&store, "1"), "[other***] Xq");
}

#[test]
fn no_part_of_a_secret_survives_truncation() {
    let store = Scratch::sqlite();
    // One line of secrets, so that the head, the tail and the error message are each cut inside it.
    store.write("line", PASSWORD.repeat(40_000));
    assert_eq!(
        run_script(&store, "cat line >&2; exit 1")
            .assert_exit_code(1)
            .stderr
            .matches(PASSWORD)
            .count(),
        40_000
    );
    let run = store.run_json(&["show", "1"]);
    assert_masked(&run.to_string());
    assert!(run["output"].as_str().unwrap().contains("bytes left out"));
}

#[test]
fn ordinary_variables_and_trivial_values_are_stored_unchanged() {
    let store = Scratch::sqlite();
    let script = r#"echo "$PWD $BATCHWARDEN_KEY $USE_TOKEN $TOKEN_FILE $PASSWORD""#;
    let mut command =
        store.build_command(&["run", "job", "--key", "close-2027-01-31", "--", "sh", "-c", script]);
    command.env("PWD", store.dir()).envs([
        ("USE_TOKEN", "true"),
        ("TOKEN_FILE", "token.txt"),
        ("PASSWORD", "1"),
    ]);
    let printed = Process::start(&mut command).wait().assert_exit_code(0).stdout;
    assert_eq!(get_output(&store, "1"), printed);
}

#[test]
fn the_store_password_is_masked_in_sql_notices_and_errors() {
    let store = Scratch::postgres();
    let role = store.database().unwrap().role("runtime");
    store.run_cli(&["migrate", "--runtime-role", role.name()]).assert_exit_code(0);
    let sql = format!(
        "do $$ begin raise notice '[{0}]'; raise exception '<{0}>'; end $$",
        role.password()
    );
    store.run_cli(&["--db", role.url(), "run", "job", "--sql", &sql]).assert_exit_code(1);
    let run = store.run_json(&["show", "1"]).to_string();
    assert!(
        run.contains("[***]") && run.contains("<***>") && !run.contains(role.password()),
        "{run}"
    );
}

#[test]
fn a_sql_error_is_masked_before_on_fail_writes_it() {
    let store = Scratch::postgres();
    store.sql("create table item (id int primary key, error text); insert into item values (1)");
    let sql = format!("select 1 / (id || '{PASSWORD}')::int from item");
    let drain = ["drain", "item", "--where", "error is null", "--set", "error = ''"];
    run_with_password(&store, &[&drain[..], &["--on-fail", "error = $1", "--sql", &sql]].concat())
        .assert_exit_code(1);
    assert_masked(&store.sql("select error from item"));
}

#[test]
fn env_arguments_are_wiped_from_the_wrapper_and_its_guardian() {
    let store = Scratch::sqlite();
    let script = r#"cat /proc/$PPID/cmdline /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/cmdline > cmdlines
                    echo "$PGPASSWORD $API_TOKEN $DB_PASS""#;
    let password = format!("PGPASSWORD={PASSWORD}");
    let flags = ["run", "job", "--env", &password, "--env=API_TOKEN=Zk9-second", "--"];
    let process_output =
        store.run_cli(&[&flags[..], &["env", "DB_PASS=Zk9-third", "sh", "-c", script]].concat());
    assert_eq!(
        process_output.assert_exit_code(0).stdout,
        format!("{PASSWORD} Zk9-second Zk9-third\n")
    );
    let cmdlines = store.read("cmdlines");
    assert!(cmdlines.contains("--env\0xxxx") && !cmdlines.contains("Zk9"), "{cmdlines}");
    assert_eq!(get_output(&store, "1"), "*** *** ***\n");
}

#[test]
fn a_connection_string_in_sql_or_its_arguments_is_masked() {
    let store = Scratch::sqlite();
    // SQLite quotes an invalid JSON path in its error.
    let with_literal = format!("select json_extract(1, 'host=db password={PASSWORD}')");
    let (with_parameter, url) = ("select json_extract(1, $1)", "postgres://app:Zk9-second@db/shop");
    store.run_cli(&["run", "a", "--sql", &with_literal]).assert_exit_code(1);
    store.run_cli(&["run", "b", "--sql", with_parameter, "--arg", url]).assert_exit_code(1);
    let jobs = format!(
        "[job.c]\nsql = {with_literal:?}\n[job.d]\nsql = {with_parameter:?}\nargs = [{url:?}]"
    );
    store.write("jobs.toml", jobs);
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    for job in ["c", "d"] {
        store.run_cli(&["trigger", job, "--wait"]).assert_exit_code(1);
    }
    for run_id in ["1", "2", "3", "4"] {
        assert_masked(&store.run_json(&["show", run_id]).to_string());
    }
}

#[test]
fn a_password_that_a_traced_script_sets_is_masked() {
    let store = Scratch::sqlite();
    store.write("credentials", format!("export PGPASSWORD={PASSWORD}\n"));
    let script = r#". ./credentials; false "$PGPASSWORD""#;
    store
        .run_cli(&["run", "job", "--", "sh", "-xc", script])
        .assert_exit_code(1)
        .assert_stderr_contains(PASSWORD);
    assert_masked(&store.run_json(&["show", "1"]).to_string());
}
