//! Jobs that wait for a lock or for a retry occupy no worker.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use super::{Daemon, RECORD_SLOT, Serving};
use crate::support::Shell;

on_both_stores!(
    jobs_that_wait_for_their_locks_delay_no_other_job_and_no_shutdown,
    a_run_that_waits_for_a_retry_frees_its_worker,
);

fn jobs_that_wait_for_their_locks_delay_no_other_job_and_no_shutdown(store: Scratch) {
    let names: Vec<_> = (0..16).map(|index| format!("blocked{index}")).collect();
    let mut args: Vec<_> =
        names.iter().flat_map(|name| ["lock", name, "--", "batchwarden"]).collect();
    args.pop();
    args.extend(["sh", "-c", "touch held; while [ -e held ]; do sleep 0.05; done"]);
    let holder = store.spawn(&args);
    store.wait_for_file("held");

    let tables: String = names
        .iter()
        .map(|name| {
            format!(
                "[job.{name}]\nschedule = 'every 1s'\nwait = '10m'\npriority = 1\n{RECORD_SLOT}\n"
            )
        })
        .collect();
    // `catch_up` runs a slot that load delays, so only starvation keeps this job from running.
    let serve = store.serve(&format!(
        "workers = 2\n{tables}[job.tick]\nschedule = 'every 1s'\ncatch_up = 'all'\n{RECORD_SLOT}"
    ));
    store.wait_for_lines("tick", 5);
    serve.stop();
    assert!(names.iter().all(|name| store.read_lines(name).is_empty()));

    let serve = store.serve_on("alpha", &[]);
    std::fs::remove_file(store.path("held")).unwrap();
    holder.wait().assert_exit_code(0);
    wait_until("each job to run", || names.iter().all(|name| !store.read_lines(name).is_empty()));
    serve.stop();
}

fn a_run_that_waits_for_a_retry_frees_its_worker(store: Scratch) {
    let serve = store.serve(
        "workers = 1
         [job.flaky]
         retries = 1000
         backoff = '200ms'
         max_backoff = '200ms'
         command = 'echo flaky >> ledger; [ -e fixed ]'
         [job.repair]
         command = 'echo begin >> ledger; sleep 1; touch fixed; echo end >> ledger'",
    );
    let flaky = store.spawn(&["trigger", "flaky", "--wait"]);
    store.wait_for_lines("ledger", 1);
    store.run_cli(&["trigger", "repair", "--wait"]).assert_exit_code(0);
    flaky.wait().assert_exit_code(0);
    serve.stop();
    let ledger = store.read("ledger");
    assert!(ledger.ends_with("begin\nend\nflaky\n"), "attempts shared the one worker: {ledger}");
}
