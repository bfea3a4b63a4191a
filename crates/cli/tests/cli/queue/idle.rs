//! Tasks that nothing is working on are neither used up nor hidden.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{enqueue_numbers, get_queue_field};
use crate::support::Shell;

on_both_stores!(
    a_worker_that_could_do_nothing_is_refused,
    the_task_of_the_last_dead_worker_counts_as_waiting
);

fn a_worker_that_could_do_nothing_is_refused(store: Scratch) {
    enqueue_numbers(&store, 1, &[]);
    for sql in ["-- call send($1)", "/* a */ ; -- b\n", "COMMIT", "/* a */ rollback;"] {
        store.run_cli(&["work", "q", "--until-empty", &format!("--sql={sql}")]).assert_exit_code(2);
    }
    store
        .run_cli(&["work", "q", "--until-empty", "--timeout", "0", "--", "true"])
        .assert_exit_code(2);
    assert_eq!(get_queue_field(&store, "depth"), 1);
    store
        .run_cli(&["work", "q", "--until-empty", "--sql=-- a\nselect $1 -> 'a'"])
        .assert_exit_code(0);
    assert_eq!(get_queue_field(&store, "depth"), 0);
}

fn the_task_of_the_last_dead_worker_counts_as_waiting(store: Scratch) {
    enqueue_numbers(&store, 1, &[]);
    let worker =
        store.spawn(&["work", "q", "--lease", "2s", "--", "sh", "-c", "touch started; sleep 120"]);
    store.wait_for_file("started");
    worker.signal(Signal::KILL);
    wait_until("the lease to run out", || get_queue_field(&store, "running") == 0);
    assert_eq!(get_queue_field(&store, "depth"), 1);
    assert!(get_queue_field(&store, "oldest_age_sec").is_number());
}
