//! Calls and actions that depend on where a transaction ends.

use batchwarden_testkit::wait_until;

use super::{Site, expand_package_name};
use crate::monitor::loopback::create_loopback_store;
use crate::support::Shell;

#[test]
fn disabled_jobs_that_commit_run_and_a_stopped_job_can_be_dropped() {
    let site = Site::new();
    let _serve = site.serve(&site.app);
    site.sql(
        "create procedure commit_entry(n integer) language plpgsql as
         $$ begin insert into ledger values (6 / n); commit; end $$",
    );
    site.create_job("commits", "commit_entry(6);", "enabled => false");
    site.create_job("fails", "commit_entry(0);", "enabled => false");
    site.create_job(
        "vacuums",
        "begin commit_entry(3); vacuum ledger; commit_entry(2); end;",
        "enabled => false",
    );
    site.sql("call ds.run_job('commits', use_current_session => false)");
    site.wait_for_log("COMMITS", "SUCCEEDED");
    assert_eq!(site.sql("call ds.run_job('vacuums'); select count(*) from ledger"), "3");
    site.assert_refused("call ds.run_job('fails')", "division by zero");
    site.assert_refused("begin; call ds.run_job('commits')", "use_current_session => false");
    assert_eq!(site.read_ledger(), "1\n2\n3");
    assert_eq!(site.query_job("COMMITS", "state"), "DISABLED");

    site.create_job("long", "perform pg_sleep(600);", "enabled => true");
    site.wait_for_state("LONG", "RUNNING");
    site.sql("do $$ begin call ds.stop_job('long'); call ds.drop_job('long'); end $$");
    site.wait_for_log("LONG", "STOPPED");
    assert_eq!(site.query_job("LONG", "state"), "");
}

#[test]
fn a_block_can_wait_for_its_own_job_through_the_loopback_or_is_warned() {
    let (store, _cluster) = create_loopback_store();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.sql(
        "create table child_result (n integer);
         create procedure run_child(n integer) language sql as 'insert into child_result values (n)'",
    );
    let _serve = store.spawn(&["serve"]);
    let run_block = |body: &str| {
        let block = expand_package_name(&format!("do $$ begin {body} end $$"));
        store
            .run_cli(&["run", "parent", "--timeout", "1m", "--sql", &block])
            .assert_exit_code(0)
            .stderr
    };
    let create_job = "call ds.create_job('child', 'STORED_PROCEDURE', 'run_child', 1, now());
        call ds.set_job_argument_value('child', 1, 7); call ds.enable('child');";
    let output = run_block(&format!(
        "{create_job} while exists (select from ds.user_scheduler_jobs) loop perform pg_sleep(0.05); end loop;"
    ));
    assert!(!output.contains("WARNING"), "{output}");
    assert_eq!(store.sql("table child_result"), "7");

    // The job must not start without the block's uncommitted rows.
    let output = run_block(&format!("insert into child_result values (1); {create_job}"));
    assert!(output.contains("job CHILD cannot start until this transaction commits"), "{output}");
    wait_until("the second run", || store.sql("select count(*) from child_result") == "3");

    store.sql(&expand_package_name(
        "begin; call ds.create_job('undone', 'PLSQL_BLOCK', 'null'); rollback",
    ));
    assert_eq!(store.sql("select name from dbms_scheduler.object where name = 'UNDONE'"), "");
}

#[test]
fn only_scheduler_calls_count_as_external_effects_of_the_loopback() {
    let (store, _cluster) = create_loopback_store();
    store.run_cli(&["migrate", "--oracle"]).assert_exit_code(0);
    store.sql(
        "create procedure start_child() language plpgsql as
         $$ begin call dbms_scheduler.enable ('child'); end $$",
    );
    for (sql, expected_result) in [
        ("alter table sale disable trigger all; alter table sale enable trigger all", "f"),
        ("update request set plan = statement", "f"),
        ("select dbms_lock.request(1) from batchwarden.job_run", "f"),
        ("call start_child()", "t"),
        ("CALL DBMS_SCHEDULER.RUN_JOB('child', false)", "t"),
        ("call dbms_job.run(1)", "t"),
    ] {
        let query = format!("select batchwarden.can_have_external_effects($sql${sql}$sql$)");
        assert_eq!(store.sql(&query), expected_result, "{sql}");
    }
}
