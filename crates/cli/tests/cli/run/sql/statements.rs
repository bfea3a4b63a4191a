//! Several SQL statements in one job.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use crate::support::{Process, ProcessOutput, Shell};

on_both_stores!(
    statements_share_a_session_and_their_arguments,
    a_failed_statement_ends_the_run_and_keeps_earlier_commits,
    a_jobs_file_takes_an_array_of_statements,
);

fn run_statements(store: &Scratch, statements: &[&str], flags: &[&str]) -> ProcessOutput {
    let sql: Vec<_> = statements.iter().flat_map(|statement| ["--sql", statement]).collect();
    store.run_cli(&[&["run", "job"], flags, &sql].concat())
}

fn start_serve(store: &Scratch, statements: &[&str]) -> Process {
    store.write("jobs.toml", format!("[job.job]\nsql = {}", serde_json::json!(statements)));
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("the jobs file to load", || serve.stderr().contains("serving on"));
    serve
}

fn a_jobs_file_takes_an_array_of_statements(store: Scratch) {
    let _serve =
        start_serve(&store, &["create table t (n int)", "vacuum", "insert into t values (1)"]);
    store.run_cli(&["trigger", "job", "--wait"]).assert_exit_code(0);
    assert_eq!(store.sql("select n from t"), "1");
    store.write("empty.toml", "[job.job]\nsql = []");
    store
        .run_cli(&["serve", "empty.toml", "--check"])
        .assert_exit_code(2)
        .assert_stderr_contains("the SQL is empty");
}

fn statements_share_a_session_and_their_arguments(store: Scratch) {
    store.sql("create table t (n int)");
    let statements = [
        "create temp table staged (n int)",
        "insert into staged values ($2)",
        "insert into staged values ($1)",
        "insert into t select n from staged",
        "vacuum",
        "analyze t",
    ];
    run_statements(&store, &statements, &["--arg", "1", "--arg", "2"]).assert_exit_code(0);
    assert_eq!(store.sql("select n from t"), "2\n1");
    assert_eq!(store.run_json(&["show", "1"])["rows_processed"], 4);

    run_statements(&store, &["delete from t", "select '$1'"], &["--arg", "1"])
        .assert_exit_code(1)
        .assert_stderr_contains("does not use its argument 1");
    run_statements(&store, &["delete from t", " "], &[])
        .assert_exit_code(2)
        .assert_stderr_contains("empty");
    assert_eq!(store.sql("select count(*) from t"), "2");
}

fn a_failed_statement_ends_the_run_and_keeps_earlier_commits(store: Scratch) {
    store.sql("create table t (n int primary key)");
    let insert = "insert into t values (1)";
    run_statements(&store, &[insert, insert, "delete from t"], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("statement 2 of 3");
    run_statements(&store, &["begin", "delete from t"], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("left a transaction open");
    assert_eq!(store.sql("select count(*) from t"), "1");
}

#[test]
fn the_error_for_vacuum_in_one_string_names_the_remedy() {
    let store = Scratch::postgres();
    store.sql("create table a (n int)");
    run_statements(&store, &["vacuum a; analyze a"], &[])
        .assert_exit_code(1)
        .assert_stderr_contains("repeat --sql");
}

#[test]
fn contention_repeats_only_the_failed_statement_and_none_in_a_transaction() {
    let store = Scratch::postgres();
    store.sql(
        "create table t (n int); create sequence calls;
         create function conflict() returns void language plpgsql as $$ begin
             if nextval('calls') % 2 = 1 then raise serialization_failure; end if;
         end $$",
    );
    let insert = "insert into t values (1)";
    run_statements(&store, &[insert, "select conflict()"], &[]).assert_exit_code(0);
    let begin = ["begin", "set transaction isolation level serializable", insert];
    for rest in [&["select conflict()", "commit"][..], &["commit; select conflict()"]] {
        store.sql("alter sequence calls restart");
        run_statements(&store, &[&begin[..], rest].concat(), &[])
            .assert_exit_code(1)
            .assert_stderr_contains("not retried");
    }
    assert_eq!(store.sql("select count(*) from t"), "2");
}

#[test]
fn contention_on_sqlite_repeats_only_the_failed_statement() {
    let store = Scratch::sqlite();
    store.sql("create table t (n int)");
    let other = rusqlite::Connection::open(store.path("other.db")).unwrap();
    other.execute_batch("create table u (n int); begin immediate").unwrap();
    // A read transaction that starts to write gets SQLITE_BUSY without waiting.
    let upgrade = "begin; select * from other.u; insert into other.u values (1); commit";
    let statements = ["attach 'other.db' as other", "insert into t values (1)", upgrade];
    let serve = start_serve(&store, &statements);
    let trigger = store.spawn(&["trigger", "job", "--wait"]);
    wait_until("a retry", || serve.stderr().contains("will be retried"));
    other.execute_batch("commit").unwrap();
    trigger.wait().assert_exit_code(0);
    assert_eq!(store.sql("select count(*) from t"), "1");
}
