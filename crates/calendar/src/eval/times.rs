//! Times of day, and fixed strides in elapsed time.

use std::ops::Range;

use super::civil::{HOUR, MINUTE};
use super::sets::Bits;

/// A set of seconds since midnight, never empty.
#[derive(Clone, Debug)]
pub enum Times {
    /// The Cartesian product of these sets.
    Grid { hours: Bits, minutes: Bits, seconds: Bits },
    /// Sorted in ascending order.
    List(Box<[i32]>),
}

impl Times {
    pub const ALL: Self = Self::grid(Bits::ALL, Bits::ALL, Bits::ALL);

    pub const fn grid(hours: Bits, minutes: Bits, seconds: Bits) -> Self {
        let (minutes, seconds) = (minutes.truncate(60), seconds.truncate(60));
        Self::Grid { hours: hours.truncate(24), minutes, seconds }
    }

    pub fn list(times: impl Iterator<Item = i64>) -> Self {
        let mut times: Vec<_> = times.map(|time| time as i32).collect();
        times.sort_unstable();
        times.dedup();
        Self::List(times.into())
    }

    /// The ranks of the members within `times`, which may end at 24:00.
    pub fn get_ranks(&self, times: Range<i64>) -> Range<i64> {
        self.count_before(times.start)..self.count_before(times.end)
    }

    pub fn count_before(&self, time: i64) -> i64 {
        match self {
            Self::List(times) => times.partition_point(|member| i64::from(*member) < time) as i64,
            Self::Grid { hours, minutes, seconds } => {
                let (hour, minute) = (time / HOUR, time % HOUR / MINUTE);
                let mut count = hours.truncate(hour).count() * minutes.count() * seconds.count();
                if hours.contains(hour) {
                    count += minutes.truncate(minute).count() * seconds.count();
                    if minutes.contains(minute) {
                        count += seconds.truncate(time % MINUTE).count();
                    }
                }
                count
            }
        }
    }

    /// The member that has `rank` members before it.
    pub fn select(&self, rank: i64) -> i64 {
        match self {
            Self::List(times) => times[rank as usize].into(),
            Self::Grid { hours, minutes, seconds } => {
                let whole_minutes = rank / seconds.count();
                hours.select(whole_minutes / minutes.count()) * HOUR
                    + minutes.select(whole_minutes % minutes.count()) * MINUTE
                    + seconds.select(rank % seconds.count())
            }
        }
    }
}

/// The first `width` seconds of every `step`, counting from `origin` in both directions.
#[derive(Clone, Copy, Debug)]
pub struct Stride {
    origin: i64,
    step: i64,
    width: i64,
}

impl Stride {
    pub const ALL: Self = Self { origin: 0, step: 1, width: 1 };

    pub fn new(origin: i64, step: i64, width: i64) -> Self {
        if step == width { Self::ALL } else { Self { origin, step, width } }
    }

    pub fn has_gaps(self) -> bool {
        self.step > self.width
    }

    /// Whether it has so many gaps per day that scanning costs more than caching the result.
    pub fn has_dense_gaps(self) -> bool {
        self.has_gaps() && self.step < 3 * HOUR
    }

    pub fn shift_by(self, seconds: i64) -> Self {
        Self { origin: self.origin + seconds, ..self }
    }

    /// The offset of `at` within its step.
    pub fn phase(self, at: i64) -> i64 {
        (at - self.origin).rem_euclid(self.step)
    }

    pub fn round_up(self, at: i64) -> i64 {
        let phase = self.phase(at);
        if phase < self.width { at } else { at - phase + self.step }
    }

    pub fn round_down(self, at: i64) -> i64 {
        let phase = self.phase(at);
        if phase < self.width { at } else { at - phase + self.width - 1 }
    }
}
