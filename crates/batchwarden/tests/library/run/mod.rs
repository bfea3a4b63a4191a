//! Jobs whose work is a closure.

use std::assert_matches;
use std::error::Error as _;
use std::future::pending;
use std::time::Duration;

use batchwarden::history::RunFilter;
use batchwarden::run::{Definition, Outcome, Settings, Sql, Status};
use batchwarden::{ErrorKind, Warden, blocking};
use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use tokio::sync::oneshot;

on_both_stores!(async:
    a_second_call_is_busy_and_a_dropped_run_is_lost,
    a_failure_is_an_error_with_its_source,
    a_panic_fails_one_attempt,
    settings_and_define_keep_earlier_builder_calls,
    work_that_ignores_its_timeout_is_dropped,
    a_slot_runs_once_and_a_busy_one_is_skipped,
    only_the_first_and_last_beats_are_kept,
);
on_both_stores!(a_blocking_job_beats_and_observes_stop);

async fn list_statuses(warden: &Warden) -> Vec<Status> {
    warden
        .history()
        .list_runs(&RunFilter::default())
        .await
        .unwrap()
        .iter()
        .rev()
        .map(|run| run.status)
        .collect()
}

/// Starts `job` in a task, where it runs until the task is aborted.
async fn spawn_pending_run(
    job: batchwarden::run::Job,
) -> tokio::task::JoinHandle<batchwarden::Result<Outcome>> {
    let (started, has_started) = oneshot::channel();
    let mut started = Some(started);
    let task = tokio::spawn(job.run_mut(async move |run| {
        run.beat("waiting").await?;
        started.take().map(|started| started.send(()));
        pending().await
    }));
    has_started.await.unwrap();
    task
}

async fn a_second_call_is_busy_and_a_dropped_run_is_lost(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let first = spawn_pending_run(warden.job("job")).await;
    let second = warden.job("job").run(async |_| panic!("must not run")).await.unwrap();
    assert!(
        matches!(&second, Outcome::Busy(holders) if holders[0].pid == std::process::id()),
        "{second:?}"
    );
    first.abort();
    let third =
        warden.job("job").wait(batchwarden::lock::Wait::Forever).run(async |_| Ok(())).await;
    assert!(third.unwrap().succeeded());
    assert_eq!(list_statuses(&warden).await, [Status::Lost, Status::Success]);
}

async fn a_failure_is_an_error_with_its_source(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let error = warden
        .job("job")
        .run(async |_| Err(std::io::Error::other("no file").into()))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.to_string().as_str()),
        (ErrorKind::Failed, "run 1 of job failed: no file")
    );
    assert!(error.source().unwrap().is::<std::io::Error>());
    let sql = tokio::spawn(warden.job("job").execute_sql(Sql::new("select * from nowhere")));
    assert_eq!(sql.await.unwrap().unwrap().status(), Some(Status::Failed));
    assert_eq!(list_statuses(&warden).await, [Status::Failed; 2]);
}

async fn settings_and_define_keep_earlier_builder_calls(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let job = warden.job("job").retries(1).key("first").every_date(true);
    let job = job.settings(Settings::default().key("second"));
    let job = job.define(Definition::default().group("billing"));
    let outcome =
        job.run(async |run| if run.attempt() == 1 { Err("retry".into()) } else { Ok(()) });
    assert!(outcome.await.unwrap().succeeded());
    let run = warden.history().list_runs(&RunFilter::default()).await.unwrap().remove(0);
    assert_eq!((run.attempt, run.target_key.as_deref()), (2, Some("second")));
    let job = warden.history().list_jobs().await.unwrap().remove(0);
    assert_eq!((job.every_date, job.job_group.as_deref()), (Some(true), Some("billing")));
}

async fn a_panic_fails_one_attempt(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let job = warden.job("job").retries(1);
    let outcome =
        job.run(async |run| if run.attempt() == 1 { panic!("oops") } else { Ok(()) }).await;
    assert!(outcome.unwrap().succeeded());
    let detail = warden.history().get_run_detail(1).await.unwrap();
    assert_eq!(detail.attempts[0].error_message.as_deref(), Some("panicked: oops"));
}

async fn work_that_ignores_its_timeout_is_dropped(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let timeout = Duration::from_millis(50);
    let settings = Settings::default().timeout(timeout).kill_after(timeout);
    let job = || warden.job("job").settings(settings.clone()).key("k");
    assert_eq!(job().run(async |_| pending().await).await.unwrap().status(), Some(Status::Timeout));
    let early_return = job().run(async |run| {
        run.stopping().await;
        Ok(())
    });
    assert_eq!(early_return.await.unwrap().status(), Some(Status::Timeout));
    assert!(warden.job("job").key("k").run(async |_| Ok(())).await.unwrap().succeeded());
}

async fn a_slot_runs_once_and_a_busy_one_is_skipped(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let build_job =
        |hour: i64| warden.job("job").slot(jiff::Timestamp::from_second(hour * 3600).unwrap());
    let first = spawn_pending_run(build_job(1)).await;
    let duplicate = build_job(1).run(async |_| panic!("must not run")).await.unwrap();
    assert_matches!(duplicate, Outcome::SlotTaken { run_id: 1, status: Status::Running });
    assert_matches!(
        build_job(2).run(async |_| panic!("must not run")).await.unwrap(),
        Outcome::Busy(_)
    );
    first.abort();
    let forced = build_job(1).force().wait(batchwarden::lock::Wait::Forever).run(async |_| Ok(()));
    assert!(forced.await.unwrap().succeeded());
    let late = build_job(2).run(async |_| panic!("must not run")).await.unwrap();
    assert_matches!(late, Outcome::SlotTaken { status: Status::Skipped, .. });
    assert_eq!(list_statuses(&warden).await, [Status::Lost, Status::Skipped, Status::Success]);
}

async fn only_the_first_and_last_beats_are_kept(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let job = warden.job("job").run(async |run| {
        for rows in 1..=3000 {
            let beat = run.beat("load").rows(rows);
            if rows % 700 == 0 { beat.await? } else { beat.send() }
        }
        Ok(())
    });
    assert!(job.await.unwrap().succeeded());
    let beats = warden.history().get_run_detail(1).await.unwrap().beats;
    let rows: Vec<_> = beats.iter().rev().filter_map(|beat| beat.rows_done).collect();
    assert_eq!(rows, (1..=100).chain(2101..=3000).collect::<Vec<_>>());
}

fn a_blocking_job_beats_and_observes_stop(store: Scratch) {
    let [warden, other] = [(); 2].map(|()| blocking::Warden::connect(store.db()).unwrap());
    let outcome = warden.job("job").run(|run| {
        run.report(run.beat("load").rows(7))?;
        other.call(async |warden| warden.admin().stop_job("job").await)?;
        wait_until("the request to stop", || run.stop_reason().is_some());
        Ok(())
    });
    assert_eq!(outcome.unwrap().status(), Some(Status::Canceled));
    assert_eq!(
        other.call(async |warden| warden.history().get_run(1).await).unwrap().rows_processed,
        Some(7)
    );
}
