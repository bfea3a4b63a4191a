//! `execute_autonomous`, with the examples in docs/oracle.md.

use batchwarden_testkit::{Cluster, Scratch, wait_until};

use super::{create_oracle_store, extract_examples, wait_for_blocked_sessions};
use crate::monitor::logging::Session;
use crate::monitor::loopback::create_loopback_store;
use crate::support::Shell;

const GUIDE: &str = include_str!("../../../../../../docs/oracle.md");

const MESSAGES: &str = "select string_agg(message, ' ' order by id) from job_log";

fn install_examples() -> (Scratch, Cluster) {
    let (store, cluster) = create_loopback_store();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.sql(&extract_examples(GUIDE, "sql").concat());
    store.sql("alter table job_log add id serial");
    (store, cluster)
}

fn build_autonomous_call(sql: &str) -> String {
    format!("select batchwarden.execute_autonomous($sql${sql}$sql$)")
}

#[test]
fn autonomous_sql_commits_by_itself_and_raises_its_errors() {
    let (store, _cluster) = install_examples();
    let mut session = Session::open(&store);
    assert_eq!(session.run_query("begin; call log_message('j', 'it''s'); rollback"), "");
    let script = "select 1, 2; select where false;
        insert into job_log values ('j', current_setting('timezone')) returning *";
    let call = build_autonomous_call(script);
    assert_eq!(session.run_query(&format!("set timezone = 'Asia/Tokyo'; {call}")), "");

    store.sql(
        "create function recurse() returns void language plpgsql as
         $$ begin perform batchwarden.execute_autonomous('select recurse()'); end $$",
    );
    for (sql, expected_error) in [
        ("select 1, 2; insert into job_log values ('j', 'lost'); select 1 / 0", "division by zero"),
        ("insert into total values (true)", "is of type integer"),
        ("insert into total values (1), (1)", "duplicate key"),
        ("begin; insert into job_log values ('j', 'lost')", "left a transaction open"),
        (" ; ", "sql must be a statement"),
        ("select recurse()", "at most 8 deep"),
    ] {
        session.assert_fails(&build_autonomous_call(sql), expected_error);
    }
    let conflict = build_autonomous_call("update rate set value = 2");
    session.assert_fails(
        &format!("begin; update rate set value = 3; {conflict}; rollback"),
        "a lock that its caller holds",
    );
    let open_connections = "select batchwarden.dblink_get_connections(), value from rate";
    assert_eq!(session.run_query(open_connections), "|1.08");

    let contended = "do $$ begin call log_message('j', 'once'); raise deadlock_detected; end $$";
    store.run_cli(&["run", "j", "--sql", contended]).assert_exit_code(1);
    assert_eq!(store.sql(MESSAGES), "it's Asia/Tokyo once");

    let store_without_loopback = create_oracle_store();
    Session::open(&store_without_loopback).assert_fails(&call, "batchwarden loopback");
}

#[test]
fn a_wrapper_serialises_a_procedure_that_commits() {
    let (store, _cluster) = install_examples();
    store.sql(
        "create or replace procedure legacy_close() language plpgsql as $$
         begin
             insert into job_log values ('close', 'start');
             commit;
             perform pg_advisory_xact_lock_shared(1);
             insert into job_log values ('close', 'end');
         end $$",
    );
    let [mut blocker, mut first, mut second] = [(); 3].map(|()| Session::open(&store));
    let first_pid = first.run_query("select pg_backend_pid()");
    let start_both = |blocker: &mut Session, first: &mut Session, second: &mut Session| {
        blocker.run_query("truncate job_log; select pg_advisory_lock(1)");
        first.send("call close_autonomously()");
        wait_for_blocked_sessions(&store, 1);
        second.send("call close_autonomously()");
        wait_for_blocked_sessions(&store, 2);
        assert_eq!(store.sql(MESSAGES), "start");
    };

    start_both(&mut blocker, &mut first, &mut second);
    blocker.run_query("select pg_advisory_unlock(1)");
    assert_eq!([first.read_result(), second.read_result()], ["", ""]);
    assert_eq!(store.sql(MESSAGES), "start end start end");

    // The first call's autonomous session must be gone by the time that the second call's starts.
    for function in ["pg_cancel_backend", "pg_terminate_backend"] {
        start_both(&mut blocker, &mut first, &mut second);
        store.sql(&format!("select {function}({first_pid})"));
        assert!(first.read_result().contains("due to"));
        wait_until("the second call to start", || store.sql(MESSAGES) == "start start");
        blocker.run_query("select pg_advisory_unlock(1)");
        assert_eq!(second.read_result(), "");
        assert_eq!(store.sql(MESSAGES), "start start end");
    }
}
