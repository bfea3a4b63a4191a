//! `next`.

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::{Value, json};

use crate::support::{BINARY, Process, ProcessOutput, build_isolated_command};

fn run_next(args: &[&str]) -> ProcessOutput {
    let home = tempfile::tempdir().unwrap();
    let mut command = build_isolated_command(BINARY, home.path());
    let process_output =
        Process::start(command.env("BATCHWARDEN_TZ", "Asia/Tokyo").arg("next").args(args)).wait();
    assert_eq!(home.path().read_dir().unwrap().count(), 0, "it needs no store");
    process_output
}

#[test]
fn every_worked_example_of_the_calendar_gives_its_dates() {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let cases: Vec<_> =
        include_str!("../../../calendar/tests/calendar/cases.jsonl").lines().collect();
    assert!(cases.len() >= 57);
    for case in cases {
        let case: Value = serde_json::from_str(case).unwrap();
        let tz = case["tz"].as_str().unwrap_or("UTC");
        let dates = case["next"].as_array().unwrap();
        let mut args = vec![text(&case["expr"]), "--json".into(), format!("-n{}", dates.len())];
        args.extend(["start", "after"].map(|flag| format!("--{flag}={}", text(&case[flag]))));
        args.extend(["--tz".into(), tz.into()]);
        for (name, named) in case["schedules"].as_object().into_iter().flatten() {
            args.push(format!("--define={name}={}", text(&named["expr"])));
            args.extend(named["start"].as_str().map(|at| format!("--define-start={name}={at}")));
        }
        let slots = run_next(&args.iter().map(String::as_str).collect::<Vec<_>>())
            .assert_exit_code(0)
            .parse_json();
        let slots: Vec<_> = slots.as_array().unwrap().iter().map(text).collect();

        let zone = batchwarden::calendar::zone(tz).unwrap();
        assert_eq!(slots.len(), dates.len(), "{case}");
        for (slot, date) in slots.iter().zip(dates.iter().map(text)) {
            assert!(slot.starts_with(&date), "{slot} in {case}");
            let instant = zone.to_timestamp(date.parse::<DateTime>().unwrap()).unwrap();
            assert_eq!(slot.parse::<Timestamp>().unwrap(), instant, "{case}");
        }
    }
}

#[test]
fn slots_carry_the_offset_of_their_own_day() {
    let args = ["30 2 * * *", "--tz", "America/New_York", "--after", "2027-03-13", "-n", "3"];
    assert_eq!(
        run_next(&[&args[..], &["--json"]].concat()).assert_exit_code(0).parse_json(),
        json!([
            "2027-03-13T02:30:00-05:00",
            "2027-03-14T03:00:00-04:00",
            "2027-03-15T02:30:00-04:00"
        ])
    );
    run_next(&args)
        .assert_exit_code(0)
        .assert_stdout_contains("Sun 2027-03-14 03:00:00 -04:00\nMon ");
    let negative_offset =
        run_next(&["@daily", "--tz", "-05:00", "--after", "2027-01-01", "-n1", "--json"]);
    assert_eq!(
        negative_offset.assert_exit_code(0).parse_json(),
        json!(["2027-01-02T00:00:00-05:00"])
    );
}

#[test]
fn a_time_is_read_in_the_zone_unless_it_has_an_offset() {
    for after in [
        "2027-01-31T09:00:00",
        "2027-01-31 9:00",
        "2027/01/31 09:00",
        "31-Jan-2027 09:00:00",
        "2027-01-31T00:00Z",
        "2027-01-30T19:00-05:00",
        "2027-01-31T01:00[Europe/Berlin]",
    ] {
        let slots = run_next(&["@hourly", "--after", after, "-n1", "--json"])
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(slots, json!(["2027-01-31T10:00:00+09:00"]), "{after}");
    }
    run_next(&["@hourly", "--after", "01/02/2027"])
        .assert_exit_code(2)
        .assert_stderr_contains("--after")
        .assert_stderr_contains("is ambiguous");
}

#[test]
fn by_default_it_shows_five_slots_from_now() {
    let before = Timestamp::now();
    let slots: Vec<Timestamp> =
        serde_json::from_value(run_next(&["every 1s", "--json"]).assert_exit_code(0).parse_json())
            .unwrap();
    assert_eq!(slots.len(), 5);
    assert!(before < slots[0] && slots[0].as_second() <= Timestamp::now().as_second() + 1);
}

#[test]
fn a_schedule_that_is_exhausted_is_reported() {
    let process_output =
        run_next(&["FREQ=YEARLY;BYDATE=20270601", "--after", "2027-07-01", "--json"]);
    assert_eq!(
        process_output
            .assert_exit_code(0)
            .assert_stderr_contains("no slot after Thu 2027-07-01")
            .parse_json(),
        json!([])
    );
}

#[test]
fn an_error_shows_its_span() {
    let get_highlighted_text = |process_output: ProcessOutput| {
        let lines: Vec<_> = process_output.stderr.lines().collect();
        let row = lines.iter().position(|line| line.contains('^')).expect(&process_output.stderr);
        let (from, to) = (lines[row].find('^').unwrap(), lines[row].rfind('^').unwrap());
        lines[row - 1][from..=to].to_owned()
    };
    assert_eq!(
        get_highlighted_text(
            run_next(&["FREQ=DAILY;BYHUOR=2"]).assert_exit_code(2).assert_stderr_contains("BYHOUR")
        ),
        "BYHUOR"
    );
    assert_eq!(get_highlighted_text(run_next(&["0 25 * * *"]).assert_exit_code(2)), "25");
    let inner = run_next(&["FREQ=DAILY;EXCLUDE=off", "--define", "off=FREQ=WEEKLY;BYDAY=SUNN"]);
    assert_eq!(
        get_highlighted_text(inner.assert_exit_code(2).assert_stderr_contains("in calendar `off`")),
        "SUNN"
    );

    run_next(&["0 0 30 2 *"]).assert_exit_code(2).assert_stderr_contains("never");
    run_next(&[""]).assert_exit_code(2).assert_stderr_contains("empty");
    run_next(&["a", "--define", "a=b", "--define", "b=a"])
        .assert_exit_code(2)
        .assert_stderr_contains("circular reference");
    run_next(&["@daily", "--tz", "Europe/Berln"])
        .assert_exit_code(2)
        .assert_stderr_contains("Europe/Berlin");
    assert!(!run_next(&["FREQ=\x1b[2J日"]).assert_exit_code(2).stderr.contains('\x1b'));
}
