//! Gaps and repeated hours.

use batchwarden_calendar::{Calendars, Schedule, zone};

use crate::support::{
    UNUSUAL_TRANSITIONS, add_seconds, assert_next, parse_schedule, parse_timestamp,
};

const NEW_YORK: &str = "America/New_York";

#[test]
fn a_time_in_the_gap_runs_once_when_the_gap_ends() {
    for rule in ["30 2 * * *", "0,30 2 * * *", "FREQ=DAILY;BYTIME=021500,023000,030000"] {
        let schedule = parse_schedule(rule, NEW_YORK);
        assert_next(
            &schedule,
            "2027-03-14T05:00Z",
            &["2027-03-14T03:00:00-04:00", "2027-03-15T02"],
        );
        assert_eq!(
            schedule.count_between(
                parse_timestamp("2027-03-14T05:00Z"),
                parse_timestamp("2027-03-15T04:00Z")
            ),
            1
        );
        assert_eq!(
            schedule.latest_at_or_before(parse_timestamp("2027-03-14T12:00Z")),
            Some(parse_timestamp("2027-03-14T07:00Z"))
        );
    }
}

#[test]
fn a_repeated_time_runs_the_first_time() {
    for rule in ["30 1 * * *", "FREQ=DAILY;BYHOUR=1;BYMINUTE=30"] {
        let schedule = parse_schedule(rule, NEW_YORK);
        assert_next(
            &schedule,
            "2027-11-07T04:00Z",
            &["2027-11-07T01:30:00-04:00", "2027-11-08T01:30"],
        );
        assert_next(&schedule, "2027-11-07T06:10Z", &["2027-11-08T01:30"]);
        assert_eq!(
            schedule.latest_at_or_before(parse_timestamp("2027-11-07T06:45Z")),
            Some(parse_timestamp("2027-11-07T05:30Z"))
        );
    }
}

#[test]
fn frequent_rules_follow_elapsed_time() {
    for rule in [
        "*/15 * * * *",
        "FREQ=MINUTELY;INTERVAL=15",
        "FREQ=HOURLY;BYMINUTE=0,15,30,45",
        "every 15m",
    ] {
        let schedule = parse_schedule(rule, NEW_YORK);
        let count = |after, through| {
            schedule.count_between(parse_timestamp(after), parse_timestamp(through))
        };
        assert_eq!(count("2027-11-06T23:59-04:00", "2027-11-07T23:59-05:00"), 100, "{rule}");
        assert_eq!(count("2027-03-13T23:59-05:00", "2027-03-14T23:59-04:00"), 92, "{rule}");
    }
}

#[test]
fn a_skipped_day_is_caught_up_by_a_calendar_but_not_by_cron() {
    let after = "2011-12-29T12:00-10:00";
    let calendar = parse_schedule("FREQ=DAILY;BYHOUR=9", "Pacific/Apia");
    assert_next(&calendar, after, &["2011-12-31T00:00:00+14:00", "2011-12-31T09:00"]);
    assert_next(&parse_schedule("0 9 * * *", "Pacific/Apia"), after, &["2011-12-31T09:00"]);
}

#[test]
fn over_a_half_hour_change_an_hourly_rule_keeps_its_interval_unless_it_names_a_minute() {
    let start = "2027-10-03T01:00+10:30";
    let from_start = |rule| {
        let lord_howe = zone("Australia/Lord_Howe").unwrap();
        Schedule::parse(rule, &Calendars::new(), lord_howe, Some(parse_timestamp(start))).unwrap()
    };
    assert_next(&from_start("FREQ=HOURLY"), start, &["2027-10-03T02:30", "2027-10-03T03:30"]);
    assert_next(
        &from_start("FREQ=HOURLY;BYMINUTE=0"),
        start,
        &["2027-10-03T03:00", "2027-10-03T04:00"],
    );
}

#[test]
fn slots_strictly_increase_over_every_kind_of_change() {
    let rules = [
        "0 0 * * *",
        "0-59/20 0-3,23 * * *",
        "*/20 * * * *",
        "every 47m",
        "FREQ=HOURLY",
        "FREQ=MINUTELY;INTERVAL=25",
        "FREQ=DAILY;BYHOUR=0,1,2,3,23;BYMINUTE=0,1,15,30,59",
        "FREQ=MONTHLY;BYDAY=MON,TUE,WED,THU,FRI,SAT,SUN;BYTIME=000000,020000,023000,235959",
    ];
    for (zone, change) in UNUSUAL_TRANSITIONS {
        for rule in rules {
            let (schedule, after, through) = (
                parse_schedule(rule, zone),
                parse_timestamp(change),
                add_seconds(parse_timestamp(change), 3 * 86_400),
            );
            let slots: Vec<_> =
                schedule.iter_after(after).take_while(|slot| *slot <= through).take(999).collect();
            assert!(
                slots.len() >= 2 && slots.is_sorted_by(|a, b| a < b),
                "{rule} in {zone}: {slots:?}"
            );
            assert_eq!(
                schedule.count_between(after, through),
                slots.len() as u64,
                "{rule} in {zone}"
            );
            for pair in slots.windows(2) {
                assert_eq!(
                    schedule.latest_at_or_before(add_seconds(pair[1], -1)),
                    Some(pair[0]),
                    "{rule} in {zone}"
                );
            }
        }
    }
}
