//! Each button, judged by what happens in the store.

use batchwarden::history::RunFilter;
use batchwarden::run::Status;
use batchwarden::schedule::{Action, ScheduledJob};
use batchwarden_testkit::wait_for_async;

use super::driver::{ENTER, ESCAPE, TAB};
use super::open_dashboard;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_is_triggered_rerun_stopped_and_resolved() {
    let (site, browser) = open_dashboard().await;
    let load = Action::closure(|run| async move {
        if run.id() > 1 && run.job() == "load" {
            run.stopping().await;
        }
        Err("no rates".into())
    });
    let jobs = [
        ScheduledJob::new("load", load).schedule("0 0 29 2 *"),
        ScheduledJob::new("report", Action::closure(|_| async { Ok(()) })).after(["load"]),
    ];
    let scheduler = site.warden.scheduler();
    scheduler.load("tests", jobs).await.unwrap();
    let wait_for_status = async |job: &str, status| {
        let reached = async || {
            let latest = RunFilter::default().job(job).limit(1);
            site.warden
                .history()
                .list_runs(&latest)
                .await
                .unwrap()
                .pop()
                .filter(|run| run.status == status)
        };
        wait_for_async(&format!("{job} to be {status}"), reached).await
    };

    browser.open(site.url("/job?name=load")).await;
    browser.wait_for_text("Runs before\nreport").await;
    browser.wait_until("document.querySelectorAll('#slots li').length === 6").await;
    browser.confirm("Run now").await;
    browser.wait_for_text("1 run requested").await;
    browser.click_button("Withdraw requests").await;
    browser.wait_for_text("The requests are withdrawn.").await;
    assert_eq!(site.warden.schedules().count_pending_requests("load").await.unwrap(), 0);

    tokio::spawn(async move { scheduler.run().await });
    browser.confirm("Run now").await;
    let failed = wait_for_status("load", Status::Failed).await;
    browser.click("//a[.='See the run']").await;
    browser.confirm("Rerun").await;
    let repeated = wait_for_status("load", Status::Running).await;
    assert_eq!(repeated.correlation_id, failed.correlation_id);

    browser.click("//*[@id='safety']//a").await;
    browser.confirm("Stop").await;
    wait_for_status("load", Status::Canceled).await;
    browser.click_button("Resolve").await;
    browser.send_keys(&format!("loaded by hand{ENTER}")).await;
    browser.wait_for_text("No need: it was put right by hand").await;
    wait_for_status("report", Status::Success).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn alerts_and_queues_are_handled_by_mouse_or_keyboard() {
    let (site, browser) = open_dashboard().await;
    site.run_failing_job("billing", "no rates").await;
    browser.wait_for_text("no rates").await;
    browser.send_keys(&format!("{TAB}{ENTER}")).await;
    while browser.eval("document.activeElement.textContent").await != "Acknowledge" {
        assert_ne!(browser.eval("document.activeElement.textContent").await, "Metrics");
        browser.send_keys(TAB).await;
    }
    browser.send_keys(&format!("{ENTER}{ESCAPE}{ENTER}asking the bank{ENTER}")).await;
    browser.wait_for_text("Nothing new").await;
    let alert = site.warden.check().await.unwrap().remove(0);
    assert_eq!(alert.acknowledged_note.as_deref(), Some("asking the bank"));

    browser.click("//nav/a[@href='/alerts']").await;
    browser.confirm("Mute").await;
    browser.wait_for_text("muted until").await;
    browser.click_button("Unmute").await;
    browser.wait_for_text("no longer muted").await;
    assert_eq!(site.warden.check().await.unwrap()[0].muted_until, None);

    browser.open(site.url("/job?name=billing")).await;
    browser.confirm("Disable").await;
    browser.click_button("Enable").await;
    browser.wait_for_text("The job is enabled.").await;
    assert!(site.warden.history().get_job("billing").await.unwrap().enabled);

    site.create_dead_tasks("mail", 3, "no such address").await;
    let state = async |notice| {
        browser.wait_for_text(notice).await;
        let queue = site.warden.queue("mail").info().await.unwrap();
        (queue.depth, queue.dead, queue.paused)
    };
    browser.click("//nav/a[@href='/queues']").await;
    browser.click("//a[.='mail']").await;
    browser.click_button("Requeue").await;
    assert_eq!(state("The task is requeued.").await, (1, 2, false));
    browser.confirm("Requeue all").await;
    assert_eq!(state("The dead tasks are requeued.").await, (3, 0, false));
    browser.confirm("Pause").await;
    assert_eq!(state("The queue is paused.").await, (3, 0, true));
    browser.click_button("Resume").await;
    assert_eq!(state("hands out tasks again").await, (3, 0, false));
}
