//! The records, and the commands that read and prune them.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use serde_json::{Value, json};

use super::{HOLD, build_shell_args, release_holder};
use crate::support::Shell;

on_both_stores!(
    beats_are_visible_at_once,
    json_has_every_column_of_the_views,
    runs_are_listed_newest_first_and_filtered,
    old_runs_are_pruned_by_later_ones,
    prune_keeps_the_last_success_and_done_keys,
);

fn beats_are_visible_at_once(store: Scratch) {
    let beats = "batchwarden beat --phase load --total 2000; batchwarden lock inner -- batchwarden beat --rows 1500 'it''s going'";
    let wrapper = store.spawn(&build_shell_args("job", &format!("{beats}; {HOLD}")));
    store.wait_for_file("started");
    let view =
        "select phase, message, rows_done from batchwarden.job_heartbeat order by heartbeat_id";
    wait_until("both beats", || store.sql(view) == "load||\nload|its going|1500");
    store
        .run_cli(&["status"])
        .assert_stdout_contains("RUNNING")
        .assert_stdout_contains("1,500 of 2,000")
        .assert_stdout_contains("load");
    release_holder(&store, wrapper);
    let run = store.run_json(&["show", "1"]);
    assert_eq!(
        json!([run["rows_processed"], run["beats"][0]["message"]]),
        json!([1500, "its going"])
    );
}

fn json_has_every_column_of_the_views(store: Scratch) {
    store.run_cli(&build_shell_args("job", "batchwarden beat hello")).assert_exit_code(0);
    let views = [
        (
            "job_master",
            store.run_json(&["jobs"])[0].clone(),
            "job_name job_group display_name enabled schedule tz expected_duration sla owner_team alert_level next_run_at created_at updated_at",
        ),
        (
            "job_run",
            store.run_json(&["runs"])[0].clone(),
            "run_id job_name scheduler_job_name correlation_id status attempt scheduled_at started_at ended_at duration_sec target_date target_key rows_processed exit_code error_code error_message host",
        ),
        (
            "job_heartbeat",
            store.run_json(&["show", "1"])["beats"][0].clone(),
            "heartbeat_id run_id beat_at phase message rows_done",
        ),
    ];
    for (view, object, columns) in views {
        let row =
            store.sql(&format!("select {} from batchwarden.{view}", columns.replace(' ', ", ")));
        assert_eq!(row, store.sql(&format!("select * from batchwarden.{view}")));
        for (column, cell) in columns.split(' ').zip(row.split('|')) {
            assert_eq!(
                object.get(column).map(Value::is_null),
                Some(cell.is_empty()),
                "{view}.{column}"
            );
        }
    }
}

fn runs_are_listed_newest_first_and_filtered(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.run_cli(&["status"]).assert_exit_code(0).assert_stdout_contains("No jobs yet");
    for (job, script) in [("a", "true"), ("月次集計", "exit 1"), ("a", "exit 1"), ("a", "true")]
    {
        store.run_cli(&build_shell_args(job, script));
    }
    let ids = |args: &[&str]| -> Value {
        store
            .run_json(&[&["runs"], args].concat())
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["run_id"].clone())
            .collect()
    };
    assert_eq!(ids(&[]), json!([4, 3, 2, 1]));
    assert_eq!(ids(&["a", "--limit", "2"]), json!([4, 3]));
    assert_eq!(ids(&["--status", "failed"]), json!([3, 2]));
    assert_eq!(ids(&["a", "--status", "success"]), json!([4, 1]));
    let status = store.run_cli(&["status"]).stdout;
    let starts: Vec<_> = status
        .lines()
        .map(|line| line.split_inclusive("  S").next().unwrap().split("FAILED").next().unwrap())
        .collect();
    assert_eq!(starts, ["JOB       S", "月次集計  ", "a         S"], "{status}");
    store.run_cli(&["show", "99"]).assert_exit_code(2).assert_stderr_contains("no run 99");
    store.run_cli(&["runs", "b"]).assert_exit_code(2).assert_stderr_contains("no job");
}

fn old_runs_are_pruned_by_later_ones(store: Scratch) {
    store
        .run_cli(&build_shell_args("job --keep 0", "batchwarden beat hello; echo words"))
        .assert_exit_code(0);
    store.run_cli(&build_shell_args("job", "exit 1"));
    store.run_cli(&build_shell_args("job", "true"));
    store.run_cli(&build_shell_args("another", "true"));
    assert_eq!(store.list_statuses("job"), ["FAILED", "SUCCESS"]);
    assert_eq!(store.sql("select count(*) from batchwarden.beat union all select count(*) from batchwarden.output"), "0\n0");
}

fn prune_keeps_the_last_success_and_done_keys(store: Scratch) {
    for (head, script) in [
        ("job --key k", "true"),
        ("job", "exit 1"),
        ("job", "true"),
        ("job", "exit 1"),
        ("job", "exit 1"),
    ] {
        store.run_cli(&build_shell_args(head, script));
    }
    assert_eq!(store.run_json(&["prune"]), json!({ "deleted": 0 }));
    store.sql("update batchwarden.run set ended_at = '2020-01-01 00:00:00Z'");
    assert_eq!(store.run_json(&["prune"]), json!({ "deleted": 3 }));
    assert_eq!(store.list_statuses("job"), ["SUCCESS", "FAILED"]);
    store.run_cli(&build_shell_args("job --key k", "exit 1")).assert_exit_code(0);
}
