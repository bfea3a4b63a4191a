//! Working within the connection limits of a server, a database and a role.

use batchwarden_testkit::{Cluster, Database, pg_bin};

use super::*;

/// Records how many sessions its role has, then keeps its own busy for a moment.
const SAMPLE_SESSIONS: &str = "\
    insert into sample select count(*), pg_sleep(0.05)::text from pg_stat_activity where usename = user";

const DRAIN: [&str; 8] =
    ["drain", "item", "--where", "not is_done", "--set", "is_done = true", "--workers", "8"];

fn get_database(store: &Scratch) -> &Database {
    store.database().unwrap()
}

/// Runs SQL as the superuser, to whom no limit applies.
fn query_as_admin(store: &Scratch, sql: &str) -> String {
    get_database(store).admin_sql(sql)
}

fn create_schema(store: Scratch) -> Scratch {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(
        "create table sample (session_count int, unused text); create table gate ();
         create table item (id int primary key, is_done boolean not null default false)",
    );
    store
}

fn create_stock_cluster() -> Cluster {
    Cluster::builder().setting("max_connections", "100").start()
}

/// `scope` is `role` or `database`.
fn set_limit(store: &Scratch, scope: &str, limit: i32) {
    let name = get_database(store).name();
    query_as_admin(store, &format!("alter {scope} {name} connection limit {limit}"));
}

fn enqueue_tasks(store: &Scratch, task_count: usize) {
    let enqueue = format!("select batchwarden.enqueue('q') from generate_series(1, {task_count})");
    query_as_admin(store, &enqueue);
}

fn reset_items(store: &Scratch, row_count: usize) {
    let reset =
        format!("delete from item; insert into item select generate_series(1, {row_count})");
    query_as_admin(store, &reset);
}

/// How many samples were taken since the last call, and the largest.
fn collect_samples(store: &Scratch) -> (usize, usize) {
    let take = "with taken as (delete from sample returning session_count)
                select count(*), coalesce(max(session_count), 0) from taken";
    let row = query_as_admin(store, take);
    let (sample_count, peak) = row.split_once('|').unwrap();
    (sample_count.parse().unwrap(), peak.parse().unwrap())
}

fn count_sessions(store: &Scratch, condition: &str) -> usize {
    let role = get_database(store).name();
    let count =
        format!("select count(*) from pg_stat_activity where usename = '{role}' and {condition}");
    query_as_admin(store, &count).parse().unwrap()
}

/// Starts other clients, which each keep one of the role's connections.
fn occupy_connections(store: &Scratch, client_count: usize) -> Vec<Process> {
    let arguments = [store.db(), "-c", "select pg_sleep(300)"];
    let start_client = |_| Process::start(Command::new(pg_bin("psql")).args(arguments));
    let clients = (0..client_count).map(start_client).collect();
    wait_until("the clients", || count_sessions(store, "wait_event = 'PgSleep'") == client_count);
    clients
}

fn wait_for_warning(process: &Process) {
    wait_until("a warning", || process.stderr().contains("waiting for a connection"));
}

#[test]
fn sql_workers_finish_within_a_roles_limit_and_leave_connections_free() {
    let store = create_schema(Scratch::postgres());
    enqueue_tasks(&store, 100);
    set_limit(&store, "role", 8);
    let work = ["work", "q", "--until-empty", "--workers", "8", "--sql", SAMPLE_SESSIONS];
    assert_eq!(store.run_json(&work)["failed"], 0);
    let (sample_count, peak) = collect_samples(&store);
    assert_eq!(sample_count, 100);
    assert!((4..8).contains(&peak), "{peak} sessions");
}

#[test]
fn a_hundred_sql_workers_leave_a_stock_servers_last_connections_free() {
    let cluster = create_stock_cluster();
    let store = create_schema(Scratch::from(cluster.database()));
    store.sql(
        "create function pass_gate() returns void language plpgsql as $$ begin
             while not exists (select from gate) loop perform pg_sleep(0.2); end loop;
             insert into sample values (0);
         end $$",
    );
    enqueue_tasks(&store, 150);
    let work = ["work", "q", "--until-empty", "--workers", "100", "--sql", "select pass_gate()"];
    let worker = store.spawn(&work);
    wait_until("the workers to start", || count_sessions(&store, "wait_event = 'PgSleep'") >= 80);
    store.run_cli(&["run", "other", "--sql", SAMPLE_SESSIONS]).assert_exit_code(0);
    let (_, peak) = collect_samples(&store);
    assert!(peak <= 90, "{peak} sessions");
    store.sql("insert into gate default values");
    worker.wait().assert_exit_code(0);
    assert_eq!(collect_samples(&store).0, 150);
    assert!(!cluster.log().contains("FATAL"), "{}", cluster.log());
}

#[test]
fn sixty_idle_workers_fit_on_a_stock_server() {
    let cluster = create_stock_cluster();
    let store = create_schema(Scratch::from(cluster.database()));
    let start_worker = |index: usize| {
        let handler = if index.is_multiple_of(2) { ["--", "true"] } else { ["--sql", "select 1"] };
        let mut command = store.build_command(&[&["work", "q"][..], &handler].concat());
        Process::start(command.env("PGAPPNAME", format!("batchwarden {index}")))
    };
    let workers: Vec<_> = (0..60).map(start_worker).collect();
    let all_are_polling = "
        select count(*) = 60 and max(session_count) <= 2 and sum(session_count) <= 87 from (
            select count(*) as session_count from pg_stat_activity
            where application_name like 'batchwarden %' group by application_name
            having bool_or(backend_start < now() - interval '3 s')) worker";
    wait_until("every worker to be idle", || query_as_admin(&store, all_are_polling) == "t");
    store.run_cli(&["enqueue", "q", "1"]).assert_exit_code(0);
    workers.iter().for_each(|worker| worker.signal(Signal::TERM));
    workers.into_iter().for_each(|worker| drop(worker.wait().assert_exit_code(0)));
}

/// Runs a job, a queue and a drain in both forms. Each finishes, or names the count that it needs.
fn check_operations(store: &Scratch, limit: i32) {
    let work = ["work", "q", "--until-empty", "--workers", "8"];
    let operations: [(&[&str], usize, [i32; 2]); 3] =
        [(&["run", "job"], 1, [2, 1]), (&work, 12, [2, 1]), (&DRAIN, 12, [3, 3])];
    let forms: [&[&str]; 2] = [&["--sql", SAMPLE_SESSIONS], &["--", "sh", "-c", "echo >> calls"]];
    for (operation, unit_count, required_counts) in operations {
        for (form, required_count) in forms.into_iter().zip(required_counts) {
            query_as_admin(store, "delete from batchwarden.task");
            enqueue_tasks(store, unit_count);
            reset_items(store, unit_count);
            store.write("calls", "");
            let result = store.run_cli(&[operation, form].concat());
            let expected_count = if limit < required_count {
                result
                    .assert_exit_code(125)
                    .assert_stderr_contains(&format!("needs {required_count} connections"));
                0
            } else {
                result.assert_exit_code(0);
                unit_count
            };
            let call_count = collect_samples(store).0 + store.read("calls").lines().count();
            assert_eq!(call_count, expected_count, "{operation:?} {form:?} at limit {limit}");
        }
    }
}

#[test]
fn jobs_queues_and_drains_finish_or_are_refused_at_every_role_limit() {
    let store = create_schema(Scratch::postgres());
    for limit in 1..=12 {
        set_limit(&store, "role", limit);
        check_operations(&store, limit);
    }
}

#[test]
fn jobs_queues_and_drains_finish_or_are_refused_at_a_database_limit() {
    let store = create_schema(Scratch::postgres());
    for limit in [1, 3] {
        set_limit(&store, "database", limit);
        check_operations(&store, limit);
    }
}

#[test]
fn processes_that_each_need_several_connections_do_not_deadlock() {
    let store = create_schema(Scratch::postgres());
    enqueue_tasks(&store, 10);
    reset_items(&store, 10);
    set_limit(&store, "role", 3);
    let work = ["work", "q", "--until-empty", "--workers", "4"];
    let operations: [&[&str]; 8] =
        [&["run", "a"], &["run", "b"], &["run", "c"], &["run", "d"], &work, &work, &DRAIN, &DRAIN];
    let start =
        |operation: &[&str]| store.spawn(&[operation, &["--sql", SAMPLE_SESSIONS]].concat());
    for (operation, process) in operations.iter().zip(operations.map(start)) {
        let output = process.wait();
        assert_eq!(output.code, Some(0), "{operation:?}: {}", output.stderr);
    }
    assert_eq!(collect_samples(&store).0, 4 + 10 + 10);
}

#[test]
fn operations_wait_for_a_full_server_and_obey_term_meanwhile() {
    let store = create_schema(Scratch::postgres());
    enqueue_tasks(&store, 1);
    reset_items(&store, 1);
    let operations: [&[&str]; 3] = [&["run", "job"], &["work", "q", "--until-empty"], &DRAIN];
    let start =
        |operation: &[&str]| store.spawn(&[operation, &["--sql", SAMPLE_SESSIONS]].concat());
    let _clients = occupy_connections(&store, 2);
    // No connection is free at a limit of 2, and at a limit of 3 only the one for bookkeeping.
    for limit in [2, 3] {
        set_limit(&store, "role", limit);
        let processes = operations.map(start);
        processes.iter().for_each(wait_for_warning);
        for process in processes {
            process.signal(Signal::TERM);
            process.wait();
        }
        assert_eq!(collect_samples(&store).0, 0);
    }
    let processes = operations.map(start);
    processes.iter().for_each(wait_for_warning);
    query_as_admin(
        &store,
        "select pg_terminate_backend(pid) from pg_stat_activity
         where datname = current_database() and application_name = 'psql' and pid <> pg_backend_pid()",
    );
    for process in processes {
        process.wait().assert_exit_code(0);
    }
    assert_eq!(collect_samples(&store).0, 3);
}

#[test]
fn a_waiting_worker_exits_with_zero_on_term() {
    let store = create_schema(Scratch::postgres());
    set_limit(&store, "role", 0);
    let worker = store.spawn(&["work", "q", "--", "true"]);
    wait_for_warning(&worker);
    worker.signal(Signal::TERM);
    worker.wait().assert_exit_code(0);
}

#[test]
fn serve_keeps_its_bookkeeping_connection_and_obeys_term_while_a_job_waits() {
    let store = create_schema(Scratch::postgres());
    store.write("jobs.toml", "job.a = { schedule = 'every 1s', sql = 'select 1' }");
    let _client = occupy_connections(&store, 1);
    set_limit(&store, "role", 2);
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_for_warning(&serve);
    assert_eq!(count_sessions(&store, "backend_start < now() - interval '1 s'"), 2);
    serve.signal(Signal::TERM);
    serve.wait().assert_exit_code(0);
    let count_runs = "select count(*) from batchwarden.job_run where status <> 'MISSED'";
    assert_eq!(query_as_admin(&store, count_runs), "0");
}

#[test]
fn a_drain_adds_workers_when_connections_become_free() {
    let store = create_schema(Scratch::postgres());
    reset_items(&store, 8);
    set_limit(&store, "role", 3);
    let command = ["--", "sh", "-c", "echo >> calls; until [ -e end ]; do sleep 0.1; done"];
    let drain = store.spawn(&[&DRAIN[..], &command].concat());
    store.wait_for_file("calls");
    set_limit(&store, "role", -1);
    wait_until("eight workers", || store.read("calls").lines().count() == 8);
    store.write("end", "");
    drain.wait().assert_exit_code(0).assert_stderr_contains("1 of 8 workers");
}

#[test]
fn the_maximum_comes_from_the_flag_the_variable_or_the_config_file() {
    let store = create_schema(Scratch::postgres());
    std::fs::create_dir_all(store.path(".config/batchwarden")).unwrap();
    store.write(".config/batchwarden/config.toml", "max_connections = 3");
    store.run_cli(&["init"]).assert_exit_code(0);
    let work = ["work", "q", "--until-empty", "--workers", "16", "--sql", SAMPLE_SESSIONS];
    let mut commands = [(); 3].map(|()| store.build_command(&work));
    commands[1].env("BATCHWARDEN_MAX_CONNECTIONS", "5");
    commands[2].env("BATCHWARDEN_MAX_CONNECTIONS", "5").args(["--max-connections", "2"]);
    for (mut command, expected_peak) in commands.into_iter().zip([3, 5, 2]) {
        wait_until("earlier sessions to end", || count_sessions(&store, "true") == 0);
        enqueue_tasks(&store, 30);
        Process::start(&mut command).wait().assert_exit_code(0);
        let (sample_count, peak) = collect_samples(&store);
        assert_eq!(sample_count, 30);
        // The server may still list a connection that has just been replaced.
        assert!((expected_peak..=expected_peak + 1).contains(&peak), "{peak} of {expected_peak}");
    }
    store
        .run_cli(&["status", "--max-connections", "1"])
        .assert_exit_code(2)
        .assert_stderr_contains("--max-connections");
    let drain = [&DRAIN[..], &["--max-connections", "2", "--sql", "select 1"]].concat();
    store
        .run_cli(&drain)
        .assert_exit_code(2)
        .assert_stderr_contains("a drain needs 3 connections, but `max_connections` is 2");
    store.write(".config/batchwarden/config.toml", "max_connections = 'ten'");
    store.run_cli(&["status"]).assert_exit_code(2).assert_stderr_contains("config.toml: line 1");
}
