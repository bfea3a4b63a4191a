//! The notifications that a receiver gets.

use std::time::Duration;

use batchwarden::alert::Route;
use batchwarden::queue::{Task, give_up};
use batchwarden::run::Level;
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::{Scratch, on_both_stores};
use futures_util::future::join_all;

use super::{backdate_column, build_ops_receiver, run_with_results, take_titles};

on_both_stores!(async:
    concurrent_monitors_notify_each_change_once,
    each_failed_date_is_notified_once,
    a_failure_between_two_checks_is_notified,
    reminders_repeat_until_acknowledged,
    a_task_that_dies_after_an_acknowledgement_is_notified_once,
    a_mute_hides_an_alert_that_opens_and_clears_during_it,
    monitors_with_different_routes_do_not_conflict,
    one_hosts_success_does_not_hide_anothers_failure,
);

const OPENED: &str = "[warn] j: failed";
const REMINDED: &str = "[warn, still open] j: failed";
const CLEARED: &str = "[cleared] j: failed";

/// Runs a new monitor once, as `check --notify` does, and returns the notification titles.
async fn run_monitor_once(warden: &Warden) -> Vec<String> {
    warden.monitor(vec![build_ops_receiver(Route::default())]).look().await.unwrap();
    take_titles(warden).await
}

async fn concurrent_monitors_notify_each_change_once(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let mut monitors: Vec<_> =
        (0..6).map(|_| warden.monitor(vec![build_ops_receiver(Route::default())])).collect();
    for (result, expected_titles) in
        [("F", &[OPENED][..]), ("F", &[]), ("S", &[CLEARED]), ("S", &[]), ("F", &[OPENED])]
    {
        run_with_results(&warden, "j", result).await;
        let evaluations = join_all(monitors.iter_mut().map(|monitor| monitor.look())).await;
        assert_eq!(
            evaluations.into_iter().map(|look| look.unwrap().messages).sum::<usize>(),
            expected_titles.len()
        );
        assert_eq!(take_titles(&warden).await, expected_titles);
    }
}

async fn a_failure_between_two_checks_is_notified(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    for (letters, expected_titles) in [
        ("FS", &[][..]),
        ("FS", &[OPENED, CLEARED]),
        ("", &[]),
        ("F", &[OPENED]),
        ("SF", &[CLEARED, OPENED]),
        ("FS", &[CLEARED]),
        ("S", &[]),
    ] {
        run_with_results(&warden, "j", letters).await;
        assert_eq!(run_monitor_once(&warden).await, expected_titles, "after {letters}");
    }
}

async fn reminders_repeat_until_acknowledged(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    run_with_results(&warden, "j", "F").await;
    assert_eq!(run_monitor_once(&warden).await, [OPENED]);
    backdate_column(&store, "told", "told_at");
    assert_eq!(run_monitor_once(&warden).await, [REMINDED]);
    assert!(run_monitor_once(&warden).await.is_empty());

    warden.acknowledge("j", Some("on it")).await.unwrap();
    run_with_results(&warden, "j", "F").await;
    backdate_column(&store, "told", "told_at");
    assert!(run_monitor_once(&warden).await.is_empty());
    assert_eq!(warden.check().await.unwrap()[0].acknowledged_note.as_deref(), Some("on it"));

    run_with_results(&warden, "j", "SF").await;
    assert_eq!(warden.check().await.unwrap()[0].acknowledged_at, None);
    assert_eq!(run_monitor_once(&warden).await, [CLEARED, OPENED]);
    assert_eq!(warden.acknowledge("k", None).await.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn a_task_that_dies_after_an_acknowledgement_is_notified_once(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let mail = warden.queue("mail");
    let kill_task = async || {
        mail.enqueue(&()).await.unwrap();
        mail.worker(async |_: Task<()>| Err(give_up("no"))).until_empty().run().await.unwrap();
    };
    kill_task().await;
    assert_eq!(run_monitor_once(&warden).await, ["[warn] queue mail: dead tasks"]);
    for _ in 0..2 {
        warden.acknowledge("mail", None).await.unwrap();
        assert!(run_monitor_once(&warden).await.is_empty());
        kill_task().await;
        assert_eq!(warden.check().await.unwrap()[0].acknowledged_at, None);
        assert_eq!(run_monitor_once(&warden).await, ["[warn, still open] queue mail: dead tasks"]);
        kill_task().await;
        assert!(run_monitor_once(&warden).await.is_empty());
    }
}

async fn a_mute_hides_an_alert_that_opens_and_clears_during_it(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    run_with_results(&warden, "j", "S").await;
    run_monitor_once(&warden).await;
    let until = warden.mute("j", Duration::from_hours(1)).await.unwrap();
    run_with_results(&warden, "j", "FSF").await;
    assert!(run_monitor_once(&warden).await.is_empty());
    assert_eq!(warden.check().await.unwrap()[0].muted_until, Some(until));
    assert!(warden.unmute("j").await.unwrap());
    assert_eq!(run_monitor_once(&warden).await, [OPENED]);
    assert!(run_monitor_once(&warden).await.is_empty());
}

async fn monitors_with_different_routes_do_not_conflict(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    run_with_results(&warden, "j", "F").await;
    assert_eq!(run_monitor_once(&warden).await, [OPENED]);
    let critical_only = build_ops_receiver(Route::default().min_level(Level::Critical));
    assert_eq!(warden.monitor(vec![critical_only]).look().await.unwrap().messages, 0);
    assert!(run_monitor_once(&warden).await.is_empty());
}

async fn one_hosts_success_does_not_hide_anothers_failure(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let per_host = batchwarden::run::Settings::default().per_host(true);
    for host in ["a", "b", "c"].into_iter().chain(["a"; 35]) {
        let job = warden.clone().with_host(host).job("j").settings(per_host.clone());
        let _ = job.run(async |_| if host == "b" { Err("full".into()) } else { Ok(()) }).await;
    }
    assert_eq!(run_monitor_once(&warden).await, ["[warn] j on b: failed"]);
}

async fn each_failed_date_is_notified_once(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    for (day, succeeds, expected) in [
        (1, false, &[OPENED][..]),
        (2, true, &[]),
        (3, false, &[REMINDED]),
        (3, false, &[]),
        (1, true, &[]),
        (3, true, &[CLEARED]),
    ] {
        let job = warden.job("j").every_date(true).date(jiff::civil::date(2020, 1, day));
        let outcome = job.run(async |_| if succeeds { Ok(()) } else { Err("broken".into()) }).await;
        assert_eq!(outcome.is_ok(), succeeds);
        assert_eq!(run_monitor_once(&warden).await, expected, "day {day}");
    }
}
