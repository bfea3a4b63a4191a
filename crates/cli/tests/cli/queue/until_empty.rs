//! `work --until-empty` exits 0 only if the due tasks are done.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{enqueue_numbers, get_queue_field};
use crate::support::Shell;

on_both_stores!(
    a_paused_queue_is_a_failure_only_if_it_has_tasks,
    a_signal_is_a_failure_only_if_tasks_are_left,
    a_task_that_dies_on_another_worker_is_a_failure,
);

const WORK: [&str; 5] = ["work", "q", "--until-empty", "--", "true"];
const BLOCK: &str = "touch started; until [ -e go ]; do sleep 0.02; done";

fn a_paused_queue_is_a_failure_only_if_it_has_tasks(store: Scratch) {
    store.run_cli(&["pause", "q"]).assert_exit_code(0);
    assert_eq!(store.run_cli(&WORK).assert_exit_code(0).stderr, "");
    enqueue_numbers(&store, 2, &[]);
    store
        .run_cli(&WORK)
        .assert_exit_code(75)
        .assert_stderr_contains("is paused")
        .assert_stderr_contains("batchwarden resume q");
    assert_eq!(get_queue_field(&store, "depth"), 2);
    store.run_cli(&["resume", "q"]).assert_exit_code(0);
    store.run_cli(&WORK).assert_exit_code(0);
    assert_eq!(get_queue_field(&store, "depth"), 0);
}

fn a_signal_is_a_failure_only_if_tasks_are_left(store: Scratch) {
    enqueue_numbers(&store, 2, &[]);
    for (expected_code, expected_depth) in [(143, 1), (0, 0)] {
        let worker = store.spawn(&["work", "q", "--until-empty", "--", "sh", "-c", BLOCK]);
        store.wait_for_file("started");
        worker.signal(Signal::TERM);
        wait_until("the signal to be noticed", || worker.stderr().contains("finishing"));
        store.write("go", "");
        worker.wait().assert_exit_code(expected_code);
        assert_eq!(get_queue_field(&store, "depth"), expected_depth);
        for name in ["started", "go"] {
            std::fs::remove_file(store.path(name)).unwrap();
        }
    }
}

fn a_task_that_dies_on_another_worker_is_a_failure(store: Scratch) {
    enqueue_numbers(&store, 2, &["--max-attempts", "1"]);
    let _other = store.spawn(&["work", "q", "--", "sh", "-c", &format!("{BLOCK}; false")]);
    store.wait_for_file("started");
    store
        .run_cli(&["work", "q", "--until-empty", "--", "touch", "go"])
        .assert_exit_code(1)
        .assert_stderr_contains("1 task failed permanently");
    // A task that died before the worker started is not its failure.
    store.run_cli(&WORK).assert_exit_code(0);
}
