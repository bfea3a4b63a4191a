//! Compares the open alerts with the last notifications sent to a receiver.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Alert, Event, Route, evaluator::Evaluation};
use crate::run::Level;

/// The maximum age of a cleared failure that is still reported.
pub(crate) const MAX_CLEARED_ALERT_AGE: Duration = Duration::from_hours(2 * 24);

/// The last notification sent to a receiver under one key.
#[derive(Clone, Debug)]
pub(crate) struct SentNotification {
    pub(crate) mark: i64,
    pub(crate) at: Timestamp,
    pub(crate) event: Event,
}

/// A receiver's sent notifications and pending events.
#[derive(Debug)]
pub(crate) struct NotificationState {
    /// Changes with every write, so that only one of several concurrent monitors notifies.
    pub(crate) version: i64,
    /// When the receiver was first registered.
    pub(crate) since: Timestamp,
    pub(crate) sent: BTreeMap<String, SentNotification>,
    pub(crate) pending_events: Vec<(String, SentNotification)>,
}

impl SentNotification {
    pub(crate) fn open(&self) -> Option<&Alert> {
        self.event.alert().filter(|_| !matches!(self.event, Event::Cleared(_)))
    }
}

impl NotificationState {
    pub(super) fn enqueue_alert_events(
        &mut self,
        name: &str,
        route: &Route,
        evaluation: &Evaluation,
    ) {
        let now = evaluation.now;
        // A route mismatch never clears an alert, or hosts with different routes would make it flap.
        let ongoing_alerts = evaluation.open.iter().filter(|alert| self.was_sent(alert));
        let ongoing_keys: HashSet<String> = ongoing_alerts.map(Alert::key).collect();
        let ended_entries = self.sent.iter().filter(|(key, _)| !ongoing_keys.contains(*key));
        for alert in ended_entries.filter_map(|(_, sent)| sent.open().cloned()).collect::<Vec<_>>()
        {
            self.push_event(Event::Cleared, &alert, now);
        }

        for (alert, at) in &evaluation.cleared_alerts {
            let is_reportable = *at > self.since
                && *at + MAX_CLEARED_ALERT_AGE > now
                && Some(*at) > alert.unmuted_at;
            if is_reportable && !self.was_sent(alert) && route.matches_alert(name, alert) {
                self.push_event(Event::Opened, alert, now);
                self.push_event(Event::Cleared, alert, now);
            }
        }

        for alert in evaluation.open.iter().filter(|alert| route.matches_alert(name, alert)) {
            let Some(sent) = self.sent.get(&alert.key()).filter(|sent| sent.open().is_some())
            else {
                self.push_event(Event::Opened, alert, now);
                continue;
            };
            let remind = route.remind.filter(|_| alert.level > Level::Info);
            if remind.is_some_and(|interval| sent.at + interval <= now)
                || Some(sent.at) < alert.unmuted_at
                || alert.has_new_date(sent.mark)
                || sent.open().is_some_and(|previous| alert.level > previous.level)
            {
                self.push_event(Event::Reminder, alert, now);
            }
        }
    }

    fn was_sent(&self, alert: &Alert) -> bool {
        self.sent.get(&alert.key()).is_some_and(|sent| alert.is_same_incident(sent.mark))
    }

    fn push_event(&mut self, event: fn(Alert) -> Event, alert: &Alert, now: Timestamp) {
        let sent = SentNotification { mark: alert.mark(), at: now, event: event(alert.clone()) };
        self.sent.insert(alert.key(), sent.clone());
        self.pending_events.push((alert.key(), sent));
    }
}
