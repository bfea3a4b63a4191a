//! The overview and the rerun advice agree with the alerts.

use batchwarden::schedule::{Action, ScheduledJob};
use batchwarden_testkit::{Scratch, on_both_stores};
use jiff::Timestamp;
use jiff::civil::date;

use crate::site::{Site, TOKEN};

on_both_stores!(
    async: an_open_date_counts_as_failed_after_a_later_success,
    a_skip_for_a_done_key_needs_no_rerun,
    a_slot_skipped_during_a_run_waits_for_it,
    a_skipped_child_links_its_failed_parent,
    the_button_of_a_queue_acknowledges_only_the_queue,
);

const SLOT: Timestamp = Timestamp::constant(1_600_000_000, 0);

fn build_job(name: &str) -> ScheduledJob {
    ScheduledJob::new(name, Action::closure(|_| async { Ok(()) }))
}

async fn an_open_date_counts_as_failed_after_a_later_success(store: Scratch) {
    let site = Site::start(store).await;
    let load = |day| site.warden.job("load").every_date(true).date(date(2020, 1, day));
    load(1).run(async |_| Err("no file".into())).await.unwrap_err();
    assert!(load(2).run(async |_| Ok(())).await.unwrap().succeeded());
    site.wait_for_page(
        "/",
        &["<title>1 alert needs attention", "2020-01-01 is not done", "<b>1</b>Failed"],
    )
    .await;
    site.wait_for_page("/runs/1", &["Safe only if"]).await;
    assert!(load(1).run(async |_| Ok(())).await.unwrap().succeeded());
    site.wait_for_page("/", &["<title>All is well", "<b>1</b>Succeeded"]).await;
    site.wait_for_page("/runs/1", &["No need", "See run #3"]).await;
}

async fn a_skip_for_a_done_key_needs_no_rerun(store: Scratch) {
    let site = Site::start(store).await;
    site.warden.scheduler().load("jobs", [build_job("bill")]).await.unwrap();
    let bill = || site.warden.job("bill").key("january");
    assert!(bill().run(async |_| Ok(())).await.unwrap().succeeded());
    assert!(!bill().slot(SLOT).run(async |_| Ok(())).await.unwrap().succeeded());
    let page = site.wait_for_page("/runs/2", &["No need: its key is done", "See run #1"]).await;
    assert!(!page.contains("/do/rerun"));
    site.post("/do/rerun?run=2", "").bearer_auth(TOKEN).send().await.unwrap();
    assert_eq!(site.warden.schedules().count_pending_requests("bill").await.unwrap(), 0);
    site.wait_for_page("/", &["<title>All is well", "<b>1</b>Succeeded"]).await;
}

async fn a_slot_skipped_during_a_run_waits_for_it(store: Scratch) {
    let site = Site::start(store).await;
    let holder = site.warden.job("sync").run(async |_| {
        assert!(!site.warden.job("sync").slot(SLOT).run(async |_| Ok(())).await?.succeeded());
        site.wait_for_page("/runs/2", &["Wait: the job is running now", "See run #1"]).await;
        Ok(())
    });
    assert!(holder.await.unwrap().succeeded());
}

async fn a_skipped_child_links_its_failed_parent(store: Scratch) {
    let site = Site::start(store).await;
    let scheduler = site.warden.scheduler();
    scheduler.load("jobs", [build_job("report").after(["load"])]).await.unwrap();
    site.run_failing_job("load", "no file").await;
    let skipped = async {
        site.wait_for_page("/runs", &["Skipped</span>"]).await;
        site.wait_for_page("/runs/2", &["its parent has not succeeded", "See run #1"]).await;
        scheduler.stop();
    };
    tokio::join!(scheduler.run(), skipped);
}

async fn the_button_of_a_queue_acknowledges_only_the_queue(store: Scratch) {
    let site = Site::start(store).await;
    site.run_failing_job("mail", "no server").await;
    site.create_dead_tasks("mail", 1, "no such user").await;
    site.wait_for_page("/alerts", &["subject_type=queue", "subject_type=job"]).await;
    site.post("/do/acknowledge?name=mail&subject_type=queue", "")
        .bearer_auth(TOKEN)
        .send()
        .await
        .unwrap();
    for alert in site.warden.check().await.unwrap() {
        assert_eq!(alert.acknowledged_at.is_none(), alert.kind.is_about_a_job());
    }
}
