//! A worker's claimed tasks: their start order, and when their outcomes are flushed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Lease, attempt::TaskRef};
use crate::queue::queries::{LeaseResults, Outcome, SUSPECT_LANE};
use crate::queue::transition::{self, AttemptResult};
use crate::retry::Backoff;

/// A prefetched task that has not started within this time is released to other workers.
const PREFETCH_TIMEOUT: Duration = Duration::from_millis(500);

/// The flush delay for outcomes, since a complete batch is much cheaper to write: short after the
/// batch's last task has started, and longer before.
const LINGER_STARTED: Duration = Duration::from_millis(10);
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct InFlightTasks {
    batches: BTreeMap<i64, BatchProgress>,
    /// The leases that have tasks yet to start, oldest first.
    pending_leases: VecDeque<i64>,
    pub(super) unstarted_count: usize,
    backoff: Backoff,
}

struct BatchProgress {
    lease: Arc<Lease>,
    claimed_at: Instant,
    started_count: usize,
    all_started_at: Option<Instant>,
    finished_count: usize,
    /// Unsent outcomes: the time of the first, the ids of successful tasks, and the other outcomes.
    first_unsent_at: Option<Instant>,
    done: Vec<i64>,
    other_outcomes: Vec<Outcome>,
    was_sent: bool,
    is_sending: bool,
}

impl InFlightTasks {
    pub(super) fn new(backoff: Backoff) -> Self {
        let (batches, pending_leases) = Default::default();
        Self { batches, pending_leases, unstarted_count: 0, backoff }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn has_suspect(&self) -> bool {
        self.batches.values().any(BatchProgress::is_suspect)
    }

    pub(super) fn add(&mut self, lease: Arc<Lease>, now: Instant) {
        self.unstarted_count += lease.batch.tasks.len();
        self.pending_leases.push_back(lease.id());
        let progress = BatchProgress {
            lease,
            claimed_at: now,
            started_count: 0,
            all_started_at: None,
            finished_count: 0,
            first_unsent_at: None,
            done: Vec::new(),
            other_outcomes: Vec::new(),
            was_sent: false,
            is_sending: false,
        };
        self.batches.insert(progress.lease.id(), progress);
    }

    pub(super) fn start_next(&mut self) -> Option<TaskRef> {
        let progress = self.batches.get_mut(self.pending_leases.front()?)?;
        let task_ref = TaskRef { lease: progress.lease.clone(), index: progress.started_count };
        progress.started_count += 1;
        self.unstarted_count -= 1;
        if progress.started_count == progress.len() {
            progress.all_started_at = Some(Instant::now());
            self.pending_leases.pop_front();
        }
        Some(task_ref)
    }

    pub(super) fn finish_task(&mut self, task_ref: TaskRef, result: AttemptResult, now: Instant) {
        let TaskRef { lease, index } = task_ref;
        let task = &lease.batch.tasks[index];
        let progress = self.batches.get_mut(&lease.id()).expect("an open task keeps its batch");
        progress.finished_count += 1;
        progress.first_unsent_at.get_or_insert(now);
        let result = match (result, lease.get_commit_status(task.id)) {
            // The store ignores this outcome if the transaction did commit.
            (AttemptResult::Done, Some(false)) => AttemptResult::Failed(
                "the transaction that completed the task did not commit".into(),
            ),
            (AttemptResult::Done, _) => return progress.done.push(task.id),
            (other, _) => other,
        };
        let outcome = transition::compute_attempt_outcome(task, result, self.backoff);
        progress.other_outcomes.push(outcome);
    }

    /// Releases the unstarted tasks that exceeded `PREFETCH_TIMEOUT`, or with `all`, every one.
    pub(super) fn release_unstarted(&mut self, all: bool, now: Instant) {
        while self.get_prefetch_deadline().is_some_and(|due| all || due <= now) {
            let task_ref = self.start_next().expect("`pending_leases` has an unstarted task");
            self.finish_task(task_ref, AttemptResult::Released, now);
        }
    }

    /// Takes the results that are due to be flushed, each with its number of finished tasks.
    pub(super) fn take_due(&mut self, now: Instant) -> impl Iterator<Item = (LeaseResults, usize)> {
        let due = move |progress: &&mut BatchProgress| {
            progress.get_flush_deadline().is_some_and(|due| due <= now)
        };
        self.batches.values_mut().filter(due).map(BatchProgress::take_results)
    }

    /// Records that `results` is written. Returns whether that ended a suspect's lease.
    pub(super) fn record_written(&mut self, results: &LeaseResults) -> bool {
        if results.running == 0 {
            return self.batches.remove(&results.lease_id).is_some_and(|batch| batch.is_suspect());
        }
        self.batches.entry(results.lease_id).and_modify(|progress| progress.is_sending = false);
        false
    }

    pub(super) fn get_next_deadline(&self) -> Option<Instant> {
        let flush_deadlines = self.batches.values().filter_map(BatchProgress::get_flush_deadline);
        flush_deadlines.chain(self.get_prefetch_deadline()).min()
    }

    fn get_prefetch_deadline(&self) -> Option<Instant> {
        Some(self.batches[self.pending_leases.front()?].claimed_at + PREFETCH_TIMEOUT)
    }
}

impl BatchProgress {
    fn len(&self) -> usize {
        self.lease.batch.tasks.len()
    }

    fn is_suspect(&self) -> bool {
        self.lease.batch.last.lane == SUSPECT_LANE
    }

    fn get_flush_deadline(&self) -> Option<Instant> {
        let first = self.first_unsent_at.filter(|_| !self.is_sending)?;
        Some(match self.all_started_at {
            _ if self.finished_count == self.len() => first,
            Some(all_started) => first.max(all_started) + LINGER_STARTED,
            None => first + LINGER,
        })
    }

    fn take_results(&mut self) -> (LeaseResults, usize) {
        let running = self.len() - self.finished_count;
        let done = std::mem::take(&mut self.done);
        let mut outcomes = std::mem::take(&mut self.other_outcomes);
        let finished_count = done.len() + outcomes.len();
        if running > 0 {
            outcomes.extend(done.into_iter().map(Outcome::done));
        }
        let has_extra = self.lease.batch.has_extra || self.was_sent || self.lease.has_completions();
        (self.first_unsent_at, self.was_sent, self.is_sending) = (None, true, true);
        let (lease_id, holder) = (self.lease.id(), self.lease.holder);
        (LeaseResults { lease_id, holder, running, outcomes, has_extra }, finished_count)
    }
}
