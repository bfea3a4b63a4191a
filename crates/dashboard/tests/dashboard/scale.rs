//! Pages stay small, however many jobs there are.

use batchwarden_testkit::Scratch;

use crate::site::Site;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_failing_jobs_come_a_page_at_a_time() {
    let site = Site::start(Scratch::sqlite()).await;
    site.sql(
        "insert into batchwarden.job (job_name, source, job_group, prune_at, created_at, updated_at)
         select 'job-' || (10000 + n), 'flags', 'group-' || (n % 1000) || '.', ago(0), ago(0), ago(0) from numbers(10000);
         insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         select job_name, '', 'FAILED', ago(20), ago(10) from batchwarden.job order by job_name",
    );
    for (path, words) in [
        ("/", "9,992 more open alerts"),
        ("/jobs", "1 to 50 of 10,000"),
        ("/jobs?page=200", "9,951 to 10,000 of 10,000"),
        ("/timeline?page=2&span=3600", "51 to 100 of 10,000"),
        ("/alerts", "1 to 50 of 10,000"),
        ("/runs", "/runs?before=9951"),
        ("/runs?before=9951", "#9950<"),
    ] {
        let size = site.wait_for_page(path, &[words]).await.len();
        assert!(size < 150_000, "{path} has {size} bytes");
    }
    let search_result = site.wait_for_page("/jobs?q=GROUP-7.", &["job-19007"]).await;
    assert_eq!(search_result.matches("<tr data-key").count(), 10);
}

/// `late` is recorded when it ends, as `run_job` does, and so after runs that started later.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_past_time_window_has_the_runs_that_overlap_it() {
    let site = Site::start(Scratch::sqlite()).await;
    site.sql(
        "insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         select 'often', '', case n when 10 then 'FAILED' else 'SUCCESS' end, ago(100000 - n * 1000), ago(99990 - n * 1000)
         from numbers(90);
         insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         values ('late', '', 'SUCCESS', ago(82000), ago(500)), ('late', '', 'SUCCESS', ago(400), ago(300))",
    );
    let ago = |seconds| jiff::Timestamp::now() - std::time::Duration::from_secs(seconds);
    let search_result = site
        .warden
        .history()
        .list_outlines_during(&["often", "late"], ago(95500)..ago(79900), 3)
        .await
        .unwrap();
    let ids: Vec<Vec<_>> =
        search_result.iter().map(|runs| runs.iter().map(|run| run.run_id).collect()).collect();
    assert_eq!(ids, [vec![20, 19, 18, 10], vec![91]]);
}
