//! Waiting for requested runs and for the runs of their descendants.

use std::collections::{BTreeMap, HashSet};
use std::{fmt, time::Duration};

use jiff::{Timestamp, civil::Date};
use tokio::time::sleep;

use super::dependencies::{AFTER_RUN, list_possible_causes, parse_blocking_run_id};
use super::queries::handoffs::{NOT_DUE, STOPPED_BY};
use super::queries::{JobScope, requests::Request};
use super::{Requested, Schedules};
use crate::run::{Status, records::RunRecord};
use crate::{Error, ErrorKind, Result, Warden};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The result of requested runs and of the runs that followed them through `after`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "the runs may have failed; check `succeeded`"]
pub struct RequestOutcome {
    /// Whether every requested run succeeded, and every descendant that was due either succeeded
    /// or had a key that was already done. A `run_if` job's success does not offset a failure.
    pub succeeded: bool,
    /// The requested runs, in the order of their requests.
    pub runs: Vec<RunRecord>,
    /// The runs of the job's descendants, oldest first.
    pub descendants: Vec<RunRecord>,
    /// The descendants that are not due yet, and were therefore not waited for.
    pub deferred: Vec<DeferredJob>,
    /// How many requests have no run: they were withdrawn, or their job was retired.
    pub withdrawn_count: usize,
}

/// A descendant that is not due yet. Its `Display` form gives the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeferredJob {
    /// The descendant's job name.
    pub job_name: String,
    /// The business date for which it has not run.
    pub target_date: Date,
    /// The slot of its own schedule that it waits for.
    pub not_before: Option<Timestamp>,
    /// The parents that have no run for that date.
    pub missing_parents: Vec<String>,
    scope: String,
}

impl fmt::Display for DeferredJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has not run for {}: ", self.job_name, self.target_date)?;
        match (self.not_before, self.missing_parents.join(", ").as_str()) {
            (Some(slot), _) => write!(f, "its own schedule defers it until {slot}"),
            (None, "") => f.write_str("its current definition does not start it"),
            (None, parents) => write!(f, "it also depends on {parents}"),
        }
    }
}

impl Warden {
    /// Waits until the requested runs and those of the job's descendants have ended, and returns
    /// them, the requested runs first. It fails with [`ErrorKind::NotFound`] if a request was
    /// withdrawn. [`Schedules::wait_for_outcome`] also says whether all succeeded.
    pub async fn wait_for(&self, requested: &Requested) -> Result<Vec<RunRecord>> {
        let outcome = self.schedules().wait_for_outcome(requested).await?;
        if outcome.withdrawn_count > 0 {
            let message = format!(
                "{} of {} requested runs of {} were withdrawn before they started",
                outcome.withdrawn_count, requested.runs, requested.job_name
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok([outcome.runs, outcome.descendants].concat())
    }

    /// Returns the id of the request's run, or `None` if the request was deleted without one.
    async fn wait_for_start(&self, request: &Request) -> Result<Option<i64>> {
        loop {
            match self.store.get_request_state(request).await? {
                (true, None) => sleep(POLL_INTERVAL).await,
                (_, run_id) => return Ok(run_id),
            }
        }
    }

    async fn wait_for_end(&self, run_id: i64) -> Result<RunRecord> {
        loop {
            match self.history().get_run(run_id).await? {
                run if run.status == Status::Running => sleep(POLL_INTERVAL).await,
                run => return Ok(run),
            }
        }
    }
}

impl Schedules<'_> {
    /// Waits until the requested runs and those of the job's descendants have ended.
    ///
    /// It does not wait for a descendant that is not due: one whose other parents have no run for
    /// the business date, or whose own schedule defers it by over a minute.
    pub async fn wait_for_outcome(&self, requested: &Requested) -> Result<RequestOutcome> {
        let (outcome, descendants, checked_jobs, followed_links) = Default::default();
        let mut waiter =
            Waiter { warden: self.warden, outcome, descendants, checked_jobs, followed_links };
        for (scope, run_id) in &requested.running {
            waiter.follow_requested_run(scope, *run_id).await?;
        }
        for request in &requested.requests {
            match self.warden.wait_for_start(request).await? {
                Some(run_id) => waiter.follow_requested_run(&request.scope, run_id).await?,
                None => waiter.outcome.withdrawn_count += 1,
            }
        }
        Ok(waiter.into_outcome())
    }
}

struct Descendant {
    run: RunRecord,
    scope: String,
    /// The unsuccessful run of a parent, if this run was skipped because of it.
    stopped_by: Option<i64>,
    /// Whether it succeeded, or was skipped because its key is done or it was not due.
    is_done: bool,
}

impl Descendant {
    fn has_target(&self, job: &str, scope: &str, date: Option<Date>) -> bool {
        self.run.job_name == job && self.scope == scope && self.run.target_date == date
    }
}

struct Waiter<'a> {
    warden: &'a Warden,
    outcome: RequestOutcome,
    /// Indexed by `run_id`.
    descendants: BTreeMap<i64, Descendant>,
    /// The jobs for which a live scheduler has been looked up.
    checked_jobs: HashSet<String>,
    /// For each child, the parents' runs whose effect on it is known. It keeps a fan-in linear.
    followed_links: HashSet<(String, i64)>,
}

impl Waiter<'_> {
    async fn follow_requested_run(&mut self, scope: &str, run_id: i64) -> Result<()> {
        let run = self.warden.wait_for_end(run_id).await?;
        let mut parents = Vec::from_iter((run.status != Status::Skipped).then(|| run.clone()));
        self.outcome.runs.push(run);
        while let Some(parent) = parents.pop() {
            let Some(date) = parent.target_date else { continue };
            for child in self.warden.schedules().list_children(&parent.job_name).await? {
                if self.followed_links.contains(&(child.clone(), parent.run_id)) {
                    continue;
                }
                let child = JobScope { job: &child, scope };
                if let Some((run_id, cause)) =
                    self.wait_for_child_start(child, date, parent.run_id).await?
                    && !self.descendants.contains_key(&run_id)
                {
                    let descendant = self.wait_for_child_end(child, run_id, &cause).await?;
                    // No other kind of skip changes what the child's own children depend on.
                    if descendant.run.status != Status::Skipped
                        || descendant.stopped_by.is_some()
                        || cause.starts_with(NOT_DUE)
                    {
                        parents.push(descendant.run.clone());
                    }
                    self.descendants.insert(run_id, descendant);
                }
            }
        }
        Ok(())
    }

    /// Returns the id and cause of the child's run that results from `parent_run_id`. If the child
    /// is not due, adds it to `deferred` and returns `None`.
    async fn wait_for_child_start(
        &mut self,
        child: JobScope<'_>,
        date: Date,
        parent_run_id: i64,
    ) -> Result<Option<(i64, String)>> {
        let store = &self.warden.store;
        let (parents, not_before) = loop {
            let mut runs = store.list_caused_runs(child, date, parent_run_id).await?.into_iter();
            if let Some(run) = runs.find(|(_, cause)| contains_parent_run(cause, parent_run_id)) {
                return Ok(Some(run));
            }
            let parents = store.list_parent_states(child, date).await?;
            if parents.iter().all(|parent| parent.handoff_at.is_none()) {
                // A later run of this parent, or the failure of another, may have decided instead.
                let mut latest_run = None;
                for cause in list_possible_causes(&parents, date) {
                    let run = store.find_run_by_cause(child, &cause).await?;
                    latest_run = latest_run.max(run.map(|(run_id, _)| (run_id, cause)));
                }
                if latest_run.is_some() {
                    let run_ids = parents.iter().filter_map(|parent| parent.run_id);
                    self.followed_links.extend(run_ids.map(|id| (child.job.to_owned(), id)));
                    return Ok(latest_run);
                }
                break (parents, None);
            }
            let handoffs = store.list_pending_handoffs(child, date).await?;
            if let Some(first) = handoffs.first()
                && handoffs.iter().all(|row| !row.is_schedulable || row.deferred_until.is_some())
            {
                break (parents, first.deferred_until);
            }
            if self.checked_jobs.insert(child.job.to_owned())
                && !self.warden.schedules().has_live_scheduler(child.job).await?
            {
                let job = child.job;
                tracing::warn!("waiting for {job}, but no `serve` with this job is running");
            }
            sleep(POLL_INTERVAL).await;
        };
        let missing_parents = parents.into_iter().filter(|parent| parent.run_id.is_none());
        let deferred = DeferredJob {
            job_name: child.job.to_owned(),
            target_date: date,
            not_before,
            missing_parents: missing_parents.map(|parent| parent.parent_name).collect(),
            scope: child.scope.to_owned(),
        };
        if !self.outcome.deferred.contains(&deferred) {
            self.outcome.deferred.push(deferred);
        }
        Ok(None)
    }

    async fn wait_for_child_end(
        &self,
        child: JobScope<'_>,
        run_id: i64,
        cause: &str,
    ) -> Result<Descendant> {
        let run = self.warden.wait_for_end(run_id).await?;
        let stopped_by = parse_blocking_run_id(cause);
        let is_done = match (run.status, &run.target_key, stopped_by) {
            (Status::Skipped, ..) if cause.starts_with(NOT_DUE) => true,
            (Status::Skipped, Some(key), None) => {
                self.warden.store.find_run_by_key(child, key).await?.is_some()
            }
            (status, ..) => status == Status::Success,
        };
        Ok(Descendant { run, scope: child.scope.to_owned(), stopped_by, is_done })
    }

    fn into_outcome(self) -> RequestOutcome {
        let Self { mut outcome, descendants, .. } = self;
        let descendants = remove_superseded_skips(descendants.into_values().collect());
        outcome.deferred.retain(|job| {
            let date = Some(job.target_date);
            !descendants.iter().any(|other| other.has_target(&job.job_name, &job.scope, date))
        });
        outcome.succeeded = outcome.withdrawn_count == 0
            && outcome.runs.iter().all(|run| run.status == Status::Success)
            && descendants.iter().all(|descendant| descendant.is_done);
        outcome.descendants = descendants.into_iter().map(|descendant| descendant.run).collect();
        outcome
    }
}

/// During a rerun of a diamond, the join is skipped while one branch still has its old result, and
/// runs when that branch ends. This removes such skips, and those that they caused in turn.
fn remove_superseded_skips(mut descendants: Vec<Descendant>) -> Vec<Descendant> {
    let mut superseded = HashSet::new();
    for (index, Descendant { run, scope, stopped_by, .. }) in descendants.iter().enumerate() {
        let is_retry = |later: &Descendant| later.has_target(&run.job_name, scope, run.target_date);
        if let Some(parent_run_id) = stopped_by
            && (superseded.contains(parent_run_id) || descendants[index + 1..].iter().any(is_retry))
        {
            superseded.insert(run.run_id);
        }
    }
    descendants.retain(|descendant| !superseded.contains(&descendant.run.run_id));
    descendants
}

fn contains_parent_run(cause: &str, run_id: i64) -> bool {
    let run_ids =
        [AFTER_RUN, STOPPED_BY, NOT_DUE].into_iter().find_map(|prefix| cause.strip_prefix(prefix));
    run_ids.is_some_and(|run_ids| run_ids.split(", ").any(|id| id.parse() == Ok(run_id)))
}
