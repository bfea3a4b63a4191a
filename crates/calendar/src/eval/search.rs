//! Queries on a union of series: first slot, last slot, slot count, and days with a slot.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use jiff::tz::TimeZone;

use super::civil::{DAY, Day, INSTANTS, get_covering_instants, intersect};
use super::series::{Segment, Series, Shape};
use super::{clock, rule::Detail, sets::DaySet};

/// Most results are near, so the search window starts small and grows exponentially.
fn iter_window_sizes() -> impl Iterator<Item = i64> {
    std::iter::successors(Some(2 * DAY), |window_size| Some((window_size * 16).min(40_000 * DAY)))
}

pub fn find_first(union: &[Series], zone: &TimeZone, instants: Range<i64>) -> Option<i64> {
    let mut windows = Windows(intersect(&instants, &INSTANTS));
    let mut empty_shapes = EmptyShapes::default();
    iter_window_sizes().map_while(|size| windows.take_front(size)).find_map(|window| {
        let offset_spans = clock::split_at_transitions(zone, window);
        let find_first_slot = |series: &Series| {
            let segments = series.list_segments(&offset_spans, zone, Detail::EverySlot);
            segments.iter().find_map(|segment| empty_shapes.find_slot(segment, Segment::first))
        };
        union.iter().filter_map(find_first_slot).min()
    })
}

pub fn find_last(union: &[Series], zone: &TimeZone, instants: Range<i64>) -> Option<i64> {
    let mut windows = Windows(intersect(&instants, &INSTANTS));
    let mut empty_shapes = EmptyShapes::default();
    iter_window_sizes().map_while(|window_size| windows.take_back(window_size)).find_map(|window| {
        let offset_spans = clock::split_at_transitions(zone, window);
        let find_last_slot = |series: &Series| {
            let segments = series.list_segments(&offset_spans, zone, Detail::EverySlot);
            segments.iter().rev().find_map(|segment| empty_shapes.find_slot(segment, Segment::last))
        };
        union.iter().filter_map(find_last_slot).max()
    })
}

pub fn count_slots(union: &[Series], zone: &TimeZone, instants: Range<i64>) -> u64 {
    let mut windows = Windows(intersect(&instants, &INSTANTS));
    let (mut total, mut cache) = (0, HashMap::new());
    while let Some(window) = windows.take_front(1_000 * DAY) {
        let offset_spans = clock::split_at_transitions(zone, window);
        let mut segments: Vec<_> = union
            .iter()
            .flat_map(|s| s.list_segments(&offset_spans, zone, Detail::EverySlot))
            .collect();
        segments.sort_by_key(|segment| segment.instants.start);
        let mut remaining = segments.as_slice();
        while !remaining.is_empty() {
            let group;
            (group, remaining) = remaining.split_at(count_overlapping(remaining));
            total += count_group(group, &mut cache);
        }
    }
    total
}

pub fn find_days(union: &[Series], zone: &TimeZone, range: &Range<Day>) -> DaySet {
    let mut days = DaySet::empty(range);
    let window = intersect(&get_covering_instants(range), &INSTANTS);
    if window.is_empty() {
        return days;
    }
    let offset_spans = clock::split_at_transitions(zone, window);
    let mut empty_shapes = EmptyShapes::default();
    for segment in
        union.iter().flat_map(|series| series.list_segments(&offset_spans, zone, Detail::Days))
    {
        if empty_shapes.find_slot(&segment, Segment::first).is_some() {
            days.insert(segment.day..segment.day + 1);
        }
    }
    days
}

/// The length of the prefix of the sorted `segments` that is connected by overlaps.
fn count_overlapping(segments: &[Segment]) -> usize {
    let mut end = segments[0].instants.end;
    let extends_group = |segment: &&Segment| {
        let overlaps = segment.instants.start < end;
        end = end.max(segment.instants.end);
        overlaps
    };
    segments.iter().take_while(extends_group).count()
}

/// Counts distinct instants. If no closed form applies, enumerates the slots once per combination
/// of shapes and stores the count in `cache`.
fn count_group(group: &[Segment], cache: &mut HashMap<Vec<(i64, Shape)>, u64>) -> u64 {
    if let [segment] = group
        && !segment.stride().has_gaps()
    {
        return segment.get_ranks(segment.instants.clone()).count() as u64;
    }
    let start = group[0].instants.start;
    let key =
        group.iter().map(|segment| (segment.instants.start - start, segment.shape())).collect();
    *cache.entry(key).or_insert_with(|| {
        let mut slots: Vec<_> = group.iter().flat_map(Segment::slots).collect();
        slots.sort();
        slots.dedup();
        slots.len() as u64
    })
}

/// The instants that are still to be searched.
struct Windows(Range<i64>);

impl Windows {
    fn take_front(&mut self, length: i64) -> Option<Range<i64>> {
        let window = self.0.start..self.0.end.min(self.0.start + length);
        self.0.start = window.end;
        (!window.is_empty()).then_some(window)
    }

    fn take_back(&mut self, length: i64) -> Option<Range<i64>> {
        let window = self.0.start.max(self.0.end - length)..self.0.end;
        self.0.end = window.start;
        (!window.is_empty()).then_some(window)
    }
}

/// Shapes known to contain no slot. Without this cache, a stride that never matches its times
/// (`FREQ=SECONDLY;INTERVAL=2;BYSECOND=1`) would be scanned through every minute of 400 years.
#[derive(Default)]
struct EmptyShapes(HashSet<Shape>);

impl EmptyShapes {
    fn find_slot<'a>(
        &mut self,
        segment: &Segment<'a>,
        find: fn(&Segment<'a>) -> Option<i64>,
    ) -> Option<i64> {
        let is_expensive = segment.stride().has_dense_gaps();
        if is_expensive && self.0.contains(&segment.shape()) {
            return None;
        }
        let slot = find(segment);
        if is_expensive && slot.is_none() {
            self.0.insert(segment.shape());
        }
        slot
    }
}
