//! `import crontab`.

mod fidelity;
mod pg_cron;

use batchwarden_testkit::{Scratch, wait_until};
use serde_json::{Value, json};

use crate::support::{Process, ProcessOutput, Shell};

const SAMPLE: &str = include_str!("sample.crontab");

fn import_crontab(store: &Scratch, crontab: impl AsRef<[u8]>, flags: &[&str]) -> ProcessOutput {
    store.write("tab", crontab);
    store.run_cli(&[&["import", "crontab", "tab"], flags].concat())
}

fn parse_jobs_file(ended: ProcessOutput) -> Value {
    toml::from_str(&ended.assert_exit_code(0).stdout).unwrap()
}

/// The name of the job that is called after `program`.
fn find_job_name(file: &Value, program: &str) -> String {
    let mut names = file["job"].as_object().unwrap().keys();
    names.find(|name| name.starts_with(&format!("{program}-"))).expect(program).clone()
}

#[test]
fn two_crontabs_share_a_name_only_for_the_same_job() {
    let store = Scratch::sqlite();
    let name = |crontab: &str| {
        find_job_name(&parse_jobs_file(import_crontab(&store, crontab, &[])), "backup")
    };
    let local_name = name("0 2 * * * /opt/backup.sh");
    assert_eq!(local_name, name("@daily ./other\n# A comment.\n0  2 * * *  /opt/backup.sh"));
    for other in
        ["0 2 * * * /srv/backup.sh", "0 3 * * * /opt/backup.sh", "DB=x\n0 2 * * * /opt/backup.sh"]
    {
        assert_ne!(local_name, name(other));
    }
    let twice =
        parse_jobs_file(import_crontab(&store, "0 2 * * * /opt/backup.sh\n".repeat(2), &[]));
    assert_eq!(twice["job"][&local_name], twice["job"][format!("{local_name}-2")]);
}

#[test]
fn each_setting_governs_the_jobs_below_it() {
    let store = Scratch::sqlite();
    let ended = import_crontab(&store, SAMPLE, &[])
        .assert_stdout_contains("# Copies the shop.\n[job.backup-");
    let file =
        parse_jobs_file(ended.assert_stderr_contains("line 8: mail is sent when a job fails"));
    let (backup, report) = (
        &file["job"][find_job_name(&file, "backup")],
        &file["job"][find_job_name(&file, "report")],
    );
    assert_eq!(backup["schedule"], "30 2 * * 1-5");
    assert_eq!(
        backup["command"],
        r#"cd /srv/shop && ./backup.sh "$(date +%F)" >> backup.log 2>&1"#
    );
    assert_eq!(backup["env"]["GREETING"], "good night  ");
    assert_eq!(backup["env"]["LITERAL"], "$HOME/x # all of this is the value");
    assert_eq!(backup["env"]["PATH"], "/usr/bin:/bin");
    assert_eq!(backup["cwd"], json!(store.dir()));
    assert_eq!(backup["catch_up"], "none");
    assert_eq!([&backup["tz"], &report["tz"]], [&Value::Null, &json!("Asia/Tokyo")]);
    assert_eq!(report["command"], json!(["/bin/bash", "-c", "/opt/report.py --month"]));
    let mail = json!({ "email": ["ops@example.com", "root@localhost"], "jobs": [find_job_name(&file, "report")] });
    assert_eq!(file["notify"], json!({ "mail": mail }));
}

#[test]
fn a_crontab_reads_the_same_however_it_was_saved() {
    let store = Scratch::sqlite();
    let clean = parse_jobs_file(import_crontab(&store, SAMPLE, &[]));
    for saved in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")).into_bytes(),
        SAMPLE.replace('\n', "\r").into_bytes(),
        SAMPLE.trim_end().replace('\n', " \n  ").into_bytes(),
        [b"# caf\xe9 \x1b\n", SAMPLE.as_bytes()].concat(),
    ] {
        assert_eq!(parse_jobs_file(import_crontab(&store, saved, &[])), clean);
    }
    let mut piped = store.build_command(&["import", "crontab"]);
    piped.stdin(std::fs::File::open(store.path("tab")).unwrap());
    assert_eq!(parse_jobs_file(Process::start(&mut piped).wait()), clean);
}

#[test]
fn an_unsupported_cron_feature_is_refused_by_line() {
    let store = Scratch::sqlite();
    for (line, why) in [
        (&b"@rebot ./up -phunter2"[..], "did you mean `@reboot`?"),
        (b"*/90 * * * * ./a", "every 90m"),
        (b"0 0 30 2 * ./a", "never"),
        (b"0 0 * * *", "too few fields"),
        (b"0 0 12 * * ? ./a", "sixth"),
        (b"0 0 * * * nohup ./daemon &", "background"),
        (br"0 0 * * * echo 'a\\b'", "--cron debian"),
        (b"0 0 * * * root ./a", "--system"),
        (b"0 0 * * * ./caf\xe9", "UTF-8"),
        (b"export PGPASSWORD=hunter2", "no `export`"),
        (b"KEY='hunter2' # secret", "quote"),
        (b"CRON_TZ=Europe/Berln", "Europe/Berlin"),
        (b"HOME=~/jobs", "expands nothing"),
        (b"./a -phunter2", "neither"),
    ] {
        let crontab = [b"@daily ./fine\n", line].concat();
        let ended = import_crontab(&store, &crontab, &[])
            .assert_exit_code(2)
            .assert_stderr_contains("tab, line 2 is refused")
            .assert_stderr_contains(why);
        assert!(ended.stdout.is_empty() && !ended.stderr.contains("hunter2"), "{ended:?}");
        let rest = import_crontab(&store, &crontab, &["--partial"])
            .assert_stdout_contains("# Crontab line 2 is refused");
        assert_eq!(parse_jobs_file(rest)["job"].as_object().unwrap().len(), 1);
    }
    import_crontab(&store, "CRON_TZ=Nowhere\n@daily ./a", &["--partial"])
        .assert_exit_code(2)
        .assert_stderr_contains("from line 1");
    import_crontab(&store, "# nothing\n", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("no jobs");
    import_crontab(&store, b"\xff\xfe@\0d\0", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("UTF-16");
    import_crontab(&store, "#".repeat(2 << 20), &[])
        .assert_exit_code(2)
        .assert_stderr_contains("1 MiB");
    store
        .run_cli(&["import", "crontab", "absent"])
        .assert_exit_code(2)
        .assert_stderr_contains("absent: cannot read");
}

#[test]
fn extended_time_fields_are_imported_unchanged() {
    let store = Scratch::sqlite();
    let schedules = ["@reboot", "H/15 22-2 * * *", "H 2 L * ?", "0~29 4 * * 5#2", "0 6 15W * *"];
    let lines = schedules.map(|schedule| format!("{schedule} ./backup\n"));
    let output = import_crontab(&store, format!("H = 1\n{}", lines.concat()), &["--shared"]);
    store.write("jobs.toml", &output.stdout);
    store.run_cli(&["serve", "--check", "jobs.toml"]).assert_stdout_contains("5 jobs");
    let file = parse_jobs_file(output);
    for schedule in schedules {
        let mut jobs = file["job"].as_object().unwrap().values();
        let job = jobs.find(|job| job["schedule"] == schedule).expect(schedule);
        assert_eq!(job["per_host"] == true, schedule == "@reboot");
        assert_eq!(job["env"]["H"], "1");
    }
}

#[test]
fn a_system_crontab_is_imported_whole_or_for_one_user() {
    let store = Scratch::sqlite();
    std::fs::create_dir(store.path("cron.d")).unwrap();
    store.write("cron.d/shop", "@daily root ./rotate\n5 * * * * nobody ./sweep\n");
    let import =
        |flags: &[&str]| store.run_cli(&[&["import", "crontab", "cron.d/shop"], flags].concat());
    let output = import(&[]).assert_stdout_contains("on this file as root");
    store.write("jobs.toml", &output.stdout);
    store.run_cli(&["serve", "--check", "jobs.toml"]).assert_exit_code(0);
    let file = parse_jobs_file(output);
    for (program, user) in [("rotate", "root"), ("sweep", "nobody")] {
        let job = &file["job"][find_job_name(&file, program)];
        assert_eq!([&job["user"], &job["env"]["LOGNAME"]], [user, user]);
        assert!(std::path::Path::new(job["cwd"].as_str().unwrap()).is_dir(), "{job}");
    }
    let file =
        parse_jobs_file(import(&["--user", "nobody"]).assert_stderr_contains("line 1: skipped"));
    assert_eq!(file["job"].as_object().unwrap().len(), 1);
    let sweep = &file["job"][find_job_name(&file, "sweep")];
    assert_eq!(sweep["command"], "./sweep");
    assert_eq!(sweep["user"], Value::Null);
    assert_eq!(sweep["env"]["LOGNAME"], "nobody");
    import(&["--user", "no-such-user"]).assert_exit_code(2).assert_stderr_contains("no user");
}

#[test]
fn an_imported_crontab_does_under_serve_what_it_did_under_cron() {
    let store = Scratch::sqlite();
    std::fs::create_dir(store.path("home")).unwrap();
    let crontab = format!(
        r#"HOME={}
WORD = 'a "b" $c'
@yearly printf '[\%s]' "$WORD" "$PATH" '\%d' {{date}} "$#" > env.out
MAILTO=ops@example.com
SHELL=/bin/bash
CRON_TZ=Asia/Tokyo
30 2 1 1 * cat > input.out; echo "${{BASH_VERSION:+bash}}" >> input.out%it's%100\% $HOME
"#,
        store.path("home").display()
    );
    let file =
        import_crontab(&store, crontab.replace('\n', "\r\n"), &[]).assert_exit_code(0).stdout;
    let [printf, cat] =
        ["printf", "cat"].map(|job| find_job_name(&toml::from_str(&file).unwrap(), job));
    store.write("jobs.toml", file);
    let _serve = store.spawn(&["serve", "jobs.toml"]);
    let next_run =
        format!("select next_run_at from batchwarden.job_master where job_name = '{cat}'");
    wait_until("the jobs", || store.run_cli(&["trigger", &printf]).code == Some(0));
    store.run_cli(&["trigger", &cat]).assert_exit_code(0);
    wait_until("both runs", || {
        [&printf, &cat].iter().all(|job| store.list_statuses(job) == ["SUCCESS"])
    });
    assert_eq!(store.read("home/env.out"), r#"[a "b" $c][/usr/bin:/bin][%d][{date}][0]"#);
    assert_eq!(store.read("home/input.out"), "it's\n100% $HOME\nbash\n");
    let next_run = store.sql(&next_run);
    assert!(next_run.contains("-12-31") && next_run.contains("17:30:00"), "{next_run}");
}
