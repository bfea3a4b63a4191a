//! Queries for alerts and the outbox.

pub(crate) mod deadlines;
mod notification_state;
mod outbox;
mod rule_inputs;
mod silence;
