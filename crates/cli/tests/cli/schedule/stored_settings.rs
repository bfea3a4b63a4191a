//! The settings that one call of `run` stores for later calls.

use batchwarden_testkit::{Scratch, on_both_stores};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Serving, build_skewed_command};
use crate::support::{Process, Shell};

on_both_stores!(
    one_call_with_another_zone_changes_no_later_date,
    one_call_with_another_zone_or_schedule_moves_no_slot,
    one_call_with_a_short_retention_deletes_no_history,
    alert_flags_are_stored_at_once,
);

/// `run job FLAGS -- PROGRAM`.
fn build_args<'a>(flags: &'a str, program: &'a str) -> Vec<&'a str> {
    let flags = flags.split_whitespace();
    ["run", "job"].into_iter().chain(flags).chain(["--", program]).collect()
}

fn get_settings(store: &Scratch, keys: &[&str]) -> Value {
    let job = &store.run_json(&["jobs"])[0];
    keys.iter().map(|key| job[key].clone()).collect()
}

fn one_call_with_another_zone_changes_no_later_date(store: Scratch) {
    let get_date = |flags: &[&str], caller_zone| {
        let args = [&["run", "job"], flags, &["--", "printenv", "BATCHWARDEN_DATE"]].concat();
        let mut command = store.build_command(&args);
        command.env("BATCHWARDEN_TZ", "-12:00").env("TZ", caller_zone);
        Process::start(&mut command).wait().assert_exit_code(0).stdout
    };
    // The zones are 26 hours apart, so their dates always differ.
    let first_date = get_date(&[], "Pacific/Kiritimati");
    let manual_date = get_date(&["--tz", "Pacific/Kiritimati"], "UTC");
    assert!(first_date < manual_date, "{first_date} {manual_date}");
    assert_eq!(get_settings(&store, &["tz"]), json!(["-12"]));
    let later_date = get_date(&[], "UTC");
    assert!(later_date < get_date(&["--tz", "Pacific/Kiritimati"], "UTC"), "{later_date}");
}

fn one_call_with_another_zone_or_schedule_moves_no_slot(store: Scratch) {
    // Hours from now in both zones, so that no call is on time and no slot is due during the test.
    let hour = (Timestamp::now().as_second() / 3600 + 12) % 24;
    let (daily, other) = (format!("0 {hour} * * *"), format!("30 {hour} * * *"));
    let call = |schedule: &str, flags: &[&str]| {
        let args = [&["run", "job", "--schedule", schedule], flags, &["--", "true"]].concat();
        store.run_cli(&args).assert_exit_code(0);
    };
    call(&daily, &["--tz", "UTC"]);
    let keys = ["schedule", "tz", "next_run_at"];
    let expected = get_settings(&store, &keys);
    for (schedule, flags) in
        [(&daily, &["--tz", "+03:00"][..]), (&other, &[]), (&daily, &["--per-host"])]
    {
        call(schedule, flags);
        assert_eq!(get_settings(&store, &keys), expected, "{schedule} {flags:?}");
    }
    call(&daily, &[]);
    assert_eq!(store.list_statuses("job"), ["SUCCESS"; 4], "the last call's slot was done");
}

fn one_call_with_a_short_retention_deletes_no_history(store: Scratch) {
    store.run_cli(&build_args("", "false")).assert_exit_code(1);
    for flags in ["", "", "--keep 0 --keep-failed 0", "--keep 0 --keep-failed 0", ""] {
        store.run_cli(&build_args(flags, "true")).assert_exit_code(0);
        assert_eq!(store.run_json(&["prune"]), json!({ "deleted": 0 }));
    }
    store.run_cli(&["retire", "job"]).assert_exit_code(0);
    store.run_cli(&build_args("--keep 0", "true")).assert_exit_code(0);
    assert_eq!(store.run_json(&["prune"]), json!({ "deleted": 0 }));
    assert_eq!(store.list_statuses("job").len(), 7);
}

fn alert_flags_are_stored_at_once(store: Scratch) {
    store
        .run_cli(&build_args("--sla 1h --alert-level critical --group a", "true"))
        .assert_exit_code(0);
    store
        .run_cli(&build_args("--sla 0 --grace 1h --alert-level info --group b", "true"))
        .assert_exit_code(0);
    store.run_cli(&build_args("", "true")).assert_exit_code(0);
    let keys = ["sla", "grace", "alert_level", "job_group"];
    assert_eq!(get_settings(&store, &keys), json!([null, 3600.0, "info", "b"]));
}

/// A SQLite store has the caller's clock.
#[test]
fn an_edited_crontab_takes_effect() {
    let store = Scratch::sqlite();
    let call_at = |time: &str, schedule, flags| {
        let mut args = build_args(flags, "true");
        args.splice(2..2, ["--schedule", schedule]);
        Process::start(&mut build_skewed_command(&store, &format!("@2027-03-{time}"), &args))
            .wait()
            .assert_exit_code(0);
    };
    call_at("01 02:00:00", "0 2 * * *", "--tz UTC --sla 1h");
    call_at("01 05:00:01", "0 5 * * *", "--tz UTC --sla 1h");
    assert_eq!(store.get_next_run_at("job").unwrap().to_string(), "2027-03-02T05:00:00Z");

    let edited = "--tz Europe/Berlin --sla 2h --keep 7d";
    call_at("02 04:00:00", "0 5 * * *", edited);
    assert_eq!(store.get_next_run_at("job").unwrap().to_string(), "2027-03-03T04:00:00Z");
    call_at("03 04:00:00", "0 5 * * *", edited);
    call_at("04 04:00:00", "0 5 * * *", "");
    assert_eq!(
        get_settings(&store, &["tz", "sla", "keep", "next_run_at"]),
        json!(["Europe/Berlin", 7200.0, 604_800.0, "2027-03-05T04:00:00Z"])
    );
}

#[test]
fn a_job_that_start_run_created_has_no_settings_to_conflict_with() {
    let store = Scratch::postgres();
    store.run_cli(&["migrate"]).assert_exit_code(0);
    store.sql("select batchwarden.start_run('job')");
    // The lock is released shortly after the SQL session's client exits.
    for flags in ["--wait 1m", "--sla 1h", ""] {
        assert_eq!(
            store.run_cli(&build_args(flags, "true")).assert_exit_code(0).stderr,
            "",
            "{flags}"
        );
    }
    assert_eq!(get_settings(&store, &["sla"]), json!([3600.0]));
}
