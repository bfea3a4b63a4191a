//! A password authenticates, and appears in no output.

mod jobs_file;
mod masking;

use std::os::unix::fs::PermissionsExt;

use batchwarden_testkit::{Cluster, Scratch};

use crate::support::{BINARY, Process, Shell, build_isolated_command};

const PASSWORD: &str = r"a:b\c@/?#%";
const ENCODED_PASSWORD: &str = "a%3Ab%5Cc%40%2F%3F%23%25";

#[test]
fn a_password_with_special_characters_connects_and_shows_nowhere() {
    let cluster = Cluster::builder().hba("host all guarded 127.0.0.1/32 scram-sha-256").start();
    cluster.admin_sql(&format!(
        "create role guarded login password '{PASSWORD}'; create database app owner guarded"
    ));
    let scratch = Scratch::sqlite();
    let address = format!("127.0.0.1:{}/app", cluster.port());
    let (url_with_password, url_without_password) = (
        format!("postgres://guarded:{ENCODED_PASSWORD}@{address}"),
        format!("postgres://guarded@{address}"),
    );
    let run_command = |args: &[&str], env: &[(&str, &str)]| {
        let process_output = Process::start(
            build_isolated_command(BINARY, scratch.dir()).args(args).envs(env.iter().copied()),
        )
        .wait();
        let all = format!("{}{}", process_output.stdout, process_output.stderr);
        assert!(
            ![PASSWORD, ENCODED_PASSWORD, "hunter2"].iter().any(|secret| all.contains(secret)),
            "{all}"
        );
        process_output
    };
    // The job lists its environment and the arguments of its guardian and its wrapper.
    let dump_environment = "env; cat /proc/$PPID/cmdline /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/cmdline; batchwarden doctor";
    let job = ["run", "job", "--", "sh", "-c", dump_environment];

    run_command(&[&["--db", &url_with_password], &job[..]].concat(), &[])
        .assert_exit_code(0)
        .assert_stdout_contains("--db\0xxxxxxxx")
        .assert_stdout_contains("guarded can run jobs");
    run_command(&job, &[("BATCHWARDEN_DB", &url_with_password)])
        .assert_exit_code(0)
        .assert_stdout_contains("guarded can run jobs");
    run_command(&["run", "--help"], &[("BATCHWARDEN_DB", &url_with_password)]).assert_exit_code(0);
    run_command(&["--db", &url_without_password, "status"], &[("PGPASSWORD", PASSWORD)])
        .assert_exit_code(0);
    // The caller's `PGPASSWORD` is inherited, since database clients in the command need it.
    let client = ["--db", &url_without_password, "run", "job", "--", "batchwarden", "status"];
    run_command(&client, &[("PGPASSWORD", PASSWORD)]).assert_exit_code(0);
    run_command(&["--db", &url_without_password, "status"], &[("PGPASSWORD", "hunter2")])
        .assert_exit_code(125)
        .assert_stderr_contains("password");
    scratch.write(".pgpass", r"*:*:app:guarded:a\:b\\c@/?#%");
    std::fs::set_permissions(scratch.path(".pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    run_command(&["--db", &url_without_password, "status"], &[]).assert_exit_code(0);

    run_command(&["--db", &format!("postgres://guarded:{PASSWORD}@{address}"), "status"], &[])
        .assert_exit_code(2);
    run_command(&["--db", &format!("postgres:/guarded:hunter2@{address}"), "status"], &[])
        .assert_exit_code(2);
    run_command(&["init", &url_with_password], &[])
        .assert_exit_code(2)
        .assert_stderr_contains("hidden");
}

#[test]
fn a_login_or_another_tools_url_is_not_taken_for_a_file() {
    let scratch = Scratch::sqlite();
    for db in ["scott/hunter2@orcl", "scott:hunter2@orcl", "sqlite:app.db", "file:app.db"] {
        let process_output =
            scratch.run_cli(&["--db", db, "run", "job", "--", "true"]).assert_exit_code(2);
        assert!(!process_output.stderr.contains("hunter2"), "{}", process_output.stderr);
    }
    assert_eq!(scratch.dir().read_dir().unwrap().count(), 0);
    scratch.run_cli(&["--db", "./a:b@c.db", "run", "job", "--", "true"]).assert_exit_code(0);
}
