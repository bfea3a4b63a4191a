//! Caches the summary of each job scope until its state changes.

use std::collections::HashMap;

use futures_util::stream::{FuturesOrdered, StreamExt};

use crate::alert::rule_inputs::{JobScope, Jobs};
use crate::alert::rules::Summary;
use crate::history::completion::{BusyCalls, JobScopeState};
use crate::{Result, Warden, history::JobRecord};

/// The number of job scopes whose results one query loads into memory.
const JOB_SCOPE_BATCH_SIZE: usize = 200;

/// The settings that a summary depends on: `alert_after`, `every_date` and `grace`.
type Settings = (Option<u32>, Option<bool>, Option<f64>);

pub(super) struct CacheEntry {
    pub(super) state: JobScopeState,
    pub(super) summary: Summary,
    settings: Settings,
}

#[derive(Default)]
pub(super) struct SummaryCache {
    pub(super) entries: HashMap<JobScope, CacheEntry>,
    /// Closable runs found since the evaluator last drained this list.
    pub(super) closable_run_ids: Vec<i64>,
    pub(super) closable_calls: Vec<BusyCalls>,
}

impl SummaryCache {
    /// Makes the cache hold exactly the job scopes of `states` whose job is in `jobs`.
    pub(super) async fn refresh(
        &mut self,
        warden: &Warden,
        jobs: &Jobs,
        mut states: HashMap<JobScope, JobScopeState>,
    ) -> Result<()> {
        states.retain(|job_scope, _| jobs.contains_key(&job_scope.0));
        self.entries.retain(|name, entry| {
            let Some(state) = states.get(name) else { return false };
            let is_current =
                entry.settings == get_settings(&jobs[&name.0]) && entry.state.is_equivalent(state);
            entry.state.active_runs.clone_from(&state.active_runs);
            is_current
        });
        let changed = states.iter().filter(|(name, _)| !self.entries.contains_key(*name));
        let mut changed: Vec<_> =
            changed.map(|(name, state)| (name, &jobs[&name.0], state)).collect();
        changed.sort_by_key(|(name, job, _)| (job.get_window_size(), *name));
        let groups = changed.chunk_by(|a, b| a.1.get_window_size() == b.1.get_window_size());
        let mut batches =
            Vec::from_iter(groups.flat_map(|group| group.chunks(JOB_SCOPE_BATCH_SIZE))).into_iter();
        // The store reads one batch while another is decoded.
        let mut reads = FuturesOrdered::new();
        loop {
            for batch in batches.by_ref().take(2 - reads.len()) {
                reads.push_back(async move { (batch, warden.assess_job_scopes(batch).await) });
            }
            let Some((batch, assessed)) = reads.next().await else { return Ok(()) };
            for (&(name, job, state), (results, mut assessment)) in batch.iter().zip(assessed?) {
                self.closable_run_ids.append(&mut assessment.closable_run_ids);
                self.closable_calls.append(&mut assessment.closable_calls);
                let summary = Summary::new(job, &results, assessment);
                self.entries.insert(
                    name.clone(),
                    CacheEntry { state: state.clone(), summary, settings: get_settings(job) },
                );
            }
        }
    }
}

fn get_settings(job: &JobRecord) -> Settings {
    (job.alert_after, job.every_date, job.grace)
}
