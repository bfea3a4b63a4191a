//! No process of a command outlives its lock.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use super::{build_shell_args, is_alive, read_pid};
use crate::support::Shell;

on_both_stores!(
    a_killed_wrapper_terminates_its_process_tree,
    a_killed_guardian_terminates_its_process_tree,
    a_killed_lock_holder_frees_its_lock,
    a_timeout_ends_children_that_ignore_term_or_detach,
    a_timeout_works_with_the_guardian_stopped,
    orphans_are_terminated_and_do_not_hold_the_wrapper,
);

/// A shell whose grandchild works in a session of its own. `$PPID` is the guardian.
const WITH_GRANDCHILD: &str =
    "echo $PPID > guardian; (setsid sh -c 'echo $$ > grandchild; exec sleep 120' &); sleep 120";

/// Succeeds only if the grandchild is gone when the lock is granted.
const NEXT: &str = "! kill -0 $(cat grandchild)";

fn send_signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn a_killed_wrapper_terminates_its_process_tree(store: Scratch) {
    // With this lease, only the guardian can free the lock before the test gives up.
    let wrapper = store.spawn(&build_shell_args("job --lease 1h", WITH_GRANDCHILD));
    read_pid(&store, "grandchild");
    let next = store.spawn(&build_shell_args("job --wait forever", NEXT));
    wait_until("the next run to wait", || {
        store.run_json(&["locks"]).as_array().unwrap().len() == 2
    });
    wrapper.signal(Signal::KILL);
    next.wait().assert_exit_code(0);
    assert_eq!(
        store.sql("select status from batchwarden.job_run order by run_id"),
        "LOST\nSUCCESS"
    );
}

fn a_killed_guardian_terminates_its_process_tree(store: Scratch) {
    let wrapper = store.spawn(&build_shell_args("job --retries 3", WITH_GRANDCHILD));
    read_pid(&store, "grandchild");
    let next = store.spawn(&build_shell_args("job --wait forever", NEXT));
    send_signal(read_pid(&store, "guardian"), Signal::KILL);
    wrapper.wait().assert_exit_code(125).assert_stderr_contains("guardian was killed");
    next.wait().assert_exit_code(0);
    assert_eq!(store.list_statuses("job"), ["LOST", "SUCCESS"]);
}

fn a_killed_lock_holder_frees_its_lock(store: Scratch) {
    let holder = store.spawn(&["lock", "name", "--lease", "1h", "--", "sh", "-c", WITH_GRANDCHILD]);
    read_pid(&store, "grandchild");
    holder.signal(Signal::KILL);
    store
        .run_cli(&["lock", "name", "--wait", "forever", "--", "sh", "-c", NEXT])
        .assert_exit_code(0);
}

fn a_timeout_ends_children_that_ignore_term_or_detach(store: Scratch) {
    let script = "sh -c 'trap \"\" TERM; echo $$ > deaf; sleep 120' & setsid sh -c 'echo $$ > escaped; sleep 120' & wait";
    let wrapper = store.spawn(&build_shell_args("job --timeout 3s --kill-after 0.5", script));
    let (ignores_term, escaped) = (read_pid(&store, "deaf"), read_pid(&store, "escaped"));
    store
        .run_cli(&build_shell_args(
            "job --wait forever",
            &format!("! kill -0 {ignores_term} && ! kill -0 {escaped}"),
        ))
        .assert_exit_code(0);
    wrapper.wait().assert_exit_code(124).assert_stderr_contains("timed out after 3s");
    assert_eq!(store.list_statuses("job"), ["TIMEOUT", "SUCCESS"]);
}

fn a_timeout_works_with_the_guardian_stopped(store: Scratch) {
    let script = "while kill -STOP $PPID; do sleep 0.1; done";
    store
        .run_cli(&build_shell_args("job --timeout 1s --kill-after 0.3", script))
        .assert_exit_code(124);
}

fn orphans_are_terminated_and_do_not_hold_the_wrapper(store: Scratch) {
    let script = "trap '' TERM; sleep 600 & echo $! > leftover; echo done";
    store
        .run_cli(&build_shell_args("job --kill-orphans", script))
        .assert_exit_code(0)
        .assert_stdout_contains("done");
    assert!(!is_alive(read_pid(&store, "leftover")));
    store.run_cli(&["show", "1"]).assert_stdout_contains("ended 1 of the command's processes");
    store.run_cli(&build_shell_args("job", "true")).assert_exit_code(0);
}
