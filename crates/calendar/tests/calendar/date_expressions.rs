//! Date expressions, which compute each slot from the previous one.

use std::collections::BTreeSet;

use batchwarden_calendar::{Calendars, Error, Schedule, zone};
use fastrand::Rng;
use jiff::Timestamp;

use crate::support::{
    UNUSUAL_TRANSITIONS, add_seconds, assert_next, assert_slots, build_calendars, list_seeds,
    parse_timestamp, parse_utc_schedule,
};

/// A Friday.
const START: &str = "2027-01-29T14:37:12Z";

/// Each expression with the two slots that follow `START`.
#[rustfmt::skip]
const CASES: [(&str, [&str; 2]); 30] = [
    ("sysdate + 10/1440", ["2027-01-29T14:47:12", "2027-01-29T14:57:12"]),
    ("/*1:Hr*/ SYSDATE+(1/24) -- hourly", ["2027-01-29T15:37:12", "2027-01-29T16:37:12"]),
    (".5 + sysdate - -1", ["2027-01-31T02:37:12", "2027-02-01T14:37:12"]),
    ("trunc(sysdate) + 1 + 2/24", ["2027-01-30T02:00:00", "2027-01-31T02:00:00"]),
    ("TRUNC(SYSDATE + 1) + (2*60+30)/(24*60)", ["2027-01-30T02:30:00", "2027-01-31T02:30:00"]),
    ("trunc(sysdate, 'mi') + 1/(24*60)", ["2027-01-29T14:38:00", "2027-01-29T14:39:00"]),
    ("trunc(sysdate + 1/24, 'HH')", ["2027-01-29T15:00:00", "2027-01-29T16:00:00"]),
    ("round(sysdate, 'HH24') + 1/24", ["2027-01-29T16:00:00", "2027-01-29T17:00:00"]),
    ("trunc(sysdate, 'IW') + 7", ["2027-02-01T00:00:00", "2027-02-08T00:00:00"]),
    ("trunc(sysdate, 'D') + 7", ["2027-01-31T00:00:00", "2027-02-07T00:00:00"]),
    ("trunc(sysdate, 'WW') + 7", ["2027-02-05T00:00:00", "2027-02-12T00:00:00"]),
    ("add_months(trunc(sysdate, 'MM'), 1)", ["2027-02-01T00:00:00", "2027-03-01T00:00:00"]),
    ("add_months(trunc(sysdate, 'Q'), 3) + 1/24", ["2027-04-01T01:00:00", "2027-07-01T01:00:00"]),
    ("add_months(trunc(sysdate, 'yyyy'), 12)", ["2028-01-01T00:00:00", "2029-01-01T00:00:00"]),
    ("add_months(sysdate, 1)", ["2027-02-28T14:37:12", "2027-03-31T14:37:12"]),
    ("sysdate + interval '1' month", ["2027-02-28T14:37:12", "2027-03-28T14:37:12"]),
    ("trunc(last_day(sysdate + 1))", ["2027-01-31T00:00:00", "2027-02-28T00:00:00"]),
    ("next_day(trunc(sysdate), 'Friday') + 9/24", ["2027-02-05T09:00:00", "2027-02-12T09:00:00"]),
    ("least(next_day(sysdate, 2), next_day(sysdate, 'THU'))", ["2027-02-01T14:37", "2027-02-04T14:37"]),
    ("systimestamp + interval '5' minute", ["2027-01-29T14:42:12", "2027-01-29T14:47:12"]),
    ("sysdate + interval '1 2:30' day(3) to minute", ["2027-01-30T17:07:12", "2027-01-31T19:37:12"]),
    ("sysdate + numtodsinterval(90, 'SECOND')", ["2027-01-29T14:38:42", "2027-01-29T14:40:12"]),
    ("sysdate + numtoyminterval(1, 'YEAR')", ["2028-01-29T14:37:12", "2029-01-29T14:37:12"]),
    ("sysdate + to_dsinterval('0 00:00:30') * 2", ["2027-01-29T14:38:12", "2027-01-29T14:39:12"]),
    ("LOCALTIMESTAMP + '6 seconds'::interval", ["2027-01-29T14:37:18", "2027-01-29T14:37:24"]),
    ("date_trunc('day', now()) + interval '1 day 02:00'", ["2027-01-30T02:00:00", "2027-01-31T02:00:00"]),
    ("trunc(sysdate) + (floor((sysdate - trunc(sysdate)) * 96) + 1) / 96", ["2027-01-29T14:45:00", "2027-01-29T15:00:00"]),
    ("trunc(sysdate) + decode(to_char(sysdate, 'D'), 6, 3, 7, 2, 1)", ["2027-02-01T00:00", "2027-02-02T00:00"]),
    ("sysdate + case when to_char(sysdate, 'DY') not in ('FRI', 'SAT') then 1 else 2 end", ["2027-01-31T14", "2027-02-01T14"]),
    ("case when to_char(sysdate, 'HH24') between 8 and 14 and 1 < 2 then sysdate + 1/24 else trunc(sysdate) + 32/24 end",
     ["2027-01-29T15:37:12", "2027-01-30T08:00:00"]),
];

fn parse_from(expression: &str, zone_name: &str, start: Timestamp) -> Result<Schedule, Error> {
    Schedule::parse(expression, &Calendars::new(), zone(zone_name).unwrap(), Some(start))
}

#[test]
fn each_slot_is_the_expression_applied_to_the_previous_slot() {
    let start = parse_timestamp(START);
    for (expression, expected) in CASES {
        let schedule = parse_from(expression, "UTC", start).expect(expression);
        assert_eq!(schedule.next_after(Timestamp::MIN), Some(start), "{expression}");
        assert_next(&schedule, START, &expected);

        // A slot that comes from the detected cycle equals one that is evaluated directly.
        let late_slot = schedule.latest_at_or_before(parse_timestamp("2291-06-01T00:00Z")).unwrap();
        let restarted = parse_from(expression, "UTC", late_slot).unwrap();
        let list_slots = |s: &Schedule| s.iter_after(late_slot).take(20).collect::<Vec<_>>();
        assert_eq!(list_slots(&schedule), list_slots(&restarted), "{expression}");
        assert_eq!(schedule.next_after(parse_timestamp("2300-01-01T00:00Z")), None);
    }
}

#[test]
fn long_steps_keep_wall_time_and_short_steps_count_elapsed_time() {
    let assert_new_york = |expression, start, expected: &[&str]| {
        let schedule = parse_from(expression, "America/New_York", parse_timestamp(start)).unwrap();
        assert_next(&schedule, start, expected);
    };
    assert_new_york(
        "sysdate + 1",
        "2027-03-13T02:30-05:00",
        &["2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"],
    );
    assert_new_york(
        "trunc(sysdate) + 1 + 1.5/24",
        "2027-11-06T12:00-04:00",
        &["2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"],
    );
    assert_new_york(
        "trunc(sysdate, 'MI') + 30/1440",
        "2027-11-07T01:30-04:00",
        &["2027-11-07T01:00:00-05:00", "2027-11-07T01:30:00-05:00"],
    );
}

#[test]
fn queries_agree_across_clock_changes() {
    let rng = &mut Rng::with_seed(1);
    for (zone_name, start) in UNUSUAL_TRANSITIONS {
        for expression in ["sysdate + 7/1440", "sysdate + 2/24", CASES[26].0] {
            let start = parse_timestamp(start);
            let range = (add_seconds(start, -1), add_seconds(start, 2 * 86_400));
            let schedule = parse_from(expression, zone_name, start).unwrap();
            let slots: BTreeSet<_> =
                schedule.iter_after(range.0).take_while(|slot| *slot <= range.1).collect();
            assert_slots(&schedule, range, &slots, rng, &format!("{expression} in {zone_name}"));
        }
    }
}

#[test]
fn an_invalid_expression_is_rejected_with_its_cause() {
    let nested = format!("{}sysdate + 1{}", "(".repeat(33), ")".repeat(33));
    let negated = format!("sysdate + {}1", "- ".repeat(1_000));
    let oversized = format!("sysdate{}", " + 1".repeat(1_000));
    for (expression, expected_error) in [
        ("sysdate", "does not advance"),
        ("sysdate - 1", "does not advance"),
        ("sysdate + 1/1000000", "does not advance"),
        ("trunc(sysdate) + 23/24", "2027-01-29 23:00:00 gives the date 2027-01-29 23:00:00"),
        ("last_day(sysdate)", "does not advance: the date 2027-01-31"),
        ("sysdate - sysdate", "gives the number 0"),
        ("sysdate + 1/0", "division by zero"),
        ("sysdate + sysdate", "expected a number of days or an interval"),
        ("sysdate + 99999999", "not in the years"),
        ("add_months(sysdate, 99999999999999999999)", "cannot add"),
        ("add_month(sysdate, 1)", "did you mean `add_months`?"),
        ("pkg.next_run(sysdate)", "`pkg` is not supported"),
        ("sysdate + 1; drop table t", "expected an operator, found `;`"),
        ("(select sysdate + 1 from dual)", "`select` is not supported"),
        ("trunc(sysdate, 'XX') + 1", "the format `XX`"),
        ("next_day(sysdate, 'LUNDI')", "expected an English weekday"),
        ("last_day(sysdate, 1)", "`last_day` cannot be applied"),
        ("sysdate + interval '1:2' day", "not a valid interval"),
        ("trunc(sysdate, 'DD) + 1", "the string is not terminated"),
        ("case when 1 = 2 then sysdate + 1 end", "no branch matches"),
        ("least(sysdate + 1/24, last_day(sysdate) + 1)", "does not repeat within"),
        (nested.as_str(), "nested more than 32 deep"),
        (negated.as_str(), "nested more than 32 deep"),
        (oversized.as_str(), "longer than 4000 bytes"),
    ] {
        let error = parse_from(expression, "UTC", parse_timestamp(START)).expect_err(expression);
        assert!(error.to_string().contains(expected_error), "{expression}: {error}");
    }
}

#[test]
fn a_calendar_named_like_the_current_time_takes_precedence() {
    let calendars = build_calendars(&[("now", "FREQ=YEARLY;BYDATE=0301")]);
    assert_next(&parse_utc_schedule("now+1D", &calendars, None).unwrap(), START, &["2027-03-02"]);
}

#[test]
fn a_mutated_expression_is_rejected_or_advances() {
    const FRAGMENTS: [&str; 12] =
        ["(", ")", "'", "-", "/*", "::", ",", "0", "9999999999999999999", "é", "\0", " not "];
    let start = parse_timestamp(START);
    for seed in list_seeds(1_000) {
        let rng = &mut Rng::with_seed(seed);
        let mut text = rng.choice(CASES).unwrap().0.to_owned();
        let first = rng.usize(..text.len());
        let end = text.len().min(first + rng.usize(..4));
        text.replace_range(first..end, rng.choice(FRAGMENTS).unwrap());
        match parse_from(&text, rng.choice(UNUSUAL_TRANSITIONS).unwrap().0, start) {
            Ok(schedule) => {
                let slots: Vec<_> = schedule.iter_after(start).take(3).collect();
                let last = slots.last().copied().unwrap_or(start);
                assert_eq!(schedule.count_between(start, last), slots.len() as u64, "{text}");
            }
            Err(error) => assert!(error.text().get(error.span()).is_some(), "{text}: {error}"),
        }
    }
}
