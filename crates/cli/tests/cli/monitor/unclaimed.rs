//! Requests and children that do not start although their lock is free.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};

use super::delivery::start_serve;
use super::{format_seconds_ago, list_alerts, run_with_results};
use crate::support::Shell;

on_both_stores!(
    work_that_waits_for_a_worker_alerts,
    a_child_of_a_parent_with_another_per_host_alerts,
);

fn expire_grace(store: &Scratch) {
    let since = format_seconds_ago(store, "301");
    store.sql(&format!(
        "update batchwarden.request set created_at = {since};
         update batchwarden.handoff set news_at = {since}"
    ));
}

fn work_that_waits_for_a_worker_alerts(store: Scratch) {
    store.write(
        "jobs.toml",
        "workers = 1\nexternal = ['parent']
         [job.hung]\ncommand = 'touch started; until [ -e go ]; do sleep 0.05; done'
         [job.requested]\ncommand = 'true'
         [job.child]\nafter = 'parent'\ncommand = 'true'",
    );
    let server = start_serve(&store);
    wait_until("the jobs to be served", || server.stderr().contains("serving on"));
    store.run_cli(&["trigger", "hung"]).assert_exit_code(0);
    store.wait_for_file("started");
    store.run_cli(&["trigger", "requested"]).assert_exit_code(0);
    run_with_results(&store, &["parent"], "S");
    store.run_cli(&["check"]).assert_exit_code(0);
    expire_grace(&store);
    assert_eq!(list_alerts(&store), ["child not_started warn", "requested not_started warn"]);
    store.write("go", "");
    wait_until("the alerts to clear", || list_alerts(&store).is_empty());
}

fn a_child_of_a_parent_with_another_per_host_alerts(store: Scratch) {
    store.write(
        "jobs.toml",
        "external = ['parent']\n[job.child]\nafter = 'parent'\ncommand = 'true'",
    );
    let server = start_serve(&store);
    wait_until("the jobs to be served", || server.stderr().contains("serving on"));
    run_with_results(&store, &["parent", "--per-host"], "S");
    expire_grace(&store);
    store.run_cli(&["check"]).assert_exit_code(1).assert_stdout_contains("`per_host` differs");
    run_with_results(&store, &["parent"], "S");
    wait_until("the child to succeed", || store.list_statuses("child") == ["SUCCESS"]);
    store.run_cli(&["check"]).assert_exit_code(0);
}
