//! Waiting for requested runs.

use batchwarden::run::Status;
use batchwarden::schedule::{Action, ScheduledJob, Trigger};
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::{Scratch, on_both_stores};
use futures_util::future::try_join_all;

use super::{build_noop_job, start_scheduler, stop_scheduler};

on_both_stores!(async:
    the_outcome_includes_a_failed_descendant,
    concurrent_triggers_share_one_request_and_its_withdrawal_is_no_success,
);

async fn the_outcome_includes_a_failed_descendant(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let failing = Action::closure(|_| async { Err("no input".into()) });
    let jobs = vec![build_noop_job("load"), ScheduledJob::new("report", failing).after(["load"])];
    let server = start_scheduler(&warden, jobs).await;
    let requested = warden.trigger("load", Trigger::default()).await.unwrap();
    let runs = warden.wait_for(&requested).await.unwrap();
    let statuses: Vec<_> = runs.iter().map(|run| run.status).collect();
    assert_eq!(statuses, [Status::Success, Status::Failed]);
    assert!(!warden.schedules().wait_for_outcome(&requested).await.unwrap().succeeded);
    stop_scheduler(server).await;
}

async fn concurrent_triggers_share_one_request_and_its_withdrawal_is_no_success(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    warden.scheduler().load("test", [build_noop_job("load")]).await.unwrap();
    let triggers = (0..16).map(|_| warden.trigger("load", Trigger::default()));
    let results = try_join_all(triggers).await.unwrap();
    assert_eq!(results.iter().map(|requested| requested.already_requested).sum::<usize>(), 15);
    assert!(results.iter().all(|requested| requested.request_ids == results[0].request_ids));

    assert_eq!(warden.withdraw("load").await.unwrap(), 1);
    assert_eq!(warden.wait_for(&results[0]).await.unwrap_err().kind(), ErrorKind::NotFound);
    let outcome = warden.schedules().wait_for_outcome(&results[0]).await.unwrap();
    assert_eq!((outcome.succeeded, outcome.withdrawn_count), (false, 1));
}
