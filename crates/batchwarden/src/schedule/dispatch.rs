//! The scheduler's loop: polls the store each second and dispatches due jobs to the workers.
//!
//! All state between polls is stored, so restarts, outages and other hosts need no special code.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::active_runs::ActiveRuns;
use super::planner::{Planner, ReadyRun};
use super::rewind::Rewinder;
use super::rule::TimetableCache;
use super::scheduler::Shared;
use super::waits::Waits;
use crate::runtime::outage::OutageLog;
use crate::{Result, internal::format_duration};

const SECOND: Duration = Duration::from_secs(1);
const MAX_POLL_DELAY: Duration = Duration::from_secs(10);
const HEARTBEAT_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// A longer gap between two polls counts as downtime, such as a system suspend.
const MAX_POLL_GAP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Default)]
struct DispatchState {
    timetables: TimetableCache,
    rewinder: Rewinder,
    waits: Waits,
    /// The earliest time of the next poll while runs are ready or waiting.
    throttled_until: Option<Instant>,
    polled_at: Option<Timestamp>,
    heartbeat_at: Option<Timestamp>,
    outage_log: OutageLog,
    prefetch_tasks: JoinSet<()>,
}

impl Shared {
    pub(super) async fn dispatch(&self, active_runs: &mut ActiveRuns) {
        let (mut state, pool) = (DispatchState::default(), active_runs.pool.clone());
        loop {
            let poll_result = self.poll_once(&mut state, active_runs).await;
            let (mut ready, mut next_poll) = poll_result.unwrap_or_else(|error| {
                if state.outage_log.record_failure() {
                    tracing::warn!("no job can start until the store is available: {error}");
                }
                (Vec::new(), Instant::now() + SECOND)
            });
            // The end of a run may unblock a child, a request or an overdue slot.
            let mut should_poll = false;
            while !(should_poll && ready.is_empty()) {
                let (workers, max_runs) = {
                    let limits = self.lock_state();
                    (limits.workers, limits.max_runs)
                };
                pool.set_limit(workers);
                let waiting_count = pool.count_waiting();
                while active_runs.len() < max_runs.min(workers.saturating_add(waiting_count))
                    && !self.shutdown.finish.is_cancelled()
                    && let Some(index) = find_startable_run(&ready, active_runs)
                {
                    active_runs.start(self, ready.remove(index));
                }
                // Runs that wait for a permit must not delay the children of other jobs.
                if should_poll
                    && !ready.is_empty()
                    && find_startable_run(&ready, active_runs).is_none()
                {
                    next_poll = next_poll.min(state.throttled_until.unwrap_or(next_poll));
                }
                tokio::select! {
                    biased;
                    () = sleep_until(next_poll) => break,
                    () = self.changed.notified() => break,
                    () = pool.wait_for_more_waiting(waiting_count), if !ready.is_empty() => {}
                    () = state.waits.conditions.wait_for_change() => should_poll = true,
                    has_progress = active_runs.wait_for_next_end() => should_poll |= has_progress,
                }
            }
            active_runs.reap_finished_runs();
        }
    }

    /// Records the slots that will not run. Returns the runs to start, most urgent last, and the
    /// next poll time: the next whole second on the store's clock, since slots are whole seconds.
    async fn poll_once(
        &self,
        state: &mut DispatchState,
        active_runs: &mut ActiveRuns,
    ) -> Result<(Vec<ReadyRun>, Instant)> {
        let start_time = Instant::now();
        let pending_work = self.warden.store.poll_pending_work(self.warden.host()).await?;
        let now = pending_work.now;
        let next_poll = Instant::now() + SECOND
            - Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        if state.polled_at.is_some_and(|previous| now < previous) {
            state.rewinder.record_clock_regression();
        }
        let previous_poll = state.polled_at.replace(now);
        let had_downtime = previous_poll.is_some_and(|at| now.duration_since(at) > MAX_POLL_GAP);
        let awake_since = {
            let since = &mut self.lock_state().awake_since;
            *since.insert(since.filter(|since| !had_downtime && *since <= now).unwrap_or(now))
        };
        let heartbeat_age = state.heartbeat_at.map(|at| now.duration_since(at).abs());
        if heartbeat_age.is_none_or(|age| age >= HEARTBEAT_INTERVAL) {
            self.heartbeat_scheduler(awake_since).await?;
            state.heartbeat_at = Some(now);
        }
        if pending_work.slots_soon {
            let active_count = active_runs.len().saturating_sub(active_runs.pool.count_waiting());
            self.prefetch_sessions(&mut state.prefetch_tasks, active_count).await?;
        }
        let mut ready = Vec::new();
        for job_set in self.list_job_sets() {
            let DispatchState { timetables, rewinder, waits, .. } = &mut *state;
            let (warden, job_set) = (&self.warden, &*job_set);
            let id = job_set.get_scheduler_id(warden);
            rewinder.rewind_cursors(&warden.store, id, timetables, now).await?;
            let planner =
                Planner { warden, job_set, active_runs, timetables, waits, now, awake_since };
            ready.extend(planner.plan_runs(&pending_work).await?);
        }
        // Each host orders ties differently, which reduces contention for the same job.
        fastrand::shuffle(&mut ready);
        ready.sort_by_cached_key(|start| {
            let blocked_time = active_runs.get_blocked_time(&start.job.name, start_time.into_std());
            std::cmp::Reverse((blocked_time, start.job.priority, start.since))
        });
        active_runs.permits.refresh(&self.warden, &ready).await?;
        for run in ready.iter().filter(|run| active_runs.permits.is_oversubscribed(run)) {
            if let Some(wait) = run.build_permit_wait(self.warden.host(), now) {
                state.waits.add_wait(&run.job.name, wait);
            }
        }
        state.waits.report_waits(&self.warden.store).await?;
        if let Some(downtime) = state.outage_log.record_success().map(format_duration) {
            tracing::warn!("the store is available after {downtime}; scheduling resumes");
        }
        // Delay the next poll in proportion to this one, so that most time goes to starting runs.
        let is_idle = ready.is_empty() && state.waits.is_empty();
        let poll_delay = if is_idle { Duration::ZERO } else { start_time.elapsed() * 4 };
        let throttled_until = Instant::now() + poll_delay.min(MAX_POLL_DELAY);
        state.throttled_until = Some(throttled_until);
        Ok((ready, next_poll.max(throttled_until)))
    }

    /// Opens sessions for SQL jobs due soon. Errors are left for each job's own connection attempt.
    async fn prefetch_sessions(&self, tasks: &mut JoinSet<()>, active_count: usize) -> Result<()> {
        while tasks.try_join_next().is_some() {}
        if tasks.is_empty() {
            let (job_sets, store) = (self.list_job_sets(), self.warden.store.clone());
            let idle_count = self.lock_state().workers.saturating_sub(active_count);
            let is_sql = |name: &&String| {
                job_sets.iter().filter_map(|set| set.jobs.get(*name)).any(|job| job.action.is_sql)
            };
            let sql_count =
                store.list_jobs_due_soon(idle_count).await?.iter().filter(is_sql).count();
            tasks.spawn(async move { drop(store.prefetch_connections(sql_count).await) });
        }
        Ok(())
    }

    async fn heartbeat_scheduler(&self, awake_since: Timestamp) -> Result<()> {
        // Loading a job set also writes its heartbeat.
        let Ok(_guard) = self.registration_lock.try_lock() else { return Ok(()) };
        for job_set in self.list_job_sets() {
            let scheduler_id = job_set.get_scheduler_id(&self.warden);
            if !self.warden.store.heartbeat_scheduler(scheduler_id, awake_since).await? {
                job_set.register_listings(&self.warden, awake_since).await?;
            }
        }
        Ok(())
    }
}

/// Returns the index of the most urgent of `ready_runs` that does not wait for a permit.
fn find_startable_run(ready_runs: &[ReadyRun], active_runs: &ActiveRuns) -> Option<usize> {
    ready_runs.iter().rposition(|run| active_runs.permits.has_capacity(run))
}
