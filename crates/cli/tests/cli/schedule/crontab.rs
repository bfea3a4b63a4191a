//! `run --schedule`, called from crontabs on several hosts.

use batchwarden_testkit::{Scratch, on_both_stores, wait_until};
use jiff::Timestamp;

use super::{Daemon, Serving, build_skewed_command};
use crate::support::{Process, ProcessOutput, Shell};

const RECORD_CALL: [&str; 4] = ["--", "sh", "-c", "echo $BATCHWARDEN_SLOT >> ledger"];

/// A call at `time` on a day in March 2027. A SQLite store has the caller's clock.
fn call_at(store: &Scratch, host: &str, time: &str, flags: &[&str]) -> ProcessOutput {
    let args = [&["run", "night", "--schedule", "0 2 * * *"], flags, &RECORD_CALL].concat();
    Process::start(
        build_skewed_command(store, &format!("@2027-03-{time}"), &args)
            .env("BATCHWARDEN_HOST", host),
    )
    .wait()
}

fn format_slot(day: u8) -> String {
    format!("2027-03-{day:02}T02:00:00Z")
}

#[test]
fn hosts_that_call_early_on_time_and_late_share_one_run() {
    let store = Scratch::sqlite();
    for (host, time) in
        [("alpha", "01 01:59:58"), ("beta", "01 02:00:00"), ("gamma", "01 02:00:20")]
    {
        assert_eq!(call_at(&store, host, time, &[]).assert_exit_code(0).stderr, "");
    }
    assert_eq!(store.read_lines("ledger"), [format_slot(1)]);
    call_at(&store, "gamma", "02 02:00:20", &[]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger"), [format_slot(1), format_slot(2)]);
    assert_eq!(store.get_next_run_at("night").unwrap().to_string(), format_slot(3));
}

/// The server's clock cannot be set, so the slot is put just ahead of it. A call that load delays
/// is only less early, and is for the same slot.
#[test]
fn hosts_that_call_early_on_time_and_late_share_one_run_on_postgres() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    let slot = Timestamp::from_second(Timestamp::now().as_second() + 3).unwrap();
    let daily = slot.strftime("FREQ=DAILY;BYHOUR=%-H;BYMINUTE=%-M;BYSECOND=%-S").to_string();
    let args = [&["run", "night", "--tz", "UTC", "--schedule", &daily][..], &RECORD_CALL].concat();
    for (host, lateness) in [("alpha", -3), ("beta", 0), ("gamma", 2)] {
        wait_until("the time to call", || {
            Timestamp::now().as_second() >= slot.as_second() + lateness
        });
        Process::start(store.build_command(&args).env("BATCHWARDEN_HOST", host))
            .wait()
            .assert_exit_code(0);
    }
    assert_eq!(store.read_lines("ledger"), [slot.to_string()]);
    assert_eq!(store.get_next_run_at("night"), Some(store.assert_accounted("night", "", 86_400)));
}

#[test]
fn a_call_completes_a_partially_recorded_gap_before_it_runs() {
    let store = Scratch::sqlite();
    call_at(&store, "alpha", "01 02:00:00", &[]).assert_exit_code(0);
    // A concurrent call takes the gap's first slot, after our call has read the cursor.
    store.sql(
        "create trigger rival after insert on batchwarden.run when new.slots = 28 begin
             update batchwarden.run set slots = 1, last_slot_at = null where run_id = new.run_id;
             update batchwarden.job set next_run_at = '2027-03-03 02:00:00.000000Z';
         end",
    );
    call_at(&store, "beta", "30 02:00:00", &[]).assert_exit_code(0);
    let counts: Vec<_> =
        store.list_slots("night", "").into_iter().map(|(_, count, _)| count).collect();
    assert_eq!(counts, [1, 1, 27, 1]);
    assert_eq!(store.get_next_run_at("night").unwrap().to_string(), format_slot(31));
}

#[test]
fn a_manual_call_in_the_afternoon_does_not_consume_tomorrows_slot() {
    let store = Scratch::sqlite();
    call_at(&store, "alpha", "01 15:00:00", &[]).assert_exit_code(0);
    call_at(&store, "alpha", "01 15:05:00", &[]).assert_exit_code(0);
    call_at(&store, "alpha", "01 15:10:00", &["--force"]).assert_exit_code(0);
    assert_eq!(store.get_next_run_at("night").unwrap().to_string(), format_slot(2));
    call_at(&store, "beta", "02 02:00:00", &[]).assert_exit_code(0);
    assert_eq!(store.read_lines("ledger"), [format_slot(1), format_slot(1), format_slot(2)]);
}

#[test]
fn slots_without_a_call_are_missed_on_each_host() {
    let store = Scratch::sqlite();
    for (host, time) in [
        ("alpha", "01 02:00:01"),
        ("beta", "01 02:00:02"),
        ("alpha", "04 02:00:01"),
        ("beta", "30 02:00:01"),
    ] {
        call_at(&store, host, time, &["--per-host"]).assert_exit_code(0);
    }
    let history = |host| {
        store
            .list_slots("night", host)
            .into_iter()
            .map(|(_, count, status)| format!("{count} {status}"))
            .collect::<Vec<_>>()
    };
    assert_eq!(history("alpha"), ["1 SUCCESS", "1 MISSED", "1 MISSED", "1 SUCCESS"]);
    assert_eq!(history("beta"), ["1 SUCCESS", "28 MISSED", "1 SUCCESS"]);
    assert_eq!(store.get_next_run_at("night").unwrap().to_string(), format_slot(5));
}

on_both_stores!(
    twelve_concurrent_first_calls_create_one_run,
    a_long_gap_excludes_the_slots_that_have_run,
    a_gap_is_recorded_and_a_failed_slot_is_not_repeated,
    a_job_of_a_crontab_can_be_a_parent,
    a_forced_call_consumes_an_unused_slot,
);

/// The slots are days apart, so no test straddles one.
const INFREQUENT_SCHEDULE: &str = "every 1000d";

fn twelve_concurrent_first_calls_create_one_run(store: Scratch) {
    let args = [&["run", "rare", "--schedule", INFREQUENT_SCHEDULE][..], &RECORD_CALL].concat();
    for call in (0..12).map(|_| store.spawn(&args)).collect::<Vec<_>>() {
        call.wait().assert_exit_code(0);
    }
    assert_eq!(store.read_lines("ledger").len(), 1);
    assert_eq!(
        store.get_next_run_at("rare"),
        Some(store.assert_accounted("rare", "", 1000 * 86_400))
    );
}

fn a_forced_call_consumes_an_unused_slot(store: Scratch) {
    for (flags, runs) in [(&["--force"][..], 1), (&[], 1), (&["--force"], 2), (&[], 2)] {
        store
            .run_cli(
                &[&["run", "rare", "--schedule", INFREQUENT_SCHEDULE], flags, &RECORD_CALL]
                    .concat(),
            )
            .assert_exit_code(0);
        assert_eq!(store.read_lines("ledger").len(), runs);
    }
    assert_eq!(
        store.get_next_run_at("rare"),
        Some(store.assert_accounted("rare", "", 1000 * 86_400))
    );
}

fn a_gap_is_recorded_and_a_failed_slot_is_not_repeated(store: Scratch) {
    let call =
        |program| store.run_cli(&["run", "rare", "--schedule", INFREQUENT_SCHEDULE, "--", program]);
    call("true").assert_exit_code(0);
    store.sql("delete from batchwarden.run");
    store.rewind_cursor("rare", 3000 * 86_400);
    call("false").assert_exit_code(1);
    call("true").assert_exit_code(0).assert_stderr_contains("FAILED");
    assert_eq!(store.list_statuses("rare"), ["MISSED", "MISSED", "FAILED"]);
    assert_eq!(
        store.get_next_run_at("rare"),
        Some(store.assert_accounted("rare", "", 1000 * 86_400))
    );
    store
        .run_cli(&["run", "rare", "--schedule", "0 0 30 2 *", "--", "true"])
        .assert_exit_code(2)
        .assert_stderr_contains("never matches");
    store
        .run_cli(&["trigger", "rare"])
        .assert_exit_code(2)
        .assert_stderr_contains("no `serve` has the job rare");
}

fn a_job_of_a_crontab_can_be_a_parent(store: Scratch) {
    let serve = store.serve("external = ['load']\n[job.report]\nafter = 'load'\ncommand = 'echo $BATCHWARDEN_DATE >> ledger'");
    store.run_cli(&["run", "load", "--date", "2027-01-31", "--", "true"]).assert_exit_code(0);
    assert_eq!(store.wait_for_lines("ledger", 1), ["2027-01-31"]);
    serve.stop();
}

fn a_long_gap_excludes_the_slots_that_have_run(store: Scratch) {
    const DAY: i64 = 86_400;
    // No slot is due during the test.
    let daily = format!("0 {} * * *", (Timestamp::now().as_second() / 3600 + 12) % 24);
    let jobs = format!("[job.rare]\nschedule = '{daily}'\ntz = 'UTC'\ncommand = 'true'");
    let call = ["run", "rare", "--tz", "UTC", "--schedule", &daily, "--", "true"];
    let run_by_call = || drop(store.run_cli(&call).assert_exit_code(0));
    let run_by_scheduler = || {
        let serve = store.serve(&jobs);
        wait_until("the cursor", || store.get_next_run_at("rare").unwrap() > Timestamp::now());
        serve.stop();
    };
    for record_the_gap in [&run_by_call as &dyn Fn(), &run_by_scheduler] {
        run_by_call();
        store.sql("delete from batchwarden.run");
        let next = store.get_next_run_at("rare").unwrap();
        let cursor = store.rewind_cursor("rare", 50 * DAY);
        for days in [0, 25] {
            let slot = Timestamp::from_second(cursor.as_second() + days * DAY).unwrap();
            let [slot, now] = [slot, Timestamp::now()].map(|time| time.strftime("%F %T.000000Z"));
            store.sql(&format!(
                "insert into batchwarden.run (job_name, scope, scheduled_at, target_date, correlation_id, host,
                     status, started_at, ended_at)
                 values ('rare', '', '{slot}', '2027-01-01', '', '', 'SUCCESS', '{now}', '{now}')"
            ));
        }
        record_the_gap();
        assert_eq!(store.assert_accounted("rare", "", DAY), next);
        let counts: Vec<_> =
            store.list_slots("rare", "").into_iter().map(|(_, count, _)| count).collect();
        assert_eq!(counts, [1, 24, 1, 23, 1]);
    }
}
