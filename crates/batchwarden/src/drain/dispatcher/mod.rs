//! Distributes the keys of matching rows to workers, and counts the results.
//!
//! A pass lists the matching rows once. Another follows if anything changed meanwhile, so the drain
//! ends only after a whole pass in which it could claim nothing, or when it suspects a cycle. Only
//! a follower processes a key twice.

mod verification;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::backend::{KeyChanges, Scan, Table};
use super::key_tracker::{KeyTracker, PassState};
use super::{Drain, Event, Failure, Totals};
use crate::internal::api_name::CONDITION;
use crate::runtime::{outage::OutageLog, sync::lock_mutex};
use crate::{Error, ErrorKind, Result, retry::Backoff, run::Run};

const PAGE_SIZE: usize = 2000;

const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(1));

/// The minimum interval between extra listings, as a multiple of the last listing's duration.
const LISTING_INTERVAL_FACTOR: u32 = 20;

const OUTAGE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// How often a follower checks why it cannot claim rows.
const FOLLOWER_CHECK_INTERVAL: Duration = Duration::from_secs(60);

const MAX_ROW_NOTICES: usize = 10;

pub(super) struct KeyDispatcher<'a, T: Table> {
    pub(super) drain: &'a Drain,
    pub(super) table: &'a T,
    /// Locked by the worker that is fetching keys.
    pass: tokio::sync::Mutex<Pass<T>>,
    tracker: Mutex<KeyTracker<T::Key>>,
    batch_returned: Notify,
    run: Mutex<Option<Run>>,
    outage_log: OutageLog,
    row_notice_count: AtomicUsize,
}

struct Pass<T: Table> {
    /// None after an error, until the next pass connects again.
    scan: Option<T::Scan>,
    unread_count: u64,
    listed_at: Instant,
    listing_duration: Duration,
    idle_pass_count: u32,
    /// The time of the last check of missed rows, and each row's consecutive checks while not held.
    checked_at: Option<Instant>,
    miss_counts: HashMap<T::Key, u32>,
    is_last: bool,
}

impl<'a, T: Table> KeyDispatcher<'a, T> {
    /// Lists the rows for the first pass.
    pub(super) async fn open(drain: &'a Drain, table: &'a T) -> Result<Self> {
        let pass = Pass {
            scan: None,
            unread_count: 0,
            listed_at: Instant::now(),
            listing_duration: Duration::ZERO,
            idle_pass_count: 0,
            checked_at: None,
            miss_counts: HashMap::new(),
            is_last: false,
        };
        let dispatcher = Self {
            drain,
            table,
            pass: pass.into(),
            tracker: Mutex::new(KeyTracker::new()),
            batch_returned: Notify::new(),
            run: Mutex::default(),
            outage_log: OutageLog::new(OUTAGE_REPORT_INTERVAL),
            row_notice_count: AtomicUsize::new(0),
        };
        dispatcher.list_rows(&mut *dispatcher.pass.lock().await).await?;
        Ok(dispatcher)
    }

    fn lock_tracker(&self) -> MutexGuard<'_, KeyTracker<T::Key>> {
        lock_mutex(&self.tracker)
    }

    pub(super) fn get_totals(&self) -> Totals {
        let mut totals = self.lock_tracker().totals.clone();
        totals.total = totals.total.max(totals.done + totals.failed);
        totals
    }

    /// Returns up to `limit` keys that no other local worker has, or `None` when the drain is over.
    pub(super) async fn next_batch(&self, limit: usize) -> Result<Option<KeyBatch<'_, T>>> {
        let pass = &mut *self.pass.lock().await;
        if pass.is_last {
            return Ok(None);
        }
        // A row inserted during a long pass may sort before the remaining rows.
        let is_stale = pass.listed_at.elapsed()
            > (pass.listing_duration * LISTING_INTERVAL_FACTOR).max(Duration::from_secs(1));
        let may_reorder = |state: &PassState<T::Key>| state.changed && !state.has_untracked_keys;
        if pass.scan.is_none()
            || (is_stale
                && self.drain.spec.order_by.is_some()
                && may_reorder(&self.lock_tracker().pass))
        {
            self.begin_pass(pass, |_, _| false).await?;
        }
        loop {
            while pass.unread_count > 0 && self.lock_tracker().waiting.len() < limit {
                self.read_page(pass).await?;
            }
            let batch_notification = self.batch_returned.notified();
            let (keys, changed, has_untracked_keys, is_idle) = {
                let mut tracker = self.lock_tracker();
                let (keys, state) = (tracker.take(limit)?, &tracker.pass);
                (keys, state.changed, state.has_untracked_keys, tracker.in_flight.is_empty())
            };
            let has_missed_rows = self.lock_tracker().pass.missed > 0;
            if !keys.is_empty() {
                return Ok(Some(KeyBatch { dispatcher: self, keys, unused: Vec::new() }));
            } else if pass.unread_count > 0 {
                continue;
            } else if self.drain.follow {
                pass.idle_pass_count =
                    if changed { 0 } else { pass.idle_pass_count.saturating_add(1) };
                let delay = POLL_BACKOFF
                    .delay(pass.idle_pass_count)
                    .max(pass.listing_duration * LISTING_INTERVAL_FACTOR);
                tokio::time::sleep_until((pass.listed_at + delay).into()).await;
                self.lock_tracker().prune_failed_keys();
                let is_check_due =
                    pass.checked_at.is_none_or(|at| at.elapsed() > FOLLOWER_CHECK_INTERVAL);
                if has_missed_rows && !changed && is_check_due {
                    self.check_missed_rows(pass).await?;
                }
                self.list_rows(pass).await?;
            } else if changed && (is_idle || !has_untracked_keys) {
                self.begin_pass(pass, PassState::is_cycle_suspected).await?;
            } else if is_idle {
                let held_count =
                    if has_missed_rows { self.check_missed_rows(pass).await? } else { 0 };
                if has_missed_rows && !pass.miss_counts.is_empty() {
                    self.begin_pass(pass, |_, _| false).await?;
                } else {
                    pass.is_last = true;
                    self.report_totals(held_count);
                    self.check_discarded_keys()?;
                    return Ok(None);
                }
            } else {
                batch_notification.await;
            }
        }
    }

    /// Begins a pass. It offers no row if its listing may hold finished rows that cannot be
    /// recognized: if `is_cycle` says so of the previous pass and the row count, or one has moved.
    async fn begin_pass(
        &self,
        pass: &mut Pass<T>,
        is_cycle: fn(&PassState<T::Key>, u64) -> bool,
    ) -> Result<()> {
        if pass.unread_count > 0 || !self.lock_tracker().waiting.is_empty() {
            self.record_discarded_keys();
        }
        let previous = self.list_rows(pass).await?;
        if is_cycle(&previous, pass.unread_count) || self.has_moved_rows(pass).await? {
            let tracker = &mut *self.lock_tracker();
            let row_count = std::mem::take(&mut pass.unread_count);
            tracker.pass.ambiguous_count =
                row_count.saturating_sub(tracker.failed_keys.len() as u64);
            tracker.pass.missed = previous.missed;
        } else {
            self.lock_tracker().has_discarded_keys = false;
        }
        Ok(())
    }

    pub(super) fn record_discarded_keys(&self) {
        self.lock_tracker().has_discarded_keys = true;
    }

    /// Fails if the rows that the last pass did not offer may include ones whose keys were discarded.
    fn check_discarded_keys(&self) -> Result<()> {
        let tracker = self.lock_tracker();
        let row_count = tracker.pass.ambiguous_count;
        if !tracker.has_discarded_keys || row_count == 0 {
            return Ok(());
        }
        let message = format!(
            "the pass was interrupted or its rows were moved, and the remaining rows cannot be \
             distinguished from finished ones; rows that still match {CONDITION}: {row_count}"
        );
        Err(Error::new(ErrorKind::Failed, message).with_hint("run the drain again"))
    }

    /// Lists the matching rows, and returns the state of the previous pass.
    async fn list_rows(&self, pass: &mut Pass<T>) -> Result<PassState<T::Key>> {
        let mut scan = match pass.scan.take() {
            Some(scan) => scan,
            None => self.table.scan().await?,
        };
        let (previous_pass, processed_count) = {
            let mut tracker = self.lock_tracker();
            (tracker.begin_pass(), tracker.get_processed_count())
        };
        let started_at = Instant::now();
        pass.unread_count = scan.restart().await?;
        (pass.scan, pass.listed_at, pass.listing_duration) =
            (Some(scan), Instant::now(), started_at.elapsed());
        let mut tracker = self.lock_tracker();
        tracker.totals.total =
            processed_count + pass.unread_count.saturating_sub(tracker.failed_keys.len() as u64);
        tracker.pass.listed = pass.unread_count;
        Ok(previous_pass)
    }

    async fn read_page(&self, pass: &mut Pass<T>) -> Result<()> {
        let mut scan = pass.scan.take().expect("a pass with unread rows has a scan");
        let page = scan.fetch(PAGE_SIZE).await?;
        (pass.scan, pass.unread_count) =
            (Some(scan), pass.unread_count.saturating_sub(PAGE_SIZE as u64));
        let tracker = &mut *self.lock_tracker();
        tracker.waiting.extend(page);
        if let Err(error) = tracker.finished.spill_to_disk() {
            tracing::debug!(%error, "the keys of finished rows stay in memory");
        }
        Ok(())
    }

    /// Sets the final counts, and reports the matching rows that the last pass did not offer.
    fn report_totals(&self, held_count: u64) {
        let notice = {
            let tracker = &mut *self.lock_tracker();
            tracker.totals.held = held_count;
            tracker.totals.total = tracker.get_processed_count() + held_count;
            tracker.pass.format_remaining_rows(|key| self.table.format_key(key))
        };
        if let Some(notice) = notice {
            self.log(&notice);
            self.send_notice(&notice);
        }
    }

    pub(super) fn record_done(&self, keys: &[&T::Key], removed_keys: &HashSet<T::Key>) {
        let mut tracker = self.lock_tracker();
        tracker.totals.done += keys.len() as u64;
        tracker.pass.changed |= !keys.is_empty();
        keys.iter().for_each(|key| self.record_finished_row(&mut tracker, key, removed_keys));
    }

    /// A key in `removed_keys` is not recorded, as a new row may reuse it.
    fn record_finished_row(
        &self,
        tracker: &mut KeyTracker<T::Key>,
        key: &T::Key,
        removed_keys: &HashSet<T::Key>,
    ) {
        if !self.drain.follow {
            let is_stable = self.table.has_stable_keys() && !removed_keys.contains(key);
            tracker.record_finished_row(is_stable.then_some(key));
        }
    }

    /// Records the new keys of finished rows and reports deleted ones. Returns the removed keys.
    pub(super) fn record_key_changes(&self, changes: KeyChanges<T::Key>) -> HashSet<T::Key> {
        for key in &changes.deleted_by_others {
            self.report_row(key, "was deleted during its work");
        }
        if !self.drain.follow && !changes.added.is_empty() {
            let tracker = &mut *self.lock_tracker();
            for key in &changes.added {
                tracker.record_new_key(key);
                self.record_address(tracker, key);
            }
        }
        changes.removed
    }

    fn record_address(&self, tracker: &mut KeyTracker<T::Key>, key: &T::Key) {
        if !self.drain.follow && !self.table.has_stable_keys() {
            tracker.record_address(key.clone());
        }
    }

    /// Reports a row event other than a failure. The listener gets the first `MAX_ROW_NOTICES`.
    pub(super) fn report_row(&self, key: &T::Key, event: &str) {
        let notice = format!("row {} {event}", self.table.format_key(key));
        self.log(&notice);
        match self.row_notice_count.fetch_add(1, Ordering::Relaxed) {
            ..MAX_ROW_NOTICES => self.send_notice(&notice),
            MAX_ROW_NOTICES => self.send_notice(
                "further rows that changed during the drain are named only in the run's output",
            ),
            _ => {}
        }
    }

    /// Counts rows that were offered and could not be claimed.
    pub(super) fn record_missed(&self, rows: usize) {
        self.lock_tracker().pass.missed += rows as u64;
    }

    /// Counts a failed row. `still_matching` is its current key, or `None` if it no longer matches.
    pub(super) fn record_failure(
        &self,
        key: &T::Key,
        reason: String,
        still_matching: Option<T::Key>,
        removed_keys: &HashSet<T::Key>,
    ) {
        let failure = Failure { row: self.table.format_key(key), reason };
        (self.drain.on_event)(Event::Failed(&failure));
        self.log(&failure);
        let mut tracker = self.lock_tracker();
        match still_matching {
            Some(key) => {
                self.record_address(&mut tracker, &key);
                tracker.record_failed_key(key);
            }
            None => self.record_finished_row(&mut tracker, key, removed_keys),
        }
        tracker.totals.failed += 1;
        tracker.totals.first_failure.get_or_insert(failure);
        tracker.pass.changed = true;
    }

    /// Logs row failures and notices to the output of `run`.
    pub(super) fn log_to(&self, run: Run) {
        *lock_mutex(&self.run) = Some(run);
    }

    pub(super) fn send_notice(&self, notice: &str) {
        (self.drain.on_event)(Event::Notice(notice));
    }

    fn log(&self, line: &impl std::fmt::Display) {
        if let Some(run) = &*lock_mutex(&self.run) {
            run.log(format!("{line}\n"));
        }
    }

    /// Reports an outage once for all workers. A commit with an unknown outcome is always reported.
    pub(super) fn report_outage(&self, error: &Error) {
        if self.outage_log.record_failure() || error.kind() == ErrorKind::OutcomeUnknown {
            self.send_notice(&format!("{error}; connecting again"));
        }
    }

    /// Requests another pass, as the state of a worker's rows is unknown.
    pub(super) fn request_rescan(&self) {
        self.lock_tracker().pass.changed = true;
    }
}

/// The keys assigned to one worker. Dropping it lets a later pass offer them again.
pub(super) struct KeyBatch<'a, T: Table> {
    dispatcher: &'a KeyDispatcher<'a, T>,
    pub(super) keys: Vec<T::Key>,
    /// Untried keys, which return to the front of `waiting`.
    pub(super) unused: Vec<T::Key>,
}

impl<T: Table> Drop for KeyBatch<'_, T> {
    fn drop(&mut self) {
        let mut tracker = self.dispatcher.lock_tracker();
        for key in &self.keys {
            tracker.in_flight.remove(key);
        }
        for key in self.unused.drain(..).rev() {
            tracker.waiting.push_front(key);
        }
        self.dispatcher.batch_returned.notify_waiters();
    }
}
