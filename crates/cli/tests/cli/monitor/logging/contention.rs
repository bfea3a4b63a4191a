//! Contention retries in a database with dblink, which the loopback installs.

use batchwarden_testkit::{Cluster, Scratch};

use crate::monitor::loopback::create_loopback_store;
use crate::support::Shell;

/// `conflict()` raises a serialization failure on every call but each third.
const ROUTINES: &str = "
    create table remote (n int);
    create table audited (n int);
    create sequence calls;
    create function conflict() returns void language plpgsql as $$ begin
        if nextval('calls') % 3 <> 0 then raise serialization_failure; end if;
    end $$;
    create function write_remote() returns text
        return batchwarden.dblink_exec('batchwarden_loopback', 'insert into remote values (1)');
    create procedure \"Send it\"() language plpgsql as $$ begin perform write_remote(), conflict(); end $$;
    create function audit() returns trigger language plpgsql as $$ begin call \"Send it\"(); return null; end $$;
    create trigger audit after insert on audited for each row execute function audit()";

fn create_store() -> (Scratch, Cluster) {
    let (store, cluster) = create_loopback_store();
    store.sql(ROUTINES);
    (store, cluster)
}

#[test]
fn sql_that_can_commit_through_dblink_is_not_retried() {
    let (store, _cluster) = create_store();
    for sql in [
        "call \"Send it\"()",
        "insert into audited values (1)",
        "select write_remote(), conflict()",
    ] {
        store.sql("truncate remote; alter sequence calls restart");
        store
            .run_cli(&["run", "job", "--sql", sql])
            .assert_exit_code(1)
            .assert_stderr_contains("not retried");
        assert_eq!(store.sql("select count(*) from remote"), "1", "{sql}");
    }
}

#[test]
fn external_effects_through_an_operator_or_a_domain_are_not_retried() {
    let (store, _cluster) = create_store();
    store.sql(
        "create function is_sent(int) returns boolean language plpgsql as $$
         begin perform write_remote(); raise serialization_failure; end $$",
    );
    for (create_sql, job_sql, drop_sql) in [
        (
            "create operator ### (rightarg = int, function = is_sent)",
            "select ### 1",
            "drop operator ### (none, int)",
        ),
        ("create domain sent as int check (is_sent(value))", "select 1::sent", "drop domain sent"),
    ] {
        store.sql(&format!("truncate remote; {create_sql}"));
        store
            .run_cli(&["run", "job", "--sql", job_sql])
            .assert_exit_code(1)
            .assert_stderr_contains("not retried");
        assert_eq!(store.sql("select count(*) from remote"), "1", "{job_sql}");
        store.sql(drop_sql);
    }
}

#[test]
fn logging_and_unrelated_uses_of_dblink_leave_the_retry_on() {
    let (store, _cluster) = create_store();
    for name in ["job", "step"] {
        let sql = format!(
            "do $$ declare v_run bigint := batchwarden.start_run('{name}'); begin
                 perform batchwarden.define_job('step'), conflict(), batchwarden.finish_success(v_run);
             exception when others then
                 perform batchwarden.finish_failed(v_run, sqlstate, sqlerrm);
                 raise;
             end $$"
        );
        store.run_cli(&["run", "job", "--sql", &sql]).assert_exit_code(0);
    }
    assert_eq!(store.sql("select last_value from calls"), "6");
    assert_eq!(store.list_statuses("step"), ["FAILED", "FAILED", "SUCCESS"]);
}

#[test]
fn foreign_tables_programs_and_dynamic_sql_count_as_external_effects() {
    let store = super::create_logging_store();
    let check = |sql: &str| {
        store.sql(&format!("select batchwarden.can_have_external_effects($sql${sql}$sql$)"))
    };
    let dynamic = "do 'begin execute current_setting(''app.sql''); end'";
    assert_eq!(check(dynamic), "f");
    store.database().unwrap().admin_sql(
        "create extension postgres_fdw; create extension pgcrypto;
         create server remote foreign data wrapper postgres_fdw;
         create table sale (n int) partition by list (n);
         create foreign table remote_sale partition of sale default server remote;
         create view all_sales as table sale;
         create procedure export() language plpgsql as $$ begin copy total to program 'cat'; end $$",
    );
    for sql in ["delete from ALL_SALES", "call export()", "COPY total TO PROGRAM 'cat'", dynamic] {
        assert_eq!(check(sql), "t", "{sql}");
    }
    for sql in ["call aggregate('succeed')", "select gen_random_bytes(1) from total"] {
        assert_eq!(check(sql), "f", "{sql}");
    }
}

#[test]
fn a_drain_runs_such_sql_once_for_each_row() {
    let (store, _cluster) = create_store();
    store.sql("create table item as select id, false as done from generate_series(1, 6) as id; alter table item add primary key (id)");
    let drain = ["drain", "item", "--where", "not done", "--set", "done = true", "--batch", "6"];
    store
        .run_cli(&[&drain[..], &["--sql", "call \"Send it\"()"]].concat())
        .assert_exit_code(1)
        .assert_stderr_contains("not retried");
    assert_eq!(
        store.sql("select count(*) from remote; select count(*) from item where done"),
        "6\n2"
    );
}

#[test]
fn a_worker_runs_such_sql_once_for_each_attempt() {
    let (store, _cluster) = create_store();
    store.run_cli(&["enqueue", "mail", "{}", "--max-attempts", "1"]).assert_exit_code(0);
    store
        .run_cli(&["work", "mail", "--until-empty", "--sql", "call \"Send it\"()"])
        .assert_stderr_contains("not retried");
    assert_eq!(store.sql("select count(*) from remote"), "1");
}
