//! Our own processes, stopped with SIGSTOP.

use batchwarden_testkit::on_both_stores;

use super::*;

const RUN: [&str; 6] = ["run", "job", "--lease", "4s", "--wait", "1m"];

#[test]
fn a_wrapper_stopped_past_its_lease_changes_nothing_when_it_wakes() {
    let store = Scratch::postgres();
    let first = start_holder(&store, "a", &[&RUN[..], &["--key", "first"]].concat());
    first.signal(Signal::STOP);
    let second = start_holder(&store, "b", &RUN);
    let records =
        "select * from batchwarden.run order by run_id; select * from batchwarden.done_key";
    let before = store.sql(records);

    first.signal(Signal::CONT);
    first.wait().assert_exit_code(125);
    assert_eq!(store.sql(records), before);
    assert_eq!(store.sql("select batchwarden.try_lock('job')"), "f");
    finish_holder(&store, "b", second);
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS"]);
}

#[test]
fn the_command_ends_with_its_lease_even_if_its_guardian_is_stopped_too() {
    let store = Scratch::postgres();
    let first = start_holder(&store, "a", &RUN);
    first.signal(Signal::STOP);
    signal_guardian(&first, Signal::STOP);
    let second = start_holder(&store, "b", &RUN);
    finish_holder(&store, "b", second);
    first.signal(Signal::CONT);
    first.wait().assert_exit_code(125);
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
}

#[test]
fn on_sqlite_a_stopped_wrapper_keeps_its_lock_and_its_command() {
    let store = Scratch::sqlite();
    let first = start_holder(&store, "a", &["run", "job", "--lease", "1s"]);
    first.signal(Signal::STOP);
    store.run_cli(&["run", "job", "--wait", "2s", "--", "true"]).assert_exit_code(75);
    first.signal(Signal::CONT);
    finish_holder(&store, "a", first);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"]);
}

on_both_stores!(
    the_death_of_its_guardian_wakes_a_stopped_wrapper,
    the_commands_group_dies_with_both_of_our_processes,
    any_later_run_records_the_end_of_a_run_with_no_surviving_process,
);

fn the_death_of_its_guardian_wakes_a_stopped_wrapper(store: Scratch) {
    // In a session of its own, the work is out of reach of all but the wrapper.
    let work = ["--", "setsid", "--fork", "--wait", "sh", "-c", WORK, "work", "a"];
    let first = store.spawn(&[&["run", "job", "--lease", "1h"][..], &work].concat());
    wait_for_work(&store, "a");
    first.signal(Signal::STOP);
    signal_guardian(&first, Signal::KILL);
    first.wait().assert_exit_code(125).assert_stderr_contains("guardian was killed");
    finish_holder(&store, "b", start_holder(&store, "b", &RUN));
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
}

/// Kills a wrapper and its guardian, with no time for either to act on the other's death.
fn kill_wrapper_and_guardian(wrapper: &Process) {
    let guardian = find_guardian(wrapper);
    wrapper.signal(Signal::STOP);
    kill_process(guardian, Signal::STOP).unwrap();
    wrapper.signal(Signal::KILL);
    // The kernel wakes a stopped orphan, which may have finished by now.
    kill_process(guardian, Signal::KILL).ok();
}

fn the_commands_group_dies_with_both_of_our_processes(store: Scratch) {
    let first = start_holder(&store, "a", &RUN);
    kill_wrapper_and_guardian(&first);
    finish_holder(&store, "b", start_holder(&store, "b", &RUN));
    assert_eq!(list_holder_sequence(&store), ["a", "b"]);
}

fn any_later_run_records_the_end_of_a_run_with_no_surviving_process(store: Scratch) {
    store.run_cli(&["run", "other", "--", "true"]).assert_exit_code(0);
    let wrapper = start_holder(&store, "a", &["run", "job", "--lease", "4s"]);
    kill_wrapper_and_guardian(&wrapper);
    wait_until("the view to show the run as lost", || {
        store.run_cli(&["run", "other", "--", "true"]).assert_exit_code(0);
        store.sql("select status from batchwarden.job_run where job_name = 'job'") == "LOST"
    });
}
