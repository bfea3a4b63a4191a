//! Poll scheduling and the claim cursor.

use std::time::{Duration, Instant};

use crate::queue::queries::{Claim, Position};
use crate::retry::Backoff;

/// The delay between rewinds, as a multiple of the last rewind's duration.
const REWIND_DELAY_FACTOR: u32 = 16;

/// The initial delay after an empty poll. It is short because not every producer notifies.
const MIN_POLL_DELAY: Duration = Duration::from_millis(20);

/// Claimed rows stay in PostgreSQL's index until they are vacuumed, which an old snapshot delays.
/// So a claim resumes where the last one ended. Tasks that appear before the cursor (a higher
/// priority, a late commit, a released task) are found by a rewind: a claim from the start, which
/// is limited to a fixed fraction of the time regardless of its cost.
pub(super) struct Search {
    cursor: Position,
    /// How many rewinds have moved the cursor. A claim that began before one must not undo it.
    rewind_count: u64,
    /// `None` while a rewind is in progress.
    rewind_at: Option<Instant>,
    pub(super) next_poll_at: Option<Instant>,
    idle_backoff: Backoff,
    empty_poll_count: u32,
}

/// The search state at the start of one claim.
#[derive(Clone, Copy)]
pub(super) struct PollAttempt {
    pub(super) from: Position,
    pub(super) started_at: Instant,
    pub(super) is_rewind: bool,
    rewind_count: u64,
}

impl Search {
    pub(super) fn new(now: Instant, max_poll_delay: Duration) -> Self {
        Self {
            cursor: Position::START,
            rewind_count: 0,
            rewind_at: Some(now),
            next_poll_at: Some(now),
            idle_backoff: Backoff::new(MIN_POLL_DELAY, max_poll_delay),
            empty_poll_count: 0,
        }
    }

    pub(super) fn set_poll_interval(&mut self, poll_interval: Duration) {
        self.idle_backoff = Backoff::new(MIN_POLL_DELAY, poll_interval);
    }

    pub(super) fn schedule_poll(&mut self, instant: Instant) {
        self.next_poll_at = Some(self.next_poll_at.map_or(instant, |current| current.min(instant)));
    }

    pub(super) fn reset_backoff(&mut self, now: Instant) {
        self.empty_poll_count = 0;
        self.schedule_poll(now);
    }

    pub(super) fn rewind_next(&mut self, now: Instant) {
        self.rewind_at = self.rewind_at.and(Some(now));
    }

    pub(super) fn begin_poll(&mut self, now: Instant) -> PollAttempt {
        self.next_poll_at = None;
        let is_rewind = self.rewind_at.take_if(|due| *due <= now).is_some();
        let from = if is_rewind { Position::START } else { self.cursor };
        PollAttempt { from, started_at: now, is_rewind, rewind_count: self.rewind_count }
    }

    /// Updates the cursor and schedules the next poll. `claim` is `None` after an error.
    pub(super) fn end_poll(&mut self, attempt: PollAttempt, claim: Option<&Claim>, now: Instant) {
        if attempt.is_rewind {
            let delay = claim.map(|_| (now - attempt.started_at) * REWIND_DELAY_FACTOR);
            self.rewind_at = Some(now + delay.unwrap_or_default());
        }
        if let Some(batch) = claim.and_then(|claim| claim.batch.as_ref()) {
            if attempt.is_rewind {
                self.rewind_count += 1;
                self.cursor = batch.last;
            } else if attempt.rewind_count == self.rewind_count {
                self.cursor = self.cursor.max(batch.last);
            }
            return self.reset_backoff(now);
        }
        self.empty_poll_count = self.empty_poll_count.saturating_add(1);
        self.schedule_poll(now + self.idle_backoff.delay(self.empty_poll_count));
        if let Some(due_in) = claim.and_then(|claim| claim.due_in).filter(|due_in| *due_in > 0.0) {
            self.schedule_poll(now + Duration::from_secs_f64(due_in));
        }
        let needs_rewind = !attempt.is_rewind && claim.is_some();
        if let Some(rewind_at) = self.rewind_at.filter(|_| needs_rewind) {
            self.schedule_poll(rewind_at);
        }
    }
}
