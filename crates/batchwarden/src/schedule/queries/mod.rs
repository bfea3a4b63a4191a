//! The state that schedulers share: timings, cursors, requests, handoffs and heartbeats.
//!
//! A transaction that changes a job's row and one of its cursors locks the job's row first.

mod ancestors;
mod boots;
mod descendants;
pub(crate) mod handoffs;
mod params;
pub(crate) mod requests;
pub(crate) mod rewind;
pub(crate) mod schedulers;
pub(crate) mod slots;
pub(crate) mod timings;
pub(crate) mod waits;

pub(crate) use crate::run::queries::JobScope;

/// Identifies a scheduler: a host, and the name of one job set on it.
#[derive(Clone, Copy)]
pub(crate) struct SchedulerId<'a> {
    pub(crate) host: &'a str,
    pub(crate) origin: &'a str,
}

/// SQL condition: the scheduler with host `$1` and origin `$2` has the job of the row `x`.
///
/// This and `TIMING` are subqueries, not joins. Just after a load, PostgreSQL estimates these
/// tables as nearly empty, and would choose a quadratic nested-loop join.
const LISTED: &str = "(select 1 from batchwarden.listing l
    where l.job_name = x.job_name and l.host = $1 and l.origin = $2) is not null";

/// The `from` and `where` clauses that select the timing `t` of the row `x`.
const TIMING: &str =
    "from batchwarden.timing t where t.job_name = x.job_name and t.per_host = (x.scope <> '')";

/// The `from` and `where` clauses that select the active runs `r` for the job and scope of `x`.
const IN_PROGRESS: &str = "from batchwarden.run r
    where r.job_name = x.job_name and r.status = 'RUNNING' and r.scope = x.scope
      and batchwarden.is_alive(r.holder)";
