//! `every`, and boundary cases of the queries on any schedule.

use batchwarden_calendar::{Calendars, Schedule};
use jiff::Timestamp;

use crate::support::{
    assert_next, build_calendars, parse_schedule, parse_timestamp, parse_utc_schedule,
};

#[test]
fn an_interval_has_the_same_slots_in_every_zone() {
    for zone in ["UTC", "Asia/Kathmandu", "America/New_York"] {
        let slots =
            parse_schedule("every 90m", zone).iter_after(parse_timestamp("2027-03-14T05:00Z"));
        let expected =
            ["2027-03-14T06:00Z", "2027-03-14T07:30Z", "2027-03-14T09:00Z"].map(parse_timestamp);
        assert_eq!(slots.take(3).collect::<Vec<_>>(), expected, "{zone}");
    }
}

#[test]
fn an_interval_accepts_multiple_formats() {
    for text in
        ["every 1h30m", "EVERY 5400", "@every 90m", " every 1 hour 30 minutes\r\n", "every 1.5h"]
    {
        assert_next(&parse_schedule(text, "UTC"), "2027-01-01T00:00Z", &["2027-01-01T01:30:00"]);
    }
    assert_next(
        &parse_schedule("every 1w", "UTC"),
        "2027-01-01T00:00Z",
        &["2027-01-07T00", "2027-01-14T00"],
    );
}

#[test]
fn an_interval_counts_from_its_start() {
    let schedule =
        parse_utc_schedule("every 7s", &Calendars::new(), Some("2027-01-01T00:00:03.5Z")).unwrap();
    assert_next(&schedule, "2000-01-01T00:00Z", &["2027-01-01T00:00:03+", "2027-01-01T00:00:10+"]);
    assert_eq!(schedule.latest_at_or_before(parse_timestamp("2027-01-01T00:00:02Z")), None);
    let later = parse_timestamp("2037-01-01T00:00:03Z");
    assert_eq!(schedule.count_between(Timestamp::MIN, later), 3_653 * 86_400 / 7 + 1);
}

#[test]
fn a_fraction_of_a_second_lies_after_that_second() {
    let schedule = parse_schedule("every 1s", "UTC");
    for (second, next) in [
        ("1969-12-31T23:59:58", "1969-12-31T23:59:59Z"),
        ("2027-01-01T00:00:00", "2027-01-01T00:00:01Z"),
    ] {
        let time = parse_timestamp(&format!("{second}.5Z"));
        assert_eq!(
            schedule.latest_at_or_before(time),
            Some(parse_timestamp(&format!("{second}Z")))
        );
        assert_eq!(schedule.next_after(time), Some(parse_timestamp(next)));
    }
}

#[test]
fn slots_cover_the_years_1900_to_2299() {
    let daily = parse_schedule("@daily", "Asia/Tokyo");
    assert_eq!(daily.next_after(Timestamp::MIN), Some(parse_timestamp("1900-01-01T00:00+09:00")));
    assert_eq!(
        daily.latest_at_or_before(Timestamp::MAX),
        Some(parse_timestamp("2299-12-31T00:00+09:00"))
    );
    assert_eq!(
        (daily.next_after(Timestamp::MAX), daily.latest_at_or_before(Timestamp::MIN)),
        (None, None)
    );
    assert_eq!(daily.count_between(Timestamp::MIN, Timestamp::MAX), 146_097);
    assert_eq!(daily.count_between(Timestamp::MAX, Timestamp::MIN), 0);
}

#[test]
fn a_union_counts_a_shared_instant_once() {
    let calendars = build_calendars(&[("twos", "every 2m"), ("threes", "*/3 * * * *")]);
    let union_schedule = parse_utc_schedule("twos, threes", &calendars, None).unwrap();
    assert_eq!(
        union_schedule.count_between(
            parse_timestamp("2027-01-01T00:00Z"),
            parse_timestamp("2037-01-01T00:00Z")
        ),
        3_653 * 24 * 40
    );
}

#[test]
fn a_schedule_is_small_and_can_be_shared() {
    fn size_of_shared<T: Clone + Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    assert!(size_of_shared::<Schedule>() <= 32);
}
