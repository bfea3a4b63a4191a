//! The PostgreSQL sessions in which `serve` runs SQL jobs.

use batchwarden_testkit::PgBouncer;

use super::*;

#[test]
fn sql_jobs_share_a_connection_but_no_session_state() {
    let store = Scratch::postgres();
    store.sql("create table seen (backend int, traces text)");
    let serve = store.serve(
        r#"workers = 1
        [job.litter]
        sql = """
            insert into seen values (pg_backend_pid());
            create temp table scratch (n int); prepare leftover as select 1; listen news;
            declare held cursor with hold for select 1; select pg_advisory_lock(7);
            set app.secret = 'x'; set timezone = 'Asia/Tokyo'; set search_path = pg_catalog"""
        [job.look]
        after = "litter"
        sql = """
            insert into seen values (pg_backend_pid(), concat(
                to_regclass('pg_temp.scratch'), current_setting('app.secret', true),
                nullif(current_setting('timezone') = 'Asia/Tokyo', false),
                (select name from pg_prepared_statements where name = 'leftover'),
                (select name from pg_cursors where name = 'held'), (select pg_listening_channels()),
                (select objid from pg_locks where locktype = 'advisory' and classid = 0 and objid = 7 and pid = pg_backend_pid())))""""#,
    );
    store.run_cli(&["trigger", "litter", "--wait"]).assert_exit_code(0);
    store.wait_for_sql("select count(*) from seen", "2");
    serve.stop();
    assert_eq!(store.sql("select count(distinct backend), max(traces) from seen"), "1|");
}

#[test]
fn each_job_may_take_an_argument_of_a_type_of_its_own() {
    let store = Scratch::postgres();
    store.sql("create type colour as enum ('red'); create type size as enum ('big')");
    let serve = store.serve(
        r#"workers = 1
        job.paint = { sql = "select $1::colour", args = ["red"] }
        job.pack = { sql = "select $1::size", args = ["big"] }"#,
    );
    for job in ["paint", "pack"] {
        store.run_cli(&["trigger", job, "--wait"]).assert_exit_code(0);
    }
    serve.stop();
}

#[test]
fn a_session_serves_one_job_where_an_extension_keeps_state_in_it() {
    let store = Scratch::postgres();
    store.database().unwrap().admin_sql("create extension dblink");
    store.sql("create table seen (backend int)");
    let serve = store.serve("job.note.sql = 'insert into seen values (pg_backend_pid())'");
    for _ in 0..2 {
        store.run_cli(&["trigger", "note", "--wait"]).assert_exit_code(0);
    }
    serve.stop();
    assert_eq!(store.sql("select count(distinct backend) from seen"), "2");
}

/// Serves more SQL jobs at once than `db` has connections for, until each has succeeded twice.
fn serve_many_jobs(store: &Scratch, db: &str) {
    let job =
        |n| format!("job.j{n} = {{ schedule = 'every 2s', sql = 'select pg_sleep(0.05)' }}\n");
    store.write("jobs.toml", (0..16).map(job).collect::<String>());
    let serve = store.spawn(&["--db", db, "serve", "jobs.toml"]);
    let repeated_jobs_query = "select count(*) from (
        select from batchwarden.job_run where status = 'SUCCESS' group by job_name having count(*) > 1) j";
    wait_until("every job to run twice", || {
        store.database().unwrap().admin_sql(repeated_jobs_query) == "16"
    });
    serve.stop();
}

#[test]
fn sql_jobs_queue_for_connections_at_a_small_pooler() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let pooler = PgBouncer::session(store.database().unwrap(), 5);
    serve_many_jobs(&store, pooler.url());
}

#[test]
fn sql_jobs_queue_within_a_roles_connection_limit() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let database = store.database().unwrap();
    database.admin_sql(&format!("alter role {} connection limit 5", database.name()));
    serve_many_jobs(&store, store.db());
}
