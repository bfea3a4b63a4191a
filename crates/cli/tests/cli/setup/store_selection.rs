//! Store selection from flags, the environment and config files.

use std::os::unix::fs::PermissionsExt;

use batchwarden_testkit::{Scratch, on_both_stores};

use crate::support::{BINARY, Process, ProcessOutput, Shell, build_isolated_command};

on_both_stores!(
    init_saves_the_store_for_calls_with_no_setting,
    a_call_inside_a_run_finds_the_same_store
);

/// Runs the binary as cron would, with no store named.
fn run_without_store(store: &Scratch, args: &[&str]) -> ProcessOutput {
    let mut command = build_isolated_command(BINARY, store.dir());
    command.env("XDG_STATE_HOME", "/nowhere").env("DATABASE_URL", "postgres://nowhere");
    Process::start(command.args(args)).wait()
}

fn get_file_mode(store: &Scratch, file: &str) -> u32 {
    store.path(file).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn the_default_store_is_private_and_announced_once() {
    let store = Scratch::sqlite();
    run_without_store(&store, &["run", "job", "--", "true"])
        .assert_exit_code(0)
        .assert_stderr_contains("created the store");
    assert_eq!(
        run_without_store(&store, &["run", "job", "--", "true"]).assert_exit_code(0).stderr,
        ""
    );
    assert_eq!(get_file_mode(&store, ".local/state/batchwarden/state.db"), 0o600);
    assert_eq!(get_file_mode(&store, ".local/state/batchwarden"), 0o700);
}

fn init_saves_the_store_for_calls_with_no_setting(store: Scratch) {
    run_without_store(&store, &["init", "--db", store.db()]).assert_exit_code(0);
    assert_eq!(get_file_mode(&store, ".config/batchwarden/config.toml"), 0o600);
    run_without_store(&store, &["run", "job", "--", "true"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"]);
}

fn a_call_inside_a_run_finds_the_same_store(store: Scratch) {
    let db = if store.is_postgres() { store.db() } else { "state.db" };
    run_without_store(
        &store,
        &[
            "--db",
            db,
            "run",
            "outer",
            "--cwd",
            "/",
            "--",
            "batchwarden",
            "run",
            "inner",
            "--",
            "true",
        ],
    )
    .assert_exit_code(0);
    assert_eq!(store.list_statuses("inner"), ["SUCCESS"]);
}

#[test]
fn a_config_file_is_read_as_people_save_it() {
    let store = Scratch::sqlite();
    std::fs::create_dir_all(store.path(".config/batchwarden")).unwrap();
    let run_with_config = |text: &str| {
        store.write(".config/batchwarden/config.toml", text);
        run_without_store(&store, &["run", "job", "--", "true"])
    };
    run_with_config("\u{feff}# ours\r\n\r\ndb = '~/state.db'\r\n").assert_exit_code(0);
    run_with_config("db = \"../../state.db\"").assert_exit_code(0);
    assert_eq!(store.list_statuses("job").len(), 2);
    run_with_config("# ours\rdb = “x”")
        .assert_exit_code(2)
        .assert_stderr_contains("line 2: there is a typographic quote");
    run_with_config("\nDB = 'x'")
        .assert_exit_code(2)
        .assert_stderr_contains("config.toml: line 2")
        .assert_stderr_contains("expected `db`");
    assert!(
        !run_with_config("db = postgres://u:hunter2@h/d")
            .assert_exit_code(2)
            .assert_stderr_contains("line 1")
            .stderr
            .contains("hunter2")
    );
}

#[test]
fn a_store_that_cannot_be_reached_starts_nothing() {
    let store = Scratch::sqlite();
    store.write("notes.txt", "this is no database, and must be left as it is");
    let no_server = format!("host={} dbname=app", store.dir().display());
    for (db, code, cause) in [
        (no_server.as_str(), 125, "cannot connect"),
        ("missing/state.db", 125, "directory does not exist"),
        ("notes.txt", 125, "not a database"),
        ("", 2, "empty"),
        (":memory:", 2, "specify a file"),
        ("mysql://localhost/app", 2, "postgres"),
    ] {
        run_without_store(&store, &["--db", db, "run", "job", "--", "touch", "ran"])
            .assert_exit_code(code)
            .assert_stderr_contains(cause);
    }
    assert!(!store.path("ran").exists());
    assert_eq!(store.read("notes.txt"), "this is no database, and must be left as it is");
}
