//! Drain workers: fetching keys from the dispatcher, and reconnecting after a connection loss.

mod closure;
mod startup;
mod statement;

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::backend::{ClaimedRow, Session, Table};
use super::dispatcher::KeyDispatcher;
use super::row::Work;
use crate::db::error_code::READ_ONLY_TRANSACTION;
use crate::internal::api_name::ON_FAIL;
use crate::retry::{Attempts, Backoff, Retry};
use crate::runtime::shutdown::Shutdown;
use crate::{Error, ErrorKind, Result};

/// How long a drain without `follow` retries an unreachable store.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) const RECONNECT_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// How long interrupted workers get, beyond the closures' grace, to mark what they finished.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

const MAX_EXTRA_KEYS: usize = 2000;

pub(super) async fn run_until_shutdown<T: Table>(
    dispatcher: &KeyDispatcher<'_, T>,
    stop: &Shutdown,
    work: Option<&impl Work>,
) -> Result<()> {
    let drain = dispatcher.drain;
    let count = if work.is_some() { drain.workers } else { drain.workers.min(T::MAX_WRITERS) };
    let workers_future = startup::run_workers(dispatcher, stop, work, count);
    let shutdown_timeout = async {
        stop.finish.run_until_cancelled(drain.finish.cancelled()).await;
        stop.finish.cancel();
        stop.interrupt.cancelled().await;
        tokio::time::sleep(drain.grace.saturating_add(SHUTDOWN_TIMEOUT)).await;
        Error::new(ErrorKind::Unreachable, "workers did not stop within the shutdown timeout")
    };
    tokio::select! {
        biased;
        error = shutdown_timeout => Err(error),
        outcome = workers_future => outcome,
    }
}

struct Worker<'a, T: Table> {
    dispatcher: &'a KeyDispatcher<'a, T>,
    stop: &'a Shutdown,
    session: T::Session,
    /// Keys requested beyond the batch size, for a row loop or to skip other drains' rows.
    extra_key_count: usize,
    /// Until this time the batch size is 1, which is faster than batches that deadlock.
    single_row_until: Instant,
    outage: Option<Attempts>,
}

impl<'a, T: Table> Worker<'a, T> {
    fn new(dispatcher: &'a KeyDispatcher<'a, T>, stop: &'a Shutdown, session: T::Session) -> Self {
        let single_row_until = Instant::now();
        Self { dispatcher, stop, session, extra_key_count: 0, single_row_until, outage: None }
    }

    /// Runs until the dispatcher has no more keys. An error stops the other workers too.
    async fn run(mut self, work: Option<&impl Work>) -> Result<()> {
        while !self.stop.finish.is_cancelled() {
            match self.process_batch(work).await {
                Ok(true) => self.outage = None,
                Ok(false) => break,
                Err(error) => {
                    let Shutdown { finish, interrupt } = self.stop;
                    if interrupt.is_cancelled() && error.kind() != ErrorKind::OutcomeUnknown {
                        break;
                    }
                    self.reconnect(error, finish).await.inspect_err(|_| finish.cancel())?;
                }
            }
        }
        Ok(())
    }

    /// Processes one batch of keys. Returns false if there was none.
    async fn process_batch(&mut self, work: Option<&impl Work>) -> Result<bool> {
        let limit =
            if Instant::now() < self.single_row_until { 1 } else { self.dispatcher.drain.batch };
        // After an error among several keys, the statement runs again to find the row that failed.
        let key_count = if self.session.is_repeatable() { limit + self.extra_key_count } else { 1 };
        let next =
            self.stop.finish.run_until_cancelled(self.dispatcher.next_batch(key_count)).await;
        let Some(mut key_batch) = next.transpose()?.flatten() else { return Ok(false) };
        let unused = match work {
            Some(work) => self.run_closure_batch(&key_batch.keys, limit, work).await,
            None => self.run_sql(&key_batch.keys, limit).await,
        };
        key_batch.unused = unused.inspect_err(|_| {
            self.dispatcher.record_discarded_keys();
            self.dispatcher.request_rescan();
        })?;
        Ok(true)
    }

    fn record_done(&mut self, keys: &[T::Key], done_indexes: &[usize]) {
        let removed_keys = self.dispatcher.record_key_changes(self.session.take_key_changes());
        let done: Vec<_> = done_indexes.iter().map(|&index| &keys[index]).collect();
        self.dispatcher.record_done(&done, &removed_keys);
    }

    /// Counts the rows that a claim skipped, and returns the keys that it did not visit.
    fn record_claim<'k>(
        &mut self,
        keys: &'k [T::Key],
        limit: usize,
        claimed: &[usize],
    ) -> &'k [T::Key] {
        let visited_count = claimed.get(limit - 1).map_or(keys.len(), |last| last + 1);
        let missed_count = visited_count - claimed.len();
        self.dispatcher.record_missed(missed_count);
        self.extra_key_count = (2 * missed_count).max(self.extra_key_count / 2).min(MAX_EXTRA_KEYS);
        &keys[visited_count..]
    }

    async fn claim(&mut self, keys: &[T::Key], limit: usize) -> Result<Vec<ClaimedRow>> {
        let mut attempts = self.dispatcher.drain.spec.retry.attempts();
        loop {
            match self.session.claim(keys, limit).await {
                Ok(rows) => return Ok(rows),
                Err(error) => attempts.pause(error).await?,
            }
        }
    }

    /// Applies `on_fail` to a claimed row, and appends any error from that to `reason`. Returns the
    /// row's key if it still matches.
    async fn mark_failed(&mut self, key: &T::Key, reason: &mut String) -> Result<Option<T::Key>> {
        *reason = crate::secrets::mask(reason).into_owned();
        let mut attempts = self.dispatcher.drain.spec.retry.attempts();
        while self.dispatcher.drain.spec.on_fail.is_some() {
            match self.session.mark_failed(key, &reason.replace('\0', "\u{fffd}")).await {
                Ok(still_matching) => return Ok(still_matching),
                Err(error) => {
                    if let Err(error) = attempts.pause(error).await {
                        let error = classify_row_error(error)?.to_string();
                        if !reason.ends_with(&error) {
                            *reason = format!("{reason}; {ON_FAIL} failed too: {error}");
                        }
                        break;
                    }
                }
            }
        }
        Ok(Some(key.clone()))
    }

    /// Reconnects after a transient `error`, unless `token` is cancelled. Returns any other error.
    ///
    /// A follower continues even after a commit with an unknown outcome. That is safe: the work and
    /// the mark commit together, so the row matches again only if neither did.
    async fn reconnect(&mut self, mut error: Error, token: &CancellationToken) -> Result<()> {
        let drain = self.dispatcher.drain;
        loop {
            let is_transient = match error.kind() {
                ErrorKind::Unreachable => true,
                ErrorKind::OutcomeUnknown | ErrorKind::Contention => drain.follow,
                _ => drain.follow && error.code() == Some(READ_ONLY_TRANSACTION),
            };
            if !is_transient {
                return Err(error);
            }
            let attempts = self.outage.get_or_insert_with(|| {
                self.dispatcher.report_outage(&error);
                let limit = if drain.follow { Duration::MAX } else { OUTAGE_TIMEOUT };
                Retry::default().backoff(RECONNECT_BACKOFF).within(limit).when(|_| true).attempts()
            });
            let pause = attempts.pause(error.with_kind(ErrorKind::Unreachable));
            if token.run_until_cancelled(pause).await.transpose()?.is_none() {
                return Ok(());
            }
            self.session.disconnect();
            let open_session = self.dispatcher.table.session(self.stop.interrupt.clone());
            match token.run_until_cancelled(open_session).await {
                Some(Ok(session)) => {
                    self.session = session;
                    return Ok(());
                }
                Some(Err(next)) => error = next,
                None => return Ok(()),
            }
        }
    }
}

/// Returns `Ok(error)` if a row may have caused it, and `Err(error)` for a store failure.
fn classify_row_error(error: Error) -> Result<Error> {
    if error.is_store_failure() { Err(error) } else { Ok(error) }
}
