//! Reports which due jobs are waiting by design, so that the monitor does not alert on them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::condition_checks::ConditionChecks;
use super::queries::waits::JobWait;
use crate::Result;
use crate::db::Store;

/// The interval at which an unchanged wait is written again.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Waits {
    pub(super) conditions: ConditionChecks,
    /// By job name, so that concurrent schedulers lock rows in the same order.
    current: BTreeMap<String, JobWait>,
    reported: BTreeMap<String, JobWait>,
    reported_at: Option<Instant>,
}

impl Waits {
    /// Adds `wait` to the current poll. A job's first wait is the one reported.
    pub(super) fn add_wait(&mut self, job: &str, wait: JobWait) {
        self.current.entry(job.to_owned()).or_insert(wait);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reported.is_empty()
    }

    /// Ends a poll: writes its waits that are new, or all of them after `REPORT_INTERVAL`.
    pub(super) async fn report_waits(&mut self, store: &Store) -> Result<()> {
        self.conditions.remove_stale_entries();
        let current = std::mem::take(&mut self.current);
        let is_refresh = self.reported_at.is_none_or(|time| time.elapsed() >= REPORT_INTERVAL);
        let changed = current.iter().filter(|(job, wait)| {
            is_refresh || self.reported.get(job.as_str()).is_none_or(|reported| reported != *wait)
        });
        store.record_waits(changed.collect()).await?;
        if is_refresh {
            self.reported_at = Some(Instant::now());
        }
        self.reported = current;
        Ok(())
    }
}
