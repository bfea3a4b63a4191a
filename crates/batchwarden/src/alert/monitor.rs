//! Evaluates alerts and writes new events to the outbox.

use std::time::{Duration, Instant};

use super::{Alert, Interest, Receiver, evaluator::Evaluator, run_events::add_run_events};
use crate::{Result, Warden};

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);

/// Polls a store. Each receiver is notified once per alert change, with any number of monitors.
pub struct Monitor {
    warden: Warden,
    receivers: Vec<Receiver>,
    evaluator: Evaluator,
    last_pruned_at: Option<Instant>,
}

/// The result of one evaluation by a [`Monitor`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Look {
    /// The open alerts, as [`Warden::check`] returns them.
    pub alerts: Vec<Alert>,
    /// The number of messages written to the outbox.
    pub messages: usize,
    /// The suggested delay before the next evaluation, to limit load: from 1s to 1m.
    pub pause: Duration,
}

impl Warden {
    /// Creates a monitor for `receivers`.
    pub fn monitor(&self, receivers: Vec<Receiver>) -> Monitor {
        let (warden, evaluator) = (self.clone(), Evaluator::default());
        Monitor { warden, receivers, evaluator, last_pruned_at: None }
    }
}

impl Monitor {
    /// Evaluates the alerts once, and writes new events to the outbox.
    pub async fn look(&mut self) -> Result<Look> {
        let (warden, store) = (&self.warden, &self.warden.store);
        if self.last_pruned_at.is_none_or(|at| at.elapsed() > PRUNE_INTERVAL) {
            store.prune_outbox(&self.receivers).await?;
            self.last_pruned_at = Some(Instant::now());
        }
        // Read before evaluating, so that the version check detects a concurrent monitor's write.
        let mut states = Vec::new();
        for receiver in &self.receivers {
            states.push(store.read_notification_state(&receiver.name).await?);
        }
        let started_at = Instant::now();
        let evaluation = self.evaluator.evaluate(warden).await?;
        let pause = (Duration::from_millis(5) * evaluation.jobs.len() as u32)
            .max(started_at.elapsed() * 20);

        let mut messages = 0;
        for (Receiver { name, interest }, mut state) in self.receivers.iter().zip(states) {
            match interest {
                Interest::Alerts(route) => state.enqueue_alert_events(name, route, &evaluation),
                Interest::Runs(job) => {
                    add_run_events(store, name, job, &mut state, evaluation.now).await?;
                }
            }
            if !state.pending_events.is_empty() && store.write_pending_events(name, &state).await? {
                messages += state.pending_events.len();
            }
        }
        let pause = pause.clamp(Duration::from_secs(1), Duration::from_secs(60));
        Ok(Look { alerts: evaluation.open, messages, pause })
    }
}
