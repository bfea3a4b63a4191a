//! A rollback after `start_run`, from psycopg and from a statement that fails.

use batchwarden_testkit::Scratch;

use super::{Session, create_logging_store};
use crate::monitor::loopback::create_loopback_store;
use crate::support::{Process, ProcessOutput, Shell, build_isolated_command};

/// Prints, after each way of calling `start_run`, its error, the run's status and whether the lock is held.
const PYTHON: &str = r#"
import sys, psycopg
observer = psycopg.connect(sys.argv[1], autocommit=True)

def report(name, autocommit, query, arguments, then):
    connection, sqlstate = psycopg.connect(sys.argv[1], autocommit=autocommit), None
    try:
        connection.execute(query, arguments)
        connection.execute(then)
    except psycopg.Error as error:
        sqlstate = error.sqlstate
        connection.rollback()
    print(name, sqlstate, *observer.execute(
        """select (select status from batchwarden.job_run where job_name = %(name)s),
                  exists (select from batchwarden.lock_claim where key = batchwarden.lock_key(%(name)s))""",
        {"name": name}).fetchone())

report("literal", False, "select batchwarden.start_run('literal')", None, "select 1 / 0")
report("rollback", False, "select batchwarden.start_run(%s)", ["rollback"], "select 1 / 0")
report("commit", False, "select batchwarden.start_run(%s)", ["commit"], "commit")
report("autocommit", True, "select batchwarden.start_run(%s)", ["autocommit"], "select 1 / 0")
"#;

fn run_python(store: &Scratch) -> ProcessOutput {
    let mut python = build_isolated_command("/usr/bin/python3", store.dir());
    Process::start(python.args(["-c", PYTHON, store.db()])).wait().assert_exit_code(0)
}

#[test]
fn with_psycopg_no_lock_outlives_its_run() {
    run_python(&create_logging_store()).assert_stdout_contains(
        "literal 25001 None False\nrollback 22012 None False\n\
         commit 25001 None False\nautocommit 22012 RUNNING True",
    );
}

#[test]
fn with_psycopg_and_the_loopback_the_run_survives_the_rollback() {
    let (store, _cluster) = create_loopback_store();
    run_python(&store).assert_stdout_contains(
        "literal 22012 RUNNING True\nrollback 22012 RUNNING True\n\
         commit None RUNNING True\nautocommit 22012 RUNNING True",
    );
}

#[test]
fn a_statement_that_fails_after_start_run_leaves_no_lock() {
    let store = create_logging_store();
    let mut job = Session::open(&store);
    job.assert_fails("select batchwarden.start_run('agg') / 0", "division by zero");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(0);
    job.run_query("select batchwarden.finish_success(batchwarden.start_run('agg')), batchwarden.start_run('agg')");
    store.run_cli(&["run", "agg", "--", "true"]).assert_exit_code(75);
    assert_eq!(store.list_statuses("agg"), ["SUCCESS", "SUCCESS", "RUNNING"]);
}

#[test]
fn a_success_that_is_rolled_back_fails_the_runner() {
    let store = create_logging_store();
    store.sql(
        "create table ledger (amount int);
         create procedure post() language plpgsql as $$
         declare
             v_run bigint := batchwarden.start_run('post', p_target_key => 'january');
         begin
             insert into ledger values (1);
             perform batchwarden.finish_success(v_run, 1);
         end $$",
    );
    let ignored_error =
        "do 'begin call post(); perform 1 / 0; exception when others then null; end'";
    for sql in [ignored_error, "begin; call post(); rollback"] {
        store
            .run_cli(&["run", "post", "--sql", sql])
            .assert_exit_code(1)
            .assert_stderr_contains("rolled back after finish_success");
    }
    store.run_cli(&["run", "post", "--key", "january", "--sql", "call post()"]).assert_exit_code(0);
    store
        .run_cli(&["run", "post", "--sql", "call post()", "--sql", "reset all"])
        .assert_exit_code(0);
    assert_eq!(store.list_statuses("post"), ["FAILED", "FAILED", "SUCCESS", "SUCCESS"]);
    assert_eq!(store.sql("select count(*) from ledger"), "2");
}
