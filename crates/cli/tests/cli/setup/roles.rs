//! Non-superuser roles, with restricted privileges or non-default settings.

use batchwarden_testkit::{Cluster, Role, Scratch, wait_until};

use crate::support::{ProcessOutput, Shell};

const JOB: &[&str] = &[
    "run",
    "job",
    "--key",
    "k",
    "--force",
    "--",
    "sh",
    "-c",
    "echo words; batchwarden beat hello",
];

fn run_as_role(store: &Scratch, role: &Role, args: &[&str]) -> ProcessOutput {
    store.run_cli(&[&["--db", role.url()], args].concat())
}

#[test]
fn a_role_that_owns_only_our_schema_can_do_everything() {
    let store = Scratch::postgres();
    let (database, role) = (store.database().unwrap(), store.database().unwrap().role("keeper"));
    run_as_role(&store, &role, JOB)
        .assert_exit_code(125)
        .assert_stderr_contains("permission denied")
        .assert_stderr_contains("migrate --print");
    database.admin_sql(&format!("create schema batchwarden authorization {}", role.name()));
    run_as_role(&store, &role, JOB).assert_exit_code(0);
    run_as_role(&store, &role, &["doctor"]).assert_exit_code(0);
}

#[test]
fn runtime_and_reader_roles_have_only_their_privileges() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    let [runtime, reader, other_role] =
        ["runtime", "reader", "stranger"].map(|name| database.role(name));
    let print =
        ["migrate", "--print", "--runtime-role", runtime.name(), "--reader-role", reader.name()];
    database.sql(&store.run_cli(&print).assert_exit_code(0).stdout);

    for args in [
        JOB,
        &["run", "job", "--sql", "select 1"],
        &["lock", "name", "--", "true"],
        &["disable", "job"],
        &["enable", "job"],
        &["prune"],
        &["doctor"],
    ] {
        run_as_role(&store, &runtime, args).assert_exit_code(0);
    }
    assert!(runtime.try_sql("create table batchwarden.mine (n int)").is_err());
    for args in [&["status"][..], &["jobs"], &["runs"], &["show", "1"], &["locks"]] {
        run_as_role(&store, &reader, args).assert_exit_code(0);
    }
    assert_eq!(reader.sql("select count(*) from batchwarden.job_run"), "2");
    run_as_role(&store, &reader, &["run", "job", "--", "touch", "ran"])
        .assert_exit_code(125)
        .assert_stderr_contains("permission denied");
    run_as_role(&store, &reader, &["disable", "job"])
        .assert_exit_code(125)
        .assert_stderr_contains("table job")
        .assert_stderr_contains("--runtime-role");
    run_as_role(&store, &other_role, &["status"])
        .assert_exit_code(125)
        .assert_stderr_contains("schema batchwarden")
        .assert_stderr_contains("--reader-role");

    database.sql(&format!("revoke insert on batchwarden.run from {}", runtime.name()));
    run_as_role(&store, &runtime, &["run", "job", "--", "touch", "ran"])
        .assert_exit_code(125)
        .assert_stderr_contains("table run");
    run_as_role(&store, &runtime, &["doctor"])
        .assert_exit_code(1)
        .assert_stdout_contains("insert on batchwarden.run");
    assert!(!store.path("ran").exists());
    store.run_cli(&["migrate", "--runtime-role", runtime.name()]).assert_exit_code(0);
    run_as_role(&store, &runtime, JOB).assert_exit_code(0);
}

#[test]
fn a_reader_sees_a_lost_run_as_lost() {
    let store = Scratch::postgres();
    let reader = store.database().unwrap().role("reader");
    store.run_cli(&["migrate", "--reader-role", reader.name()]).assert_exit_code(0);
    store.run_cli(JOB).assert_exit_code(0);
    store.sql("update batchwarden.run set status = 'RUNNING', ended_at = null");
    run_as_role(&store, &reader, &["runs"]).assert_exit_code(0).assert_stdout_contains("LOST");
}

#[test]
fn a_roles_unusual_defaults_touch_only_its_own_sql() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    database.admin_sql("create schema odd; grant all on schema odd to public");
    for setting in [
        "statement_timeout = '1s'",
        "lock_timeout = '1ms'",
        "idle_session_timeout = '1s'",
        "idle_in_transaction_session_timeout = '1ms'",
        "search_path = odd",
        "default_transaction_isolation = serializable",
        "datestyle = 'German, DMY'",
        "timezone = 'Pacific/Chatham'",
    ] {
        database.admin_sql(&format!("alter role {} set {setting}", database.owner().name()));
    }
    let script = "mkdir inside && sleep 1.5 && batchwarden beat hello && rmdir inside";
    let runs: Vec<_> = (0..3)
        .map(|_| store.spawn(&["run", "job", "--wait", "forever", "--", "sh", "-c", script]))
        .collect();
    runs.into_iter().for_each(|run| drop(run.wait().assert_exit_code(0)));
    let user_sql = "create table t as select current_setting('transaction_isolation') as level";
    store.run_cli(&["run", "job", "--sql", user_sql]).assert_exit_code(0);
    assert_eq!(database.admin_sql("select level from odd.t"), "serializable");
    store
        .run_cli(&["run", "job", "--sql", "select pg_sleep(120)"])
        .assert_exit_code(1)
        .assert_stderr_contains("statement timeout");
}

#[test]
fn a_lease_waits_for_standbys_whatever_the_roles_default() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(
        "create table seen (setting text default current_setting('synchronous_commit'));
         create function note() returns trigger language plpgsql as $$
         begin insert into seen default values; return null; end $$;
         create trigger note after insert on batchwarden.lock_holder execute function note()",
    );
    for default in ["off", "local", "remote_apply"] {
        store.sql(&format!("alter role current_user set synchronous_commit = {default}"));
        store.run_cli(&["lock", "a", "--", "true"]).assert_exit_code(0);
    }
    assert_eq!(store.sql("select setting from seen"), "on\non\nremote_apply");
}

#[test]
fn doctor_names_a_session_that_holds_an_old_snapshot() {
    let store = Scratch::postgres();
    let _holder = store.spawn(&["run", "report", "--sql", "select pg_sleep(120) from pg_class"]);
    let find = "select pid from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()";
    wait_until("the snapshot", || !store.sql(find).is_empty());
    store.sql(
        "do $$ begin for i in 1..1100 loop perform pg_current_xact_id(); commit; end loop; end $$",
    );
    store
        .run_cli(&["doctor"])
        .assert_exit_code(0)
        .assert_stdout_contains(&format!("session {} of", store.sql(find)));
}

#[test]
fn doctor_warns_before_the_servers_lock_table_is_full() {
    let cluster = Cluster::builder()
        .setting("max_locks_per_transaction", "64")
        .setting("max_connections", "20")
        .start();
    let store = Scratch::from(cluster.database());
    let advice = "raise max_locks_per_transaction";
    assert!(
        !store
            .run_cli(&["doctor"])
            .assert_exit_code(0)
            .assert_stdout_contains("of 1280 entries")
            .stdout
            .contains(advice)
    );
    let lock_many =
        "select pg_advisory_lock(n) from generate_series(1, 1000) n; select pg_sleep(120)";
    let _holder = store.spawn(&["run", "hoard", "--sql", lock_many]);
    wait_until("the locks", || {
        store.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "1"
    });
    store.run_cli(&["doctor"]).assert_exit_code(0).assert_stdout_contains(advice);
}

#[test]
fn a_runtime_role_gets_none_of_dblinks_restricted_functions() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    let role = database.role("runtime");
    let name = role.name();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    database.admin_sql("create extension dblink schema batchwarden");
    let may_connect = format!(
        "select has_function_privilege('{name}', 'batchwarden.dblink_connect_u(text)', 'execute')"
    );
    for db in [database.url(), database.admin_url()] {
        store.run_cli(&["migrate", "--db", db, "--runtime-role", name]).assert_exit_code(0);
        assert_eq!(store.sql(&may_connect), "f");
    }
    run_as_role(&store, &role, JOB).assert_exit_code(0);

    database.admin_sql(&format!("grant execute on all routines in schema batchwarden to {name}"));
    store
        .run_cli(&["doctor"])
        .assert_exit_code(1)
        .assert_stdout_contains(&format!("{name} may execute dblink_connect_u"));
    store.run_cli(&["migrate", "--db", database.admin_url()]).assert_exit_code(0);
    assert_eq!(store.sql(&may_connect), "f");
    store.run_cli(&["doctor"]).assert_exit_code(0);
}
