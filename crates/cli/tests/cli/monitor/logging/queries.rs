//! The monitoring queries in docs/sql-logging.md, run as they are written there.

use batchwarden_testkit::{Scratch, wait_until};

use super::Session;
use crate::monitor::run_with_results;
use crate::support::Shell;

const PAGE: &str = include_str!("../../../../../../docs/sql-logging.md");

/// The first two columns of each query's rows, in the page's order.
fn run_documented_queries(store: &Scratch) -> Vec<String> {
    let (_, section) = PAGE.split_once("## Monitoring queries").unwrap();
    let queries = section.split("```sql").skip(1).map(|block| block.split_once("```").unwrap().0);
    let start = |row: &str| row.split('|').take(2).collect::<Vec<_>>().join(" ");
    queries
        .map(|query| store.sql(query).lines().map(start).collect::<Vec<_>>().join(", "))
        .collect()
}

#[test]
fn each_documented_query_finds_its_runs() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    run_with_results(&store, &["export"], "FFS");
    let _sessions = ["fresh", "late", "silent"].map(|job| {
        let mut session = Session::open(&store);
        let sla = if job == "late" { "1m" } else { "2h" };
        session.run_query(&format!("select batchwarden.define_job('{job}', sla => '{sla}')"));
        session.run_query(&format!(
            "select batchwarden.heartbeat(batchwarden.start_run('{job}'), 'load')"
        ));
        session
    });
    store.sql(
        "update batchwarden.run set started_at = now() - interval '2 days', ended_at = now() - interval '2 days' where run_id = 1;
         update batchwarden.run set started_at = now() - interval '1 hour' where run_id > 3;
         update batchwarden.beat set beat_at = now() - interval '1 hour' where run_id = 6;
         call dbms_scheduler.create_job(job_name => 'JOB_AGG', job_type => 'PLSQL_BLOCK', enabled => true, auto_drop => false,
             job_action => 'begin perform batchwarden.finish_success(batchwarden.start_run(''agg'', ''JOB_AGG''), 7); end;')",
    );
    let _server = store.spawn(&["serve"]);
    wait_until("the scheduled job", || {
        store.sql("select status from batchwarden.job_run where run_id = 7") == "SUCCESS"
    });
    let latest = "agg 8, export 3, fresh 4, JOB_AGG 7, late 5, silent 6";
    assert_eq!(
        run_documented_queries(&store),
        ["export 2", "late 5", "silent 6", latest, "JOB_AGG 7"]
    );
}
