//! A zone's UTC offsets and transitions.

use std::ops::Range;

use jiff::tz::{Offset, TimeZone};

use super::civil::{DAY, to_instant};

/// A range of instants with a constant UTC offset.
pub struct OffsetSpan {
    pub instants: Range<i64>,
    /// Wall time minus instant.
    pub offset: i64,
    /// The time of the last transition, which may be before `instants`.
    pub transition_time: i64,
    /// The offset change at that transition: positive for a gap, negative for a fold.
    pub offset_change: i64,
}

fn get_offset(zone: &TimeZone, at: i64) -> i64 {
    zone.to_offset(to_instant(at)).seconds().into()
}

pub fn to_wall(zone: &TimeZone, at: i64) -> i64 {
    at + get_offset(zone, at)
}

pub fn wall_to_instant(zone: &TimeZone, wall: i64) -> i64 {
    let datetime = Offset::UTC.to_datetime(to_instant(wall));
    zone.to_timestamp(datetime).expect("evaluation stays close to YEARS").as_second()
}

/// Adds `days` to the instant `at`, preserving its wall time.
pub fn add_days(zone: &TimeZone, at: i64, days: i64) -> i64 {
    if days == 0 { at } else { wall_to_instant(zone, to_wall(zone, at) + days * DAY) }
}

pub fn split_at_transitions(zone: &TimeZone, instants: Range<i64>) -> Vec<OffsetSpan> {
    // No offset changes by two days, so an earlier transition has no effect on `instants`.
    let lookback = instants.start - 2 * DAY;
    let transitions = zone
        .following(to_instant(lookback))
        .map(|change| (change.timestamp().as_second(), change.offset().seconds().into()))
        .take_while(|(at, _)| *at < instants.end);

    let mut offset_spans = Vec::new();
    let mut current = OffsetSpan {
        instants: instants.clone(),
        offset: get_offset(zone, lookback),
        transition_time: lookback,
        offset_change: 0,
    };
    for (transition_time, offset) in transitions {
        let offset_change = offset - current.offset;
        if offset_change == 0 {
            continue;
        }
        if transition_time > instants.start {
            offset_spans
                .push(OffsetSpan { instants: current.instants.start..transition_time, ..current });
        }
        let remaining = transition_time.max(instants.start)..instants.end;
        current = OffsetSpan { instants: remaining, offset, transition_time, offset_change };
    }
    offset_spans.push(current);
    offset_spans
}
