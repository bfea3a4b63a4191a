//! `pool`, `wait_for`, `run_if` and `deadline`.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use jiff::{SignedDuration, Timestamp};

use super::{Daemon, Serving};
use crate::support::Shell;

on_both_stores!(
    a_waiting_slot_occupies_no_worker_and_raises_only_its_deadline,
    wait_for_holds_requests_until_it_is_true_forced_or_timed_out,
    a_success_for_an_earlier_date_does_not_meet_the_deadline_of_a_waiting_slot,
    false_as_text_or_json_does_not_satisfy_a_condition,
    run_if_starts_handlers_and_hides_no_failure,
    a_cleanup_waits_until_a_rerun_has_reached_all_its_parents,
    a_disabled_job_with_wait_for_does_not_wait_for_a_permit,
);

/// Returns the open alerts, each as its job and its kind, in order.
pub(super) fn list_alerts(store: &Scratch) -> Vec<String> {
    let alerts = store.run_cli(&["check", "--json"]).parse_json();
    let format_alert = |alert: &serde_json::Value| {
        ["job_name", "kind"].map(|key| alert[key].as_str().unwrap()).join(" ")
    };
    let mut alerts: Vec<_> = alerts.as_array().unwrap().iter().map(format_alert).collect();
    alerts.sort();
    alerts
}

fn wait_for_status_note(store: &Scratch, note: &str) {
    wait_until(note, || store.run_json(&["status"]).to_string().contains(note));
}

fn a_waiting_slot_occupies_no_worker_and_raises_only_its_deadline(store: Scratch) {
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let script = "touch held; until [ -e ready ]; do sleep 0.02; done";
    let holder = store.spawn(&["lock", "db", "--permits", "1", "--", "sh", "-c", script]);
    store.wait_for_file("held");
    let serve = store.serve(
        "workers = 1\n[pool]\ndb = 1
         [job.pooled]\nschedule = 'every 1s'\ngrace = '1s'\npool = 'db'\nsql = 'select 1'
         [job.load]\nschedule = 'every 1s'\ngrace = '1s'\nwait_for = { file = 'ready' }\ncommand = 'true'
         [job.tick]\nschedule = 'every 1s'\ncommand = 'echo >> tick'",
    );
    wait_for_status_note(&store, "a permit of the pool db");
    wait_for_status_note(&store, "the file ");
    let first_slots = ["pooled", "load"].map(|job| (job, store.get_next_run_at(job).unwrap()));
    store.wait_for_lines("tick", store.read_lines("tick").len() + 3);
    assert_eq!(list_alerts(&store), [""; 0]);

    // A deadline applies only to the slots that follow its job's creation.
    let deadline = (Timestamp::now() - SignedDuration::from_secs(1)).strftime("%H:%M:%S");
    let child =
        format!("\n[job.report]\nafter = 'load'\ndeadline = '{deadline}'\ncommand = 'true'");
    store.write("jobs.toml", store.read("jobs.toml") + &child);
    store.wait_for_sql("select count(deadline) from batchwarden.timing", "1");
    assert_eq!(list_alerts(&store), [""; 0]);
    store.sql("update batchwarden.job set created_at = '2020-01-01 00:00:00.000000Z'");
    assert_eq!(list_alerts(&store), ["report past_deadline"]);

    store.write("ready", "");
    holder.wait().assert_exit_code(0);
    for (job, first_slot) in first_slots {
        wait_until("the later slots", || store.list_slots(job, "").len() > 2);
        let slots = store.list_slots(job, "");
        assert_eq!(slots[0], (first_slot, 1, "SUCCESS".to_owned()));
        assert_eq!(slots[1].2, "SKIPPED");
        store.assert_accounted(job, "", 1);
    }
    wait_until("the alert to clear", || list_alerts(&store).is_empty());
    serve.stop();
}

fn wait_for_holds_requests_until_it_is_true_forced_or_timed_out(store: Scratch) {
    store.sql("create table arrival (day text)");
    let serve = store.serve(
        r#"[defaults]
           command = 'echo $BATCHWARDEN_DATE >> $BATCHWARDEN_JOB'
           [job.by-file]
           wait_for = { file = "in-{date}" }
           [job.by-sql]
           wait_for = { sql = "select count(*) from arrival where day = $1", args = ["{date}"] }
           [job.by-command]
           params = { prefix = { default = "in" } }
           wait_for = { command = 'test -e "$1-{date}"', args = ["{prefix}"] }
           [job.late]
           wait_for = { sql = "select * from absent", timeout = 0 }
           [job.child]
           after = "late""#,
    );
    let jobs = ["by-file", "by-sql", "by-command"];
    for job in jobs {
        for date in ["2027-01-01", "2027-01-02"] {
            store.run_cli(&["trigger", job, "--date", date]).assert_exit_code(0);
        }
        store.run_cli(&["trigger", job, "--date", "2027-01-03", "--force"]).assert_exit_code(0);
    }
    for job in jobs {
        assert_eq!(store.wait_for_lines(job, 1), ["2027-01-03"]);
    }
    store.write("in-2027-01-02", "");
    store.sql("insert into arrival values ('2027-01-02')");
    for job in jobs {
        assert_eq!(store.wait_for_lines(job, 2), ["2027-01-03", "2027-01-02"]);
    }

    let output = store.run_cli(&["trigger", "late", "--wait"]).assert_exit_code(1);
    output.assert_stderr_contains("TIMEOUT").assert_stderr_contains("absent");
    assert_eq!(list_alerts(&store), ["late timed_out"]);
    let run_id = store.sql("select run_id from batchwarden.run where job_name = 'late'");
    store.run_cli(&["rerun", &run_id, "--wait"]).assert_exit_code(1);
    store.run_cli(&["rerun", &run_id, "--force", "--wait"]).assert_exit_code(0);
    assert_eq!(store.list_statuses("child"), ["SKIPPED", "SKIPPED", "SUCCESS"]);
    assert_eq!(store.sql("select count(*) from batchwarden.request"), "3");
    serve.stop();
}

fn a_success_for_an_earlier_date_does_not_meet_the_deadline_of_a_waiting_slot(store: Scratch) {
    let jobs = "tz = 'UTC'\n[defaults]\ncommand = 'true'
        [job.load]\nschedule = 'every 1s'\nwait_for = { file = 'absent' }
        [job.report]\nafter = 'load'";
    let serve = store.serve(jobs);
    wait_for_status_note(&store, "the file ");
    let slot = store.get_next_run_at("load").unwrap();
    let deadline = (slot + SignedDuration::from_secs(1)).strftime("%H:%M:%S");
    store.write("jobs.toml", format!("{jobs}\ndeadline = '{deadline}'"));
    store.sql("update batchwarden.job set created_at = '2020-01-01 00:00:00.000000Z'");
    wait_until("the deadline alert", || list_alerts(&store) == ["report past_deadline"]);

    let args = ["trigger", "load", "--date", "2020-01-01", "--force", "--wait"];
    store.run_cli(&args).assert_exit_code(0);
    assert_eq!(list_alerts(&store), ["report past_deadline"]);
    store.run_cli(&["trigger", "load", "--force", "--wait"]).assert_exit_code(0);
    assert_eq!(list_alerts(&store), [""; 0]);
    serve.stop();
}

fn false_as_text_or_json_does_not_satisfy_a_condition(store: Scratch) {
    let json_cast = if store.is_postgres() { "::jsonb" } else { "" };
    let serve = store.serve(&format!(
        r#"[defaults]
           command = "true"
           [job.false-text]
           wait_for = {{ sql = "select 'False'", timeout = 0 }}
           [job.false-json]
           wait_for = {{ sql = "select 'false'{json_cast}", timeout = 0 }}
           [job.true-json]
           wait_for = {{ sql = "select 'true'{json_cast}", timeout = 0 }}"#
    ));
    for (job, expected_exit_code) in [("false-text", 1), ("false-json", 1), ("true-json", 0)] {
        store.run_cli(&["trigger", job, "--wait"]).assert_exit_code(expected_exit_code);
    }
    serve.stop();
}

fn run_if_starts_handlers_and_hides_no_failure(store: Scratch) {
    let serve = store.serve(
        "[defaults]\ncommand = 'echo $BATCHWARDEN_JOB >> ledger; ! [ -e $BATCHWARDEN_JOB.fails ]'
         [job.root]
         [job.quick]\nafter = 'root'
         [job.slow]\nafter = 'root'\ncommand = 'while [ -e slow.blocked ]; do sleep 0.02; done; echo slow >> ledger'
         [job.join]\nafter = ['quick', 'slow']
         [job.cleanup]\nafter = 'join'\nrun_if = 'always'
         [job.handler]\nafter = 'join'\nrun_if = 'failure'\ngrace = 0
         [job.page]\nafter = 'handler'\ngrace = 0",
    );
    store.run_cli(&["trigger", "root", "--date", "2027-01-01", "--wait"]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger")[3..], ["join", "cleanup"]);
    assert_eq!(store.list_statuses("page"), ["SKIPPED"]);
    assert_eq!(list_alerts(&store), [""; 0]);

    for file in ["ledger", "quick.fails", "slow.blocked"] {
        store.write(file, "");
    }
    let trigger = store.spawn(&["trigger", "root", "--date", "2027-01-02", "--wait"]);
    wait_for_status_note(&store, "its ancestors to end");
    assert_eq!(store.read_lines("ledger"), ["root", "quick"]);
    std::fs::remove_file(store.path("slow.blocked")).unwrap();
    trigger.wait().assert_exit_code(1);
    let mut last_jobs = store.read_lines("ledger").split_off(3);
    last_jobs.sort();
    assert_eq!(last_jobs, ["cleanup", "handler", "page"]);
    assert_eq!(list_alerts(&store), ["quick failed"]);

    std::fs::remove_file(store.path("quick.fails")).unwrap();
    let run_id = store.sql("select run_id from batchwarden.run where status = 'FAILED'");
    store.run_cli(&["rerun", &run_id, "--wait"]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger")[6..], ["quick", "join", "cleanup"]);
    assert_eq!(list_alerts(&store), [""; 0]);
    serve.stop();
}

fn a_cleanup_waits_until_a_rerun_has_reached_all_its_parents(store: Scratch) {
    let serve = store.serve(
        "[defaults]\ncommand = 'echo $BATCHWARDEN_JOB >> ledger'
         [job.load]
         [job.slow]\nafter = 'load'\ncommand = 'sleep 0.5; echo slow >> ledger'
         [job.report]\nafter = 'slow'
         [job.cleanup]\nafter = ['load', 'report']\nrun_if = 'always'",
    );
    store.run_cli(&["trigger", "load", "--wait"]).assert_exit_code(0);
    store.run_cli(&["rerun", "1", "--wait"]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger"), ["load", "slow", "report", "cleanup"].repeat(2));
    serve.stop();
}

/// A request that waited would start without its condition once the job was enabled.
fn a_disabled_job_with_wait_for_does_not_wait_for_a_permit(store: Scratch) {
    let jobs = "[pool]\ndb = 1
        [job.load]\npool = 'db'\nwait_for = { file = 'absent' }\ncommand = 'true'";
    store.serve(jobs).stop();
    store.run_cli(&["trigger", "load"]);
    store.run_cli(&["disable", "load"]).assert_exit_code(0);
    let script = "touch held; until [ -e ready ]; do sleep 0.02; done";
    let holder = store.spawn(&["lock", "db", "--permits", "1", "--", "sh", "-c", script]);
    store.wait_for_file("held");
    let serve = store.serve(jobs);
    wait_until("the run to be skipped", || store.list_statuses("load") == ["SKIPPED"]);
    store.write("ready", "");
    holder.wait().assert_exit_code(0);
    serve.stop();
}

#[test]
fn invalid_control_flow_keys_are_refused_with_their_line() {
    let store = Scratch::sqlite();
    for (line, expected_message) in [
        ("pool = 'warehose'", "unknown pool \"warehose\"; did you mean `warehouse`"),
        ("run_if = 'always'", "`run_if` requires `after`"),
        ("deadline = '25:00'", "`deadline` must be a time of day"),
        ("wait_for = { timeout = '1h' }", "exactly one of"),
        ("wait_for = { file = 'a', sql = 'b' }", "exactly one of"),
        ("wait_for = { file = 'a', interval = 0 }", "`interval` must be at least 1s"),
        ("wait_for = { file = 'a', timout = 1 }", "timout"),
        ("[job.warehouse]\ncommand = 'true'", "a pool and a job are both named"),
    ] {
        store.write(
            "jobs.toml",
            format!("[pool]\nwarehouse = 3\n[job.a]\ncommand = 'true'\n{line}"),
        );
        let output = store.run_cli(&["serve", "--check", "jobs.toml"]).assert_exit_code(2);
        output.assert_stderr_contains("jobs.toml:5").assert_stderr_contains(expected_message);
    }
}
