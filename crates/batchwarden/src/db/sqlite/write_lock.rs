//! Acquiring SQLite's write lock, and the rule for yielding it.
//!
//! SQLite keeps no queue of writers. A blocked writer polls, by default every 100 ms, so it starves
//! behind a process that begins each transaction as soon as the last has committed. Bulk writers
//! that saturate the lock therefore leave it free for over 100 ms once in each period.
//!
//! Periods are aligned to the system clock, and a writer decides to yield after it has acquired the
//! lock. So the pauses of all processes overlap, and no bulk writer takes the gap that another left.

use std::sync::{Arc, Mutex, atomic::Ordering};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::BUSY_TIMEOUT;
use crate::db::error_code::SQLITE_INTERRUPT;
use crate::runtime::backoff::{Backoff, RetryTimer};
use crate::runtime::{shutdown::IS_SHUTTING_DOWN, sync::lock_mutex};
use crate::{Error, ErrorKind, Result};

pub(crate) const POLL_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(1), Duration::from_millis(20));

/// The lock timeout during shutdown. It exceeds `YIELD_PERIOD`.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

const YIELD_PERIOD: Duration = Duration::from_secs(2);

/// A writer that had to wait resumes first, so that competing bulk writers alternate.
const PAUSE_AFTER_WAITING: Duration = Duration::from_millis(105);
const PAUSE_DURATION: Duration = Duration::from_millis(125);

/// Idle time lowers the load by this factor, so the load grows above a utilization of 75%.
const IDLE_WEIGHT: u32 = 3;
const SATURATED_LOAD: Duration = Duration::from_millis(250);
const MAX_LOAD: Duration = Duration::from_secs(1);

/// Whether a write transaction yields to other writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteKind {
    /// A result, a renewal or another single write. It never yields.
    Interactive,
    /// One of a series of transactions of unbounded length.
    Bulk,
}

/// One handle's access to the write lock.
pub(crate) struct WriteLock {
    /// The handle's writers queue here in FIFO order, so that only one of them polls.
    queue: Arc<Semaphore>,
    load: Mutex<Load>,
    /// During shutdown, the first and the latest of a series of failed attempts. It is shared, so
    /// that queued writers do not each wait for the whole timeout.
    blocked_interval: Mutex<Option<(Instant, Instant)>>,
}

/// A permit for the handle's next write transaction.
pub(crate) struct WritePermit {
    write_lock: Arc<WriteLock>,
    permit: Option<OwnedSemaphorePermit>,
    kind: WriteKind,
    interrupt: CancellationToken,
}

impl WriteLock {
    pub(crate) fn new() -> Self {
        Self {
            queue: Arc::new(Semaphore::new(1)),
            load: Mutex::new(Load::new(Instant::now())),
            blocked_interval: Mutex::default(),
        }
    }

    /// Waits for this handle's earlier writers. Until the transaction has begun, it is abandoned if
    /// `interrupt` is canceled or the returned guard is dropped.
    pub(crate) async fn acquire_permit(
        self: &Arc<Self>,
        kind: WriteKind,
        interrupt: &CancellationToken,
    ) -> Result<(WritePermit, DropGuard)> {
        let interrupt = interrupt.child_token();
        let permit = Some(self.wait_in_queue(&interrupt).await?);
        let guard = interrupt.clone().drop_guard();
        Ok((WritePermit { write_lock: self.clone(), permit, kind, interrupt }, guard))
    }

    async fn wait_in_queue(&self, interrupt: &CancellationToken) -> Result<OwnedSemaphorePermit> {
        let permit = interrupt.run_until_cancelled(self.queue.clone().acquire_owned()).await;
        permit.and_then(Result::ok).ok_or_else(build_interrupt_error)
    }

    /// Records a failed attempt, and returns whether `SHUTDOWN_TIMEOUT` has elapsed.
    fn has_shutdown_timed_out(&self) -> bool {
        if !IS_SHUTTING_DOWN.load(Ordering::Relaxed) {
            return false;
        }
        let (mut interval, now) = (lock_mutex(&self.blocked_interval), Instant::now());
        let current = interval.filter(|(_, latest)| now - *latest < SHUTDOWN_TIMEOUT);
        let (first, _) = interval.insert((current.map_or(now, |(first, _)| first), now));
        now - *first >= SHUTDOWN_TIMEOUT
    }

    /// Records that the lock was held or awaited from `start` until now.
    pub(crate) fn record_use(&self, start: Instant) {
        lock_mutex(&self.load).add(start, Instant::now());
    }

    /// How long a bulk writer must leave the lock free before its next transaction.
    pub(crate) fn get_pause(&self, has_waited: bool) -> Option<Duration> {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let period = since_epoch.as_secs() / YIELD_PERIOD.as_secs();
        lock_mutex(&self.load).get_pause(Instant::now(), period, has_waited)
    }
}

impl WritePermit {
    /// Calls `write` in a write transaction, and commits if it succeeds. This blocks.
    pub(crate) fn run_transaction<T>(
        mut self,
        connection: &Connection,
        write: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let (mut transaction, has_waited) = self.begin_transaction(connection)?;
        if self.kind == WriteKind::Bulk
            && let Some(pause) = self.write_lock.get_pause(has_waited)
        {
            transaction.rollback()?;
            self.permit = None;
            std::thread::sleep(pause);
            let waiting = self.write_lock.wait_in_queue(&self.interrupt);
            self.permit = Some(Handle::current().block_on(waiting)?);
            (transaction, _) = self.begin_transaction(connection)?;
        }
        let start = Instant::now();
        let result = write(&transaction).and_then(|value| {
            transaction.commit().map_err(|error| Error::from(error).into_commit_error())?;
            Ok(value)
        });
        self.write_lock.record_use(start);
        result
    }

    /// Polls in place of SQLite's busy timeout, which cannot be interrupted. Also returns whether
    /// another connection held the lock.
    fn begin_transaction<'c>(&self, connection: &'c Connection) -> Result<(Transaction<'c>, bool)> {
        let mut timer = RetryTimer::start(POLL_BACKOFF);
        let start = timer.started_at;
        connection.busy_timeout(Duration::ZERO)?;
        let result = loop {
            if self.interrupt.is_cancelled() {
                break Err(build_interrupt_error());
            }
            let attempt = Transaction::new_unchecked(connection, TransactionBehavior::Immediate);
            match attempt.map_err(Error::from) {
                Err(error)
                    if error.kind() == ErrorKind::Contention && start.elapsed() < BUSY_TIMEOUT => {}
                result => break result,
            }
            if self.write_lock.has_shutdown_timed_out() {
                break Err(build_interrupt_error());
            }
            std::thread::sleep(timer.next_delay());
        };
        connection.busy_timeout(BUSY_TIMEOUT)?;
        self.write_lock.record_use(start);
        let transaction = result?;
        *lock_mutex(&self.write_lock.blocked_interval) = None;
        Ok((transaction, timer.failure_count > 0))
    }
}

fn build_interrupt_error() -> Error {
    Error::new(ErrorKind::Store, "interrupted while waiting for SQLite's write lock")
        .with_code(SQLITE_INTERRUPT)
}

/// A leaky bucket of the time for which a handle has held or awaited the lock.
struct Load {
    level: Duration,
    /// The end of the last use or, while the handle yields, of the pause.
    idle_since: Instant,
    paused_until: Instant,
    /// The last period in which the handle yielded or had no need to.
    checked_period: u64,
}

impl Load {
    fn new(now: Instant) -> Self {
        Self { level: Duration::ZERO, idle_since: now, paused_until: now, checked_period: 0 }
    }

    fn add(&mut self, start: Instant, end: Instant) {
        let drained = start.saturating_duration_since(self.idle_since) * IDLE_WEIGHT;
        self.level = (self.level.saturating_sub(drained) + (end - start)).min(MAX_LOAD);
        self.idle_since = self.idle_since.max(end);
    }

    fn get_pause(&mut self, now: Instant, period: u64, has_waited: bool) -> Option<Duration> {
        self.add(now, now);
        let is_new_period = std::mem::replace(&mut self.checked_period, period) != period;
        if is_new_period && self.level >= SATURATED_LOAD {
            self.paused_until = now + if has_waited { PAUSE_AFTER_WAITING } else { PAUSE_DURATION };
            self.idle_since = self.paused_until;
        }
        (self.paused_until > now).then(|| self.paused_until - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of pauses in ten periods of transactions and gaps of the given lengths.
    fn count_pauses(transaction_ms: u64, gap_ms: u64) -> usize {
        let start = Instant::now();
        let (mut load, mut now, mut pause_count) = (Load::new(start), start, 0);
        while now - start < YIELD_PERIOD * 10 {
            let period = (now - start).as_secs() / YIELD_PERIOD.as_secs();
            if let Some(pause) = load.get_pause(now, period, false) {
                now += pause;
                pause_count += 1;
            }
            let end = now + Duration::from_millis(transaction_ms);
            load.add(now, end);
            now = end + Duration::from_millis(gap_ms);
        }
        pause_count
    }

    #[test]
    fn only_a_writer_that_saturates_the_lock_yields_once_in_each_period() {
        assert_eq!(count_pauses(60, 1), 9);
        assert_eq!(count_pauses(1, 0), 9);
        assert_eq!(count_pauses(60, 60), 0);
    }

    #[test]
    fn a_writer_that_was_starved_yields_and_resumes_first() {
        let start = Instant::now();
        let mut load = Load::new(start);
        load.add(start, start + YIELD_PERIOD);
        assert_eq!(load.get_pause(start + YIELD_PERIOD, 1, true), Some(PAUSE_AFTER_WAITING));
    }
}
