//! Reloading, stopping, and outages of the store.

use batchwarden_testkit::{Cluster, Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{Daemon, RECORD_SLOT, Serving};
use crate::support::{Process, ProcessOutput, Shell};

const RETIRED: &str =
    "select job_name from batchwarden.job where retired_at is not null order by 1";

on_both_stores!(
    an_invalid_edit_leaves_the_old_jobs_running_and_a_valid_one_replaces_them,
    a_job_is_retired_when_the_last_host_drops_it,
    one_name_for_different_work_on_two_hosts_is_reported,
    a_new_schedule_leaves_the_overdue_slots_in_the_history,
    a_first_term_waits_for_running_jobs_and_a_second_cancels_them,
);

fn format_periodic_job(job: &str) -> String {
    format!("[job.{job}]\nschedule = 'every 1s'\n{RECORD_SLOT}\n")
}

fn an_invalid_edit_leaves_the_old_jobs_running_and_a_valid_one_replaces_them(store: Scratch) {
    let serve = store.serve(&format_periodic_job("old"));
    store.write("jobs.toml", format_periodic_job("new").replace("schedule", "shedule"));
    serve.wait_for_log("jobs.toml:2: unknown key \"shedule\"; did you mean `schedule`?");
    store.write("jobs.toml", "");
    serve.wait_for_log("the jobs file is now empty");
    store.wait_for_lines("old", store.read_lines("old").len() + 1);

    store.write("jobs.toml", format_periodic_job("new"));
    store.wait_for_lines("new", 1);
    assert_eq!((store.sql(RETIRED).as_str(), store.get_next_run_at("old")), ("old", None));
    store.assert_accounted("old", "", 1);

    store.write("jobs.toml", "");
    serve.signal(Signal::HUP);
    store.wait_for_sql(RETIRED, "new\nold");
    serve.stop();
}

fn a_job_is_retired_when_the_last_host_drops_it(store: Scratch) {
    let infrequent =
        |job: &str| format!("[job.{job}]\nschedule = 'every 1000d'\nsql = 'select 1'\n");
    let deploy = |host, jobs: &[&str]| {
        store.write("jobs.toml", jobs.iter().copied().map(infrequent).collect::<String>());
        store.serve_on(host, &[]).stop();
    };
    deploy("alpha", &["shared", "a"]);
    deploy("beta", &["shared", "b"]);
    store.run_cli(&["disable", "a"]).assert_exit_code(0);
    deploy("alpha", &["a"]);
    assert_eq!(store.sql(RETIRED), "", "beta is down, but its jobs are still expected");
    deploy("beta", &["b"]);
    assert_eq!(store.sql(RETIRED), "shared");
    deploy("gamma", &["b"]);
    deploy("gamma", &["shared"]);
    assert_eq!(store.sql(RETIRED), "b", "gamma has taken beta's place");
    assert!(store.get_next_run_at("shared").is_some());
    assert_eq!(store.sql("select job_name from batchwarden.job where not enabled"), "a");
}

fn a_new_schedule_leaves_the_overdue_slots_in_the_history(store: Scratch) {
    let jobs = |moved: &str, unscheduled: &str| {
        format!(
            "tz = 'UTC'\n[job.moved]\n{moved}\nsql = 'select 1'\n[job.each]\n{moved}\nper_host = true\nsql = 'select 1'
             [job.unscheduled]\n{unscheduled}\nsql = 'select 1'"
        )
    };
    let infrequent = "schedule = 'every 1000d'";
    store.serve(&jobs(infrequent, infrequent)).stop();
    let job_scopes = [("moved", ""), ("each", "alpha"), ("unscheduled", "")];
    let cursors = job_scopes.map(|(job, _)| store.rewind_cursor(job, 3000 * 86_400));
    store.sql(
        "update batchwarden.host_cursor
         set next_run_at = (select next_run_at from batchwarden.job where job_name = 'each')",
    );
    store.serve(&jobs("schedule = '@daily'\nstart = '2200-01-01'", "")).stop();
    for ((job, scope), cursor) in job_scopes.into_iter().zip(cursors) {
        assert_eq!(store.list_statuses(job), ["MISSED"; 3], "{job}");
        assert_eq!(store.list_slots(job, scope)[0].0, cursor);
        store.assert_accounted(job, scope, 1000 * 86_400);
    }
    assert_eq!(store.get_next_run_at("moved").unwrap().to_string(), "2200-01-01T00:00:00Z");
}

fn one_name_for_different_work_on_two_hosts_is_reported(store: Scratch) {
    let serve = |host, place| {
        let jobs = format!(
            "[job.backup]\ncommand = '/opt/{place}/backup.sh'\n[job.query]\nsql = 'select 1 as {place}'
             [job.same]\ncommand = 'true'\n[job.local]\nper_host = true\ncommand = '/opt/{place}/tidy'
             [job.{host}]\ncommand = 'true'"
        );
        let file = format!("{host}-jobs.toml");
        store.write(&file, jobs);
        let serve =
            Process::start(store.build_command(&["serve", &file]).env("BATCHWARDEN_HOST", host));
        serve.wait_for_log("serving on");
        serve
    };
    let (alpha, beta) = (serve("alpha", "a"), serve("beta", "b"));
    store.run_cli(&["check"]).assert_exit_code(0);
    store.sql("update batchwarden.listing set work_since = '2020-01-01 00:00:00.000000Z'");
    let conflicts = store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("2 warn")
        .assert_stdout_contains("backup: name clash");
    conflicts
        .assert_stdout_contains("jobs.toml on alpha")
        .assert_stdout_contains("jobs.toml on beta");

    let warnings = |ended: ProcessOutput| ended.stderr.matches("has a different action").count();
    assert_eq!(
        warnings(
            beta.stop()
                .assert_stderr_contains("the job backup has a different action")
                .assert_stderr_contains("on alpha")
        ),
        2
    );
    store.run_cli(&["check", "backup"]).assert_exit_code(0);
    alpha.stop();
    assert!(!store.sql("select work from batchwarden.listing").contains("/opt"));
    assert_eq!(warnings(serve("beta", "a").stop()), 0);
}

fn a_first_term_waits_for_running_jobs_and_a_second_cancels_them(store: Scratch) {
    let until = |job, file| {
        format!("[job.{job}]\ncommand = 'touch {job}; until [ -e {file} ]; do sleep 0.05; done'\n")
    };
    let serve = store.serve(&format!(
        "{}{}[job.next]\nafter = 'short'\nsql = 'select 1'",
        until("short", "go"),
        until("long", "never")
    ));
    for job in ["short", "long"] {
        store.run_cli(&["trigger", job]).assert_exit_code(0);
        store.wait_for_file(job);
    }
    serve.signal(Signal::TERM);
    serve.wait_for_log("waiting for long, short to end");
    store.write("go", "");
    serve.wait_for_log("of short: SUCCESS");
    serve.stop();
    assert_eq!(
        (store.list_statuses("long"), store.list_statuses("next")),
        (vec!["CANCELED".to_owned()], vec![])
    );

    let serve = store.serve_on("alpha", &[]);
    serve.wait_for_log("of next: SUCCESS");
    serve.stop();
}

#[test]
fn an_outage_logs_few_lines_and_sigterm_is_still_handled() {
    let cluster = Cluster::start();
    let store = Scratch::from(cluster.database());
    let remaining_serve = store.serve(&format_periodic_job("tick"));
    let stopped_serve = store.serve_on("beta", &[]);
    store.wait_for_lines("tick", 1);
    cluster.stop();
    remaining_serve.wait_for_log("no job can start until the store is available");
    stopped_serve.wait_for_log("no job can start until the store is available");
    store.write("jobs.toml", format_periodic_job("tick") + &format_periodic_job("added"));
    remaining_serve.wait_for_log("until the store takes the change");
    let stopped_at = jiff::Timestamp::now();
    wait_until("three slots to pass", || {
        stopped_at.duration_until(jiff::Timestamp::now()).as_secs() >= 3
    });
    stopped_serve.signal(Signal::TERM);
    stopped_serve.wait_for_log("stopping");

    cluster.start_again();
    stopped_serve.wait().assert_exit_code(0);
    store.wait_for_lines("added", 1);
    let log = remaining_serve.stop().assert_stderr_contains("the store is available after").stderr;
    assert!(log.lines().filter(|line| !line.contains(": SUCCESS")).count() <= 14, "{log}");
    store.assert_accounted("tick", "", 1);
    // A run that was in progress when the store stopped holds its lock throughout the outage.
    let unstarted = "select count(*) > 0 from batchwarden.run where job_name = 'tick'
        and (status = 'MISSED' or status = 'SKIPPED' and error_message like '%still in progress%')";
    assert_eq!(store.sql(unstarted), "t", "{:?}", store.list_statuses("tick"));
}

#[test]
fn term_ends_an_idle_serve_whose_store_is_unresponsive() {
    let store = Scratch::postgres();
    let database = store.database().unwrap();
    let link = batchwarden_testkit::Link::to(database.port());
    store.write("jobs.toml", "[job.idle]\nsql = 'select 1'");
    let serve = store.serve_on("alpha", &["--db", &database.url_via(&[link.port()])]);
    link.silence(batchwarden_testkit::Direction::Both);
    serve.stop();
}

#[test]
fn serve_without_a_file_still_finds_lost_runs() {
    let store = Scratch::sqlite();
    store.run_cli(&["run", "old", "--", "true"]).assert_exit_code(0);
    store.sql("update batchwarden.run set status = 'RUNNING', ended_at = null");
    let serve = store.spawn(&["serve"]);
    store.wait_for_sql("select status from batchwarden.run", "LOST");
    serve.stop();
}

#[test]
fn a_conflict_between_flags_and_a_file_is_reported_both_ways() {
    let store = Scratch::sqlite();
    store.run_cli(&["run", "export", "--sla", "1h", "--", "true"]).assert_exit_code(0);
    store
        .serve("[job.export]\nsla = '2h'\nsql = 'select 1'")
        .stop()
        .assert_stderr_contains("was defined by the flags of `run`");
    store
        .run_cli(&["run", "export", "--sla", "1h", "--", "true"])
        .assert_exit_code(0)
        .assert_stderr_contains("defined in a jobs file");
    assert_eq!(store.run_json(&["jobs"])[0]["sla"], 7200.0);
}

#[test]
fn serve_waits_for_a_store_that_is_down_but_not_for_one_that_refuses_it() {
    let cluster = Cluster::builder().hba("host all guarded 127.0.0.1/32 scram-sha-256").start();
    let store = Scratch::from(cluster.database());
    store.write("jobs.toml", format_periodic_job("tick"));
    cluster.admin_sql("create role guarded login password 'right'");
    let wrong_password_url =
        format!("postgres://guarded:wrong@127.0.0.1:{}/postgres", cluster.port());
    store
        .run_cli(&["serve", "jobs.toml", "--db", &wrong_password_url])
        .assert_exit_code(125)
        .assert_stderr_contains("password");
    store
        .run_cli(&["serve", "jobs.toml", "--db", "postgres://127.0.0.1:port/app"])
        .assert_exit_code(2);

    cluster.stop();
    let [dismissed, staying] = [(); 2].map(|()| store.spawn(&["serve", "jobs.toml"]));
    for serve in [&dismissed, &staying] {
        serve.wait_for_log("waiting for the store");
    }
    dismissed.stop();
    cluster.start_again();
    store.wait_for_lines("tick", 1);
    assert_eq!(staying.stop().stderr.matches("waiting for the store").count(), 1);
}
