//! Utilities that every feature shares.

pub(crate) mod backoff;
pub(crate) mod constants;
pub(crate) mod handler;
pub(crate) mod outage;
pub(crate) mod periodic;
pub(crate) mod setters;
pub(crate) mod shutdown;
pub(crate) mod sql_text;
pub(crate) mod stopwatch;
pub(crate) mod sync;
