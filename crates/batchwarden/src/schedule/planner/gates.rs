//! What a due run waits for before it starts: its condition, a permit, or its ancestors.

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use super::{Planner, ReadyRun};
use crate::run::{AttemptOutcome, Run, Status, TriggerContext, Work};
use crate::schedule::condition_checks::{ConditionState, PendingCondition, RunKey};
use crate::schedule::dependencies::{is_unsuccessful_attempt, parse_blocking_run_id};
use crate::schedule::pools::Pool;
use crate::schedule::queries::JobScope;
use crate::schedule::queries::handoffs::Parent;
use crate::schedule::queries::requests::{Kind, Request};
use crate::schedule::queries::waits::JobWait;
use crate::schedule::{DueRun, RunIf, ScheduledJob};
use crate::{Result, calendar};

/// A longer wait for a permit is not reported, so that it raises `not_started`.
const MAX_PERMIT_WAIT: SignedDuration = SignedDuration::from_hours(12);

/// How many of a job's triggers and reruns have their conditions checked at one time.
const MAX_CHECKED_REQUESTS: usize = 32;

/// The work of a run whose `wait_for` has timed out. It contains the error message.
pub(super) struct ExpiredWait(pub(super) String);

impl Work for ExpiredWait {
    async fn attempt(&mut self, _: &Run) -> AttemptOutcome {
        AttemptOutcome::new(Status::Timeout, &self.0)
    }

    fn can_retry(&self) -> bool {
        false
    }
}

impl ReadyRun {
    /// Returns the pool whose permit the run needs.
    pub(in crate::schedule) fn get_pool(&self) -> Option<&Pool> {
        self.job.pool.as_ref().filter(|_| self.params.timeout_message.is_none())
    }

    pub(in crate::schedule) fn build_permit_wait(
        &self,
        host: &str,
        now: Timestamp,
    ) -> Option<JobWait> {
        let pool = self.get_pool().filter(|_| now.duration_since(self.since) < MAX_PERMIT_WAIT)?;
        Some(self.build_wait(host, format!("a permit of the pool {}", pool.name)))
    }

    fn build_wait(&self, host: &str, reason: String) -> JobWait {
        let scope = if self.params.per_host { host.to_owned() } else { String::new() };
        let slot = self.params.slot.filter(|_| self.params.trigger_context.cause.is_none());
        JobWait { scope, slot, reason }
    }

    /// Returns the business date of the run, if it became due at `since`.
    fn get_date(&self, since: Timestamp) -> Result<Date> {
        let zone = match (self.params.date, &self.params.tz) {
            (Some(date), _) => return Ok(date),
            (None, Some(zone)) => zone.clone(),
            (None, None) => calendar::zone(self.job.definition.tz.as_deref().unwrap_or("UTC"))?,
        };
        self.job.settings.business_date(self.params.slot.unwrap_or(since), &zone)
    }
}

impl Planner<'_> {
    /// Returns `run`, which became due at `since`, unless it still waits for its job's condition.
    pub(super) fn apply_wait_for(
        &mut self,
        mut run: ReadyRun,
        since: Timestamp,
    ) -> Option<ReadyRun> {
        let job = run.job.clone();
        let Some(wait_for) = &job.wait_for else { return Some(run) };
        let date = run
            .get_date(since)
            .map_err(|error| self.active_runs.back_off(&job.name, &error))
            .ok()?;
        // A trigger that waits past midnight keeps the date whose condition was checked.
        run.params.date = Some(date);
        // The run engine fails a request whose parameters are rejected.
        let mut params = run.params.clone();
        if params.resolve_values(&job).is_err() {
            return Some(run);
        }
        let TriggerContext { cause, params: values, .. } = params.trigger_context.clone();
        let due_run = DueRun { job_name: job.name.clone(), date, params: values };
        let key = RunKey { job_name: job.name.clone(), slot: run.params.slot, cause };
        let condition = PendingCondition { key, wait_for, run: &due_run, since, now: self.now };
        let warden = self.warden;
        let build_job = || params.build_job(&job, warden);
        match self.waits.conditions.poll_condition(condition, build_job) {
            ConditionState::Satisfied => {}
            ConditionState::TimedOut(message) => run.params.timeout_message = Some(message),
            ConditionState::Pending => {
                let wait =
                    run.build_wait(self.warden.host(), wait_for.describe_condition(&due_run));
                self.waits.add_wait(&job.name, wait);
                return None;
            }
        }
        Some(run)
    }

    /// Returns the requests of the job of `next_request` that may start, in order, each with whether
    /// it ignores `wait_for`. A request that waits does not delay others, except in a backfill.
    pub(super) async fn list_startable_requests(
        &self,
        next_request: Request,
    ) -> Result<Vec<(Request, bool)>> {
        let job = self.job_set.jobs.get(&next_request.job_name);
        if job.is_none_or(|job| job.wait_for.is_none()) {
            return Ok(vec![(next_request, true)]);
        }
        let mut requests = self.warden.store.list_requests(&next_request.job_name).await?;
        let exempt_ids = self.warden.store.list_wait_exemptions().await?;
        // A rerun of a run that has no key is always stored as forced.
        let is_exempt = |request: &Request| match request.kind {
            Kind::Rerun => exempt_ids.contains(&request.request_id),
            _ => request.forced,
        };
        requests.retain(|request| request.scope.is_empty() || request.scope == self.warden.host());
        requests.sort_by_key(|request| request.kind == Kind::Backfill);
        let (mut checked_count, mut backfill_count) = (0, 0);
        requests.retain(|request| match (is_exempt(request), request.kind) {
            (true, _) => true,
            (false, Kind::Backfill) => {
                backfill_count += 1;
                backfill_count == 1
            }
            (false, _) => {
                checked_count += 1;
                checked_count <= MAX_CHECKED_REQUESTS
            }
        });
        let add_exemption = |request| {
            let is_exempt = is_exempt(&request);
            (request, is_exempt)
        };
        Ok(requests.into_iter().map(add_exemption).collect())
    }

    /// Returns whether `job` has a `run_if` and must wait for its ancestors, because a parent was
    /// skipped or has a result that they may replace.
    /// Otherwise sets `has_failed_ancestor` in `parents`, where the job's decision needs it.
    pub(super) async fn check_ancestors(
        &mut self,
        job: &ScheduledJob,
        child: JobScope<'_>,
        date: Date,
        parents: &mut [Parent],
    ) -> Result<bool> {
        let store = &self.warden.store;
        let is_skipped =
            |parent: &Parent| matches!(parent.status, Some(Status::Skipped | Status::Missed));
        let may_have_stale_result = parents.iter().all(|parent| parent.run_id.is_some())
            && parents.iter().any(|parent| parent.handoff_at.is_none());
        let needs_check = may_have_stale_result || parents.iter().any(is_skipped);
        if job.run_if == RunIf::Success || !needs_check {
            return Ok(false);
        }
        if store.has_active_ancestor(child, date).await? {
            let (scope, reason) = (child.scope.to_owned(), "its ancestors to end".to_owned());
            self.waits.add_wait(&job.name, JobWait { scope, slot: None, reason });
            return Ok(true);
        }
        if job.run_if != RunIf::Failure {
            return Ok(false);
        }
        for parent in parents {
            let mut blocking_run_id = parent.cause.as_deref().and_then(parse_blocking_run_id);
            while let Some(run_id) = blocking_run_id
                && let Some((status, cause)) = store.find_run_cause(run_id).await?
            {
                parent.has_failed_ancestor = is_unsuccessful_attempt(status);
                blocking_run_id =
                    cause.as_deref().and_then(parse_blocking_run_id).filter(|id| *id < run_id);
            }
            if parent.has_failed_ancestor && !parent.resolved {
                break;
            }
        }
        Ok(false)
    }
}
