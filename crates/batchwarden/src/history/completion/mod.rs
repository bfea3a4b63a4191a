//! Which work was due, and whether it is done.
//!
//! [`assess`] answers this for one job scope, as a pure function of its runs. The alerts, `status`, the
//! dashboard and pruning all read its [`Assessment`], and the rerun advice uses the same ordering.
//!
//! The history is the only input. To keep reading cheap, a run that did not succeed gets the flag
//! `closed` once it can no longer affect an assessment, and only runs without the flag are read.

mod assess;
mod history;
mod load;
pub(crate) mod queries;
mod rerun;
mod run_fact;
#[cfg(test)]
mod tests;

pub(crate) use assess::{Assessment, Unstarted, assess};
pub(crate) use history::{BusyCalls, DateQuery, History};
pub(crate) use load::{JobScopeState, OpenRunCounts};
pub use rerun::RerunAdvice;
pub(crate) use run_fact::RunFact;

/// A job's name and a scope: the host for a per-host job, else empty.
pub(crate) type JobScope = (String, String);
