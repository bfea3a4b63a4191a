//! The idle connections, and the server's state as observed by recent logins.

use std::time::{Duration, Instant};

use super::budget::{Counts, Purpose};
use super::policy::{Eviction, Profile, Snapshot};
use crate::Error;
use crate::db::postgres::Connection;
use crate::runtime::backoff::Backoff;

/// The delay before the next login, after one was refused or reached the reserve.
pub(super) const LOGIN_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// How long a shortage of connections still counts as recent.
const SHORTAGE_WINDOW: Duration = Duration::from_secs(10);

/// How long a measurement of the server's headroom, or of contention, stays valid.
const MEASUREMENT_WINDOW: Duration = Duration::from_secs(1);

/// The number of blocked statements in one window at which another connection is opened.
const CONTENTION_THRESHOLD: u32 = 16;

const MAX_CONCURRENT_LOGINS: i64 = 8;

/// A login that takes longer may hang, and no longer delays the next.
const SLOW_LOGIN_THRESHOLD: Duration = Duration::from_millis(250);

struct IdleConnection {
    connection: Connection,
    profile: Profile,
    expires_at: Instant,
}

/// The backoff state after consecutive failures.
#[derive(Default)]
pub(super) struct Cooldown {
    failure_count: u32,
    ends_at: Option<Instant>,
}

impl Cooldown {
    pub(super) fn record_failure(&mut self) {
        self.failure_count =
            if self.is_recent() { self.failure_count.saturating_add(1) } else { 1 };
        self.ends_at = Some(Instant::now() + LOGIN_BACKOFF.delay(self.failure_count));
    }

    pub(super) fn is_active(&self) -> bool {
        self.ends_at.is_some_and(|end| Instant::now() < end)
    }

    pub(super) fn is_recent(&self) -> bool {
        is_within(self.ends_at, SHORTAGE_WINDOW)
    }
}

#[derive(Default)]
pub(super) struct State {
    /// A stack (LIFO), so that surplus connections expire.
    idle: Vec<IdleConnection>,
    pub(super) max_connections: Option<usize>,
    pub(super) is_long_lived: bool,
    /// Idle connections do not expire before this time, as jobs are almost due.
    pub(super) prefetched_until: Option<Instant>,
    pub(super) refusals: Cooldown,
    pub(super) refusal_message: String,
    /// Whether the limits have not been read since the last refusal.
    pub(super) is_refusal_unchecked: bool,
    pub(super) reserve_hits: Cooldown,
    pub(super) work_blocked_at: Option<Instant>,
    login_count: i64,
    pending_bookkeeping_count: usize,
    login_started_at: Option<Instant>,
    headroom: i64,
    headroom_measured_at: Option<Instant>,
    contention_count: u32,
    contention_counted_since: Option<Instant>,
}

impl State {
    pub(super) fn take_snapshot(&self, counts: Counts, profile: Profile) -> Snapshot {
        let idle_standard_count = self.count_idle(Profile::Standard);
        let login_limit = (self.get_headroom() / 4).clamp(1, MAX_CONCURRENT_LOGINS);
        Snapshot {
            counts,
            pending_bookkeeping_count: self.pending_bookkeeping_count,
            max_connections: self.max_connections,
            idle_standard_count,
            idle_work_count: self.idle.len() - idle_standard_count,
            has_idle_match: self.count_idle(profile) > 0,
            is_long_lived: self.is_long_lived,
            is_server_full: self.refusals.is_active(),
            is_reserve_reached: self.reserve_hits.is_active(),
            is_login_throttled: self.login_count >= login_limit
                && is_within(self.login_started_at, SLOW_LOGIN_THRESHOLD),
            is_bookkeeping_contended: self.contention_count >= CONTENTION_THRESHOLD
                && is_within(self.contention_counted_since, MEASUREMENT_WINDOW),
            is_work_blocked: is_within(self.work_blocked_at, MEASUREMENT_WINDOW),
            wait_time: Duration::ZERO,
        }
    }

    pub(super) fn count_idle(&self, profile: Profile) -> usize {
        self.idle.iter().filter(|idle| idle.profile == profile).count()
    }

    pub(super) fn add_idle(&mut self, connection: Connection, profile: Profile, timeout: Duration) {
        let is_standard = profile == Profile::Standard;
        connection.set_purpose(if is_standard { Purpose::Bookkeeping } else { Purpose::Work });
        let expires_at = Instant::now() + timeout;
        self.idle.push(IdleConnection { connection, profile, expires_at });
    }

    pub(super) fn take_idle(&mut self, profile: Profile) -> Option<Connection> {
        let index = self.idle.iter().rposition(|idle| idle.profile == profile)?;
        Some(self.idle.remove(index).connection)
    }

    pub(super) fn take_all_idle(&mut self) -> Vec<Connection> {
        self.idle.drain(..).map(|idle| idle.connection).collect()
    }

    pub(super) fn evict_idle(&mut self, eviction: Eviction) {
        let is_selected = |idle: &IdleConnection| {
            (idle.profile == Profile::Standard) == (eviction == Eviction::Standard)
        };
        if let Some(index) = self.idle.iter().position(is_selected) {
            self.idle.remove(index);
        }
    }

    pub(super) fn remove_unusable(&mut self) {
        self.idle.retain(|idle| idle.connection.is_usable());
    }

    /// Closes the connections whose idle timeout has passed, except the last for bookkeeping.
    pub(super) fn remove_expired(&mut self, counts: Counts) {
        let mut bookkeeping_count =
            counts.bookkeeping.saturating_sub(self.pending_bookkeeping_count);
        let now = Instant::now();
        if self.prefetched_until.is_some_and(|end| now < end) {
            return;
        }
        self.idle.retain(|idle| {
            let is_standard = idle.profile == Profile::Standard;
            let is_kept = now < idle.expires_at || (is_standard && bookkeeping_count <= 1);
            bookkeeping_count -= usize::from(is_standard && !is_kept);
            is_kept
        });
    }

    /// Closes every connection if none is in use, so that a process which waits for its second
    /// connection does not keep another process from getting its own second.
    pub(super) fn close_if_unused(&mut self, counts: Counts) {
        if !self.is_long_lived && counts.get_total() <= self.idle.len() {
            self.idle.clear();
        }
    }

    /// How many connections fit outside the reserve; 0 unless that was just measured.
    pub(super) fn get_headroom(&self) -> i64 {
        if is_within(self.headroom_measured_at, MEASUREMENT_WINDOW) { self.headroom } else { 0 }
    }

    pub(super) fn record_headroom(&mut self, headroom: i64) {
        (self.headroom, self.headroom_measured_at) = (headroom, Some(Instant::now()));
    }

    pub(super) fn record_login_start(&mut self, purpose: Purpose) {
        self.login_count += 1;
        self.pending_bookkeeping_count += usize::from(purpose == Purpose::Bookkeeping);
        self.login_started_at = Some(Instant::now());
    }

    pub(super) fn record_login_end(&mut self, purpose: Purpose) {
        self.login_count -= 1;
        self.pending_bookkeeping_count -= usize::from(purpose == Purpose::Bookkeeping);
    }

    pub(super) fn record_refusal(&mut self, error: &Error) {
        self.refusals.record_failure();
        (self.refusal_message, self.is_refusal_unchecked) = (error.to_string(), true);
    }

    pub(super) fn record_contention(&mut self) {
        if !is_within(self.contention_counted_since, MEASUREMENT_WINDOW) {
            (self.contention_count, self.contention_counted_since) = (0, Some(Instant::now()));
        }
        self.contention_count += 1;
    }
}

pub(super) fn is_within(start: Option<Instant>, window: Duration) -> bool {
    start.is_some_and(|start| start.elapsed() < window)
}
