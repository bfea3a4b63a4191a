//! Parsing of the jobs file, and error locations.

use batchwarden_testkit::Scratch;

use super::{Daemon, Serving};
use crate::support::{ProcessOutput, Shell};

const EVERY_SETTING: &str = include_str!("every_setting.toml");

fn check_jobs_file(store: &Scratch, text: impl AsRef<[u8]>) -> ProcessOutput {
    store.write("jobs.toml", text);
    store.run_cli(&["serve", "--check", "jobs.toml"])
}

#[test]
fn a_file_with_a_bom_or_other_line_ends_reads_like_a_clean_one() {
    let stored = |text: &str| {
        let store = Scratch::sqlite();
        let serve = store.serve(text);
        store.run_cli(&["trigger", "export", "--date", "2027-01-31", "--wait"]).assert_exit_code(0);
        serve.stop();
        (
            store.sql("select job_name, digest from batchwarden.timing order by 1"),
            store.read("ledger"),
        )
    };
    let baseline = stored(EVERY_SETTING);
    assert_eq!(baseline.1, "2027-01-31 fast\nexport-2027-01-31\n");
    assert_eq!(stored(&format!("\u{feff}{}", EVERY_SETTING.replace('\n', "\r\n"))), baseline);
    assert_eq!(stored(&EVERY_SETTING.replace('\n', "\r")), baseline);
}

#[test]
fn settings_are_stored_with_the_job() {
    let store = Scratch::sqlite();
    store.serve(EVERY_SETTING).stop();
    let columns = "job_group, display_name, owner_team, tz, expected_sec, sla_sec, stall_sec, grace_sec, alert_after,
                   alert_level, keep_sec, keep_failed_sec, source, next_run_at";
    assert_eq!(
        store.sql(&format!("select {columns} from batchwarden.job where job_name = 'close'")),
        "finance|Month-end close|billing|Europe/Berlin|1200|2700|600|90|2|critical|604800|864000|file|2100-01-04 01:00:00.000000Z"
    );
}

#[test]
fn the_schema_has_every_key_and_the_sample_uses_them_all() {
    let schema = Scratch::sqlite().run_cli(&["serve", "--schema"]).assert_exit_code(0).parse_json();
    let keys = schema["definitions"]["JobTable"]["properties"].as_object().unwrap();
    assert!(keys.len() > 30);
    for (key, property) in keys {
        assert!(EVERY_SETTING.contains(&format!("\n{key} = ")), "{key}");
        assert!(property["description"].is_string(), "{key}");
        assert!(
            include_str!("../../../../../docs/jobs-file.md").contains(&format!("`{key}`")),
            "{key}"
        );
    }
}

#[test]
fn an_error_shows_its_location_and_no_store_is_opened() {
    let store = Scratch::sqlite();
    let job = |rest: &str| format!("[job.a]\nsql = 'select 1'\n{rest}");
    let cases = [
        (job("retrys = 3"), 3, "did you mean `retries`?"),
        (job("colour = 3"), 3, "the keys here are"),
        ("[jobs.a]\nsql = 'x'".into(), 1, "did you mean `job`?"),
        ("[[job]]\nsql = 'x'".into(), 1, "[job.NAME]"),
        ("[job.daily.load]\nsql = 'x'".into(), 1, "needs quotes"),
        (job("timeout = 'soon'"), 3, "not a duration"),
        (job("timeout =\u{a0}'5m'"), 3, "a special space here, U+00A0"),
        (job("timeout\u{a0}= '5m'"), 3, "a special space"),
        (job("\u{3000}timeout = '5m'"), 3, "a special space"),
        (job("timeout = '5m'\u{200b}"), 3, "an invisible character"),
        (job("timeout = “5m”"), 3, "a typographic quote"),
        (job("timeout = 5m"), 3, "must be quoted"),
        (job("retries = -1"), 3, "whole number"),
        (job("per_host = 'yes'"), 3, "boolean"),
        (job("lease = 0"), 1, "at least 1s"),
        (job("tz = 'Europe/Berln'"), 3, "did you mean `Europe/Berlin`?"),
        (job("date = '01/02/2027'"), 3, "is ambiguous"),
        (job("catch_up = 'some'"), 3, "none, latest or all"),
        (job("max_catch_up = 5"), 3, "catch_up = \"all\""),
        (job("schedule = '*/0 * * * *'"), 3, "^"),
        (job("schedule = '0 0 30 2 *'"), 3, "never matches"),
        (job("schedule = 'every 1h'\nend = 2027-01-01"), 4, "set `tz`"),
        (
            job(
                "schedule = 'FREQ=DAILY;EXCLUDE=holiday'\n[calendar]\nholidays = 'FREQ=YEARLY;BYDATE=0101'",
            ),
            3,
            "did you mean `holidays`?",
        ),
        ("[calendar]\nx = 'y'\ny = 'x'".into(), 3, "circular reference"),
        ("[calendar]\nx = 'FREQ=YEARLY;BYDATE=1301'".into(), 2, "in calendar `x`"),
        (job("command = 'true'"), 2, "not both"),
        (job("cwd = '/'"), 3, "for commands"),
        (job("args = [1.10]"), 3, "in quotes"),
        ("[job.a]\nschedule = '@daily'".into(), 1, "no action is defined"),
        ("[job.a]\ncommand = []".into(), 2, "empty"),
        (job("[job.a]\nsql = 'x'"), 3, "duplicate"),
        (job("after = ['b']"), 3, "external"),
        (job("after = ['exprot']\n[job.export]\nsql = 'x'"), 3, "did you mean `export`?"),
        (job("after = 'a'"), 3, "a cycle in `after`: a -> a"),
        (
            job("after = ['b']\n[job.b]\nsql = 'x'\nafter = [\n'a']"),
            7,
            "a cycle in `after`: a -> b -> a",
        ),
        (job("after = 'b'\n[job.b]\nsql = 'x'\nper_host = true"), 3, "per_host"),
        (job("after = 'b'\ndate_offset = '-1 day'\n[job.b]\nsql = 'x'"), 4, "parents' date"),
        ("[notify.ops]\nslak = 'x'".into(), 2, "did you mean `slack`?"),
        (format!("x = {}", "[".repeat(100_000)), 1, "recurs"),
    ];
    for (text, line, words) in cases {
        let output_text = check_jobs_file(&store, &text)
            .assert_exit_code(2)
            .assert_stderr_contains(&format!("jobs.toml:{line}: "))
            .assert_stderr_contains(words)
            .stderr;
        assert!(output_text.len() < 2_000, "{output_text}");
    }
    check_jobs_file(&store, b"# \n# caf\xe9")
        .assert_exit_code(2)
        .assert_stderr_contains("line 2 is not UTF-8");
    check_jobs_file(&store, vec![b'#'; 17 << 20])
        .assert_exit_code(2)
        .assert_stderr_contains("larger than 16 MiB");
    check_jobs_file(&store, EVERY_SETTING).assert_exit_code(0).assert_stdout_contains("3 jobs");
    assert!(!store.path("state.db").exists());
}

#[test]
fn an_error_on_a_line_with_a_secret_does_not_print_the_secret() {
    let store = Scratch::sqlite();
    for text in [
        "[notify.ops]\nslak = 'https://hooks.example/sesame'",
        "[notify.ops]\nslack = 'https://hooks.example/sesame",
        "[job.a]\ncommand = 'x'\nenv = { TOKEN = 'sesame', RATE = 1.5 }",
        "[job.a]\ncommand = 'x'\nevn = { TOKEN = 'sesame' }",
        "[job.a]\ncommand = 'x'\nenv = 'TOKEN=sesame'",
        "[job.a]\ncommand = 'x'\n[job.a.env]\nTOKEN = sesame",
        "[job.a]\ncomand = 'PGPASSWORD=sesame psql'",
    ] {
        let output_text = check_jobs_file(&store, text)
            .assert_exit_code(2)
            .assert_stderr_contains("jobs.toml:")
            .stderr;
        assert!(!output_text.contains("sesame"), "{output_text}");
    }
}

#[test]
fn a_command_runs_in_the_files_directory_and_one_that_cannot_start_is_a_failed_run() {
    let store = Scratch::sqlite();
    std::fs::create_dir(store.path("etc")).unwrap();
    store.write(
        "etc/jobs.toml",
        "[job.here]\ncommand = ['touch', 'a b; c']\n[job.absent]\ncommand = ['./absent']",
    );
    let serve = store.spawn(&["serve", "etc/jobs.toml"]);
    serve.wait_for_log("serving on");
    store.run_cli(&["trigger", "here", "--wait"]).assert_exit_code(0);
    let runs =
        store.run_cli(&["trigger", "absent", "--wait", "--json"]).assert_exit_code(1).parse_json();
    serve.stop();
    assert!(store.path("etc/a b; c").exists());
    assert_eq!(runs[0]["exit_code"], 127);
}
