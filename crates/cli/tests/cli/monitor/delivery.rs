//! What is sent, to whom, and how often.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::receivers::{Kind, Receiver};
use super::{
    build_numbers_sql, deliver_notifications, format_seconds_ago, run_with_results,
    write_ops_receiver,
};
use crate::support::{Process, Shell};

on_both_stores!(
    three_monitors_send_one_alert_and_one_recovery,
    a_retry_that_succeeds_sends_nothing,
    a_mute_outlasts_a_redeploy_and_then_ends,
    two_hundred_failures_make_a_digest,
);

pub fn start_serve(store: &Scratch) -> Process {
    store.spawn(&["serve", "jobs.toml"])
}

fn start_webhook(store: &Scratch) -> Receiver {
    let hook = Receiver::start(Kind::Webhook);
    write_ops_receiver(store, &format!("webhook = {:?}", hook.url()));
    hook
}

fn three_monitors_send_one_alert_and_one_recovery(store: Scratch) {
    let hook = start_webhook(&store);
    let _monitors = [start_serve(&store), start_serve(&store), start_serve(&store)];
    let job = ["flaky", "--alert-after", "3"];
    run_with_results(&store, &job, "FFSFF");
    deliver_notifications(&store).assert_exit_code(0);
    assert!(hook.list_requests().is_empty());
    run_with_results(&store, &job, "F");
    assert_eq!(hook.wait_for(1)[0].parse_json()["messages"][0]["run_id"], 6);
    run_with_results(&store, &job, "FS");
    hook.wait_for(2);
    deliver_notifications(&store).assert_exit_code(0);
    assert_eq!(hook.list_events(), ["opened flaky", "cleared flaky"]);
}

fn a_retry_that_succeeds_sends_nothing(store: Scratch) {
    let hook = start_webhook(&store);
    let script = r#"[ "$BATCHWARDEN_ATTEMPT" = 2 ] && batchwarden check --notify jobs.toml"#;
    store
        .run_cli(&["run", "flaky", "--retries", "1", "--backoff", "0.01", "--", "sh", "-c", script])
        .assert_exit_code(0);
    deliver_notifications(&store).assert_exit_code(0);
    assert!(hook.list_requests().is_empty());
}

fn a_mute_outlasts_a_redeploy_and_then_ends(store: Scratch) {
    let hook = start_webhook(&store);
    let notify = store.read("jobs.toml");
    let deploy_and_fail = |version: usize| {
        store.write(
            "jobs.toml",
            format!("{notify}[job.export]\ncommand = 'exit {version}'\nsla = '{version}h'\n"),
        );
        let server = start_serve(&store);
        let sla = || store.run_json(&["jobs"])[0]["sla"].as_f64();
        wait_until("the new definition", || sla() == Some(3600.0 * version as f64));
        store.run_cli(&["trigger", "export"]).assert_exit_code(0);
        wait_until("the failure", || store.list_statuses("export") == vec!["FAILED"; version]);
        server
    };
    let first = deploy_and_fail(1);
    hook.wait_for(1);
    store.run_cli(&["mute", "export", "--for", "1h"]).assert_exit_code(0);
    first.signal(Signal::TERM);
    first.wait().assert_exit_code(0);

    let _second = deploy_and_fail(2);
    deliver_notifications(&store).assert_exit_code(0);
    assert_eq!(hook.list_events(), ["opened export"]);
    store.run_cli(&["mute", "export", "--for", "0.2"]).assert_exit_code(0);
    assert_eq!(hook.wait_for(2)[1].parse_json()["messages"][0]["run_id"], 2);
    assert_eq!(hook.list_events(), ["opened export", "reminder export"]);
}

fn two_hundred_failures_make_a_digest(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let (slack, hook) = (Receiver::start(Kind::Slack), Receiver::start(Kind::Webhook));
    write_ops_receiver(&store, &format!("slack = {:?}\nwebhook = {:?}", slack.url(), hook.url()));
    deliver_notifications(&store).assert_exit_code(0);
    let now = format_seconds_ago(&store, "0");
    store.sql(&format!(
        "insert into batchwarden.job (job_name, source, prune_at, created_at, updated_at)
         {} select 'job-' || n, 'flags', {now}, {now}, {now} from numbers;
         insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at, error_message)
         select job_name, job_name, 'FAILED', {now}, {now}, 'disk full' from batchwarden.job",
        build_numbers_sql(200)
    ));
    deliver_notifications(&store).assert_exit_code(1);
    let [digest] = &slack.list_accepted()[..] else { panic!("{:?}", slack.list_requests()) };
    for words in ["200 alerts open", "and 170 more", "disk full"] {
        assert!(digest.body.contains(words), "{}", digest.body);
    }
    assert_eq!((hook.list_accepted().len(), hook.list_events().len()), (1, 200));
}

#[test]
fn a_receiver_that_hangs_delays_no_job_and_no_other_receiver() {
    let store = Scratch::sqlite();
    let (hung, hook) =
        (Receiver::start_scripted(Kind::Slack, &[0; 100]), Receiver::start(Kind::Webhook));
    let jobs = "[job.tick]\nschedule = 'every 1s'\ncommand = 'true'";
    write_ops_receiver(
        &store,
        &format!("slack = {:?}\nwebhook = {:?}\n{jobs}", hung.url(), hook.url()),
    );
    let server = start_serve(&store);
    run_with_results(&store, &["first"], "F");
    wait_until("the post that hangs", || !hung.list_requests().is_empty());
    let ticks = store.list_statuses("tick").len();
    run_with_results(&store, &["second"], "F");
    hook.wait_for(2);
    wait_until("the schedule to go on", || store.list_statuses("tick").len() > ticks);
    server.signal(Signal::TERM);
    server.wait().assert_exit_code(0);
    assert_eq!(hook.list_events(), ["opened first", "opened second"]);
    assert_eq!(store.run_cli(&["outbox"]).stdout.matches("ops/slack").count(), 2);
}

#[test]
fn alerts_are_routed_by_level_group_team_and_job() {
    let store = Scratch::sqlite();
    let routes = [
        "",
        "min_level = 'Critical'",
        "groups = 'night'",
        "owner_teams = ['data', 'web']",
        "jobs = 'c'\nmin_level = 'info'",
    ];
    let hooks = routes.map(|_| Receiver::start(Kind::Webhook));
    let table =
        |i: usize| format!("[notify.n{i}]\nwebhook = {:?}\n{}\n", hooks[i].url(), routes[i]);
    store.write("jobs.toml", (0..routes.len()).map(table).collect::<String>());
    run_with_results(&store, &["a", "--alert-level", "critical", "--owner-team", "data"], "F");
    run_with_results(&store, &["b", "--group", "night"], "F");
    run_with_results(&store, &["c", "--alert-level", "info", "--group", "night"], "F");
    deliver_notifications(&store).assert_exit_code(2);
    let notified = hooks.map(|hook| hook.list_events().join(",").replace("opened ", ""));
    assert_eq!(notified, ["a,b", "a", "b", "a", "c"]);
}

#[test]
fn an_open_alert_whose_level_rises_is_notified_again() {
    let (store, hook) = (Scratch::sqlite(), Receiver::start(Kind::Webhook));
    write_ops_receiver(&store, &format!("webhook = {:?}", hook.url()));
    store.run_cli(&["run", "export", "--group", "etl", "--", "false"]).assert_exit_code(1);
    let _server = start_serve(&store);
    hook.wait_for(1);
    store
        .run_cli(&["run", "export", "--alert-level", "critical", "--", "false"])
        .assert_exit_code(1);
    hook.wait_for(2);
    assert_eq!(hook.list_events(), ["opened export", "reminder export"]);
    store.run_cli(&["check", "--group", "etl"]).assert_exit_code(2);
    store
        .run_cli(&["check", "--group", "ETL"])
        .assert_exit_code(3)
        .assert_stderr_contains("no job has that group");
}
