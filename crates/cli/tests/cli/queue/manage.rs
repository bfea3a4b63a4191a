//! Commands that change a queue report what they did, and to which queue.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use serde_json::json;

use super::enqueue_numbers;
use crate::support::Shell;

on_both_stores!(
    the_name_of_a_job_is_refused_unless_a_queue_has_it_too,
    a_misspelled_name_is_refused_where_nothing_would_change,
    purge_all_deletes_the_tasks_of_a_killed_worker,
    purge_all_ends_the_task_of_a_live_worker,
);

fn the_name_of_a_job_is_refused_unless_a_queue_has_it_too(store: Scratch) {
    store.run_cli(&["run", "billing", "--", "true"]).assert_exit_code(0);
    for line in [
        "pause billing",
        "resume billing",
        "limit billing 1",
        "purge billing --all",
        "requeue billing",
        "tasks billing",
    ] {
        store
            .run_cli(&Vec::from_iter(line.split(' ')))
            .assert_exit_code(2)
            .assert_stderr_contains("batchwarden disable billing");
    }
    assert_eq!(store.run_json(&["queues"]), json!([]));
    store.run_cli(&["enqueue", "billing", "1"]).assert_exit_code(0);
    store.run_cli(&["pause", "billing"]).assert_exit_code(0);
}

fn a_misspelled_name_is_refused_where_nothing_would_change(store: Scratch) {
    store.run_cli(&["pause", "invoices"]).assert_exit_code(0).assert_stderr_contains("is new");
    for line in
        ["resume invoice", "limit invoice --none", "purge invoice --dead", "requeue invoice"]
    {
        store
            .run_cli(&Vec::from_iter(line.split(' ')))
            .assert_exit_code(2)
            .assert_stderr_contains("did you mean \"invoices\"?");
    }
    assert_eq!(store.run_json(&["queues"]).as_array().unwrap().len(), 1);
}

fn purge_all_deletes_the_tasks_of_a_killed_worker(store: Scratch) {
    store.run_cli(&["enqueue", "q", "0", "--unique-key", "k"]).assert_exit_code(0);
    enqueue_numbers(&store, 4, &[]);
    let script = "touch started; sleep 120";
    let worker = store.spawn(&["work", "q", "--workers", "3", "--", "sh", "-c", script]);
    store.wait_for_file("started");
    drop(worker);
    store
        .run_cli(&["purge", "q", "--all"])
        .assert_exit_code(0)
        .assert_stdout_contains("Deleted 5 tasks");
    for table in ["task", "task_lease", "task_extra", "task_outcome", "queue"] {
        assert_eq!(store.sql(&format!("select count(*) from batchwarden.{table}")), "0", "{table}");
    }
}

fn purge_all_ends_the_task_of_a_live_worker(store: Scratch) {
    enqueue_numbers(&store, 1, &[]);
    let script = "read n; touch started$n; [ $n = 2 ] || sleep 120";
    let worker = store.spawn(&["work", "q", "--lease", "5s", "--", "sh", "-c", script]);
    store.wait_for_file("started1");
    store
        .run_cli(&["purge", "q", "--all"])
        .assert_exit_code(0)
        .assert_stdout_contains("Deleted 1 task");
    wait_until("the worker to drop the task", || worker.stderr().contains("or purged"));
    store.run_cli(&["enqueue", "q", "2"]).assert_exit_code(0);
    store.wait_for_file("started2");
}

#[test]
fn one_transaction_enqueues_to_twenty_thousand_queues_with_one_lock() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql(
        "do $$ begin
             perform batchwarden.enqueue('tenant-' || n) from generate_series(1, 20000) n;
             assert (select count(*) from pg_locks
                     where locktype = 'advisory' and pid = pg_backend_pid()) = 1;
         end $$",
    );
    assert_eq!(store.sql("select count(distinct queue) from batchwarden.task"), "20000");
}
