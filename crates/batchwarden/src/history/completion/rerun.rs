//! Whether the work of an ended run still needs doing.

use super::{DateQuery, History, RunFact};
use crate::schedule::queries::{JobScope, handoffs::Parent};
use crate::{Error, ErrorKind, Result, run::Status};

/// What a rerun of a run would do, as far as the history shows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RerunAdvice {
    /// The run succeeded.
    Succeeded,
    /// An operator resolved the run.
    Resolved,
    /// Another run has done its key. A rerun must be forced.
    KeyDone {
        /// That run.
        run_id: i64,
    },
    /// A later run of the same date and slot succeeded or was resolved.
    Completed {
        /// That run.
        run_id: i64,
    },
    /// The run was skipped, and a parent has still not succeeded for its date.
    ParentNotDone {
        /// The parent.
        job_name: String,
        /// The parent's run for that date, if it has one.
        run_id: Option<i64>,
    },
    /// The job is running now.
    Running {
        /// The run in progress.
        run_id: i64,
    },
    /// A later slot or date succeeded, and the job does not need each date.
    Superseded {
        /// That run.
        run_id: i64,
    },
    /// None of its work was done.
    NotStarted,
    /// The run completed part of its work.
    Incomplete,
    /// It was lost, so how much of its work was done is unknown.
    Unknown,
}

impl crate::history::History<'_> {
    /// Returns whether the work of the run `run_id` still needs doing, by the rules of the alerts.
    pub async fn get_rerun_advice(&self, run_id: i64) -> Result<RerunAdvice> {
        let warden = self.warden;
        let dead_run_ids = warden.sweep().await?;
        let Some(mut run) = warden.store.list_runs_by_id(&[run_id]).await?.pop() else {
            let message = format!("there is no run {run_id} in {warden}");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if run.status == Status::Running && dead_run_ids.contains(&run_id) {
            run.status = Status::Lost;
        }
        let job_scope = run.get_job_scope();
        let mut history = History::new(&self.get_job(&run.job_name).await?);
        let query = DateQuery(&job_scope.0, &job_scope.1, run.target_date, Some(run_id));
        history.add_runs(warden.store.list_results(&[&job_scope], history.window_size).await?);
        history.add_runs(warden.store.list_done_runs(&[query]).await?);
        let mut running = warden.store.running().await?;
        running.retain(|other| {
            other.get_job_scope() == job_scope && !dead_run_ids.contains(&other.run_id)
        });
        history.add_runs(running);

        let scope = JobScope { job: &job_scope.0, scope: &job_scope.1 };
        let parents = match run.target_date.filter(|_| !run.has_started()) {
            Some(date) => warden.store.list_parent_states(scope, date).await?,
            None => Vec::new(),
        };
        Ok(decide_rerun(&history, &run, &parents))
    }
}

pub(super) fn decide_rerun(history: &History, run: &RunFact, parents: &[Parent]) -> RerunAdvice {
    if run.status == Status::Success {
        return RerunAdvice::Succeeded;
    }
    if run.is_done() {
        return RerunAdvice::Resolved;
    }
    // One success completes only the first date of a row that represents several slots.
    let is_single_unit = !history.is_partitioned || run.last_slot_at.is_none();
    let key_done_by = run.key_done_by.filter(|id| !run.has_started() || *id > run.run_id);
    let superseding_runs = || {
        history.runs.iter().rev().filter(|other| is_single_unit && history.supersedes(other, run))
    };
    let is_same_work = |other: &&RunFact| {
        other.has_key_of(run)
            || (other.target_date == run.target_date && !run.has_earlier_slot(other))
    };
    let is_blocking = |parent: &&Parent| parent.status != Some(Status::Success) && !parent.resolved;

    if let Some(other) = superseding_runs().find(is_same_work) {
        RerunAdvice::Completed { run_id: other.run_id }
    } else if let Some(run_id) = key_done_by.filter(|_| is_single_unit) {
        RerunAdvice::KeyDone { run_id }
    } else if let Some(parent) =
        parents.iter().filter(is_blocking).max_by_key(|parent| parent.run_id)
    {
        RerunAdvice::ParentNotDone { job_name: parent.parent_name.clone(), run_id: parent.run_id }
    } else if let Some(other) = history.runs.iter().find(|other| other.status == Status::Running) {
        RerunAdvice::Running { run_id: other.run_id }
    } else if let Some(other) = superseding_runs().next() {
        RerunAdvice::Superseded { run_id: other.run_id }
    } else if run.status == Status::Lost {
        RerunAdvice::Unknown
    } else if run.has_started() {
        RerunAdvice::Incomplete
    } else {
        RerunAdvice::NotStarted
    }
}
