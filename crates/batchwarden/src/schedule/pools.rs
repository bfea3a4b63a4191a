//! A scheduler's estimate of each pool's free permits, so that it starts no run that would be refused.
//!
//! The estimate only saves work. The permits themselves are locks, which the run engine acquires.

use std::collections::{HashMap, HashSet};

use super::ScheduledJob;
use super::planner::ReadyRun;
use crate::lock::{LockName, Semaphore};
use crate::{Error, Result, Warden};

#[derive(Clone, Debug)]
pub(super) struct Pool {
    pub(super) name: String,
    pub(super) permits: u32,
}

impl Pool {
    pub(super) fn to_semaphore(&self) -> Result<Semaphore> {
        let semaphore =
            LockName::new(&self.name).and_then(|name| Semaphore::new(name, self.permits));
        semaphore.map_err(|error| error.context(format_args!("the pool {:?}", self.name)))
    }
}

/// Rejects an invalid pool, a pool with two sizes, and a pool with the name of a job, whose lock
/// would exclude every permit.
pub(super) fn check_pools(jobs: &[ScheduledJob]) -> Result<()> {
    let job_names: HashSet<_> = jobs.iter().map(|job| &job.name).collect();
    let mut permit_counts = HashMap::new();
    for pool @ Pool { name, permits } in jobs.iter().filter_map(|job| job.pool.as_ref()) {
        let message = match permit_counts.insert(name, permits) {
            None if job_names.contains(name) => {
                format!("a pool and a job are both named {name}; rename one")
            }
            Some(other) if other != permits => {
                format!("the pool {name} has {other} permits in one job and {permits} in another")
            }
            None => {
                pool.to_semaphore()?;
                continue;
            }
            Some(_) => continue,
        };
        return Err(Error::invalid(message));
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct PoolTracker {
    states: HashMap<String, PoolState>,
    /// The pool of each run in progress, by job name.
    active_pools: HashMap<String, String>,
}

#[derive(Default)]
struct PoolState {
    /// The permits that no other process holds or waits for.
    capacity: usize,
    active_count: usize,
    /// The ready runs at the latest poll.
    ready_count: usize,
}

impl PoolTracker {
    /// Reads the capacity of each pool that one of `ready_runs` needs.
    pub(super) async fn refresh(&mut self, warden: &Warden, ready_runs: &[ReadyRun]) -> Result<()> {
        self.states.retain(|_, state| state.active_count > 0);
        let mut pools = HashMap::<&str, (&Pool, usize)>::new();
        for pool in ready_runs.iter().filter_map(ReadyRun::get_pool) {
            pools.entry(&pool.name).or_insert((pool, 0)).1 += 1;
        }
        if pools.is_empty() {
            return Ok(());
        }
        let claims = warden.store.list_all_claims().await?;
        for (pool, ready_count) in pools.into_values() {
            let usage = pool.to_semaphore()?.compute_usage(&claims, warden.host());
            let state = self.states.entry(pool.name.clone()).or_default();
            (state.capacity, state.ready_count) =
                (usage.count_available() + usage.own_count, ready_count);
        }
        Ok(())
    }

    fn get_state(&self, run: &ReadyRun) -> Option<&PoolState> {
        self.states.get(&run.get_pool()?.name)
    }

    pub(super) fn has_capacity(&self, run: &ReadyRun) -> bool {
        self.get_state(run).is_none_or(|state| state.active_count < state.capacity)
    }

    /// Whether the pool of `run` has fewer free permits than ready runs.
    pub(super) fn is_oversubscribed(&self, run: &ReadyRun) -> bool {
        self.get_state(run)
            .is_some_and(|state| state.active_count + state.ready_count > state.capacity)
    }

    pub(super) fn record_start(&mut self, run: &ReadyRun) {
        if let Some(pool) = run.get_pool() {
            self.states.entry(pool.name.clone()).or_default().active_count += 1;
            self.active_pools.insert(run.job.name.clone(), pool.name.clone());
        }
    }

    /// If the run `was_refused`, another process has taken a permit since the latest poll.
    pub(super) fn record_end(&mut self, job: &str, was_refused: bool) {
        let pool_name = self.active_pools.remove(job);
        if let Some(state) = pool_name.and_then(|name| self.states.get_mut(&name)) {
            state.active_count -= 1;
            state.capacity = state.capacity.saturating_sub(usize::from(was_refused));
        }
    }
}
