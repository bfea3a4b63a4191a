//! healthchecks pings for runs that overlap.

use batchwarden_testkit::{Scratch, on_both_stores};

use crate::monitor::receivers::{Kind, Receiver};
use crate::monitor::{deliver_notifications, run_with_results, write_ops_receiver};
use crate::support::{Process, Shell};

on_both_stores!(a_failure_after_a_newer_run_has_ended_is_sent);

fn start_check(store: &Scratch) -> Receiver {
    let check = Receiver::start(Kind::Healthchecks);
    write_ops_receiver(store, &format!("healthchecks = {:?}\njobs = 'backup'", check.url()));
    check
}

fn start_run(store: &Scratch, host: &str, script: &str) -> Process {
    let mut command =
        store.build_command(&["run", "backup", "--per-host", "--", "sh", "-c", script]);
    Process::start(command.env("BATCHWARDEN_HOST", host))
}

/// The last segment of each ping's path: `start` or an exit code.
fn list_pings(check: &Receiver) -> Vec<String> {
    let get_segment = |target: &str| target.split(['/', '?']).nth(2).unwrap().to_owned();
    check.list_accepted().iter().map(|ping| get_segment(&ping.target)).collect()
}

fn a_failure_after_a_newer_run_has_ended_is_sent(store: Scratch) {
    let check = start_check(&store);
    let slow_run =
        start_run(&store, "alpha", "touch began; until [ -e go ]; do sleep 0.05; done; exit 7");
    store.wait_for_file("began");
    start_run(&store, "beta", "true").wait().assert_exit_code(0);
    deliver_notifications(&store).assert_exit_code(0);
    store.write("go", "");
    slow_run.wait().assert_exit_code(7);
    deliver_notifications(&store).assert_exit_code(1);
    deliver_notifications(&store).assert_exit_code(1);
    assert_eq!(list_pings(&check), ["start", "0", "7"]);
    assert!(check.list_accepted()[2].body.contains("on alpha: FAILED"));
}

#[test]
fn a_digest_does_not_hide_failures_behind_a_later_success() {
    let store = Scratch::sqlite();
    let check = start_check(&store);
    run_with_results(&store, &["other"], "S");
    deliver_notifications(&store).assert_exit_code(0);
    for (host, code) in [("a", 0), ("b", 3), ("c", 0), ("d", 4), ("e", 0), ("f", 0)] {
        start_run(&store, host, &format!("exit {code}")).wait().assert_exit_code(code);
    }
    deliver_notifications(&store).assert_exit_code(1);
    assert_eq!(list_pings(&check), ["3", "4", "0"]);
}

#[test]
fn old_runs_are_forgotten_and_never_sent_again() {
    let store = Scratch::sqlite();
    let check = start_check(&store);
    run_with_results(&store, &["other"], "S");
    deliver_notifications(&store).assert_exit_code(0);
    run_with_results(&store, &["backup"], &format!("F{}", "S".repeat(35)));
    deliver_notifications(&store).assert_exit_code(0);
    run_with_results(&store, &["backup"], "S");
    deliver_notifications(&store).assert_exit_code(0);
    deliver_notifications(&store).assert_exit_code(0);
    assert_eq!(list_pings(&check), ["1", "0", "0"]);
    assert_eq!(store.sql("select count(*) from batchwarden.told"), "33");
}
