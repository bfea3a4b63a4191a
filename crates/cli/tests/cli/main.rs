//! The command, tested with real processes on both stores.

mod conformance;
mod crontab;
mod drain;
mod locks;
mod monitor;
mod next;
mod oracle_import;
mod outages;
mod queue;
mod run;
mod schedule;
mod setup;
mod support;
