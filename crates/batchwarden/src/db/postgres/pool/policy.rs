//! The rules that decide whether a request gets a connection.
//!
//! A connection is essential if the process cannot progress without it: the first for bookkeeping,
//! and the first for work. Only an essential one may use the reserve for other clients.

use std::time::Duration;

use super::budget::{Counts, Purpose};

pub(crate) const MAX_BOOKKEEPING_CONNECTIONS: usize = 8;

/// A statement that has waited this long for a busy connection may open another.
const GROWTH_DELAY: Duration = Duration::from_millis(100);

/// After this long, the one bookkeeping connection counts as blocked, and a second is essential.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// A session's configuration. An idle session is reused only for the same profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Profile {
    /// The internal settings.
    Standard,
    /// The role's settings, for a job's SQL.
    Job,
    /// The prepared statements of the queue handler with this id.
    Handler(u64),
    /// The internal settings, reserved for a drain's scan or worker.
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Always essential.
    Required,
    /// Essential if it is the first for its purpose. Served in order of arrival.
    Normal,
    /// Never essential, and never replaces an idle connection.
    Optional,
    /// Like `Optional`, but always a new connection.
    Prefetch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) purpose: Purpose,
    pub(crate) profile: Profile,
    pub(crate) priority: Priority,
}

impl Request {
    pub(crate) const BOOKKEEPING: Self = Self::new(Purpose::Bookkeeping, Priority::Normal);

    pub(crate) const fn new(purpose: Purpose, priority: Priority) -> Self {
        Self { purpose, profile: Profile::Standard, priority }
    }

    pub(crate) const fn for_work(profile: Profile, priority: Priority) -> Self {
        Self { purpose: Purpose::Work, profile, priority }
    }

    pub(super) fn is_optional(&self) -> bool {
        matches!(self.priority, Priority::Optional | Priority::Prefetch)
    }
}

/// The pool's state, as input to the decision on one request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Snapshot {
    pub(super) counts: Counts,
    /// How many of `counts.bookkeeping` are logins in progress, which may yet fail.
    pub(super) pending_bookkeeping_count: usize,
    pub(super) max_connections: Option<usize>,
    pub(super) idle_standard_count: usize,
    pub(super) idle_work_count: usize,
    /// Whether an idle connection has the request's profile.
    pub(super) has_idle_match: bool,
    /// Whether the process has periodic bookkeeping, and so never closes its last connection.
    pub(super) is_long_lived: bool,
    /// Whether the server has just rejected a login.
    pub(super) is_server_full: bool,
    pub(super) is_reserve_reached: bool,
    /// Whether as many logins are in progress as the server's headroom allows.
    pub(super) is_login_throttled: bool,
    /// Whether statements often have to wait for a connection.
    pub(super) is_bookkeeping_contended: bool,
    /// Whether work has recently found no connection.
    pub(super) is_work_blocked: bool,
    /// How long the request has been first in its queue.
    pub(super) wait_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Take an idle connection.
    Reuse,
    /// Open a connection, after closing the idle one that `eviction` names.
    Open { purpose: Purpose, is_essential: bool, eviction: Option<Eviction> },
    /// Wait for a statement or a login to end.
    Wait,
    /// No connection is available within the limits.
    Exhausted { is_essential: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Eviction {
    Work,
    Standard,
}

impl Snapshot {
    pub(super) fn choose_step(&self, request: &Request) -> Step {
        match request.purpose {
            Purpose::Bookkeeping | Purpose::Lock => self.choose_bookkeeping_step(request),
            Purpose::Work | Purpose::Wait => self.choose_exclusive_step(request),
        }
    }

    fn choose_bookkeeping_step(&self, request: &Request) -> Step {
        let is_prefetch = request.priority == Priority::Prefetch;
        if self.has_idle_match && !is_prefetch {
            return Step::Reuse;
        } else if self.count_bookkeeping_capable() == 0 {
            return self.open_first_connection();
        }
        let open_count = self.counts.bookkeeping;
        let is_stalled = open_count == 1 && self.wait_time >= STALL_TIMEOUT;
        let step = self.decide_admission(Purpose::Bookkeeping, is_stalled, is_stalled);
        if open_count == 0 || is_prefetch {
            return step;
        }
        let is_needed = self.is_bookkeeping_contended || self.wait_time >= GROWTH_DELAY;
        let may_grow = is_stalled
            || (is_needed && !self.is_work_blocked && open_count < MAX_BOOKKEEPING_CONNECTIONS);
        if may_grow && matches!(step, Step::Open { .. }) { step } else { Step::Wait }
    }

    fn choose_exclusive_step(&self, request: &Request) -> Step {
        if self.count_bookkeeping_capable() == 0 {
            return self.open_first_connection();
        } else if self.count_established() == 0 {
            return Step::Wait;
        }
        let is_standard = request.profile == Profile::Standard;
        let is_match = self.has_idle_match && request.priority != Priority::Prefetch;
        // A process with no concurrent operations needs only one connection.
        let is_sequential = self.counts.get_total() == 1 && !self.is_long_lived;
        if is_match && (!is_standard || (is_sequential && !request.is_optional())) {
            return Step::Reuse;
        }
        // Waits must leave one connection for bookkeeping and one for work.
        let committed_count = self.counts.wait + self.counts.lock.max(1) + 1;
        if request.purpose == Purpose::Wait && self.is_at_maximum(committed_count) {
            return Step::Exhausted { is_essential: false };
        } else if is_match && self.count_established() > 1 {
            return Step::Reuse;
        }
        let is_essential = match (request.priority, request.purpose) {
            (Priority::Normal, Purpose::Wait) => self.counts.wait == 0,
            (Priority::Normal, _) => self.counts.work <= self.idle_work_count,
            (priority, _) => priority == Priority::Required,
        };
        self.decide_admission(request.purpose, is_essential, !request.is_optional())
    }

    /// Bookkeeping gets a connection even past `max_connections`, which can happen only while a
    /// lock's conversion blocks the session that it would otherwise share.
    fn open_first_connection(&self) -> Step {
        match self.decide_admission(Purpose::Bookkeeping, true, true) {
            Step::Exhausted { .. } if !self.is_server_full => {
                Step::Open { purpose: Purpose::Bookkeeping, is_essential: true, eviction: None }
            }
            step => step,
        }
    }

    fn decide_admission(&self, purpose: Purpose, is_essential: bool, may_evict: bool) -> Step {
        let is_at_limit = self.is_at_maximum(self.counts.get_total())
            || self.is_server_full
            || (self.is_reserve_reached && !is_essential);
        match self.choose_eviction().filter(|_| is_at_limit && may_evict) {
            None if is_at_limit => Step::Exhausted { is_essential },
            None if self.is_login_throttled && !is_essential => Step::Wait,
            eviction => Step::Open { purpose, is_essential, eviction },
        }
    }

    fn choose_eviction(&self) -> Option<Eviction> {
        let has_surplus = self.idle_standard_count > 0 && self.count_established() > 1;
        let work = (self.idle_work_count > 0).then_some(Eviction::Work);
        has_surplus.then_some(Eviction::Standard).or(work)
    }

    fn count_bookkeeping_capable(&self) -> usize {
        self.counts.bookkeeping + self.counts.lock
    }

    /// The connections on which bookkeeping can run now.
    fn count_established(&self) -> usize {
        self.count_bookkeeping_capable().saturating_sub(self.pending_bookkeeping_count)
    }

    fn is_at_maximum(&self, connection_count: usize) -> bool {
        self.max_connections.is_some_and(|maximum| connection_count >= maximum)
    }
}
