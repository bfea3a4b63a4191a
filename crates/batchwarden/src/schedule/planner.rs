//! One poll of one job set: converts due work into runs to start, or into rows of history.

mod gates;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use tokio_util::sync::CancellationToken;

use self::gates::ExpiredWait;
use super::dependencies::{ChildRun, Decision, decide_next_step};
use super::due::{DueState, list_used_slots};
use super::param::RejectedRequest;
use super::pools::Pool;
use super::queries::requests::{Kind, Request};
use super::queries::slots::{CursorSkip, DueJob, PendingWork};
use super::queries::{JobScope, SchedulerId, handoffs::Handoff};
use super::rule::TimetableCache;
use super::waits::Waits;
use super::{CatchUp, ResolvedSchedule, ScheduledJob, active_runs::ActiveRuns, job_set::JobSet};
use crate::run::{BusyLockPolicy, Job, Outcome, TriggerContext, TriggerUpdate, WorkerPool};
use crate::{Result, Warden, lock::Wait};

/// The approximate number of skipped slots and cursors that one transaction writes.
const BATCH_SIZE: usize = 500;

pub(super) struct ReadyRun {
    pub(super) job: Arc<ScheduledJob>,
    /// The sort key among ready runs of equal priority: earlier starts first.
    pub(super) since: Timestamp,
    params: RunParams,
}

#[derive(Clone, Default)]
struct RunParams {
    per_host: bool,
    tz: Option<TimeZone>,
    slot: Option<Timestamp>,
    date: Option<Date>,
    key: Option<String>,
    correlation_id: Option<String>,
    force: bool,
    /// Set if the job's `wait_for` has timed out. The run then records it and does no work.
    timeout_message: Option<String>,
    from_start: bool,
    trigger_context: TriggerContext,
}

impl ReadyRun {
    pub(super) async fn execute(
        mut self,
        warden: Warden,
        stop: CancellationToken,
        cancel: CancellationToken,
        worker_pool: Arc<WorkerPool>,
    ) -> Result<Outcome> {
        self.params.trigger_context.worker_pool = Some(worker_pool);
        self.params.trigger_context.scheduler_stop = stop;
        self.params.trigger_context.semaphore =
            self.get_pool().map(Pool::to_semaphore).transpose()?;
        let timeout_message = self.params.timeout_message.take();
        let resolution = self.params.resolve_values(&self.job);
        let job = self.params.build_job(&self.job, &warden).cancel_on(cancel);
        match (resolution, timeout_message) {
            (Ok(()), None) => (self.job.action.execute)(job).await,
            (Ok(()), Some(message)) => Box::pin(job.execute(&mut ExpiredWait(message))).await,
            // Forced, so that a key that is done does not hide the failure.
            (Err(error), _) => Box::pin(job.force().execute(&mut RejectedRequest(error))).await,
        }
    }
}

impl RunParams {
    /// Validates the requested parameter values, and adds the defaults and the key that they give.
    fn resolve_values(&mut self, job: &ScheduledJob) -> Result<()> {
        let (values, key) = job.resolve_params(&self.trigger_context.params)?;
        self.trigger_context.params = values;
        self.key = self.key.take().or(key);
        Ok(())
    }

    /// Workers never block on a lock: a run that may wait is retried at each poll.
    fn build_job(self, scheduled: &ScheduledJob, warden: &Warden) -> Job {
        let mut job = warden
            .job(&scheduled.name)
            .settings(scheduled.settings.clone())
            .define(scheduled.definition.clone());
        job.settings.wait = Wait::No;
        job.settings.per_host = self.per_host;
        job.settings.tz = self.tz;
        job.settings.date = self.date.or(job.settings.date);
        job.settings.key = self.key.or(job.settings.key);
        Job {
            slot: self.slot,
            force: self.force,
            ignores_checkpoint: self.from_start,
            correlation_id: self.correlation_id,
            trigger_context: self.trigger_context,
            ..job
        }
    }
}

pub(super) struct Planner<'a> {
    pub(super) warden: &'a Warden,
    pub(super) job_set: &'a JobSet,
    pub(super) active_runs: &'a mut ActiveRuns,
    pub(super) timetables: &'a mut TimetableCache,
    pub(super) waits: &'a mut Waits,
    pub(super) now: Timestamp,
    pub(super) awake_since: Timestamp,
}

impl Planner<'_> {
    /// Returns at most one run per job: the one that has waited longest.
    pub(super) async fn plan_runs(mut self, pending_work: &PendingWork) -> Result<Vec<ReadyRun>> {
        let mut ready = Vec::new();
        if pending_work.slots {
            ready.extend(self.plan_slots().await?);
        }
        if pending_work.handoffs {
            ready.extend(self.plan_children().await?);
        }
        if pending_work.requests {
            ready.extend(self.plan_requests().await?);
        }
        ready.sort_by_key(|start| std::cmp::Reverse(start.since));
        let earliest_runs: HashMap<_, _> =
            ready.into_iter().map(|start| (start.job.name.clone(), start)).collect();
        Ok(earliest_runs.into_values().collect())
    }

    fn get_scheduler_id(&self) -> SchedulerId<'_> {
        self.job_set.get_scheduler_id(self.warden)
    }

    async fn plan_slots(&mut self) -> Result<Vec<ReadyRun>> {
        let (store, host) = (&self.warden.store, self.warden.host());
        let (mut ready, mut skips) = (Vec::new(), Vec::new());
        for due in store.list_due_jobs(self.get_scheduler_id(), self.now).await? {
            let Some(job) = self.job_set.jobs.get(&due.job_name) else { continue };
            // The job's worker has yet to record the start, or has just recorded the end.
            if self.active_runs.is_unavailable(&job.name) && !due.running {
                continue;
            }
            tokio::task::coop::consume_budget().await;
            let watched_since = self.get_watched_since(job, &due).await?;
            let used_slots = self.list_used_slots(&due).await?;
            match self.plan_slot(job, &due, watched_since, &used_slots, &mut skips) {
                Ok(Some(start)) => {
                    let slot = start.since;
                    ready.extend(self.apply_wait_for(start, slot));
                }
                Ok(None) => {}
                Err(error) => self.active_runs.back_off(&job.name, &error),
            }
            if skips.iter().map(|skip| skip.rows.len() + 1).sum::<usize>() >= BATCH_SIZE {
                store.skip_slots(host, &std::mem::take(&mut skips)).await?;
            }
        }
        store.skip_slots(host, &skips).await?;
        Ok(ready)
    }

    async fn list_used_slots(&mut self, due: &DueJob) -> Result<Vec<Timestamp>> {
        // `plan_slot` reports an invalid rule.
        let Ok(resolved_schedule) = self.timetables.get(&due.rule) else { return Ok(Vec::new()) };
        let job_scope = JobScope { job: &due.job_name, scope: &due.scope };
        list_used_slots(
            &self.warden.store,
            job_scope,
            &resolved_schedule,
            due.next_run_at..=self.now,
        )
        .await
    }

    /// Appends any gap to `skips`, and returns the run due after the gap.
    fn plan_slot(
        &mut self,
        job: &Arc<ScheduledJob>,
        due: &DueJob,
        watched_since: Timestamp,
        used_slots: &[Timestamp],
        skips: &mut Vec<CursorSkip>,
    ) -> Result<Option<ReadyRun>> {
        let resolved_schedule = self.timetables.get(&due.rule)?;
        let job_scope = JobScope { job: &job.name, scope: &due.scope };
        let due_state = DueState {
            cursor: due.next_run_at,
            now: self.now,
            enabled: due.enabled,
            has_parents: due.has_parents,
            running_since: due.running_since,
            watched_since,
            catch_up: job.catch_up,
            wait: job.settings.wait,
            start_within: job.start_within,
        };
        let mut cursor = Some(due.next_run_at);
        if let Some(gap) =
            due_state.find_gap(&resolved_schedule).and_then(|gap| gap.apply_wait(due.waiting_slot))
        {
            cursor = resolved_schedule.next_after(gap.through);
            let rows = gap.build_rows(&resolved_schedule, &job.settings, used_slots)?;
            skips.push(gap.build_skip(job_scope, rows, cursor));
        }
        let slot = cursor.filter(|slot| *slot <= self.now && !due.running && !due.has_parents);
        Ok(slot.map(|slot| {
            // If another run holds the lock, the next poll decides. Any other holder causes a skip,
            // unless the slot may wait or is being caught up.
            let wait_time = self.now.duration_since(slot).unsigned_abs();
            let is_catching_up =
                resolved_schedule.next_after(slot).is_some_and(|next| next <= self.now);
            let may_wait = wait_time < job.settings.wait.duration() || is_catching_up;
            let busy_lock_policy =
                if may_wait { BusyLockPolicy::Always } else { BusyLockPolicy::WhenRunning };
            let trigger_context = TriggerContext {
                busy_lock_policy,
                preflight_time: Some(self.now),
                updates: vec![advance_cursor(slot, &resolved_schedule)],
                ..TriggerContext::default()
            };
            let params = RunParams {
                per_host: !job_scope.scope.is_empty(),
                tz: Some(resolved_schedule.zone().clone()),
                slot: Some(slot),
                trigger_context,
                ..RunParams::default()
            };
            ReadyRun { job: job.clone(), since: slot, params }
        }))
    }

    async fn get_watched_since(&self, job: &ScheduledJob, due: &DueJob) -> Result<Timestamp> {
        if job.catch_up != CatchUp::None
            || due.next_run_at >= self.awake_since
            || !due.scope.is_empty()
        {
            return Ok(self.awake_since);
        }
        let live_schedulers = self.warden.store.list_live_schedulers(Some(&job.name)).await?;
        let start_times = live_schedulers.iter().map(|scheduler| scheduler.awake_since);
        Ok(start_times.fold(self.awake_since, Timestamp::min))
    }

    async fn plan_children(&mut self) -> Result<Vec<ReadyRun>> {
        let (store, mut ready) = (&self.warden.store, HashMap::new());
        for handoff in store.list_ready_handoffs(self.get_scheduler_id(), self.now).await? {
            let Some(job) = self.job_set.jobs.get(&handoff.job_name) else { continue };
            if handoff.running
                || self.active_runs.is_unavailable(&job.name)
                || ready.contains_key(&job.name)
            {
                continue;
            }
            match handoff.rule.as_deref().map(|rule| self.timetables.get(rule)).transpose() {
                Ok(resolved_schedule) => {
                    let start = self.plan_child(job, &handoff, resolved_schedule).await?;
                    ready.extend(start.map(|start| (&job.name, start)));
                }
                Err(error) => self.active_runs.back_off(&job.name, &error),
            }
        }
        Ok(ready.into_values().collect())
    }

    async fn plan_child(
        &mut self,
        job: &Arc<ScheduledJob>,
        handoff: &Handoff,
        own_timetable: Option<ResolvedSchedule>,
    ) -> Result<Option<ReadyRun>> {
        let store = &self.warden.store;
        let child = JobScope { job: &handoff.job_name, scope: &handoff.scope };
        let mut parents = store.list_parent_states(child, handoff.target_date).await?;
        if self.check_ancestors(job, child, handoff.target_date, &mut parents).await? {
            return Ok(None);
        }
        let last_handoff_at = parents.iter().filter_map(|parent| parent.handoff_at).max();
        let decision = decide_next_step(
            &parents,
            job.run_if,
            handoff.target_date,
            own_timetable.as_ref(),
            self.now,
        );
        let versions = handoff.list_versions(parents);
        let ChildRun { cause, slot, correlation_id, skip } = match decision {
            Decision::Run(child_run) => child_run,
            Decision::Retain => return Ok(None),
            Decision::Drop => return store.delete_handoffs(child, &versions).await.map(|()| None),
            Decision::WaitUntil(slot) => {
                return store.defer_handoffs(child, &versions, slot).await.map(|()| None);
            }
        };
        let cursor_update = slot
            .zip(own_timetable)
            .map(|(slot, resolved_schedule)| advance_cursor(slot, &resolved_schedule));
        let deletions = versions.into_iter().map(TriggerUpdate::DeleteHandoff);
        let updates = cursor_update.into_iter().chain(deletions).collect();
        let params = RunParams {
            per_host: !handoff.scope.is_empty(),
            slot,
            date: Some(handoff.target_date),
            correlation_id,
            // An earlier checkpoint covers the parents' previous output. A job with a key keeps
            // it, since its completed work must not be repeated.
            from_start: job.settings.key.is_none(),
            trigger_context: build_caused_context(cause, updates),
            ..RunParams::default()
        };
        match skip {
            Some(reason) => params.build_job(job, self.warden).skip(&reason).await.map(|()| None),
            None => {
                let run = ReadyRun { job: job.clone(), since: handoff.since, params };
                Ok(self.apply_wait_for(run, last_handoff_at.max(slot).unwrap_or(handoff.since)))
            }
        }
    }

    async fn plan_requests(&mut self) -> Result<Vec<ReadyRun>> {
        let (store, mut ready) = (&self.warden.store, Vec::new());
        for next_request in store.list_next_requests(self.get_scheduler_id()).await? {
            for (request, is_exempt) in self.list_startable_requests(next_request).await? {
                let created_at = request.created_at;
                let run = match self.plan_request(request) {
                    Some(run) if !is_exempt => self.apply_wait_for(run, created_at),
                    run => run,
                };
                if let Some(run) = run {
                    ready.push(run);
                    break;
                }
            }
        }
        Ok(ready)
    }

    fn plan_request(&self, request: Request) -> Option<ReadyRun> {
        let job = self.job_set.jobs.get(&request.job_name);
        let job = job.filter(|job| !self.active_runs.is_unavailable(&job.name))?;
        let deletion = TriggerUpdate::DeleteRequest { request_id: request.request_id };
        let since =
            if request.kind == Kind::Backfill { Timestamp::MAX } else { request.created_at };
        let params = RunParams {
            trigger_context: TriggerContext {
                params: request.params.clone(),
                ..build_caused_context(request.format_cause(), vec![deletion])
            },
            per_host: !request.scope.is_empty(),
            slot: request.scheduled_at,
            date: request.target_date,
            key: request.target_key,
            correlation_id: request.correlation_id,
            force: request.forced,
            from_start: request.from_start.is_some(),
            ..RunParams::default()
        };
        Some(ReadyRun { job: job.clone(), since, params })
    }
}

fn advance_cursor(slot: Timestamp, resolved_schedule: &ResolvedSchedule) -> TriggerUpdate {
    TriggerUpdate::AdvanceCursor { from: slot, to: resolved_schedule.next_after(slot) }
}

fn build_caused_context(cause: String, updates: Vec<TriggerUpdate>) -> TriggerContext {
    let busy_lock_policy = BusyLockPolicy::Always;
    TriggerContext { cause: Some(cause), busy_lock_policy, updates, ..TriggerContext::default() }
}
