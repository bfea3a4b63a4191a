//! The scheduler from the library, with closures.

mod matrix;
mod outcome;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use batchwarden::calendar::Calendars;
use batchwarden::history::RunFilter;
use batchwarden::run::{Run, Source, Status};
use batchwarden::schedule::{Action, Rule, ScheduledJob, Scheduler, Trigger};
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::{Scratch, on_both_stores, wait_until_async};
use jiff::Timestamp;
use tokio::task::JoinHandle;

on_both_stores!(async:
    two_schedulers_share_slots_and_children_follow,
    a_rule_with_an_end_is_exhausted,
    a_panic_fails_its_run_and_the_scheduler_continues,
    the_store_lists_upcoming_slots_and_live_schedulers,
    an_invalid_job_list_changes_nothing,
    sql_cannot_take_over_a_programs_job,
);

type RunLog = Arc<Mutex<Vec<Run>>>;

fn build_recording_action(run_log: &RunLog) -> Action {
    let run_log = run_log.clone();
    Action::closure(move |run| {
        run_log.lock().unwrap().push(run);
        async { Ok(()) }
    })
}

fn build_noop_job(name: &str) -> ScheduledJob {
    ScheduledJob::new(name, build_recording_action(&RunLog::default()))
}

async fn start_scheduler(warden: &Warden, jobs: Vec<ScheduledJob>) -> (Scheduler, JoinHandle<()>) {
    let scheduler = warden.scheduler();
    scheduler.load("test", jobs).await.unwrap();
    let running = scheduler.clone();
    (scheduler, tokio::spawn(async move { running.run().await }))
}

async fn stop_scheduler((scheduler, task): (Scheduler, JoinHandle<()>)) {
    scheduler.stop();
    task.await.unwrap();
}

async fn two_schedulers_share_slots_and_children_follow(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let (loads, reports) = (RunLog::default(), RunLog::default());
    let load = ScheduledJob::new("load", build_recording_action(&loads)).schedule("every 1s");
    let report = ScheduledJob::new("report", build_recording_action(&reports)).after(["load"]);
    let alpha =
        start_scheduler(&warden.clone().with_host("alpha"), vec![load.clone(), report.clone()])
            .await;
    let beta = start_scheduler(&warden.clone().with_host("beta"), vec![load, report]).await;
    wait_until_async("two runs", async || reports.lock().unwrap().len() >= 2).await;
    tokio::join!(stop_scheduler(alpha), stop_scheduler(beta));

    let summarize_runs = |run_log: &RunLog| {
        let runs = run_log.lock().unwrap();
        runs.iter()
            .map(|run| (run.slot().unwrap(), run.correlation_id().to_owned()))
            .collect::<Vec<_>>()
    };
    let (loads, reports) = (summarize_runs(&loads), summarize_runs(&reports));
    assert!(
        [&loads, &reports].iter().all(|runs| runs.is_sorted_by(|a, b| a.0 < b.0)),
        "{loads:?} {reports:?}"
    );
    assert!(reports.iter().all(|report| loads.contains(report)));
}

async fn a_rule_with_an_end_is_exhausted(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let run_log = RunLog::default();
    let job =
        |at| ScheduledJob::new("once", build_recording_action(&run_log)).schedule(Rule::once(at));
    let server = start_scheduler(&warden, Vec::new()).await;
    // On a busy machine the time may have passed before the job is stored.
    let mut lead_time = Duration::from_millis(300);
    let at = loop {
        let at = Timestamp::now() + lead_time;
        server.0.load("test", [job(at)]).await.unwrap();
        if Timestamp::now() < at || !run_log.lock().unwrap().is_empty() {
            break at;
        }
        lead_time *= 4;
    };
    wait_until_async("a run", async || !run_log.lock().unwrap().is_empty()).await;
    stop_scheduler(server).await;
    let slot = run_log.lock().unwrap().last().unwrap().slot().unwrap();
    assert!(slot <= at + Duration::from_secs(1));
    assert_eq!(warden.schedules().list_next_slots("once", 5).await.unwrap(), []);
    assert_eq!(warden.history().get_job("once").await.unwrap().next_run_at, None);
}

async fn a_panic_fails_its_run_and_the_scheduler_continues(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let action = Action::closure(|run| async move {
        assert!(run.date().day() != 1, "not on the first");
        Ok(())
    });
    let server = start_scheduler(&warden, vec![ScheduledJob::new("fragile", action)]).await;
    for (day, status) in [(1, Status::Failed), (2, Status::Success)] {
        let options = Trigger::default().date(jiff::civil::date(2027, 1, day));
        let requested = warden.trigger("fragile", options).await.unwrap();
        assert_eq!(warden.wait_for(&requested).await.unwrap()[0].status, status);
    }
    stop_scheduler(server).await;
    assert_eq!(warden.history().list_runs(&RunFilter::default()).await.unwrap().len(), 2);
}

async fn the_store_lists_upcoming_slots_and_live_schedulers(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let mut calendars = Calendars::new();
    calendars.define("holidays", "new_year", None).unwrap();
    calendars.define("new_year", "FREQ=YEARLY;BYDATE=0101", None).unwrap();
    let rule = Rule::new("FREQ=DAILY;EXCLUDE=Holidays")
        .calendars(&calendars)
        .starting("2200-12-31T02:00+09:00".parse().unwrap());
    let server = start_scheduler(
        &warden,
        vec![
            build_noop_job("close").schedule(rule).tz("Asia/Tokyo"),
            build_noop_job("export").after(["close"]),
        ],
    )
    .await;

    let reader = Warden::connect(store.db()).await.unwrap();
    let next_slots: [Timestamp; 2] =
        ["2200-12-31T02:00+09:00", "2201-01-02T02:00+09:00"].map(|slot| slot.parse().unwrap());
    assert_eq!(reader.schedules().list_next_slots("close", 2).await.unwrap(), next_slots);
    assert_eq!(reader.schedules().list_children("close").await.unwrap(), ["export"]);
    assert_eq!(reader.schedules().list_parents("export").await.unwrap(), ["close"]);
    assert!(reader.schedules().has_live_scheduler("close").await.unwrap());
    assert!(!reader.schedules().has_live_scheduler("other").await.unwrap());
    assert!(reader.schedules().list_unattended_jobs().await.unwrap().is_empty());
    stop_scheduler(server).await;
    assert!(reader.schedules().list_schedulers().await.unwrap().is_empty());
    assert_eq!(reader.schedules().list_unattended_jobs().await.unwrap(), ["close", "export"]);
}

async fn an_invalid_job_list_changes_nothing(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let scheduler = warden.scheduler();
    scheduler.load("test", [build_noop_job("old")]).await.unwrap();
    for (bad, words) in [
        (build_noop_job("z").schedule("0 0 30 2 *"), "the job z: the schedule never matches"),
        (build_noop_job("z").tz("Europe/Berln"), "Europe/Berlin"),
        (build_noop_job("z").after(["z"]), "cycle"),
        (build_noop_job("new"), "two jobs are named new"),
    ] {
        let error = scheduler.load("test", [build_noop_job("new"), bad]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    let jobs = warden.history().list_jobs().await.unwrap();
    assert_eq!(
        jobs.iter().map(|job| (job.job_name.as_str(), job.retired_at)).collect::<Vec<_>>(),
        [("old", None)]
    );
}

async fn sql_cannot_take_over_a_programs_job(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let scheduler = warden.scheduler();
    scheduler.load("program", [build_noop_job("close").schedule("@monthly")]).await.unwrap();
    let mut conflicting_job = build_noop_job("close").schedule("@daily");
    conflicting_job.definition.source = Source::Sql;
    scheduler.load("sql", [conflicting_job]).await.unwrap();
    assert_eq!(
        warden.history().get_job("close").await.unwrap().schedule.as_deref(),
        Some("@monthly")
    );
    assert_eq!(
        warden
            .schedules()
            .list_job_schedulers("close")
            .await
            .unwrap()
            .iter()
            .map(|live| &live.origin)
            .collect::<Vec<_>>(),
        ["program"]
    );
}
