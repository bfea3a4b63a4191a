//! A role's timeouts end no lock, wait or claim. From PostgreSQL 17 they include
//! `transaction_timeout`.

use batchwarden_testkit::{Database, Profile, Scratch, wait_until};

use crate::support::Shell;

/// Completes after every timeout of [`Profile::Unusual`] has passed.
const SLOW_SQL: &str = "select pg_sleep(2.5)";

fn create_store() -> Scratch {
    let database = Database::with_profile(Profile::Unusual);
    // The user's own SQL is subject to this timeout, as in psql.
    database.admin_sql(&format!("alter role {} reset statement_timeout", database.name()));
    let store = Scratch::from(database);
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store
}

#[test]
fn locks_waits_and_claims_outlast_the_roles_timeouts() {
    let store = create_store();
    store.sql(
        "create table orders (id int primary key, done bool); insert into orders values (1, false)",
    );
    store.run_cli(&["enqueue", "mail", "1"]).assert_exit_code(0);
    let pause = ["--", "sh", "-c", "echo >> started; until [ -e go ]; do sleep 0.05; done"];
    let drain = ["drain", "orders", "--where", "not done", "--set", "done = true"];
    let holders = [&["run", "job"][..], &drain, &["work", "mail", "--until-empty"]]
        .map(|args| store.spawn(&[args, &pause].concat()));
    wait_until("the commands to start", || store.read("started").lines().count() == 3);
    let waiters = [["--", "true"], ["--sql", "select 1"]]
        .map(|work| store.spawn(&[&["run", "job", "--wait", "60s"][..], &work].concat()));
    let long_wait = "select count(*) > 0 from pg_stat_activity where datname = current_database()
                     and wait_event = 'advisory' and backend_start < now() - interval '3 seconds'";
    wait_until("a long wait", || store.database().unwrap().admin_sql(long_wait) == "t");
    store
        .run_cli(&[&drain[..], &pause].concat())
        .assert_exit_code(0)
        .assert_stderr_contains("0 done, 0 failed, 1 held");
    store.write("go", "");
    for process in holders.into_iter().chain(waiters) {
        let process_output = process.wait().assert_exit_code(0);
        assert!(!process_output.stderr.contains("connecting again"), "{}", process_output.stderr);
    }
    assert_eq!(store.list_statuses("job"), ["SUCCESS"; 3]);
    assert_eq!(store.read("started").lines().count(), 3);
}

#[test]
fn sql_work_keeps_its_session_past_the_roles_timeouts() {
    let store = create_store();
    store.sql(
        "create table orders (id int primary key, done bool); insert into orders values (1, false)",
    );
    store.run_cli(&["enqueue", "mail", "1", "--max-attempts", "1"]).assert_exit_code(0);
    let drain = ["drain", "orders", "--where", "not done", "--set", "done = true"];
    let processes = [&["run", "job"][..], &drain, &["work", "mail", "--until-empty"]]
        .map(|args| store.spawn(&[args, &["--sql", SLOW_SQL]].concat()));
    for process in processes {
        process.wait().assert_exit_code(0);
    }
    assert_eq!(store.sql("select count(*) from batchwarden.job_run where status = 'SUCCESS'"), "2");
}
