//! An upgraded store has the same catalog as a new one.

use std::process::Command;

use batchwarden_testkit::{Scratch, on_both_stores, pg_bin};

use super::formats::load_format;
use crate::support::{Process, Shell};

on_both_stores!(
    an_upgraded_catalog_equals_a_new_one,
    an_upgrade_opens_no_date_whose_success_may_have_been_pruned,
    changed_routines_are_reapplied,
    the_routines_of_a_newer_schema_are_kept,
);

const DROP_ORACLE: &str =
    "drop schema if exists dbms_lock, dbms_session, dbms_scheduler, dbms_application_info,
    dbms_job, pkg_job_monitor cascade";

/// Returns the definition and privileges of every object, one line at a time.
fn dump_catalog(store: &Scratch) -> Vec<String> {
    let text = match store.database() {
        Some(database) => {
            let mut pg_dump = Command::new(pg_bin("pg_dump"));
            let dump = Process::start(pg_dump.args(["--schema-only", database.admin_url()]));
            dump.wait().assert_exit_code(0).stdout.replace(database.name(), "owner")
        }
        None => store.sql("select type, name, sql from sqlite_schema order by name"),
    };
    // A psql meta-command in a dump has a random key.
    text.lines().filter(|line| !line.starts_with('\\')).map(str::to_owned).collect()
}

#[track_caller]
fn assert_same_catalog(upgraded: &Scratch, fresh: &Scratch) {
    let (actual, expected) = (dump_catalog(upgraded), dump_catalog(fresh));
    assert!(expected.iter().any(|line| line.contains("job_master")));
    for (index, (actual_line, expected_line)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(
            actual_line,
            expected_line,
            "after {:#?}",
            &actual[index.saturating_sub(5)..index]
        );
    }
    assert_eq!(actual.len(), expected.len());
}

fn an_upgraded_catalog_equals_a_new_one(store: Scratch) {
    load_format(&store, 1);
    let fresh = if store.is_postgres() {
        store.sql(DROP_ORACLE);
        Scratch::postgres()
    } else {
        Scratch::sqlite()
    };
    store.run_cli(&["status"]).assert_exit_code(0);
    fresh.run_cli(&["migrate"]).assert_exit_code(0);
    assert_same_catalog(&store, &fresh);
}

#[test]
fn the_oracle_packages_are_upgraded_on_first_use() {
    let (store, fresh) = (Scratch::postgres(), Scratch::postgres());
    load_format(&store, 1);
    store.run_cli(&["status"]).assert_exit_code(0);
    fresh.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    assert_same_catalog(&store, &fresh);
}

#[test]
fn a_superuser_upgrades_with_the_printed_script_and_roles_keep_their_privileges() {
    let (store, fresh) = (Scratch::postgres(), Scratch::postgres());
    let database = store.database().unwrap();
    let (runtime, reader) = (database.role("runtime"), database.role("reader"));
    load_format(&store, 1);
    store.sql(&format!(
        "grant usage on schema batchwarden to {runtime}, {reader};
         grant select, insert, update, delete on all tables in schema batchwarden to {runtime};
         revoke insert, update, delete on batchwarden.schema_version from {runtime};
         grant usage on all sequences in schema batchwarden to {runtime};
         grant execute on all routines in schema batchwarden to {runtime};
         grant select on all tables in schema batchwarden to {reader}",
        runtime = runtime.name(),
        reader = reader.name()
    ));
    let job = ["--db", runtime.url(), "run", "job", "--", "true"];
    store
        .run_cli(&job)
        .assert_exit_code(125)
        .assert_stderr_contains("have their owner run `batchwarden migrate`");

    let script = store.run_cli(&["migrate", "--print"]).assert_exit_code(0).stdout;
    database.admin_sql(&script);
    database.admin_sql(&script);
    store.run_cli(&job).assert_exit_code(0);
    let roles = ["--runtime-role", runtime.name(), "--reader-role", reader.name()];
    fresh.run_cli(&[&["migrate", "--oracle"][..], &roles].concat()).assert_exit_code(0);
    let [actual, expected] = [&store, &fresh]
        .map(|store| dump_catalog(store).into_iter().collect::<std::collections::BTreeSet<_>>());
    assert_eq!(actual.symmetric_difference(&expected).collect::<Vec<_>>(), Vec::<&String>::new());
}

fn an_upgrade_opens_no_date_whose_success_may_have_been_pruned(store: Scratch) {
    load_format(&store, 1);
    let (past, now) = ("'2020-01-09 00:00:00.000000Z'", format!("'{:.6}'", jiff::Timestamp::now()));
    let now = now.replace('T', " ");
    store.sql(&format!(
        "insert into batchwarden.job (job_name, source, prune_at, created_at, updated_at)
         values ('dated', 'flags', {now}, {past}, {past});
         insert into batchwarden.run (job_name, correlation_id, status, target_date, target_key,
                                      scheduled_at, last_slot_at, started_at, ended_at)
         values ('dated', 'c', 'CANCELED', '2020-01-01', null, null, null, {past}, {past}),
                ('dated', 'c', 'MISSED', '2020-01-02', '2020-01-02', '2020-01-02 00:00:00.000000Z', {past}, {past}, {past}),
                ('dated', 'c', 'CANCELED', '2020-01-10', null, null, null, {now}, {now}),
                ('dated', 'c', 'SUCCESS', '2020-01-11', '2020-01-11', null, null, {now}, {now})"
    ));
    store.run_cli(&["status"]).assert_exit_code(0);
    let alerts = store.run_cli(&["check", "dated", "--json"]).parse_json();
    assert_eq!(alerts.as_array().unwrap().len(), 1, "{alerts}");
    assert_eq!(alerts[0]["dates"], serde_json::json!(["2020-01-10"]));
}

fn changed_routines_are_reapplied(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(
        "drop view batchwarden.job_heartbeat;
         update batchwarden.schema_version set routines_checksum = 'other'",
    );
    store.run_cli(&["status"]).assert_exit_code(0);
    assert_eq!(store.sql("select count(*) from batchwarden.job_heartbeat"), "0");
}

fn the_routines_of_a_newer_schema_are_kept(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql("update batchwarden.schema_version set version = 99, routines_checksum = 'newer'");
    store.run_cli(&["migrate"]).assert_exit_code(0);
    assert_eq!(store.sql("select routines_checksum from batchwarden.schema_version"), "newer");
}

#[test]
fn every_table_accepts_updates_under_a_publication_for_all_tables() {
    for is_upgraded in [false, true] {
        let store = Scratch::postgres();
        if is_upgraded {
            load_format(&store, 1);
        }
        store.database().unwrap().admin_sql("create publication everything for all tables");
        store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
        let without_identity = "select oid::regclass from pg_class
            where relkind = 'r' and relpersistence = 'p' and relreplident <> 'f'
              and relnamespace::regnamespace::text ~ '^(batchwarden|dbms_)'
              and pg_get_replica_identity_index(oid) is null";
        assert_eq!(store.sql(without_identity), "");
        store.run_cli(&["run", "job", "--", "true"]).assert_exit_code(0);
        store.run_cli(&["enqueue", "published", "1"]).assert_exit_code(0);
        store
            .run_cli(&["work", "published", "--until-empty", "--", "cat"])
            .assert_exit_code(0)
            .assert_stdout_contains("1");
    }
}
