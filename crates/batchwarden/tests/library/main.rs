//! The library, tested through its public interface on both stores.

mod alert;
mod connection_budget;
mod drain;
mod lock;
mod queue;
mod retry;
mod run;
mod schedule;
mod spawning;
mod support;
