//! `/metrics` and `/healthz`.

use batchwarden_testkit::{Cluster, Scratch, on_both_stores, wait_for_async};

use crate::site::Site;

on_both_stores!(async: metrics_follow_the_store_and_names_stay_inside_their_labels);

async fn metrics_follow_the_store_and_names_stay_inside_their_labels(store: Scratch) {
    let site = Site::start(store).await;
    site.run_successful_job("backup").await;
    site.run_failing_job("a\"} 1\nforged{\\", "no").await;
    site.create_dead_tasks("mail", 2, "no such address").await;
    let _held = site.warden.lock("ledger").try_acquire().await.unwrap();
    let lines = [
        r#"batchwarden_job_last_run_failed{job_name="backup"} 0"#,
        r#"batchwarden_job_sla_seconds{job_name="backup"} 600"#,
        r#"batchwarden_job_last_success_timestamp_seconds{job_name="backup"} "#,
        r#"batchwarden_job_last_run_failed{job_name="a\"} 1\nforged{\\"} 1"#,
        r#"batchwarden_queue_tasks{queue="mail",state="dead"} 2"#,
        r#"batchwarden_alert_open{name="mail",kind="dead_tasks",level="warn",muted="false"} 1"#,
        r#"batchwarden_alerts{level="warn"} 2"#,
        r#"batchwarden_locks{state="held"} 1"#,
    ];
    let text = site.wait_for_page("/metrics", &lines).await;
    assert!(text.lines().all(|line| line.starts_with("# ") || line.starts_with("batchwarden_")));
    assert!(text.ends_with("# EOF\n"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unreachable_store_is_reported_and_never_shown_as_healthy() {
    let cluster = Cluster::start();
    let database = cluster.database();
    let password = database.owner().password().to_owned();
    let site = Site::start(database.into()).await;
    site.run_successful_job("backup").await;
    assert!(!site.wait_for_page("/", &["All is well"]).await.contains(&password));

    cluster.stop();
    for path in ["/healthz", "/", "/metrics"] {
        let reply = site.get(path).await;
        assert_eq!(reply.status(), 503, "{path}");
        assert!(!reply.text().await.unwrap().contains(&password));
    }
    cluster.start_again();
    wait_for_async("health", async || site.get("/healthz").await.error_for_status().ok()).await;
}
