//! TERM and KILL to a supervisor, at moments when no command is running.

use std::net::TcpListener;

use batchwarden_testkit::{Link, Scratch, wait_for, wait_until};
use rustix::process::Signal;

use super::{HOLD, build_shell_args, is_alive, read_pid};
use crate::support::Shell;

fn create_store(store: Scratch) -> Scratch {
    store.run_cli(&build_shell_args("setup", "true")).assert_exit_code(0);
    store
}

fn take_write_lock(store: &Scratch) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(store.db()).unwrap();
    connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    connection.execute_batch("begin immediate").unwrap();
    connection
}

fn wait_for_lock_count(store: &Scratch, expected: usize) {
    let count_locks = || store.run_json(&["locks"]).as_array().unwrap().len();
    wait_until(&format!("{expected} locks"), || count_locks() == expected);
}

#[test]
fn term_ends_a_wait_for_a_connection() {
    let store = Scratch::sqlite();
    for subcommand in ["run", "lock"] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("postgres://user@{}/db", listener.local_addr().unwrap());
        let wrapper = store.spawn(&["--db", &url, subcommand, "job", "--", "true"]);
        let _connection = wait_for("the connection", || listener.accept().ok());
        wrapper.signal(Signal::TERM);
        wrapper.wait().assert_exit_code(143);
    }
}

#[test]
fn term_ends_a_start_that_is_blocked_on_the_write_lock() {
    let store = create_store(Scratch::sqlite());
    let _writer = take_write_lock(&store);
    for work in [&["--", "touch", "ran"][..], &["--sql", "select 1"]] {
        let wrapper = store.spawn(&[&["run", "job"], work].concat());
        wait_for_lock_count(&store, 1);
        wrapper.signal(Signal::TERM);
        wrapper.wait().assert_exit_code(143);
        wait_for_lock_count(&store, 0);
    }
    assert!(!store.path("ran").exists());
}

#[test]
fn term_while_the_end_is_blocked_loses_neither_the_result_nor_the_key() {
    let store = Scratch::sqlite();
    let script = format!("echo $$ > pid; {HOLD}; echo last line");
    let wrapper = store.spawn(&build_shell_args("job --key once", &script));
    let command_pid = read_pid(&store, "pid");
    let writer = take_write_lock(&store);
    store.write("go", "");
    wait_until("the command to exit", || !is_alive(command_pid));
    // Time for the guardian's report to arrive; nothing outside the wrapper shows that moment.
    store.run_cli(&["lock", "job", "--wait", "2s", "--", "true"]).assert_exit_code(75);
    wrapper.signal(Signal::TERM);
    wrapper.wait().assert_exit_code(0).assert_stderr_contains("guardian");
    store.run_cli(&["lock", "job", "--", "true"]).assert_exit_code(75);
    drop(writer);
    store.run_cli(&build_shell_args("job --key once --wait forever", "false")).assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"]);
    store.run_cli(&["show", "1"]).assert_stdout_contains("last line");
}

#[test]
fn term_ends_a_wrapper_whose_store_is_unreachable() {
    let store = create_store(Scratch::postgres());
    let database = store.database().unwrap();
    let link = Link::to(database.port());
    let url = database.url_via(&[link.port()]);
    for subcommand in ["run", "lock"] {
        let args = ["--db", &url, subcommand, "job", "--lease", "1h", "--", "sh", "-c", HOLD];
        let wrapper = store.spawn(&args);
        store.wait_for_file("started");
        link.cut();
        wrapper.signal(Signal::TERM);
        wrapper.wait().assert_exit_code(143);
        std::fs::remove_file(store.path("started")).unwrap();
        link.restore();
        wait_for_lock_count(&store, 0);
    }
    assert_eq!(store.list_statuses("job"), ["CANCELED"]);
}

/// Kills `serve` while a trigger delays the commit of its insert into `table`, with a lease of an hour.
fn kill_serve_during_insert(table: &str) -> Scratch {
    let store = create_store(Scratch::postgres());
    store.write("jobs.toml", "[job.job]\ncommand = 'touch ran'\nlease = '1h'");
    let serve = store.spawn(&["serve", "jobs.toml"]);
    wait_until("serve to start", || serve.stderr().contains("serving on"));
    store.sql(&format!(
        "create table gate (is_open boolean); create sequence arrival;
         create function wait_for_gate() returns trigger language plpgsql as $$ begin
             perform nextval('public.arrival');
             while not exists (select from public.gate) loop perform pg_sleep(0.01); end loop;
             return new;
         end $$;
         create constraint trigger delay after insert on batchwarden.{table} initially deferred
         for each row execute function wait_for_gate()"
    ));
    store.run_cli(&["trigger", "job"]).assert_exit_code(0);
    wait_until("the insert", || store.sql("select is_called from arrival") == "t");
    serve.signal(Signal::KILL);
    serve.wait();
    store.sql("insert into gate values (true)");
    store
}

#[test]
fn a_serve_killed_while_it_takes_a_lock_does_not_keep_it() {
    let store = kill_serve_during_insert("lock_holder");
    store.run_cli(&build_shell_args("job --wait forever", "test ! -e ran")).assert_exit_code(0);
}

#[test]
fn a_serve_killed_while_it_records_a_start_leaves_the_run_lost() {
    let store = kill_serve_during_insert("run");
    let query = "select status from batchwarden.run where job_name = 'job'";
    wait_until("the run to be lost", || store.sql(query) == "LOST");
    store.run_cli(&build_shell_args("job --wait forever", "test ! -e ran")).assert_exit_code(0);
}
