//! The examples in docs/oracle-scheduler.md.

use batchwarden_testkit::wait_until;

use super::Site;

#[test]
fn the_guides_examples_run_and_the_monthly_job_fires_at_two_in_tokyo() {
    let site = Site::new();
    let guide = include_str!("../../../../../../docs/oracle-scheduler.md");
    let examples: Vec<_> =
        guide.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(site.sql(&examples.concat()).ends_with("BILLING / sum / tenant 7 / by hand"));

    let _serve = site.serve(&site.app);
    site.wait_for_log("JOB_MONTHLY_AGG", "SUCCEEDED");
    let in_tokyo = |column| format!("to_char({column} at time zone 'Asia/Tokyo', 'DD HH24:MI:SS')");
    let next = |job| site.query_job(job, &in_tokyo("next_run_date"));
    wait_until("the next dates", || {
        !next("JOB_MONTHLY_AGG").is_empty() && !next("CLOSE").is_empty()
    });
    assert_eq!(next("JOB_MONTHLY_AGG"), "01 02:00:00");
    assert!(next("CLOSE").ends_with(" 18:00:00"));

    // As if it had been enabled before the first of this month.
    site.sql(
        "begin; call ds.set_attribute('JOB_MONTHLY_AGG', 'start_date', now() - interval '1 year');
         update ds.object set plan_from = now() - interval '31 days' where name = 'JOB_MONTHLY_AGG'; commit",
    );
    site.wait_for_log("JOB_MONTHLY_AGG", "SUCCEEDED\nSUCCEEDED");
    assert!(
        site.query_log("JOB_MONTHLY_AGG", &in_tokyo("req_start_date")).ends_with("\n01 02:00:00")
    );
    assert_eq!(site.sql("select month from monthly_total"), "2027-01-01\n2027-01-01");
}
