//! The slots of a date expression: the start, and then the expression applied to each slot.

use std::ops::Range;

use jiff::tz::TimeZone;

use super::functions::Evaluator;
use super::parser::parse_expression;
use super::value::Value;
use crate::error::Error;
use crate::eval::civil::{DAY, DAYS, HOUR, to_instant};
use crate::eval::clock;

const MAX_STEPS: usize = 200_000;
const MAX_OPERATIONS: usize = 5_000_000;
const END_WALL_TIME: i64 = DAYS.end * DAY;

/// The expression is applied until its results repeat at a fixed distance, or leave the supported
/// years. So every error is found in advance, and a query does not depend on the age of the start.
#[derive(Debug)]
pub(crate) struct Recurrence {
    start: i64,
    /// The zone that converts wall times to instants.
    zone: TimeZone,
    /// The wall times of the first slots, in increasing order.
    wall_times: Vec<i64>,
    /// The index in `wall_times` at which the cycle begins, and its duration in seconds.
    cycle: Option<(usize, i64)>,
}

impl Recurrence {
    pub fn build(text: &str, zone: &TimeZone, start: i64) -> Result<Self, Error> {
        let root = parse_expression(text)?;
        let reject = |message: String, hint: &str| Error::new(root.span.clone(), message, hint);
        let (mut evaluator, mut current) = (Evaluator::new(), clock::to_wall(zone, start));
        let (mut wall_times, mut checkpoint) = (vec![current], 0);
        // Brent's cycle detection, on wall times modulo the evaluator's period.
        let cycle = loop {
            current = match evaluator.evaluate(&root, current)? {
                Value::Date(next) if next > current => next,
                result => {
                    let input = Value::Date(current);
                    let message =
                        format!("the date expression does not advance: {input} gives {result}");
                    return Err(reject(message, "it must always give a date later than `sysdate`"));
                }
            };
            let distance = current - wall_times[checkpoint];
            if distance % evaluator.period == 0 {
                break Some((checkpoint, distance));
            } else if current >= END_WALL_TIME {
                break None;
            } else if wall_times.len() == MAX_STEPS || evaluator.operation_count > MAX_OPERATIONS {
                let message = format!(
                    "the date expression does not repeat within {MAX_STEPS} slots and \
                     {MAX_OPERATIONS} operations"
                );
                return Err(reject(message, "use a calendar expression"));
            } else if wall_times.len().is_power_of_two() {
                checkpoint = wall_times.len();
            }
            wall_times.push(current);
        };
        // Hourly and shorter steps count elapsed time, so they continue through a repeated hour.
        let is_elapsed = evaluator.period <= HOUR
            && cycle.is_some_and(|(first, duration)| {
                duration <= HOUR * (wall_times.len() - first) as i64
            });
        let zone = match is_elapsed {
            true => TimeZone::fixed(zone.to_offset(to_instant(start))),
            false => zone.clone(),
        };
        Ok(Self { start, zone, wall_times, cycle })
    }

    /// Returns the first slot that is after the instant `time`.
    pub fn find_next(&self, time: i64) -> Option<i64> {
        self.get_slot(self.count_steps(time))
    }

    /// Returns the last slot that is not after the instant `time`.
    pub fn find_latest(&self, time: i64) -> Option<i64> {
        self.get_slot(self.count_steps(time).checked_sub(1)?)
    }

    /// Counts the slots in `instants`. Steps that a clock change moves to one instant count once.
    pub fn count_slots(&self, instants: Range<i64>) -> u64 {
        let instants = instants.start.max(self.start)..instants.end.min(END_WALL_TIME + DAY);
        if instants.is_empty() {
            return 0;
        }
        let count_range =
            |first: i64, end: i64| self.count_steps(end - 1) - self.count_steps(first - 1);
        let offset_spans = clock::split_at_transitions(&self.zone, instants.clone());
        let span_starts = offset_spans.iter().map(|span| span.instants.start);
        let duplicate_count: u64 =
            span_starts.map(|first| count_range(first, first + 1).saturating_sub(1)).sum();
        count_range(instants.start, instants.end) - duplicate_count
    }

    /// Counts the steps whose slot is not after the instant `time`, by binary search.
    fn count_steps(&self, time: i64) -> u64 {
        let (mut low, mut high) = (0, (END_WALL_TIME - self.wall_times[0]).max(0).unsigned_abs());
        while low < high {
            let middle = low.midpoint(high);
            match self.get_slot(middle).is_some_and(|slot| slot <= time) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    /// A time in a gap runs when the gap ends, and one in a repeated hour runs the first time.
    fn get_slot(&self, step: u64) -> Option<i64> {
        let wall_time = self.get_wall_time(step).filter(|time| *time < END_WALL_TIME)?;
        let instant = clock::wall_to_instant(&self.zone, wall_time);
        let gap_length = clock::to_wall(&self.zone, instant) - wall_time;
        let slot = match gap_length {
            1.. => self.zone.following(to_instant(instant - gap_length)).next()?.timestamp(),
            _ => to_instant(instant),
        };
        Some(slot.as_second().max(self.start))
    }

    fn get_wall_time(&self, step: u64) -> Option<i64> {
        match self.cycle {
            Some((first, duration)) if step >= first as u64 => {
                let (offset, length) =
                    (step - first as u64, (self.wall_times.len() - first) as u64);
                let shift = duration.checked_mul((offset / length) as i64)?;
                self.wall_times[first + (offset % length) as usize].checked_add(shift)
            }
            _ => self.wall_times.get(usize::try_from(step).ok()?).copied(),
        }
    }
}
