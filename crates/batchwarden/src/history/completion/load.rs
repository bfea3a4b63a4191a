//! Reading the histories to assess, and recording which runs are closed.

use std::collections::{HashMap, HashSet};

use jiff::{Span, Timestamp, civil::Date};

use super::{Assessment, BusyCalls, DateQuery, History, JobScope, RunFact, assess};
use crate::{Result, Warden, history::JobRecord, run::Status, schedule::ResolvedSchedule};

/// The maximum number of dates that one row for a gap keeps open.
const MAX_GAP_DATES: usize = 10_000;

/// A summary of a job scope's runs that are not closed. It changes whenever they do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OpenRunCounts {
    pub(crate) run_count: i64,
    pub(crate) resolved_count: i64,
    pub(crate) max_run_id: i64,
}

/// What is read of every job scope on every check. While it is unchanged, so is the assessment.
#[derive(Clone, Debug, Default)]
pub(crate) struct JobScopeState {
    /// The id of the latest success or failure, and whether it is resolved.
    pub(crate) latest_result: Option<(i64, bool)>,
    pub(crate) open_runs: OpenRunCounts,
    pub(crate) busy_calls: Vec<BusyCalls>,
    /// The runs that the store has as RUNNING, newest first. A run with a dead holder is LOST.
    pub(crate) active_runs: Vec<RunFact>,
}

impl JobScopeState {
    /// False if all of the job scope's work is known to be done or in progress.
    pub(crate) fn needs_assessment(&self) -> bool {
        self.open_runs.run_count > 0
            || !self.busy_calls.is_empty()
            || self.active_runs.iter().any(|run| run.status == Status::Lost)
    }

    /// Whether `other` has the same assessment. The progress of a run does not affect that.
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        let get_key = |run: &RunFact| (run.run_id, run.status, run.target_date);
        (self.latest_result, self.open_runs, &self.busy_calls)
            == (other.latest_result, other.open_runs, &other.busy_calls)
            && self.active_runs.iter().map(get_key).eq(other.active_runs.iter().map(get_key))
    }

    /// Returns the oldest run in progress.
    pub(crate) fn get_running(&self) -> Option<&RunFact> {
        self.active_runs.iter().rfind(|run| run.status == Status::Running)
    }
}

type JobScopeInput<'a> = (&'a JobScope, &'a JobRecord, &'a JobScopeState);

impl Warden {
    /// Reads the job scopes that have an open run, a busy call or a run in progress, for one job or all.
    /// `dead_run_ids` is the result of [`sweep`](Self::sweep).
    pub(crate) async fn read_job_scope_states(
        &self,
        job_name: Option<&str>,
        dead_run_ids: &[i64],
    ) -> Result<HashMap<JobScope, JobScopeState>> {
        let mut states = HashMap::<JobScope, JobScopeState>::new();
        // A run that ends between these two reads appears in both, and never in neither.
        for mut run in self.store.running().await? {
            if dead_run_ids.contains(&run.run_id) {
                run.status = Status::Lost;
            }
            if job_name.is_none_or(|name| name == run.job_name) {
                states.entry(run.get_job_scope()).or_default().active_runs.push(run);
            }
        }
        for (job_scope, counts) in self.store.count_open_runs(job_name).await? {
            states.entry(job_scope).or_default().open_runs = counts;
        }
        for calls in self.store.list_busy_calls(job_name).await? {
            let job_scope = (calls.job_name.clone(), calls.scope.clone());
            states.entry(job_scope).or_default().busy_calls.push(calls);
        }
        Ok(states)
    }

    /// Returns each scope's latest results, newest first, and assessment. Window sizes must be equal.
    pub(crate) async fn assess_job_scopes(
        &self,
        job_scopes: &[JobScopeInput<'_>],
    ) -> Result<Vec<(Vec<RunFact>, Assessment)>> {
        let mut histories = self.read_histories(job_scopes).await?;
        let mut assessments: Vec<_> = histories.iter().map(assess).collect();

        // The latest results close most runs. Older runs are read only for those still open.
        let mut queries = Vec::new();
        for (index, (job_scope, ..)) in job_scopes.iter().enumerate() {
            let (history, assessment) = (&mut histories[index], &assessments[index]);
            self.find_excused_runs(history, assessment).await?;
            if history.is_partitioned || history.runs.len() >= history.window_size {
                queries.extend(list_date_queries(job_scope, history, assessment));
            }
        }
        let mut done_runs = group_by_job_scope(self.store.list_done_runs(&queries).await?);
        for (index, (job_scope, ..)) in job_scopes.iter().enumerate() {
            let (history, runs) = (&mut histories[index], done_runs.remove(*job_scope));
            if runs.is_some() || !history.excused_run_ids.is_empty() {
                history.add_runs(runs.unwrap_or_default());
                assessments[index] = assess(history);
            }
        }
        Ok(histories.into_iter().map(into_latest_results).zip(assessments).collect())
    }

    async fn read_histories(&self, job_scopes: &[JobScopeInput<'_>]) -> Result<Vec<History>> {
        let mut histories: Vec<_> =
            job_scopes.iter().map(|(_, job, _)| History::new(job)).collect();
        let Some(window_size) = histories.first().map(|history| history.window_size) else {
            return Ok(histories);
        };
        let list_names = |needs_assessment: bool| -> Vec<&JobScope> {
            let inputs = job_scopes.iter().filter(|i| i.2.needs_assessment() == needs_assessment);
            inputs.map(|input| input.0).collect()
        };
        let (open_job_scopes, done_job_scopes) = (list_names(true), list_names(false));
        // Open runs come first, so that the success that follows one is read too.
        let mut runs = self.store.list_open_runs(&open_job_scopes).await?;
        runs.extend(self.store.list_results(&open_job_scopes, window_size).await?);
        runs.extend(self.store.list_brief_results(&done_job_scopes, window_size).await?);
        let mut runs = group_by_job_scope(runs);
        for (history, (job_scope, job, state)) in histories.iter_mut().zip(job_scopes) {
            let stored_runs = runs.remove(*job_scope).unwrap_or_default();
            history.add_runs(stored_runs.into_iter().chain(state.active_runs.iter().cloned()));
            history.busy_calls.clone_from(&state.busy_calls);
            if history.is_partitioned {
                history.gap_dates = self.read_gap_dates(job, &history.runs).await?;
            }
        }
        Ok(histories)
    }

    async fn read_gap_dates(
        &self,
        job: &JobRecord,
        runs: &[RunFact],
    ) -> Result<HashMap<i64, Vec<Date>>> {
        let gaps = runs.iter().filter(|run| run.last_slot_at.is_some() && !run.is_excused());
        let gaps: Vec<_> = gaps.collect();
        if gaps.is_empty() {
            return Ok(HashMap::new());
        }
        let timing = self.store.get_timing(&job.job_name).await?;
        let date_offset = timing.and_then(|timing| timing.date_offset.parse().ok());
        // A schedule that cannot be read has an alert of its own.
        let Ok(Some(resolved_schedule)) =
            self.schedules().get_resolved_schedule(&job.job_name).await
        else {
            return Ok(HashMap::new());
        };
        let list_dates = |gap: &&RunFact| {
            let slots = gap.scheduled_at?..=gap.last_slot_at?;
            let dates =
                list_business_dates(&resolved_schedule, date_offset.unwrap_or_default(), slots);
            // Otherwise the job has a fixed date, or its settings have changed since the gap.
            (dates.first() == gap.target_date.as_ref()).then_some((gap.run_id, dates))
        };
        Ok(gaps.iter().filter_map(list_dates).collect())
    }

    /// Follows each run that was skipped for a parent's run up the chain, to the run at its root.
    async fn find_excused_runs(
        &self,
        history: &mut History,
        assessment: &Assessment,
    ) -> Result<()> {
        let skipped_runs = assessment.unstarted.iter().filter_map(|entry| entry.run.as_ref());
        let mut links: Vec<_> =
            skipped_runs.filter_map(|run| Some((run.run_id, run.get_blocking_run_id()?))).collect();
        while !links.is_empty() {
            let parent_ids: Vec<_> = links.iter().map(|(_, parent_id)| *parent_id).collect();
            let parents = self.store.list_runs_by_id(&parent_ids).await?;
            let parents: HashMap<_, _> = parents.iter().map(|run| (run.run_id, run)).collect();
            let follow_link = |(run_id, parent_id): (i64, i64)| {
                let parent = parents.get(&parent_id)?;
                if parent.is_excused() && !parent.is_done() {
                    history.excused_run_ids.insert(run_id);
                    return None;
                }
                Some((run_id, parent.get_blocking_run_id().filter(|id| *id < parent_id)?))
            };
            links = links.into_iter().filter_map(follow_link).collect();
        }
        Ok(())
    }

    /// Assesses every job scope of `job`, in no order.
    pub(crate) async fn assess_job(&self, job: &JobRecord) -> Result<Vec<Assessment>> {
        let states = self.read_job_scope_states(Some(&job.job_name), &[]).await?;
        let job_scopes = states.iter().filter(|(_, state)| state.needs_assessment());
        let job_scopes: Vec<_> =
            job_scopes.map(|(job_scope, state)| (job_scope, job, state)).collect();
        let assessed = self.assess_job_scopes(&job_scopes).await?;
        Ok(assessed.into_iter().map(|(_, assessment)| assessment).collect())
    }

    /// Sets `closed` on the runs of `job` that can no longer affect an alert, so that they can be pruned.
    pub(crate) async fn close_runs(&self, job: &JobRecord) -> Result<()> {
        for assessment in self.assess_job(job).await? {
            let Assessment { failures, mut closable_run_ids, closable_calls, .. } = assessment;
            if failures.len() > 1 {
                // An expired failure stays only if no newer one keeps its work open.
                let (history, (_, keep_failed)) =
                    (History::new(job), job.definition().get_retention());
                let cutoff = self.now().await?.checked_sub(keep_failed).unwrap_or(Timestamp::MIN);
                // The newest `alert_after` stay too, since fewer would not keep the alert open.
                let surplus = failures.iter().skip(job.alert_after.unwrap_or(1) as usize);
                let expired = surplus.filter(|run| !run.has_ended_since(cutoff));
                let redundant = expired
                    .filter(|run| failures.iter().any(|newer| history.is_redundant(run, newer)));
                closable_run_ids.extend(redundant.map(|run| run.run_id));
            }
            self.store.close_runs(&closable_run_ids, &closable_calls).await?;
        }
        Ok(())
    }
}

fn into_latest_results(History { mut runs, window_size, .. }: History) -> Vec<RunFact> {
    runs.retain(|run| run.status == Status::Success || run.status.is_failure());
    runs.truncate(window_size);
    runs
}

fn list_date_queries<'a>(
    job_scope: &'a JobScope,
    history: &History,
    assessment: &Assessment,
) -> HashSet<DateQuery<'a>> {
    let query = |date, run_id| DateQuery(&job_scope.0, &job_scope.1, date, run_id);
    let unstarted_runs = assessment.unstarted.iter().filter_map(|entry| entry.run.as_ref());
    let runs = assessment.failures.iter().chain(unstarted_runs);
    let dates = assessment.unstarted.iter().flat_map(|entry| &entry.dates);
    let dates = dates.filter(|_| history.is_partitioned).map(|date| query(Some(*date), None));
    runs.map(|run| query(run.target_date, Some(run.run_id))).chain(dates).collect()
}

/// Returns the distinct business dates of the slots of `resolved_schedule` in `slots`, in order.
fn list_business_dates(
    resolved_schedule: &ResolvedSchedule,
    date_offset: Span,
    slots: std::ops::RangeInclusive<Timestamp>,
) -> Vec<Date> {
    let get_day = |slot: Timestamp| resolved_schedule.zone().to_datetime(slot).date();
    let first_slots = std::iter::successors(Some(*slots.start()), |slot| {
        let midnight =
            resolved_schedule.zone().to_timestamp(get_day(*slot).tomorrow().ok()?.into()).ok()?;
        resolved_schedule.slots_from(midnight).next().filter(|next| slots.contains(next))
    });
    let dates = first_slots.filter_map(|slot| get_day(slot).checked_add(date_offset).ok());
    let mut dates: Vec<_> = dates.take(MAX_GAP_DATES).collect();
    dates.dedup();
    dates
}

fn group_by_job_scope(runs: Vec<RunFact>) -> HashMap<JobScope, Vec<RunFact>> {
    let mut job_scopes = HashMap::<_, Vec<_>>::new();
    let mut runs = runs.into_iter().peekable();
    // The runs of a job scope are mostly adjacent, which saves a lookup for each.
    while let Some(first) = runs.next() {
        let job_scope = first.get_job_scope();
        let is_in_job_scope =
            |run: &RunFact| run.job_name == job_scope.0 && run.scope == job_scope.1;
        let adjacent = std::iter::from_fn(|| runs.next_if(is_in_job_scope));
        let group = job_scopes.entry(job_scope.clone()).or_default();
        group.extend(std::iter::once(first).chain(adjacent));
    }
    job_scopes
}
