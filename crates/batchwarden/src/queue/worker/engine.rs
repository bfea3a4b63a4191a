//! The event loop that claims tasks, runs handlers and schedules outcome writes.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::attempt::{FinishedAttempt, run_attempt};
use super::prefetch::PrefetchEstimator;
use super::search::{PollAttempt, Search};
use super::shared::Shared;
use super::{Settings, StopReason, Summary, counters::flush_counts, in_flight::InFlightTasks};
use crate::queue::queries::{Claim, ClaimParams, Disposition, LeaseResults, Position};
use crate::queue::{Queue, Task};
use crate::runtime::sync::lock_mutex;
use crate::{BoxError, Error, ErrorKind, Result};

/// The maximum time spent on immediately ready handlers before the loop processes other events.
const MAX_BURST_DURATION: Duration = Duration::from_micros(500);

/// The minimum batch size at which a second claim runs concurrently.
const LARGE_BATCH: usize = 64;

/// Claiming pauses at this many pending result writes, which bounds memory use.
const MAX_PENDING_WRITES: usize = 16;

/// How long a worker that is stopping waits for SQLite's write lock to record its last outcomes.
const MAX_WRITE_LOCK_WAIT: Duration = Duration::from_secs(5);

struct Engine {
    shared: Arc<Shared>,
    settings: Settings,
    in_flight: InFlightTasks,
    prefetch: PrefetchEstimator,
    search: Search,
    writes: JoinSet<LeaseResults>,
    /// The number of pending claims, and the total number of tasks they request.
    claim_count: usize,
    requested_count: usize,
    /// Of the last claim: whether it filled a large batch, and whether the queue had a limit.
    last_batch_was_full: bool,
    is_limited: bool,
    has_claimed: bool,
    last_claim_was_empty: bool,
    stop_reason: Option<StopReason>,
    /// The deadline for store operations, set once the worker is stopping and no handler runs.
    shutdown_deadline: Option<Instant>,
}

struct ClaimResponse {
    poll_attempt: PollAttempt,
    limit: usize,
    /// The claim, and the stop reason if `until_empty` applies.
    claim: Result<(Claim, Option<StopReason>)>,
}

pub(super) async fn run<T: DeserializeOwned>(
    queue: Queue,
    settings: Settings,
    handler: impl AsyncFnOnce(Task<T>) -> Result<(), BoxError> + Clone,
    stop: impl Future<Output = ()>,
) -> Result<Summary> {
    let mut stop = pin!(stop);
    let (shared, mut services) = tokio::select! {
        biased;
        started = Shared::start(queue, &settings) => started?,
        () = &mut stop => return Ok(Summary::default()),
    };
    let mut engine = Engine::new(shared.clone(), settings);
    let queue_name = &shared.holder.queue;
    let (mut running, mut claims) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let started_at = Instant::now();
        engine.in_flight.release_unstarted(engine.is_stopping(), started_at);
        let is_busy = loop {
            while running.len() < settings.concurrency {
                let Some(task_ref) = engine.in_flight.start_next() else { break };
                running.push(run_attempt(&handler, queue_name, task_ref, settings.timeout));
            }
            let Some(Some(finished)) = running.next().now_or_never() else { break false };
            if engine.handle_finished_attempt(finished) - started_at > MAX_BURST_DURATION {
                break true;
            }
        };
        engine.write_outcomes();
        claims.extend(engine.start_claim(running.len()));
        shared.set_idle(engine.is_idle(running.len()));
        if let Some(stop_reason) = engine.stop_reason
            && running.is_empty()
            && engine.can_exit()?
        {
            let _ = tokio::time::timeout(Duration::from_secs(1), flush_counts(&shared)).await;
            services.shutdown().await;
            // This worker may be the only one that knows of a delayed task, or of an empty queue.
            shared.store.wake_worker(queue_name);
            return Ok(Summary { stop_reason, ..*lock_mutex(&shared.counters.total) });
        }
        let wakeup_at = engine.get_next_wakeup(running.len());
        tokio::select! {
            biased;
            () = &mut stop, if !engine.is_stopping() => engine.begin_stop(StopReason::Requested),
            Some(response) = claims.next() => engine.handle_claim_response(response)?,
            Some(Ok(results)) = engine.writes.join_next() => engine.handle_written_results(&results),
            () = shared.wake.notified() => engine.search.reset_backoff(Instant::now()),
            () = tokio::task::yield_now(), if is_busy => {}
            Some(attempt) = running.next(), if !is_busy => {
                engine.handle_finished_attempt(attempt);
            }
            () = tokio::time::sleep_until(wakeup_at.unwrap_or(started_at).into()), if wakeup_at.is_some() => {}
        }
    }
}

impl Engine {
    fn new(shared: Arc<Shared>, settings: Settings) -> Self {
        let now = Instant::now();
        Self {
            in_flight: InFlightTasks::new(settings.backoff),
            prefetch: PrefetchEstimator::new(now),
            search: Search::new(now, shared.store.dialect().get_min_poll_interval()),
            writes: JoinSet::new(),
            claim_count: 0,
            requested_count: 0,
            last_batch_was_full: false,
            is_limited: false,
            has_claimed: false,
            last_claim_was_empty: false,
            stop_reason: None,
            shutdown_deadline: None,
            shared,
            settings,
        }
    }

    fn is_stopping(&self) -> bool {
        self.stop_reason.is_some()
    }

    /// Whether a new task could start immediately.
    fn is_idle(&self, running: usize) -> bool {
        self.last_claim_was_empty && running < self.settings.concurrency && !self.is_stopping()
    }

    fn begin_stop(&mut self, reason: StopReason) {
        self.stop_reason.get_or_insert(reason);
        self.shared.holder.stopping.cancel();
    }

    fn handle_finished_attempt(&mut self, finished: FinishedAttempt) -> Instant {
        let FinishedAttempt { task_ref, attempt_result, started_at } = finished;
        let now = Instant::now();
        self.prefetch.record_completion(started_at, now);
        self.in_flight.finish_task(task_ref, attempt_result, now);
        now
    }

    fn write_outcomes(&mut self) {
        for (results, task_count) in self.in_flight.take_due(Instant::now()) {
            let shared = self.shared.clone();
            self.writes.spawn(async move {
                shared.write_results(&results, task_count).await;
                results
            });
        }
    }

    fn handle_written_results(&mut self, results: &LeaseResults) {
        let now = Instant::now();
        if results.running == 0 {
            self.shared.leases.unregister(results.lease_id);
        }
        let freed_suspect = self.in_flight.record_written(results);
        if freed_suspect {
            self.search.rewind_next(now);
        }
        let has_requeued =
            results.outcomes.iter().any(|outcome| outcome.disposition == Disposition::Again);
        if has_requeued {
            self.shared.store.wake_worker(&self.shared.holder.queue);
        }
        if freed_suspect || has_requeued || self.is_limited || self.settings.until_empty {
            self.search.reset_backoff(now);
        }
    }

    /// If a claim is due, returns its task limit and the number of free handler slots.
    fn get_claim_capacity(&mut self, running: usize) -> Option<(usize, usize)> {
        let unstarted = self.in_flight.unstarted_count;
        let prefetch_count = self.prefetch.get_prefetch_count(Instant::now());
        let free = self.settings.concurrency - running;
        let capacity = (free + prefetch_count).saturating_sub(unstarted + self.requested_count);
        let should_claim = match self.claim_count {
            0 => capacity > 0 && unstarted <= prefetch_count / 2,
            // Two claims can return in either order, which a concurrency of 1 would expose.
            1 => {
                self.last_batch_was_full && capacity >= LARGE_BATCH && self.settings.concurrency > 1
            }
            _ => false,
        };
        let limit = capacity.min(self.prefetch.get_max_batch_size());
        (should_claim && !self.is_stopping() && self.writes.len() < MAX_PENDING_WRITES)
            .then_some((limit, free.saturating_sub(unstarted)))
    }

    fn start_claim(
        &mut self,
        running: usize,
    ) -> Option<impl Future<Output = ClaimResponse> + use<>> {
        let ((limit, free), now) = (self.get_claim_capacity(running)?, Instant::now());
        if self.claim_count == 0 && self.search.next_poll_at? > now {
            return None;
        }
        let poll_attempt = self.search.begin_poll(now);
        let can_claim_suspect = self.claim_count == 0 && !self.in_flight.has_suspect();
        let min_position =
            if can_claim_suspect { Position::START } else { Position::AFTER_SUSPECTS };
        let after = poll_attempt.from.max(min_position);
        let claim_params = ClaimParams { after, limit, free, include_all: false };
        let may_be_empty =
            self.settings.until_empty && self.claim_count == 0 && self.in_flight.is_empty();
        self.claim_count += 1;
        self.requested_count += limit;
        let shared = self.shared.clone();
        Some(async move {
            let claim = async {
                let claim = shared.store.claim(&shared.holder, claim_params).await?;
                if !may_be_empty || claim.batch.is_some() {
                    return Ok((claim, None));
                }
                let backlog = shared.store.get_backlog(&shared.holder.queue).await?;
                let reason = if backlog.has_tasks { StopReason::Paused } else { StopReason::Empty };
                Ok((claim, (backlog.is_paused || !backlog.has_tasks).then_some(reason)))
            };
            ClaimResponse { poll_attempt, limit, claim: claim.await }
        })
    }

    fn handle_claim_response(&mut self, response: ClaimResponse) -> Result<()> {
        let ClaimResponse { poll_attempt, limit, claim } = response;
        let now = Instant::now();
        self.claim_count -= 1;
        self.requested_count -= limit;
        let claim = match claim {
            Err(error) if !self.has_claimed && !error.is_transient() => return Err(error),
            other => self.shared.log_outage_transition(other),
        };
        self.last_claim_was_empty = claim.as_ref().is_some_and(|(claim, _)| claim.batch.is_none());
        if self.last_claim_was_empty {
            self.search.set_poll_interval(self.shared.store.get_poll_interval());
        }
        self.search.end_poll(poll_attempt, claim.as_ref().map(|(claim, _)| claim), now);
        self.last_batch_was_full = false;
        let Some((claim, stop_reason)) = claim else { return Ok(()) };
        (self.has_claimed, self.is_limited) = (true, claim.limited);
        if let Some(reason) = stop_reason {
            self.begin_stop(reason);
        }
        if let Some(batch) = claim.batch {
            self.last_batch_was_full =
                batch.tasks.len() == limit && limit >= LARGE_BATCH && !claim.limited;
            self.prefetch.record_claim(&batch);
            let Shared { holder, leases, .. } = &*self.shared;
            let lease = leases.register(batch, holder, poll_attempt.started_at + holder.lease);
            self.in_flight.add(lease, now);
        }
        Ok(())
    }

    fn get_next_wakeup(&mut self, running: usize) -> Option<Instant> {
        let can_claim = self.claim_count == 0 && self.get_claim_capacity(running).is_some();
        let next_poll_at = self.search.next_poll_at.filter(|_| can_claim);
        let deadlines = [next_poll_at, self.in_flight.get_next_deadline(), self.shutdown_deadline];
        deadlines.into_iter().flatten().min()
    }

    /// Whether a stopping worker with no running handler has no pending work left.
    fn can_exit(&mut self) -> Result<bool> {
        let now = Instant::now();
        let mut timeout = self.settings.lease / 2;
        if !self.shared.store.can_partition() {
            timeout = timeout.min(MAX_WRITE_LOCK_WAIT);
        }
        let is_timed_out = *self.shutdown_deadline.get_or_insert(now + timeout) <= now;
        if is_timed_out && !self.in_flight.is_empty() {
            let message =
                "stopped before the store recorded the last outcomes; those tasks will run again";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok(self.in_flight.is_empty() && (self.claim_count == 0 || is_timed_out))
    }
}
