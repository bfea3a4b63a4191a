//! The statements that read and prune the history.

mod outlines;
mod prune;
pub(crate) mod runs;
