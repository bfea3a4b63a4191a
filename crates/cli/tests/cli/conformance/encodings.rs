//! Results are recorded for any text, in any database encoding.

use batchwarden_testkit::{Database, Profile, Scratch};
use serde_json::json;

use super::UNSTORABLE;
use crate::support::Shell;

fn create_store(encoding: &'static str) -> Scratch {
    let store = Scratch::from(Database::with_profile(Profile::Encoding(encoding)));
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store
}

#[test]
fn names_errors_and_payloads_are_recorded_and_read_back() {
    for (encoding, stored_name) in [
        ("LATIN1", "é{U+20AC}{U+65E5}{U+1F600}{U+007B}U+20AC}"),
        ("WIN1252", "é€{U+65E5}{U+1F600}{U+007B}U+20AC}"),
        ("EUC_JP", "é{U+20AC}日{U+1F600}{U+007B}U+20AC}"),
        ("SQL_ASCII", UNSTORABLE),
    ] {
        let store = create_store(encoding);
        let fail = format!("echo '{UNSTORABLE}' >&2; exit 3");
        let script = format!("batchwarden beat --phase '{UNSTORABLE}'; {fail}");
        store.run_cli(&["run", UNSTORABLE, "--", "sh", "-c", &script]).assert_exit_code(3);
        let run = &store.run_json(&["runs", UNSTORABLE])[0];
        assert_eq!((&run["status"], &run["phase"]), (&json!("FAILED"), &json!(UNSTORABLE)));
        assert!(run["error_message"].as_str().unwrap().contains(UNSTORABLE), "{run}");
        assert_eq!(store.sql("select job_name from batchwarden.job_run"), stored_name);
        store.run_cli(&["check"]).assert_exit_code(1).assert_stdout_contains(UNSTORABLE);

        let payload = json!({"name": UNSTORABLE});
        store
            .run_cli(&["enqueue", UNSTORABLE, &payload.to_string(), "--max-attempts", "1"])
            .assert_exit_code(0);
        let script = format!("cat > payload; {fail}");
        store
            .run_cli(&["work", UNSTORABLE, "--until-empty", "--", "sh", "-c", &script])
            .assert_exit_code(1);
        assert_eq!(store.read("payload").trim(), payload.to_string());
        let task = &store.run_json(&["tasks", UNSTORABLE, "--dead"])[0];
        assert!(task["errors"][0]["error"].as_str().unwrap().ends_with(UNSTORABLE), "{task}");

        store.sql(
            "create table orders (id int primary key, error text); insert into orders values (1)",
        );
        let drain = ["drain", "orders", "--where", "error is null", "--set", "error = ''"];
        let work = ["--on-fail", "error = $1", "--", "sh", "-c", &fail];
        store.run_cli(&[&drain[..], &work].concat()).assert_exit_code(1);
        assert!(store.sql("select error from orders").ends_with(stored_name));
        store.run_cli(&["doctor"]).assert_stdout_contains(encoding);
    }
}

#[test]
fn text_from_sql_that_has_no_utf8_form_is_escaped_or_refused() {
    for (encoding, bytes) in [("SQL_ASCII", "E9"), ("WIN1252", "81"), ("EUC_JP", "F5A1")] {
        let store = create_store(encoding);
        let text = format!("convert_from(decode('{bytes}', 'hex'), '{encoding}')");
        store.sql(&format!(
            "select batchwarden.start_run('load');
             select batchwarden.finish_failed(1, 'E1', 'bad ' || {text} || ' row')"
        ));
        store
            .run_cli(&["check"])
            .assert_exit_code(1)
            .assert_stdout_contains(&format!("bad {{0x{bytes}}} row"));
        let enqueue = format!("select batchwarden.enqueue('mail', to_jsonb({text}))");
        let error = store.database().unwrap().try_sql(&enqueue).unwrap_err();
        assert!(error.contains("no UTF8 form"), "{error}");
    }
}

#[test]
fn sql_ascii_text_that_is_cut_inside_a_character_is_still_read() {
    let store = create_store("SQL_ASCII");
    for (job, prefix) in [("even", ""), ("odd", "x")] {
        let statement = format!("do $$ begin raise '{prefix}%', repeat('é', 3000); end $$");
        store.run_cli(&["run", job, "--sql", &statement]).assert_exit_code(1);
    }
    assert_eq!(
        store
            .run_cli(&["check", "--json"])
            .assert_exit_code(1)
            .parse_json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn copy_escapes_what_the_target_cannot_store() {
    let (source, target) = (Scratch::sqlite(), create_store("LATIN1"));
    source.run_cli(&["run", UNSTORABLE, "--", "true"]).assert_exit_code(0);
    source.run_cli(&["copy", "--to", target.db()]).assert_exit_code(0);
    assert_eq!(target.list_statuses(UNSTORABLE), ["SUCCESS"]);
}

#[test]
fn an_encoding_with_no_conversion_to_utf8_is_refused_by_name() {
    let store = Scratch::from(Database::with_profile(Profile::Encoding("MULE_INTERNAL")));
    for args in
        [&["init", "--db", store.db()][..], &["doctor"], &["run", "job", "--", "touch", "ran"]]
    {
        let process_output = store.run_cli(args);
        assert_ne!(process_output.code, Some(0));
        assert!((process_output.stdout + &process_output.stderr).contains("MULE_INTERNAL"));
    }
    assert!(!store.path("ran").exists());
}
