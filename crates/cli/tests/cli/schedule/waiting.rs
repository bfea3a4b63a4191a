//! `--wait` on `trigger`, `rerun` and `backfill`, and duplicate requests.

use batchwarden_testkit::{Scratch, on_both_stores};
use serde_json::Value;

use super::{Daemon, Serving};
use crate::support::{Process, Shell};

/// Fails while the file `JOB.fails` exists, blocks while `JOB.blocks` exists, and then appends the
/// business date to the file `JOB`.
const STEP: &str = "command = 'j=$BATCHWARDEN_JOB; touch $j.started; while [ -e $j.blocks ]; do sleep 0.05; done; \
                    ! [ -e $j.fails ] && echo $BATCHWARDEN_DATE >> $j'";

on_both_stores!(
    wait_fails_when_a_descendant_fails,
    wait_succeeds_when_the_rerun_of_a_failed_diamond_succeeds,
    wait_ignores_descendants_that_are_done_or_not_due,
    wait_fails_when_the_request_is_withdrawn,
    identical_waiting_requests_are_added_once,
    a_repeated_backfill_waits_for_the_runs_of_the_first,
);

fn list_results(runs: &Value) -> Vec<String> {
    let format_run = |run: &Value| {
        assert!(run["run_id"].is_i64(), "{run}");
        format!("{} {}", run["job_name"].as_str().unwrap(), run["status"].as_str().unwrap())
    };
    runs.as_array().unwrap().iter().rev().map(format_run).collect()
}

fn remove_file(store: &Scratch, name: &str) {
    std::fs::remove_file(store.path(name)).unwrap();
}

fn wait_fails_when_a_descendant_fails(store: Scratch) {
    let serve = store.serve(&format!(
        "[job.load]\n{STEP}\n[job.report]\nafter = 'load'\n{STEP}\n[job.mail]\nafter = 'report'\n{STEP}"
    ));
    store.write("report.fails", "");
    let runs =
        store.run_cli(&["trigger", "load", "--wait", "--json"]).assert_exit_code(1).parse_json();
    assert_eq!(list_results(&runs), ["load SUCCESS", "report FAILED", "mail SKIPPED"]);

    remove_file(&store, "report.fails");
    store.write("mail.fails", "");
    store
        .run_cli(&["rerun", &runs[1]["run_id"].to_string(), "--wait"])
        .assert_exit_code(1)
        .assert_stderr_contains("mail: FAILED");
    let backfill =
        |from, to| store.run_cli(&["backfill", "load", "--from", from, "--to", to, "--wait"]);
    backfill("2020-01-01", "2020-01-02").assert_exit_code(1).assert_stderr_contains("mail: FAILED");

    remove_file(&store, "mail.fails");
    backfill("2020-02-01", "2020-02-02").assert_exit_code(0);
    assert_eq!(store.read_lines("mail"), ["2020-02-01", "2020-02-02"]);
    serve.stop();
}

fn wait_succeeds_when_the_rerun_of_a_failed_diamond_succeeds(store: Scratch) {
    let serve = store.serve(&format!(
        "[job.top]\n{STEP}\n[job.left]\nafter = 'top'\n{STEP}\n[job.right]\nafter = 'top'\n{STEP}
         [job.bottom]\nafter = ['left', 'right']\n{STEP}\n[job.last]\nafter = 'bottom'\n{STEP}"
    ));
    store.write("top.fails", "");
    let runs =
        store.run_cli(&["trigger", "top", "--wait", "--json"]).assert_exit_code(1).parse_json();
    let top_run_id = runs.as_array().unwrap().last().unwrap()["run_id"].to_string();
    remove_file(&store, "top.fails");

    store.write("right.blocks", "");
    let rerun = store.spawn(&["rerun", &top_run_id, "--wait", "--json"]);
    store.wait_for_sql(
        "select (select count(*) from batchwarden.run where job_name = 'left' and status = 'SUCCESS'),
                (select count(*) from batchwarden.handoff)",
        "1|0",
    );
    remove_file(&store, "right.blocks");
    let mut results = list_results(&rerun.wait().assert_exit_code(0).parse_json());
    results.sort();
    assert_eq!(
        results,
        ["bottom", "last", "left", "right", "top"].map(|job| format!("{job} SUCCESS"))
    );
    assert_eq!(store.read_lines("last").len(), 1);
    serve.stop();
}

fn wait_ignores_descendants_that_are_done_or_not_due(store: Scratch) {
    let serve = store.serve(&format!(
        "[job.load]\n{STEP}\n[job.other]\n{STEP}\n[job.join]\nafter = ['load', 'other']\n{STEP}
         [job.once]\nafter = 'load'\nkey = 'constant'\n{STEP}
         [job.later]\nafter = 'load'\nschedule = 'FREQ=YEARLY;BYDATE=22000101'\n{STEP}"
    ));
    let trigger = || store.run_cli(&["trigger", "load", "--wait"]);
    trigger()
        .assert_exit_code(0)
        .assert_stderr_contains("it also depends on other")
        .assert_stderr_contains("defers it until 2200-01-01");
    trigger().assert_exit_code(0).assert_stderr_contains("of once: SKIPPED");
    assert_eq!(store.read_lines("once").len(), 1);
    store.run_cli(&["disable", "once"]).assert_exit_code(0);
    store.sql("delete from batchwarden.done_key");
    trigger().assert_exit_code(1).assert_stderr_contains("the job is disabled");
    serve.stop();
}

fn wait_fails_when_the_request_is_withdrawn(store: Scratch) {
    store.serve(&format!("[job.load]\n{STEP}")).stop();
    let trigger = store.spawn(&["trigger", "load", "--wait"]);
    trigger.wait_for_log("asked for a run");
    store.run_cli(&["withdraw", "load"]).assert_exit_code(0);
    trigger.wait().assert_exit_code(1).assert_stderr_contains("withdrawn before they started: 1");
}

fn identical_waiting_requests_are_added_once(store: Scratch) {
    let serve = store.serve(&format!("[job.load]\n{STEP}"));
    let run_id = store.run_json(&["trigger", "load", "--wait"])[0]["run_id"].to_string();
    serve.stop();

    let spawn_four_callers = |args: &[&str]| [(); 4].map(|()| store.spawn(args));
    let callers = [["trigger", "load"], ["rerun", run_id.as_str()]]
        .map(|args| spawn_four_callers(&[&args[..], &["--wait", "--json"]].concat()));
    for group in &callers {
        group.iter().for_each(|caller| caller.wait_for_log("no `serve` with this job is running"));
        let is_duplicate = |caller: &&Process| caller.stderr().contains("already been requested");
        assert_eq!(group.iter().filter(is_duplicate).count(), 3);
    }
    let dated_args = ["trigger", "load", "--date", "2020-01-01"];
    let (first, second) = (store.run_json(&dated_args), store.run_json(&dated_args));
    assert_eq!([&first["already_requested"], &second["already_requested"]], [0, 1]);
    assert_eq!(first["request_ids"], second["request_ids"]);
    assert_eq!(store.sql("select count(*) from batchwarden.request"), "3");

    let serve = store.serve_on("alpha", &[]);
    for group in callers {
        let run_ids =
            group.map(|caller| caller.wait().assert_exit_code(0).parse_json()[0]["run_id"].clone());
        assert!(run_ids.iter().all(|id| id.is_i64() && *id == run_ids[0]), "{run_ids:?}");
    }
    store.wait_for_lines("load", 4);
    serve.stop();
    assert_eq!(store.list_statuses("load"), ["SUCCESS"; 4]);
}

fn a_repeated_backfill_waits_for_the_runs_of_the_first(store: Scratch) {
    let serve = store.serve(&format!("[job.load]\n{STEP}"));
    store.write("load.blocks", "");
    store.write("load.fails", "");
    let backfill = ["backfill", "load", "--from", "2020-01-01", "--to", "2020-01-02"];
    store.run_cli(&backfill).assert_exit_code(0);
    store.wait_for_file("load.started");
    let second = store.spawn(&[&backfill[..], &["--wait", "--json"]].concat());
    second.wait_for_log("2 runs of load had already been requested");
    remove_file(&store, "load.blocks");
    assert_eq!(list_results(&second.wait().assert_exit_code(1).parse_json()), ["load FAILED"; 2]);
    serve.stop();
    assert_eq!(store.list_statuses("load").len(), 2);
}
