//! Deciding which failures of an outage are logged.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::sync::lock_mutex;

/// Selects an outage's first failure, periodic reminders (by default every 10 min), and its end.
pub struct OutageLog {
    reminder_interval: Duration,
    /// When the current outage began, and when it was last logged.
    outage: Mutex<Option<(Instant, Instant)>>,
}

impl Default for OutageLog {
    fn default() -> Self {
        Self::new(Duration::from_mins(10))
    }
}

impl OutageLog {
    /// With a `reminder_interval` of [`Duration::MAX`], there are no reminders.
    pub const fn new(reminder_interval: Duration) -> Self {
        Self { reminder_interval, outage: Mutex::new(None) }
    }

    /// Begins or continues an outage. Returns whether the caller should log this failure.
    pub fn record_failure(&self) -> bool {
        let (mut outage, now) = (lock_mutex(&self.outage), Instant::now());
        let is_due = outage.is_none_or(|(_, logged_at)| now - logged_at >= self.reminder_interval);
        if is_due {
            outage.get_or_insert((now, now)).1 = now;
        }
        is_due
    }

    /// Ends the current outage, if there is one, and returns its duration.
    pub fn record_success(&self) -> Option<Duration> {
        lock_mutex(&self.outage).take().map(|(started_at, _)| started_at.elapsed())
    }
}
