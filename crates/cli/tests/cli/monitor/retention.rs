//! Pruning a long history with no daemon.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{build_numbers_sql, format_seconds_ago, list_alerts, run_with_results};
use crate::support::{Process, Shell};

on_both_stores!(
    wrappers_alone_prune_a_long_history,
    each_host_keeps_its_last_success,
    prune_visits_only_the_jobs_that_have_something_old,
    hosts_that_have_gone_do_not_block_pruning
);

const DAY: u32 = 86_400;

/// BATCHWARDEN_TEST_OLD_RUNS=1000000 tries it at full size.
fn wrappers_alone_prune_a_long_history(store: Scratch) {
    let size =
        std::env::var("BATCHWARDEN_TEST_OLD_RUNS").map_or(20_000, |size| size.parse().unwrap());
    run_with_results(&store, &["old", "--key", "2020"], "S");
    // Oldest first, from 400 days ago to 40; one in ten failed, but not the last.
    let then = format_seconds_ago(
        &store,
        &format!("{} - n * {}", 400 * DAY, f64::from(360 * DAY) / f64::from(size)),
    );
    store.sql(&format!(
        "update batchwarden.run set started_at = {0}, ended_at = {0};
         update batchwarden.done_key set done_at = {0};
         insert into batchwarden.run (job_name, correlation_id, status, started_at, ended_at)
         {1} select 'old', 'c', case n % 10 when 5 then 'FAILED' else 'SUCCESS' end, {then}, {then} from numbers;
         update batchwarden.job set prune_at = {0}",
        format_seconds_ago(&store, &(500 * DAY).to_string()),
        build_numbers_sql(size)
    ));
    let count = |condition: &str| -> u32 {
        store
            .sql(&format!(
                "select count(*) from batchwarden.run where job_name = 'old' and {condition}"
            ))
            .parse()
            .unwrap()
    };
    let recent_runs = |days: u32| {
        format!(
            "status = 'FAILED' and ended_at > {}",
            format_seconds_ago(&store, &(days * DAY).to_string())
        )
    };
    let (recent_failures, mut left) = (count(&recent_runs(179)), count("true"));
    let is_due = format!(
        "select count(*) from batchwarden.job where prune_at <= {}",
        format_seconds_ago(&store, "0")
    );
    while store.sql(&is_due) != "0" {
        run_with_results(&store, &["other"], "S");
        let before = std::mem::replace(&mut left, count("true"));
        assert!(left < before || store.sql(&is_due) == "0", "a run pruned nothing");
    }

    assert_eq!(count(&recent_runs(179)), recent_failures);
    assert_eq!(count("status = 'FAILED'"), count(&recent_runs(181)));
    assert_eq!(
        store.sql(
            "select run_id from batchwarden.run where job_name = 'old' and status = 'SUCCESS'"
        ),
        (size + 1).to_string()
    );
    store.run_cli(&["run", "old", "--key", "2020", "--", "false"]).assert_exit_code(0);
    assert!(list_alerts(&store).is_empty());
}

/// Each of 600 hosts left a failure and then a success, which stays. That is more than a batch.
fn hosts_that_have_gone_do_not_block_pruning(store: Scratch) {
    run_with_results(&store, &["logs"], "S");
    store.sql(&format!(
        "insert into batchwarden.run (job_name, scope, correlation_id, status, started_at, ended_at)
         {0} select 'logs', case when n <= 1200 then 'gone' || ((n + 1) / 2) else 'here' end, 'c',
                   case when n <= 1200 and n % 2 = 1 then 'FAILED' else 'SUCCESS' end, {1}, {1}
            from numbers",
        build_numbers_sql(3000),
        format_seconds_ago(&store, &(40 * DAY).to_string())
    ));
    store.run_cli(&["prune"]).assert_exit_code(0);
    let count = |scope| {
        store.sql(&format!("select count(*) from batchwarden.run where scope like '{scope}'"))
    };
    assert_eq!([count("gone%"), count("here")], ["1200", "1"]);
}

fn prune_visits_only_the_jobs_that_have_something_old(store: Scratch) {
    run_with_results(&store, &["young"], "SFS");
    run_with_results(&store, &["old-failure"], "FS");
    run_with_results(&store, &["old-key", "--key", "k"], "S");
    let (long_ago, mark) =
        (format_seconds_ago(&store, &(4000 * DAY).to_string()), "'2200-01-01 00:00:00Z'");
    store.sql(&format!(
        "update batchwarden.run set ended_at = {long_ago} where job_name = 'old-failure' and status = 'FAILED';
         update batchwarden.done_key set done_at = {long_ago};
         update batchwarden.job set prune_at = {mark}"
    ));
    store.run_cli(&["prune"]).assert_exit_code(0).assert_stdout_contains("deleted: 1.");
    assert_eq!(store.sql("select count(*) from batchwarden.done_key"), "0");
    assert_eq!(
        store.sql(&format!("select job_name from batchwarden.job where prune_at = {mark}")),
        "young"
    );
}

/// Failures are kept longer, so one would otherwise come back as that host's latest result.
fn each_host_keeps_its_last_success(store: Scratch) {
    let run_on = |host, program| {
        Process::start(
            store
                .build_command(&["run", "logs", "--per-host", "--", program])
                .env("BATCHWARDEN_HOST", host),
        )
        .wait()
    };
    run_on("a", "false").assert_exit_code(1);
    run_on("b", "true").assert_exit_code(0);
    store.run_cli(&["check"]).assert_exit_code(1).assert_stdout_contains("logs on a: failed");
    run_on("a", "true").assert_exit_code(0);
    run_on("b", "true").assert_exit_code(0);
    store.sql(&format!(
        "update batchwarden.run set ended_at = {}",
        format_seconds_ago(&store, &(40 * DAY).to_string())
    ));
    store.run_cli(&["prune"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("logs"), ["FAILED", "SUCCESS", "SUCCESS"]);
    assert!(list_alerts(&store).is_empty());
}
