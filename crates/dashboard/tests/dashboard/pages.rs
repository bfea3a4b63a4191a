//! What the pages say, on both stores.

use std::time::Duration;

use batchwarden::alert::{Delivery, Interest, Next, Receiver, Route};
use batchwarden::lock::Wait;
use batchwarden_testkit::{Scratch, on_both_stores, wait_for_async};

use crate::site::{Site, TOKEN};

on_both_stores!(
    async: an_empty_store_says_how_to_begin,
    the_overview_is_green_only_when_there_is_no_problem,
    a_failed_run_shows_its_progress_and_rerun_advice,
    locks_show_who_blocks_whom,
    the_timeline_draws_what_overlaps_its_window,
    a_refused_message_is_listed_and_can_be_sent_again,
);

async fn an_empty_store_says_how_to_begin(store: Scratch) {
    let site = Site::start(store).await;
    for (path, words) in [
        ("/", "batchwarden run backup"),
        ("/timeline", "Nothing ran"),
        ("/jobs", "No jobs yet"),
        ("/runs", "no such run"),
        ("/locks", "Nobody holds"),
        ("/queues", "No queues yet"),
        ("/alerts", "No alert is open"),
    ] {
        site.wait_for_page(path, &[words]).await;
    }
    for path in ["/job?name=x", "/runs/1", "/queue?name=x", "/nowhere"] {
        assert_eq!(site.get(path).await.status(), 404, "{path}");
    }
    for path in ["/job", "/runs/x", "/runs?status=fine", "/timeline?until=then", "/jobs?page=-1"] {
        assert_eq!(site.get(path).await.status(), 400, "{path}");
    }
    for path in [
        "/timeline?span=0&until=-009999-01-03T00:00Z",
        "/timeline?span=4294967295&until=9999-01-01T00:00Z",
        "/jobs?page=18446744073709551615",
    ] {
        assert_eq!(site.get(path).await.status(), 200, "{path}");
    }
}

async fn the_overview_is_green_only_when_there_is_no_problem(store: Scratch) {
    let site = Site::start(store).await;
    site.run_successful_job("backup").await;
    site.wait_for_page("/", &["<title>All is well"]).await;
    site.run_failing_job("billing", "no rates for today").await;
    site.wait_for_page(
        "/",
        &["<title>1 alert needs attention", "no rates for today", "1,200 of 5,000 rows"],
    )
    .await;
    site.warden.mute("billing", Duration::from_hours(1)).await.unwrap();
    site.wait_for_page("/", &["<title>Nothing new: 1 alert muted"]).await;
    site.wait_for_page("/alerts", &["Muted or acknowledged", "muted until"]).await;
    site.run_successful_job("billing").await;
    site.wait_for_page("/", &["<title>All is well"]).await;
    site.sql("update batchwarden.run set status = 'CANCELED', stop_requested_at = ended_at where run_id = 1");
    site.wait_for_page("/", &["<title>No alerts, but 1 job did not succeed"]).await;
}

async fn a_failed_run_shows_its_progress_and_rerun_advice(store: Scratch) {
    let site = Site::start(store).await;
    site.run_failing_job("billing", "\x1b[31mno rates\x1b[0m").await;
    let expected_parts = ["extract", "1,200 of 5,000 rows, in phase “load”", "output: no rates\n"];
    site.wait_for_page("/runs/1", &expected_parts).await;
    site.wait_for_page(
        "/runs/1",
        &["Safe only if its work can be repeated", "the way it is usually started"],
    )
    .await;
    for (status, verdict) in
        [("LOST", "Look first"), ("SKIPPED", "Safe: it never began"), ("TIMEOUT", "Safe only if")]
    {
        site.sql(&format!("update batchwarden.run set status = '{status}'"));
        site.wait_for_page("/runs/1", &[verdict]).await;
    }

    let other_day = site.warden.job("billing").date("2020-01-01".parse().unwrap());
    let check_result = other_day.run(async |_| {
        site.wait_for_page("/runs/1", &["Wait: the job is running now"]).await;
        let stale = site.post("/do/stop?run=1", "").bearer_auth(TOKEN).send().await?;
        assert_eq!(stale.status(), 400, "the button of an ended run must not stop a later one");
        Ok(())
    });
    assert!(check_result.await.unwrap().succeeded());
    site.wait_for_page("/runs/1", &["Safe only if"]).await;

    let same_day = site.warden.history().get_run(1).await.unwrap().target_date.unwrap();
    assert!(
        site.warden.job("billing").date(same_day).run(async |_| Ok(())).await.unwrap().succeeded()
    );
    site.wait_for_page("/runs/1", &["No need: it has succeeded since", "See run #3"]).await;
}

async fn locks_show_who_blocks_whom(store: Scratch) {
    let site = Site::start(store).await;
    let other = site.warden.clone().with_host("batch2");
    let held = site.warden.job("ledger").run(async |_| {
        let blocked = format!("Blocked by pid {} on batch1", std::process::id());
        let parts = ["1 held, 1 waiting", "on batch2", &blocked, "Run #1"];
        tokio::select! {
            _ = other.lock("ledger").acquire(Wait::Forever) => Err("the lock was granted twice".into()),
            _ = site.wait_for_page("/locks", &parts) => Ok(()),
        }
    });
    assert!(held.await.unwrap().succeeded());
}

async fn the_timeline_draws_what_overlaps_its_window(store: Scratch) {
    let site = Site::start(store).await;
    for job in ["long", "often"] {
        site.run_successful_job(job).await;
    }
    site.sql(
        "delete from batchwarden.run;
         insert into batchwarden.run (run_id, job_name, correlation_id, status, started_at, ended_at) values
             (10, 'long', '', 'SUCCESS', ago(9000), ago(8000)), (11, 'long', '', 'FAILED', ago(7000), ago(3000));
         insert into batchwarden.run (run_id, job_name, correlation_id, status, started_at, ended_at)
         select 100 + n, 'often', '', case n when 5 then 'TIMEOUT' else 'SUCCESS' end, ago(3000 - n * 3), ago(2999 - n * 3)
         from numbers(900)",
    );
    let page = site
        .wait_for_page(
            "/timeline?span=3600",
            &["Run 11 · Failed", "Run 105 · Timed out", "150 runs, the last: Run 1000"],
        )
        .await;
    assert!(page.contains("only failures drawn") && !page.contains("Run 10 ·"));

    let until = site.warden.now().await.unwrap() - Duration::from_mins(125);
    let page = site
        .wait_for_page(
            &format!("/timeline?span=3600&until={until}"),
            &["Run 10 · Succeeded · ", "Later"],
        )
        .await;
    assert!(!page.contains("Run 11 ·") && !page.contains("Run 105 ·"));
}

async fn a_refused_message_is_listed_and_can_be_sent_again(store: Scratch) {
    let site = Site::start(store).await;
    let receiver =
        Receiver { name: "ops".to_owned(), interest: Interest::Alerts(Route::default()) };
    site.run_failing_job("billing", "no rates").await;
    site.warden.monitor(vec![receiver.clone()]).look().await.unwrap();
    let courier = site.warden.courier(receiver);
    let next = async || match courier.next().await.unwrap() {
        Next::Post(post) => Some(post),
        _ => None,
    };
    let post = wait_for_async("a message", next).await;
    courier.settle(&post, &Delivery::Refused("the channel is archived".to_owned())).await.unwrap();
    site.wait_for_page("/alerts", &["Given up", "the channel is archived", "/do/resend"]).await;
    site.post("/do/resend", "").bearer_auth(TOKEN).send().await.unwrap();
    assert_eq!(site.warden.undelivered().await.unwrap()[0].given_up_at, None);
}
