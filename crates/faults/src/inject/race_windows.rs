//! Waits for the race windows in which a fault is most likely to expose a bug.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::Injector;
use crate::ledger::{self, Step};
use crate::roles::CONTENDED;
use crate::testbed::Waiter;

const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// Work that starts within this delay of the previous holder's end was waiting for the lock.
const MAX_HANDOFF_DELAY: Duration = Duration::from_millis(300);

impl Injector<'_> {
    /// Polls up to three times for a waiter that `choose` accepts.
    pub(super) fn find_waiter<T>(&mut self, choose: impl Fn(&Waiter) -> Option<T>) -> Option<T> {
        (0..3).find_map(|attempt| {
            sleep(self.testbed.lease / 8 * attempt);
            let mut waiters = self.testbed.list_waiters();
            self.rng.shuffle(&mut waiters);
            waiters.iter().find_map(&choose)
        })
    }

    /// Waits until a holder releases a contended lock or the next holder starts its work, and
    /// returns a label for that moment.
    pub(super) fn wait_for_handoff(&mut self) -> Option<&'static str> {
        let (testbed, is_after_handoff) = (self.testbed, self.rng.u32(..3) > 0);
        let mut cursor = testbed.ledger.read(<[_]>::len);
        let mut wait_for_step = |predicate: &dyn Fn(&Step) -> bool, timeout: Duration| {
            let started_at = Instant::now();
            while started_at.elapsed() < timeout {
                let matched = testbed.ledger.read(|lines| {
                    let matched =
                        ledger::iter_steps(&lines[cursor..]).find(|(_, step)| predicate(step));
                    cursor = matched.map_or(lines.len(), |(line_index, _)| cursor + line_index + 1);
                    matched.map(|(_, step)| step.clone())
                });
                if matched.is_some() {
                    return matched;
                }
                sleep(POLL_INTERVAL);
            }
            None
        };
        (0..10).find_map(|_| {
            let is_final = |step: &Step| step.last && CONTENDED.contains(&&*step.lock);
            let final_step = wait_for_step(&is_final, testbed.lease)?;
            if !is_after_handoff {
                sleep(POLL_INTERVAL * self.rng.u32(..40));
                return Some(" during a hand-over");
            }
            let is_successor = |step: &Step| {
                step.lock == final_step.lock && step.worker != final_step.worker && !step.shared
            };
            wait_for_step(&is_successor, MAX_HANDOFF_DELAY).map(|_| " just after a hand-over")
        })
    }
}
