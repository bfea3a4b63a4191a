//! `serve`, `work` and `drain --follow`, which must outlast any outage.

use std::time::Duration;

use batchwarden_testkit::{Cluster, PgBouncer, psql};

use super::*;

const JOBS: &str =
    "[job.tick]\nschedule = 'every 1s'\nlease = '2s'\nsql = \"insert into done values ('serve')\"";

/// One of each on the store `db`. They note their work in the table `done`.
pub fn start_daemons(store: &Scratch, db: &str) -> [Process; 3] {
    store.write("jobs.toml", JOBS);
    store.sql("create table done (by text); create table rows (id serial primary key, new bool)");
    let drain =
        ["drain", "rows", "--follow", "--where", "new", "--set", "new = false", "--lease", "2s"];
    [
        &["serve", "jobs.toml"][..],
        &["work", "tasks", "--lease", "2s", "--sql", "insert into done values ('work')"],
        &[&drain[..], &["--sql", "insert into done values ('drain')"]].concat(),
    ]
    .map(|args| store.spawn(&[&["--db", db], args].concat()))
}

/// Gives each of them new work through `db`, and waits until it is done.
pub fn assert_daemons_work(store: &Scratch, db: &str) {
    store.run_cli(&["--db", db, "enqueue", "tasks", "{}"]).assert_exit_code(0);
    psql(db, "insert into rows (new) values (true)").unwrap();
    let who = || psql(db, "select count(distinct by) from done").unwrap();
    wait_until("all three daemons to work", || who() == "3");
    psql(db, "delete from done").unwrap();
}

#[test]
fn a_runtime_role_with_unusual_defaults_keeps_its_slots_tasks_and_rows() {
    let store = Scratch::postgres();
    let (database, role) = (store.database().unwrap(), store.database().unwrap().role("runtime"));
    store.run_cli(&["migrate", "--runtime-role", role.name()]).assert_exit_code(0);
    store.sql(&format!(
        "create schema odd; create table odd.rows (id int primary key, new bool); insert into odd.rows values (1, true);
         grant usage on schema odd to {0}; grant select, update on odd.rows to {0}",
        role.name()
    ));
    store.run_cli(&["enqueue", "tasks", "{}"]).assert_exit_code(0);
    for setting in [
        "statement_timeout = '500ms'",
        "idle_session_timeout = '1s'",
        "idle_in_transaction_session_timeout = '1ms'",
        "search_path = odd",
        "default_transaction_isolation = serializable",
    ] {
        database.admin_sql(&format!("alter role {} set {setting}", role.name()));
    }
    // Each piece of work outlasts every timeout, while a second process waits for its claim to expire.
    let slow = |name| format!("echo {name} >> began; sleep 2; echo {name} >> ended");
    let (task, row) = (slow("task"), slow("row"));
    store.write("jobs.toml", format!("[job.slow]\ncommand = '{}'", slow("job")));
    let daemons: [&[&str]; 3] = [
        &["serve", "jobs.toml"],
        &["work", "tasks", "--", "sh", "-c", &task],
        &[
            "drain",
            "rows",
            "--follow",
            "--where",
            "new",
            "--set",
            "new = false",
            "--",
            "sh",
            "-c",
            &row,
        ],
    ];
    let start = |args: &&[&str]| store.spawn(&[&["--db", role.url()], *args].concat());
    let daemons: Vec<_> = daemons.iter().chain(&daemons).map(start).collect();
    wait_until("the job", || store.run_cli(&["trigger", "slow"]).code == Some(0));
    wait_until("all three to end", || store.read("ended").lines().count() == 3);
    for daemon in daemons {
        daemon.signal(Signal::TERM);
        let output_text = daemon.wait().assert_exit_code(0).stderr;
        assert!(!output_text.contains("again"), "{output_text}");
    }
    assert_eq!(store.read("began").lines().count(), 3);
    assert_eq!(store.list_statuses("slow"), ["SUCCESS"]);
    assert_eq!(store.sql("select new from odd.rows"), "f");
    assert_eq!(store.run_json(&["tasks", "tasks"]), serde_json::json!([]));
}

#[test]
fn through_an_outage_of_many_leases_daemons_log_little_obey_term_and_resume() {
    let cluster = Cluster::start();
    let store = Scratch::from(cluster.database());
    // Each three have a database of their own, so that all six are seen to be past their start.
    let other = Scratch::from(cluster.database());
    let (staying, dismissed) =
        (start_daemons(&store, store.db()), start_daemons(&other, other.db()));
    assert_daemons_work(&store, store.db());
    assert_daemons_work(&other, other.db());

    let output_text = || staying.iter().map(Process::stderr).collect::<String>();
    cluster.stop();
    let lines_before = output_text().lines().count();
    std::thread::sleep(Duration::from_secs(10));
    for daemon in dismissed {
        daemon.signal(Signal::TERM);
        assert!(daemon.wait().code.is_some());
    }
    assert!(output_text().lines().count() <= lines_before + 10, "{}", output_text());
    cluster.start_again();
    store.sql("delete from done");
    assert_daemons_work(&store, store.db());
}

#[test]
fn daemons_work_through_a_session_pooler() {
    let store = Scratch::postgres();
    let pooler = PgBouncer::session(store.database().unwrap(), 40);
    let _daemons = start_daemons(&store, pooler.url());
    assert_daemons_work(&store, store.db());
}

#[test]
fn daemons_refuse_a_transaction_pooler_by_name() {
    for size in [1, 3] {
        let store = Scratch::postgres();
        let pooler = PgBouncer::transaction(store.database().unwrap(), size);
        for daemon in start_daemons(&store, pooler.url()) {
            daemon
                .wait()
                .assert_exit_code(125)
                .assert_stderr_contains("pooler in transaction mode");
        }
    }
}
