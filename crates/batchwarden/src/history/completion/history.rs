//! The input of an assessment, and the order between runs.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp, civil::Date};
use serde::{Deserialize, Serialize};

use super::RunFact;
use crate::history::JobRecord;

/// Consecutive calls for one date that had no slot and found the job's lock busy.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct BusyCalls {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) target_date: Date,
    pub(crate) target_key: Option<String>,
    pub(crate) host: String,
    pub(crate) first_call_at: Timestamp,
    pub(crate) last_call_at: Timestamp,
}

/// The part of one job scope's history that decides what is not done.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Whether each date must succeed by itself.
    pub(crate) is_partitioned: bool,
    pub(crate) grace: SignedDuration,
    /// How many open runs of one date, or of the whole job scope, are never compacted.
    pub(crate) window_size: usize,
    /// Newest first: every run that is not closed, and the runs that may have done their work.
    pub(crate) runs: Vec<RunFact>,
    pub(crate) busy_calls: Vec<BusyCalls>,
    /// The business dates of each row that represents several slots, by run id.
    pub(crate) gap_dates: HashMap<i64, Vec<Date>>,
    /// The runs that were skipped because of a parent's run that [`RunFact::is_excused`].
    pub(crate) excused_run_ids: HashSet<i64>,
}

impl History {
    pub(crate) fn new(job: &JobRecord) -> Self {
        Self {
            is_partitioned: job.every_date == Some(true),
            grace: job.get_grace(),
            window_size: job.get_window_size() as usize,
            ..Self::default()
        }
    }

    /// Adds `runs`. Where a run is present twice, the earlier addition is kept.
    pub(crate) fn add_runs(&mut self, runs: impl IntoIterator<Item = RunFact>) {
        self.runs.extend(runs);
        self.runs.sort_by_key(|run| Reverse(run.run_id));
        self.runs.dedup_by_key(|run| run.run_id);
    }

    pub(super) fn list_dates(&self, run: &RunFact) -> Vec<Date> {
        self.gap_dates.get(&run.run_id).cloned().unwrap_or_else(|| Vec::from_iter(run.target_date))
    }

    /// Whether `other` succeeded or was resolved after `run`, for work that includes that of `run`.
    pub(super) fn supersedes(&self, other: &RunFact, run: &RunFact) -> bool {
        let is_same_work = other.has_key_of(run)
            || (other.scheduled_at.is_some() && other.scheduled_at == run.scheduled_at);
        let was_resolved_later = other.resolved_at.is_some()
            && other.resolved_at >= run.ended_at
            && (self.is_partitioned || is_same_work);
        other.is_done()
            && (other.run_id > run.run_id || was_resolved_later)
            && !other.has_ended_during(run)
            && self.includes_work(other, run)
    }

    /// Whether every run that supersedes `newer` also supersedes `run`, so that `run` adds no open work.
    pub(super) fn is_redundant(&self, run: &RunFact, newer: &RunFact) -> bool {
        newer.run_id > run.run_id
            && newer.scheduled_at.is_some() >= run.scheduled_at.is_some()
            && newer.target_date.is_some() >= run.target_date.is_some()
            && self.includes_work(newer, run)
    }

    /// Whether the work of `other` includes that of `run`, whatever their statuses.
    fn includes_work(&self, other: &RunFact, run: &RunFact) -> bool {
        let includes_date = match run.target_date {
            Some(date) if self.is_partitioned => other.is_for(date, run.target_key.as_deref()),
            _ => !other.has_earlier_date(run),
        };
        other.has_key_of(run) || (includes_date && !other.has_earlier_slot(run))
    }
}

/// A search for done runs: a job, a scope, a date and the id of a run that they may supersede.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub(crate) struct DateQuery<'a>(
    pub(crate) &'a str,
    pub(crate) &'a str,
    pub(crate) Option<Date>,
    pub(crate) Option<i64>,
);
