//! Cron's fields and shorthands.

use std::collections::BTreeSet;

use batchwarden_calendar::{Calendars, resolve_hashed_fields};

use crate::support::{assert_next, parse_schedule, parse_timestamp};

fn list_february_2027_days(line: &str) -> Vec<String> {
    let slots = parse_schedule(line, "UTC").iter_after(parse_timestamp("2027-01-31T23:59Z"));
    let february = slots.take_while(|slot| *slot < parse_timestamp("2027-03-01T00:00Z"));
    february.map(|slot| slot.strftime("%-d").to_string()).collect()
}

#[test]
fn two_restricted_day_fields_are_alternatives() {
    assert_eq!(list_february_2027_days("30 4 1,15 * 5"), ["1", "5", "12", "15", "19", "26"]);
    assert_eq!(list_february_2027_days("0 0 30 2 1"), ["1", "8", "15", "22"]);
}

#[test]
fn a_day_field_that_begins_with_a_star_requires_both_fields_to_match() {
    assert_eq!(list_february_2027_days("0 0 */2 * 3"), ["3", "17"]);
    assert_eq!(list_february_2027_days("0 0 1-7 * */7"), ["7"]);
}

#[test]
fn a_step_larger_than_a_day_field_selects_its_first_value() {
    assert_eq!(list_february_2027_days("0 4 */100,1-7 * TUE"), ["2"]);
    assert_eq!(list_february_2027_days("0 4 */32,8-14 * mon"), ["1", "8"]);
    assert_eq!(list_february_2027_days("0 4 */100 * mon"), ["1"]);
    assert_eq!(list_february_2027_days("0 4 8-14 * */8"), ["14"]);
}

#[test]
fn sunday_accepts_multiple_formats() {
    let first_week = |weekday| {
        let mut days = list_february_2027_days(&format!("0 0 * * {weekday}"));
        days.truncate(days.len() / 4);
        days.concat()
    };
    for sunday in ["0", "7", "SUN", "sunday", "0-0", "7-7", "sun-sun"] {
        assert_eq!(first_week(sunday), "7", "{sunday}");
    }
    for weekend in ["5-7", "fri-sun", "5-0", "Fri,Sat,Sun"] {
        assert_eq!(first_week(weekend), "567", "{weekend}");
    }
    assert_eq!(first_week("sun-tue"), "127");
    assert_eq!(first_week("0-7"), "1234567");
    assert_eq!(first_week("sun/3"), "367");
}

#[test]
fn shorthands_names_and_steps_give_their_slots() {
    for (line, next) in [
        ("@yearly", "2028-01-01T00:00"),
        ("@annually", "2028-01-01T00:00"),
        ("@monthly", "2027-03-01T00:00"),
        ("@weekly", "2027-02-07T00:00"),
        ("@DAILY", "2027-02-03T00:00"),
        ("@midnight", "2027-02-03T00:00"),
        ("@hourly", "2027-02-02T11:00"),
        ("0 6 1 JUL-sep *", "2027-07-01T06:00"),
        ("0 6 * * wed", "2027-02-03T06:00"),
        ("5/15 * * * *", "2027-02-02T10:20"),
        ("*/60 */24 * * *", "2027-02-03T00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00"),
        ("\u{feff} 08\t09 * * *\r\n", "2027-02-03T09:08"),
    ] {
        assert_next(&parse_schedule(line, "UTC"), "2027-02-02T10:10Z", &[next]);
    }
}

#[test]
fn day_fields_accept_last_nearest_and_numbered_days() {
    for (line, expected_days) in [
        ("0 0 L * *", &["28"][..]),
        ("0 0 $ * *", &["28"]),
        ("0 0 1,l-2 * ?", &["1", "26"]),
        ("0 0 LW * *", &["26"]),
        ("0 0 6W,14W,17W,20 * *", &["5", "15", "17", "20"]),
        ("0 0 ? * 5L", &["26"]),
        ("0 0 * * FRIL,7#1,tue#2", &["7", "9", "26"]),
        ("0 0 L * 1#1", &["1", "28"]),
        ("0 0 27-2 * *", &["1", "2", "27", "28"]),
    ] {
        assert_eq!(list_february_2027_days(line), expected_days, "{line}");
    }
}

/// The expected slots are those of Quartz 2.3, Spring, cronexpr and croniter.
#[test]
fn each_dialect_has_the_slots_of_its_implementation() {
    for (line, expected_slots) in [
        ("0 22-2/2 * * *", ["2027-02-02T22", "2027-02-03T00", "2027-02-03T02"]),
        ("0 0 * * sat-mon", ["2027-02-06", "2027-02-07", "2027-02-08"]),
        ("0 0 1 nov-jan *", ["2027-11-01", "2027-12-01", "2028-01-01"]),
        // 1 May is a Saturday and 31 October a Sunday: neither moves to another month.
        ("0 0 1W 5,8 *", ["2027-05-03", "2027-08-02", "2028-05-01"]),
        ("0 0 31W 9-12 *", ["2027-10-29", "2027-12-31", "2028-10-31"]),
        ("0 0 * * 1#5", ["2027-03-29", "2027-05-31", "2027-08-30"]),
        ("quartz: 15 30 2 ? * 2", ["2027-02-08T02:30:15", "2027-02-15", "2027-02-22"]),
        ("quartz:0 0 0 ? * 6#3", ["2027-02-19", "2027-03-19", "2027-04-16"]),
        ("quartz: 0 0 0 ? * L", ["2027-02-06", "2027-02-13", "2027-02-20"]),
        ("quartz: 0 0 0 ? * FRI-SUN", ["2027-02-05", "2027-02-06", "2027-02-07"]),
        ("quartz: 0 0 0 L-1W * ?", ["2027-02-26", "2027-03-30", "2027-04-29"]),
        ("Quartz: /30 0 0 1 1 ? 2030/5", ["2030-01-01T00:00:00", "2030-01-01T00:00:30", "2035"]),
        ("spring: 15 30 2 ? * 2", ["2027-02-09T02:30:15", "2027-02-16", "2027-02-23"]),
        ("spring: 0 0 0 13 * FRI", ["2027-08-13", "2028-10-13", "2029-04-13"]),
        ("spring: 0 0 0 * * */2", ["2027-02-03", "2027-02-05", "2027-02-07"]),
        ("supercronic: 15 3 2 * * 2028", ["2028-01-02T03:15:00", "2028-02-02", "2028-03-02"]),
        ("supercronic: 15 30 2 * * 2 *", ["2027-02-09T02:30:15", "2027-02-16", "2027-02-23"]),
        ("supercronic: 0 0 */10 * 5", ["2027-02-05", "2027-02-11", "2027-02-12"]),
        ("25 seconds", ["2027-02-02T10:10:25", "2027-02-02T10:10:50", "2027-02-02T10:11:15"]),
    ] {
        assert_next(&parse_schedule(line, "UTC"), "2027-02-02T10:10Z", &expected_slots);
    }
}

#[test]
fn hashed_values_are_frozen_for_each_job_name() {
    for (line, job_name, expected) in [
        ("H H H H H", "backup", "48 3 15 10 3"),
        ("H H H H H", "report", "34 2 20 6 5"),
        ("~ ~ ~ ~ ~", "report", "34 2 20 6 5"),
        ("H/15 H(22-2) * * THU", "backup", "3,18,33,48 0 * * THU"),
        ("0,30~ ~5 L * *", "backup", "0,48 3 L * *"),
        ("FREQ=DAILY;BYHOUR=2", "backup", "FREQ=DAILY;BYHOUR=2"),
        ("H", "backup", "H"),
        ("trunc(sysdate, 'HH') + 1/24", "backup", "trunc(sysdate, 'HH') + 1/24"),
    ] {
        assert_eq!(resolve_hashed_fields(line, job_name).unwrap(), expected);
    }
    let resolve_day =
        |number| resolve_hashed_fields("0 0 H * *", &format!("job-{number}")).unwrap();
    let expected_lines: BTreeSet<_> = (1..=28).map(|day| format!("0 0 {day} * *")).collect();
    assert_eq!((0..500).map(resolve_day).collect::<BTreeSet<_>>(), expected_lines);

    let error = Calendars::new().define("nightly", "H 2 * * *", None).unwrap_err();
    assert!(error.message().contains("job's name"), "{error}");
}
