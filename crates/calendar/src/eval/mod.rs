//! The evaluator that all three languages share.
//!
//! A [`Rule`] selects days and wall times, independently of UTC offsets. A [`Series`] maps those to
//! instants across a zone's transitions, and [`search`] queries a union of series. Days are
//! examined one by one; times within a day are computed arithmetically.
//!
//! Instants are seconds since the Unix epoch. A wall time is an instant plus the UTC offset.

pub mod civil;
pub mod clock;
mod filter;
mod periods;
mod rule;
pub mod search;
mod series;
mod sets;
mod times;

pub use filter::{DateRange, DayFilter};
pub use periods::{NamedPeriods, Periods, Unit};
pub use rule::{BaseDays, NamedDays, Rule};
pub use series::{Series, TransitionPolicy};
pub use sets::{Bits, Positions};
pub use times::{Stride, Times};
