//! The calendar crate, through its public interface.

mod brute_force;
mod cases;
mod clock_changes;
mod cron;
mod date_expressions;
mod errors;
mod fuzz;
mod intervals;
mod model;
mod oracle;
mod properties;
mod support;
mod zones;
