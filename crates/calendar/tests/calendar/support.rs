//! Helpers that build schedules and assert their slots.

use std::collections::BTreeSet;

use batchwarden_calendar::{Calendars, Error, Schedule, zone};
use fastrand::Rng;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Each zone with an instant shortly before an unusual offset transition.
pub const UNUSUAL_TRANSITIONS: [(&str, &str); 13] = [
    ("America/New_York", "2027-03-13T12:00Z"),
    ("America/New_York", "2027-11-06T12:00Z"),
    // Half an hour.
    ("Australia/Lord_Howe", "2027-04-02T20:00Z"),
    ("Australia/Lord_Howe", "2027-10-01T20:00Z"),
    // At midnight.
    ("America/Sao_Paulo", "2017-10-14T06:00Z"),
    ("America/Sao_Paulo", "2018-02-17T06:00Z"),
    // A whole day skipped, and one repeated.
    ("Pacific/Apia", "2011-12-29T12:00Z"),
    ("Pacific/Kwajalein", "1969-09-29T18:00Z"),
    // From 00:01 back into the day before.
    ("America/St_Johns", "2006-10-28T06:00Z"),
    // Two hours, and a quarter of one.
    ("Antarctica/Troll", "2027-03-27T06:00Z"),
    ("Antarctica/Troll", "2027-10-30T06:00Z"),
    ("Asia/Kathmandu", "1985-12-31T00:00Z"),
    ("UTC", "2028-02-28T00:00Z"),
];

pub fn parse_timestamp(time: &str) -> Timestamp {
    time.parse().unwrap()
}

pub fn add_seconds(time: Timestamp, seconds: i64) -> Timestamp {
    time + SignedDuration::from_secs(seconds)
}

/// The instant at which `zone` shows `time`.
pub fn parse_local_time(time: &str, zone: &TimeZone) -> Timestamp {
    zone.to_timestamp(time.parse::<DateTime>().unwrap()).unwrap()
}

pub fn build_calendars(definitions: &[(&str, &str)]) -> Calendars {
    let mut calendars = Calendars::new();
    for (name, expression) in definitions {
        calendars.define(name, expression, None).unwrap();
    }
    calendars
}

/// A schedule with no start and no named calendars.
pub fn parse_schedule(expression: &str, zone_name: &str) -> Schedule {
    Schedule::parse(expression, &Calendars::new(), zone(zone_name).unwrap(), None).unwrap()
}

pub fn parse_utc_schedule(
    expression: &str,
    calendars: &Calendars,
    start: Option<&str>,
) -> Result<Schedule, Error> {
    Schedule::parse(expression, calendars, TimeZone::UTC, start.map(parse_timestamp))
}

/// Asserts the slots that follow `after`. Each is given as the beginning of its local RFC 3339 form.
#[track_caller]
pub fn assert_next(schedule: &Schedule, after: &str, expected: &[&str]) {
    let format_slot = |(slot, requested): (Timestamp, &&str)| {
        slot.display_with_offset(schedule.zone().to_offset(slot)).to_string()[..requested.len()]
            .to_owned()
    };
    let actual_slots: Vec<_> =
        schedule.iter_after(parse_timestamp(after)).zip(expected).map(format_slot).collect();
    assert_eq!(actual_slots, expected);
}

/// Asserts that every query about the time after `after`, up to and including `through`, is
/// answered as if `slots` were the schedule's.
pub fn assert_slots(
    schedule: &Schedule,
    (after, through): (Timestamp, Timestamp),
    slots: &BTreeSet<Timestamp>,
    rng: &mut Rng,
    context: &str,
) {
    const MAX_LISTED: usize = 300;
    let slots: Vec<_> = slots.range(add_seconds(after, 1)..=through).copied().collect();
    let actual_slots_in_range =
        schedule.iter_after(after).take_while(|slot| *slot <= through).take(MAX_LISTED);
    assert_eq!(
        actual_slots_in_range.collect::<Vec<_>>(),
        slots[..slots.len().min(MAX_LISTED)],
        "{context}"
    );
    assert_eq!(schedule.count_between(after, through), slots.len() as u64, "count: {context}");

    for _ in 0..12 {
        let probe = match rng.choice(&slots) {
            Some(slot) if rng.bool() => add_seconds(*slot, rng.i64(-1..=0)),
            _ => add_seconds(after, rng.i64(0..=through.as_second() - after.as_second())),
        };
        let (past, coming) = slots.split_at(slots.partition_point(|slot| *slot <= probe));
        let latest = schedule.latest_at_or_before(probe).filter(|slot| *slot > after);
        let next = schedule.next_after(probe).filter(|slot| *slot <= through);
        assert_eq!(latest.as_ref(), past.last(), "latest at {probe}: {context}");
        assert_eq!(next.as_ref(), coming.first(), "next after {probe}: {context}");
        let count = schedule.count_between(probe, through);
        assert_eq!(count, coming.len() as u64, "count after {probe}: {context}");
    }
}

/// How many cases a seeded test tries: `default_count`, times `CALENDAR_TEST_SCALE` for a longer search.
pub fn list_seeds(default_count: u64) -> std::ops::Range<u64> {
    0..default_count
        * std::env::var("CALENDAR_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
