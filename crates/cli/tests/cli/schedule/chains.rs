//! `after`: children, and the conditions that start them.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use rustix::process::Signal;

use super::{Daemon, Serving};
use crate::support::Shell;

/// Fails while there is a file `JOB.fails`, and otherwise records its date and correlation id.
const STEP: &str = "command = '! [ -e $BATCHWARDEN_JOB.fails ] && echo $BATCHWARDEN_DATE $BATCHWARDEN_CORRELATION_ID >> $BATCHWARDEN_JOB'";

on_both_stores!(
    a_diamond_on_two_hosts_runs_each_step_once_with_one_date_and_id,
    a_failed_parent_stops_the_chain_until_it_is_rerun_or_resolved,
    a_child_with_a_schedule_waits_for_it_and_accounts_for_its_slots,
    a_child_whose_parents_dates_never_agree_is_an_alert,
);

fn get_run_id(store: &Scratch, job: &str, date: &str) -> String {
    store.sql(&format!("select max(run_id) from batchwarden.run where job_name = '{job}' and target_date = '{date}'"))
}

fn wait_until_idle(store: &Scratch) {
    let pending = "select (select count(*) from batchwarden.handoff) + (select count(*) from batchwarden.request)
                        + (select count(*) from batchwarden.run where status = 'RUNNING')";
    store.wait_for_sql(pending, "0");
}

fn a_diamond_on_two_hosts_runs_each_step_once_with_one_date_and_id(store: Scratch) {
    let alpha = store.serve(&format!(
        "[job.top]\n{STEP}\n[job.left]\nafter = ['top']\n{STEP}\n[job.right]\nafter = ['top']\n{STEP}
         [job.bottom]\nafter = ['left', 'right']\n{STEP}"
    ));
    let beta = store.serve_on("beta", &[]);
    store
        .run_cli(&["backfill", "top", "--from", "2027-01-01", "--to", "2027-01-03"])
        .assert_exit_code(0);
    wait_until_idle(&store);
    store.run_cli(&["rerun", &get_run_id(&store, "top", "2027-01-02")]).assert_exit_code(0);
    wait_until_idle(&store);
    drop([alpha, beta].map(Daemon::stop));

    let top = store.read_lines("top");
    assert_eq!((top.len(), &top[3]), (4, &top[1]));
    for child in ["left", "right", "bottom"] {
        assert_eq!(store.read_lines(child), top, "{child}");
    }
}

fn a_failed_parent_stops_the_chain_until_it_is_rerun_or_resolved(store: Scratch) {
    let serve = store.serve(&format!(
        "[job.close]\nkey = 'close-{{date}}'\n{STEP}\n[job.export]\nafter = 'close'\n{STEP}\n[job.mail]\nafter = 'export'\n{STEP}"
    ));
    let close = |date| store.run_cli(&["trigger", "close", "--date", date, "--wait"]);
    close("2027-01-31").assert_exit_code(0);
    store.write("close.fails", "");
    close("2027-02-28").assert_exit_code(1).assert_stderr_contains("FAILED");
    close("2027-03-31").assert_exit_code(1);
    wait_until_idle(&store);
    assert_eq!(
        store.list_statuses("mail"),
        ["SUCCESS", "SKIPPED", "SKIPPED"],
        "last month's success does not count"
    );
    let (february, march) =
        (get_run_id(&store, "close", "2027-02-28"), get_run_id(&store, "close", "2027-03-31"));
    let skipped = store.run_json(&["show", &get_run_id(&store, "export", "2027-02-28")]);
    assert_eq!(
        skipped["error_message"],
        format!("its parent close did not succeed for 2027-02-28: run {february} is FAILED")
    );

    std::fs::remove_file(store.path("close.fails")).unwrap();
    store.run_cli(&["rerun", &february, "--wait"]).assert_exit_code(0);
    store.run_cli(&["resolve", &march, "--note", "closed by hand"]).assert_exit_code(0);
    close("2027-03-31")
        .assert_exit_code(1)
        .assert_stderr_contains(&format!("the key was completed by run {march}"));
    wait_until_idle(&store);
    serve.stop();
    let dates =
        |job| store.read_lines(job).iter().map(|line| line[..10].to_owned()).collect::<Vec<_>>();
    assert_eq!(dates("close"), ["2027-01-31", "2027-02-28"]);
    assert_eq!(dates("mail"), ["2027-01-31", "2027-02-28", "2027-03-31"]);
}

fn a_child_with_a_schedule_waits_for_it_and_accounts_for_its_slots(store: Scratch) {
    let serve = store.serve(&format!(
        "[job.load]\ndate_offset = '-1 year'\n{STEP}
         [job.soon]\nafter = 'load'\nschedule = 'every 1s'\n{STEP}
         [job.later]\nafter = 'load'\nschedule = 'FREQ=YEARLY;BYDATE=22000101'\n{STEP}"
    ));
    wait_until("a slot with no parent", || !store.list_slots("soon", "").is_empty());
    assert_eq!(
        (store.read_lines("soon").len(), store.list_slots("soon", "")[0].2.as_str()),
        (0, "SKIPPED")
    );
    store.run_cli(&["trigger", "load", "--wait"]).assert_exit_code(0);
    assert_eq!(store.wait_for_lines("soon", 1), store.read_lines("load"));
    store.wait_for_sql(
        "select job_name from batchwarden.handoff where not_before is not null",
        "later",
    );
    serve.stop();
    assert_eq!(store.get_next_run_at("soon"), Some(store.assert_accounted("soon", "", 1)));
    assert!(store.list_statuses("later").is_empty());

    // Simulate that the slot is due.
    let serve =
        store.serve(&store.read("jobs.toml").replace("FREQ=YEARLY;BYDATE=22000101", "every 2s"));
    assert_eq!(store.wait_for_lines("later", 1), store.read_lines("load"));
    serve.stop();
}

#[test]
fn a_parent_that_is_lost_with_its_scheduler_stops_its_child() {
    let store = Scratch::sqlite();
    let alpha = store.serve(&format!(
        "[job.load]\ncommand = 'touch began; sleep 60'\n[job.report]\nafter = 'load'\n{STEP}"
    ));
    store.run_cli(&["trigger", "load"]).assert_exit_code(0);
    store.wait_for_file("began");
    alpha.signal(Signal::KILL);
    let beta = store.serve_on("beta", &[]);
    store.wait_for_sql(
        "select job_name, status from batchwarden.run order by run_id",
        "load|LOST\nreport|SKIPPED",
    );
    beta.stop();
    assert_eq!(
        store.sql("select count(*) from batchwarden.request"),
        "0",
        "a request is not repeated"
    );
}

fn a_child_whose_parents_dates_never_agree_is_an_alert(store: Scratch) {
    let _serve = store.serve(&format!(
        "external = ['odd', 'even']\n[job.child]\nafter = ['odd', 'even']\ngrace = '1ms'\n{STEP}"
    ));
    let run_parent = |parent, date| {
        store.run_cli(&["run", parent, "--date", date, "--", "true"]).assert_exit_code(0);
        wait_until_idle(&store);
    };
    run_parent("odd", "2027-03-01");
    run_parent("even", "2027-03-02");
    store.run_cli(&["check"]).assert_exit_code(0);
    run_parent("odd", "2027-03-03");
    store
        .run_cli(&["check"])
        .assert_exit_code(1)
        .assert_stdout_contains("child: not started")
        .assert_stdout_contains("odd last ran for 2027-03-03");
    run_parent("even", "2027-03-03");
    assert_eq!(store.list_statuses("child"), ["SUCCESS"]);
    store.run_cli(&["check"]).assert_exit_code(0);
    store.run_cli(&["retire", "even"]).assert_exit_code(0);
    wait_until("the alert", || {
        store.run_cli(&["check"]).stdout.contains("its parent even is retired")
    });
}
