//! `trigger`, `backfill` and related commands, from the caller's side.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{Daemon, Serving};
use crate::support::Shell;

on_both_stores!(
    a_request_waits_for_a_serve_and_reports_it,
    a_backfill_runs_the_slots_of_its_dates_that_have_not_succeeded,
);

fn a_request_waits_for_a_serve_and_reports_it(store: Scratch) {
    store.serve("[job.export]\ncommand = 'echo \"$1|$WORD\" >> ledger'\nargs = ['{date} $(x)']\nenv = { WORD = 7 }").stop();
    store
        .run_cli(&["trigger", "export"])
        .assert_exit_code(0)
        .assert_stderr_contains("no `serve` with this job is running");
    store
        .run_cli(&["withdraw", "export"])
        .assert_exit_code(0)
        .assert_stderr_contains("withdrawn: 1");
    store.run_cli(&["trigger", "export", "--date", "2027/01/31"]).assert_exit_code(0);
    store
        .run_cli(&["trigger", "exprot"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean \"export\"?");
    let serve = store.serve_on("beta", &[]);
    assert_eq!(store.wait_for_lines("ledger", 1), ["2027-01-31 $(x)|7"]);
    let runs = store
        .run_cli(&["trigger", "export", "--wait", "--json"])
        .assert_exit_code(0)
        .assert_stderr_contains("`serve` on beta")
        .parse_json();
    assert_eq!(runs[0]["status"], "SUCCESS");

    store
        .run_cli(&["resolve", &runs[0]["run_id"].to_string(), "--note", "x"])
        .assert_exit_code(2)
        .assert_stderr_contains("nothing to resolve");
    store
        .run_cli(&["rerun", "999"])
        .assert_exit_code(2)
        .assert_stderr_contains("there is no run 999");
    store.run_cli(&["disable", "export"]).assert_exit_code(0);
    store.run_cli(&["trigger", "export"]).assert_exit_code(2).assert_stderr_contains("disabled");
    store
        .run_cli(&["retire", "export"])
        .assert_exit_code(0)
        .assert_stderr_contains("jobs.toml on beta");
    store.run_cli(&["trigger", "export"]).assert_exit_code(2).assert_stderr_contains("retired");
    serve.stop();
    assert_eq!(store.list_statuses("export"), ["SUCCESS", "SUCCESS"]);
}

fn a_backfill_runs_the_slots_of_its_dates_that_have_not_succeeded(store: Scratch) {
    let serve = store.serve(
        "tz = 'Asia/Tokyo'
         [calendar]
         holidays = 'FREQ=YEARLY;BYDATE=0101,0102'
         [job.close]
         schedule = 'FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI;EXCLUDE=holidays;BYSETPOS=1;BYTIME=020000'
         date_offset = '-1 month'
         command = 'echo $BATCHWARDEN_DATE $BATCHWARDEN_SLOT >> ledger'",
    );
    let next_slot = store.get_next_run_at("close");
    let backfill = |from, to, flags: &[&str]| {
        store.run_cli(
            &[&["backfill", "close", "--wait", "--from", from, "--to", to], flags].concat(),
        )
    };
    backfill("2023-12-01", "2023-12-31", &[])
        .assert_exit_code(0)
        .assert_stderr_contains("a run of close");
    backfill("2023-11-01", "2024-01-01", &[])
        .assert_exit_code(0)
        .assert_stderr_contains("2 runs of close");
    let slots = [
        "2023-12-03 2024-01-02T17:00:00Z",
        "2023-11-01 2023-11-30T17:00:00Z",
        "2024-01-01 2024-01-31T17:00:00Z",
    ];
    assert_eq!(store.read_lines("ledger"), slots);
    backfill("2023-11-01", "2024-01-01", &[])
        .assert_exit_code(0)
        .assert_stderr_contains("nothing of close is left");
    backfill("2023-12-03", "2023-12-03", &["--force"]).assert_exit_code(0);
    backfill("2023-12-03", "2023-12-04", &["--every-day"]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger")[3..], [slots[0], "2023-12-04"]);
    assert_eq!(store.get_next_run_at("close"), next_slot);

    backfill("2023-12-10", "2023-12-20", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("--every-day");
    backfill("2024-01-01", "2023-01-01", &[])
        .assert_exit_code(2)
        .assert_stderr_contains("swap the dates");
    backfill("1990-01-01", "2024-01-01", &["--every-day"])
        .assert_exit_code(2)
        .assert_stderr_contains("more than 10000 runs");
    serve.stop();
}

#[test]
fn a_slot_due_during_a_requested_run_is_not_skipped() {
    let store = Scratch::sqlite();
    let serve = store.serve("[job.load]\nschedule = 'every 1000d'\ncommand = 'touch began; until [ -e go ]; do sleep 0.05; done'\n[job.probe]\nsql = 'select 1'");
    store.run_cli(&["trigger", "load"]).assert_exit_code(0);
    store.wait_for_file("began");
    let slot = store.rewind_cursor("load", 1000 * 86_400);
    store.sql("update batchwarden.run set started_at = '1999-01-01 00:00:00.000000Z'");
    // By the time it takes this request, the scheduler has seen the slot.
    store.run_cli(&["trigger", "probe", "--wait"]).assert_exit_code(0);
    store.write("go", "");
    store.wait_for_sql(
        "select status from batchwarden.run where job_name = 'load'",
        "SUCCESS\nSUCCESS",
    );
    serve.stop();
    assert_eq!(store.list_slots("load", "")[0].0, slot);
}
