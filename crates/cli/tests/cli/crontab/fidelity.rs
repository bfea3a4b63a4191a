//! An imported job behaves as it did under cron, or the import says how it differs.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use serde_json::{Value, json};

use super::{import_crontab, parse_jobs_file};
use crate::support::{Process, ProcessOutput, Shell};

on_both_stores!(an_imported_job_runs_on_each_host);

fn get_only_job(ended: ProcessOutput) -> Value {
    let file = parse_jobs_file(ended);
    let jobs = file["job"].as_object().unwrap();
    assert_eq!(jobs.len(), 1);
    jobs.values().next().unwrap().clone()
}

fn an_imported_job_runs_on_each_host(store: Scratch) {
    let crontab = r#"* * * * * echo "$BATCHWARDEN_SLOT" >> "$BATCHWARDEN_HOST""#;
    assert_eq!(
        get_only_job(import_crontab(&store, crontab, &["--shared"]))["per_host"],
        Value::Null
    );
    store.write(
        "jobs.toml",
        import_crontab(&store, crontab, &[])
            .assert_exit_code(0)
            .stdout
            .replace("* * * * *", "every 1s"),
    );
    let start_serve = |host| {
        Process::start(store.build_command(&["serve", "jobs.toml"]).env("BATCHWARDEN_HOST", host))
    };
    let _serves = ["alpha", "beta"].map(start_serve);
    wait_until("both hosts to run one slot", || {
        store.read("alpha").lines().any(|slot| store.read("beta").contains(slot))
    });
}

#[test]
fn a_percent_sign_inside_a_command_is_refused_and_busybox_keeps_it() {
    let store = Scratch::sqlite();
    for command in [
        "tar cf /backup/$(date +%F).tar /srv",
        "date +%s > stamp",
        "curl http://localhost/a%20b",
        "stat -c %s file",
        "echo 50% done",
        r#"echo "${name%.*}""#,
    ] {
        let crontab = format!("# nightly\n0 2 * * * {command}");
        import_crontab(&store, &crontab, &[])
            .assert_exit_code(2)
            .assert_stderr_contains("line 2 is refused")
            .assert_stderr_contains("--cron busybox");
        assert_eq!(
            get_only_job(import_crontab(&store, &crontab, &["--cron", "busybox"]))["command"],
            command
        );
    }
    import_crontab(&store, "@daily echo $(date +%F)", &["--cron", "debian"])
        .assert_exit_code(2)
        .assert_stderr_contains("unescaped `%`");
    import_crontab(&store, "@daily cat%Dear all", &[])
        .assert_exit_code(0)
        .assert_stderr_contains("line 1: the text after");
}

#[test]
fn busybox_variables_comments_and_day_fields_keep_their_meaning() {
    let store = Scratch::sqlite();
    let crontab = "MODE=full\n0 2 */10 * * ./a \\\n--url x#y\n";
    let ended = import_crontab(&store, crontab, &["--cron", "busybox"]);
    let job = get_only_job(
        ended
            .assert_stderr_contains("line 1: skipped")
            .assert_stderr_contains("line 2: it ends at its `#`"),
    );
    assert_eq!([&job["schedule"], &job["command"]], ["0 2 10,20,30 * *", "./a --url x"]);
    assert_eq!([&job["env"]["MODE"], &job["env"]["PATH"]], [&Value::Null; 2]);
}

#[test]
fn mailfrom_becomes_the_sender_of_the_jobs_below_it() {
    let store = Scratch::sqlite();
    let crontab = "MAILTO=ops@example.com\n@daily ./a\nMAILFROM=cron@example.com\n@daily ./b";
    let file = parse_jobs_file(import_crontab(&store, crontab, &[]));
    assert_eq!(file["notify"]["mail"]["from"], Value::Null);
    let expected = json!({ "email": ["ops@example.com"], "from": "cron@example.com", "jobs": [super::find_job_name(&file, "b")] });
    assert_eq!(file["notify"]["mail-2"], expected);
    import_crontab(&store, "MAILFROM=$USER@example.com\n@daily ./a", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("line 1 is refused");
}

#[test]
fn settings_that_do_not_carry_over_are_reported() {
    let store = Scratch::sqlite();
    let crontab = "CONTENT_TYPE=text/html\nCRON_TZ=Asia/Tokyo\n@daily ./a";
    let ended = import_crontab(&store, crontab, &[]).assert_exit_code(0);
    ended
        .assert_stderr_contains("line 1: CONTENT_TYPE")
        .assert_stderr_contains("line 2: CRON_TZ")
        .assert_stderr_contains("line 3: with no MAILTO");
}

#[test]
fn every_job_of_a_large_crontab_can_start_at_once() {
    let store = Scratch::sqlite();
    let crontab = "0 4 */100,1-7 * TUE ./a\n".repeat(20);
    assert_eq!(parse_jobs_file(import_crontab(&store, crontab, &[]))["workers"], 20);
}

#[test]
fn a_background_process_is_reported() {
    let store = Scratch::sqlite();
    for (command, expected) in [
        ("nohup ./daemon > log 2>&1 & echo $! > pid", true),
        ("(./daemon &) > /dev/null", true),
        ("./a & ./b & wait", false),
        ("setsid ./daemon & echo started", false),
        ("./a 'x&y' 2>&1 && ./b &> log", false),
    ] {
        let ended = import_crontab(&store, format!("@daily {command}"), &[]).assert_exit_code(0);
        assert_eq!(ended.stderr.contains("setsid -f"), expected, "{command}");
    }
}
