//! Maps a rule's wall times to instants, across a zone's offset transitions.

use std::ops::Range;

use jiff::tz::TimeZone;

use super::civil::{DAY, DAYS, Day, HOUR, intersect};
use super::clock::OffsetSpan;
use super::rule::{Detail, Rule};
use super::times::Stride;

/// A rule's behaviour at an offset transition.
#[derive(Clone, Copy, Debug)]
pub enum TransitionPolicy {
    /// Skipped times run when the gap ends; repeated times run at their first occurrence.
    Wall,
    /// Like `Wall`, except that cron treats a jump of three hours or more as a clock correction.
    CronFixedTime,
    /// Runs whenever the wall time matches and the stride allows.
    Elapsed(Stride),
}

impl TransitionPolicy {
    fn compensates_for(self, offset_change: i64) -> bool {
        match self {
            Self::Wall => true,
            Self::CronFixedTime => offset_change.abs() < 3 * HOUR,
            Self::Elapsed(_) => false,
        }
    }
}

/// The slots of one rule, shifted `shift` days later, from `floor` on.
#[derive(Debug)]
pub struct Series {
    pub rule: Rule,
    pub shift: i64,
    pub floor: Option<i64>,
}

impl Series {
    /// The segments that contain the series' slots within the adjacent `offset_spans`, in order.
    pub fn list_segments(
        &self,
        offset_spans: &[OffsetSpan],
        zone: &TimeZone,
        detail: Detail,
    ) -> Vec<Segment<'_>> {
        let floor = self.floor.unwrap_or(i64::MIN);
        let offset_spans =
            &offset_spans[offset_spans.partition_point(|s| s.instants.end <= floor)..];
        let earliest = offset_spans
            .iter()
            .map(|s| s.instants.start.max(floor) + s.offset - s.offset_change.max(0));
        let latest = offset_spans.iter().map(|s| s.instants.end + s.offset);
        let (Some(earliest), Some(latest)) = (earliest.min(), latest.max()) else {
            return Vec::new();
        };
        let days = intersect(&(earliest.div_euclid(DAY)..(latest - 1).div_euclid(DAY) + 1), &DAYS);
        let wall_ranges = self.list_wall_ranges(days, zone, detail);
        let iter_segments = |wall: Range<i64>, offset: i64| {
            let remaining_ranges = &wall_ranges
                [wall_ranges.partition_point(|wall_range| wall_range.end <= wall.start)..];
            let overlap =
                remaining_ranges.iter().map(move |wall_range| intersect(wall_range, &wall));
            overlap.take_while(|overlap| !overlap.is_empty()).map(move |overlap| Segment {
                series: self,
                instants: overlap.start - offset..overlap.end - offset,
                midnight: overlap.start - overlap.start.rem_euclid(DAY) - offset,
                day: overlap.start.div_euclid(DAY),
            })
        };

        let mut segments = Vec::new();
        for &OffsetSpan { ref instants, offset, transition_time, offset_change } in offset_spans {
            let mut from = instants.start.max(floor);
            if self.rule.transition_policy.compensates_for(offset_change) {
                if offset_change < 0 {
                    from = from.max(transition_time - offset_change);
                } else if from == transition_time {
                    let gap = transition_time + offset - offset_change..transition_time + offset;
                    segments.extend(
                        iter_segments(gap, offset)
                            .find_map(|segment| segment.postpone_to(transition_time)),
                    );
                }
            }
            segments.extend(iter_segments(from + offset..instants.end + offset, offset));
        }
        segments
    }

    fn list_wall_ranges(
        &self,
        days: Range<Day>,
        zone: &TimeZone,
        detail: Detail,
    ) -> Vec<Range<i64>> {
        let unshifted = intersect(&(days.start - self.shift..days.end - self.shift), &DAYS);
        if unshifted.is_empty() {
            return Vec::new();
        }
        let mut wall_ranges = self.rule.list_wall_ranges(&unshifted, zone, detail);
        for wall_range in &mut wall_ranges {
            *wall_range = wall_range.start + self.shift * DAY..wall_range.end + self.shift * DAY;
        }
        wall_ranges
    }
}

/// A part of one day, with no transition, in which a series' times apply. It may contain no slot.
pub struct Segment<'a> {
    series: &'a Series,
    pub instants: Range<i64>,
    /// The instant of the day's midnight under this segment's UTC offset.
    midnight: i64,
    pub day: Day,
}

/// Segments with equal shapes contain the same slots, relative to their starts.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    series: *const Series,
    times: Range<i64>,
    phase: i64,
}

impl Segment<'_> {
    pub fn shape(&self) -> Shape {
        let times = self.instants.start - self.midnight..self.instants.end - self.midnight;
        Shape { series: self.series, times, phase: self.stride().phase(self.midnight) }
    }

    pub fn stride(&self) -> Stride {
        match self.series.rule.transition_policy {
            TransitionPolicy::Elapsed(stride) => stride.shift_by(self.series.shift * DAY),
            TransitionPolicy::Wall | TransitionPolicy::CronFixedTime => Stride::ALL,
        }
    }

    /// The ranks of the rule's times that fall in `instants`, ignoring the stride.
    pub fn get_ranks(&self, instants: Range<i64>) -> Range<i64> {
        if instants.is_empty() {
            return 0..0;
        }
        let times = &self.series.rule.times;
        times.get_ranks(instants.start - self.midnight..instants.end - self.midnight)
    }

    pub fn first(&self) -> Option<i64> {
        self.find_first_from(self.instants.start)
    }

    /// Advances the stride and the times alternately until both yield the same instant.
    fn find_first_from(&self, from: i64) -> Option<i64> {
        let (stride, mut candidate) = (self.stride(), from);
        loop {
            let allowed = stride.round_up(candidate);
            candidate = self.select(self.get_ranks(allowed..self.instants.end).next()?);
            if candidate == allowed || !stride.has_gaps() {
                return Some(candidate);
            }
        }
    }

    pub fn last(&self) -> Option<i64> {
        let (stride, mut candidate) = (self.stride(), self.instants.end - 1);
        loop {
            let allowed = stride.round_down(candidate);
            candidate = self.select(self.get_ranks(self.instants.start..allowed + 1).next_back()?);
            if candidate == allowed || !stride.has_gaps() {
                return Some(candidate);
            }
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = i64> {
        std::iter::successors(self.first(), |slot| self.find_first_from(slot + 1))
    }

    fn select(&self, rank: i64) -> i64 {
        self.midnight + self.series.rule.times.select(rank)
    }

    /// A segment that contains only this one's first slot, moved to `at`.
    fn postpone_to(self, at: i64) -> Option<Self> {
        let delay = at - self.first()?;
        Some(Self { instants: at..at + 1, midnight: self.midnight + delay, ..self })
    }
}
