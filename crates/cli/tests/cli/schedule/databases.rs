//! `[database]`: SQL that runs outside the store.

use batchwarden_testkit::{Database, Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::Daemon;
use crate::support::{Process, Shell};

on_both_stores!(sql_runs_on_the_named_database_and_installs_nothing);

fn start_serve(store: &Scratch, warehouse: &Database) -> Process {
    let mut command = store.build_command(&["serve", "jobs.toml"]);
    let serve = Process::start(command.env("WAREHOUSE", warehouse.url()));
    serve.wait_for_log("serving on");
    serve
}

fn sql_runs_on_the_named_database_and_installs_nothing(store: Scratch) {
    let (warehouse, archive) = (Database::new(), Scratch::sqlite());
    warehouse.sql("create table loaded (day date, job text)");
    archive.sql("create table loaded (day text)");
    store.write("archive-path", archive.db());
    store.write(
        "jobs.toml",
        r#"[database]
        warehouse = { env = "WAREHOUSE" }
        archive = { file = "archive-path" }
        absent = "absent.db"
        [defaults]
        database = "warehouse"
        [job.load]
        sql = "insert into loaded values ($1, current_setting('batchwarden.job'))"
        args = ["{date}"]
        [job.archive]
        after = "load"
        database = "archive"
        sql = "insert into loaded values ($1)"
        args = ["{date}"]
        [job.environment]
        after = "archive"
        command = 'test -z "$WAREHOUSE"'
        [job.uncommitted]
        sql = "begin; insert into loaded values (null, 'uncommitted')"
        [job.slow]
        sql = """do $$ begin loop
            begin perform pg_sleep(60); exception when query_canceled then null; end;
        end loop; end $$"""
        timeout = "1s"
        kill_after = "100ms"
        [job.absent]
        database = "absent"
        sql = "select 1""#,
    );
    let serve = start_serve(&store, &warehouse);
    store.run_cli(&["trigger", "load", "--date", "2027-01-31", "--wait"]).assert_exit_code(0);
    for (job, expected) in [("uncommitted", "open"), ("slow", "TIMEOUT"), ("absent", "FAILED")] {
        store
            .run_cli(&["trigger", job, "--wait"])
            .assert_exit_code(1)
            .assert_stderr_contains(expected);
    }
    assert_eq!(warehouse.sql(&format!("select count(*) {ADVISORY_LOCKS}")), "0");
    assert!(!serve.stop().stderr.contains(warehouse.owner().password()));
    assert_eq!(
        warehouse.sql("select to_char(day, 'YYYY-MM-DD'), job from loaded"),
        "2027-01-31|load"
    );
    assert_eq!(
        warehouse.sql("select count(*) from pg_namespace where nspname ~ 'batchwarden'"),
        "0"
    );
    assert_eq!(archive.sql("select day, name from loaded, sqlite_schema"), "2027-01-31|loaded");
    assert!(!store.path("absent.db").exists());
}

const ADVISORY_LOCKS: &str = "from pg_locks where locktype = 'advisory'
    and database = (select oid from pg_database where datname = current_database())";

#[test]
fn a_run_waits_for_the_statement_of_a_killed_serve() {
    let (store, warehouse) = (Scratch::sqlite(), Database::new());
    warehouse.sql("create table gate (); create table ledger (id serial, event text)");
    // With the client check off, the statement outlives `serve`.
    store.write(
        "jobs.toml",
        r#"database.warehouse = { env = "WAREHOUSE" }
        [job.load]
        database = "warehouse"
        sql = ["set client_connection_check_interval = 0", """do $$ begin
            insert into ledger (event) values ('start'); commit;
            while not exists (select from gate) loop perform pg_sleep(0.02); commit; end loop;
            insert into ledger (event) values ('end');
        end $$"""]"#,
    );
    let read_ledger = || warehouse.sql("select string_agg(event, ' ' order by id) from ledger");
    let serve = start_serve(&store, &warehouse);
    store.run_cli(&["trigger", "load"]).assert_exit_code(0);
    wait_until("the first run to start", || read_ledger() == "start");
    serve.signal(Signal::KILL);
    serve.wait();

    let serve = start_serve(&store, &warehouse);
    let trigger = store.spawn(&["trigger", "load", "--wait"]);
    wait_until("the second run to wait", || {
        store.run_cli(&["show", "2"]).stdout.contains("waiting for an earlier session")
    });
    warehouse.sql("insert into gate default values");
    trigger.wait().assert_exit_code(0);
    serve.stop();
    assert_eq!(read_ledger(), "start end start end");
    assert_eq!(store.list_statuses("load"), ["LOST", "SUCCESS"]);
}
