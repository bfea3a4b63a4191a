//! Small sets of numbers and of days.

use std::ops::Range;

use super::civil::{Day, intersect};

/// A set of the numbers 0 to 62.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits(u64);

impl Bits {
    pub const ALL: Self = Self(u64::MAX);

    pub fn of(values: impl IntoIterator<Item = i64>) -> Self {
        Self(values.into_iter().fold(0, |bits, value| bits | 1 << value))
    }

    pub fn contains(self, value: i64) -> bool {
        self.0 >> value & 1 == 1
    }

    /// Keeps the members below `limit`.
    pub const fn truncate(self, limit: i64) -> Self {
        Self(self.0 & ((1 << limit) - 1))
    }

    pub fn count(self) -> i64 {
        self.0.count_ones().into()
    }

    /// The member that has `rank` members below it.
    pub fn select(self, rank: i64) -> i64 {
        (0..rank).fold(self.0, |bits, _| bits & (bits - 1)).trailing_zeros().into()
    }
}

/// Positions in a sequence: 1 is the first and -1 the last. An empty set matches every position.
#[derive(Clone, Debug, Default)]
pub struct Positions(Box<[i16]>);

impl Positions {
    pub fn new(values: impl IntoIterator<Item = i64>) -> Self {
        let to_i16 = |value| i16::try_from(value).expect("the parsers bound every position");
        let mut values: Vec<_> = values.into_iter().map(to_i16).collect();
        values.sort_unstable();
        values.dedup();
        Self(values.into())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the 0-based `index` in a sequence of `length` is one of the positions.
    pub fn matches_index(&self, index: i64, length: i64) -> bool {
        let contains =
            |ordinal: i64| self.0.binary_search_by_key(&ordinal, |&value| value.into()).is_ok();
        self.is_empty() || contains(index + 1) || contains(index - length)
    }

    /// The sorted 0-based indexes of these positions in a sequence of `length`.
    pub fn to_indexes(&self, length: i64) -> Vec<i64> {
        let index = |&ordinal: &i16| i64::from(ordinal) + if ordinal > 0 { -1 } else { length };
        let mut indexes: Vec<_> =
            self.0.iter().map(index).filter(|index| (0..length).contains(index)).collect();
        indexes.sort();
        indexes.dedup();
        indexes
    }
}

pub struct DaySet {
    range: Range<Day>,
    members: Vec<bool>,
}

impl DaySet {
    pub fn empty(range: &Range<Day>) -> Self {
        Self { range: range.clone(), members: vec![false; range.clone().count()] }
    }

    /// Adds those of `days` that lie in the range.
    pub fn insert(&mut self, days: Range<Day>) {
        let (days, first) = (intersect(&days, &self.range), self.range.start);
        if !days.is_empty() {
            self.members[(days.start - first) as usize..(days.end - first) as usize].fill(true);
        }
    }

    /// `day` must lie in the range.
    pub fn contains(&self, day: Day) -> bool {
        self.members[(day - self.range.start) as usize]
    }

    pub fn to_vec(&self) -> Vec<Day> {
        self.range.clone().filter(|day| self.contains(*day)).collect()
    }
}
