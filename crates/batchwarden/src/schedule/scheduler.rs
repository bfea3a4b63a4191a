//! The public scheduler handle.

use std::sync::{Arc, Mutex, MutexGuard};
use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{JobSource, ScheduledJob, active_runs::ActiveRuns, job_set::JobSet};
use crate::runtime::{periodic::run_periodically, shutdown::Shutdown, sync::lock_mutex};
use crate::{Result, Warden};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const SWEEPS_PER_PRUNING: u64 = 12;
const PRUNE_TIME_LIMIT: Duration = Duration::from_secs(2);
const DEREGISTER_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts jobs when they are due, on a bounded number of workers. Clones share one scheduler.
///
/// Add jobs with [`load`](Self::load), before or during [`run`](Self::run).
#[derive(Clone)]
pub struct Scheduler(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) warden: Warden,
    pub(super) source: Box<dyn JobSource>,
    state: Mutex<State>,
    /// Wakes the dispatcher.
    pub(super) changed: Notify,
    /// Held while the stored job sets are being changed.
    pub(super) registration_lock: tokio::sync::Mutex<()>,
    pub(super) shutdown: Shutdown,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) workers: usize,
    pub(super) max_runs: usize,
    pub(super) is_source_enabled: bool,
    pub(super) job_sets: BTreeMap<String, Arc<JobSet>>,
    /// The start of this scheduler's current period of continuous polling.
    pub(super) awake_since: Option<Timestamp>,
}

impl Scheduler {
    /// The default number of workers.
    pub const WORKERS: usize = 16;

    pub(crate) fn new(warden: &Warden, source: impl JobSource + 'static) -> Self {
        #[cfg(feature = "postgres")]
        if let Some(postgres) = warden.store.as_postgres() {
            postgres.mark_long_lived();
        }
        let state = State { workers: Self::WORKERS, max_runs: usize::MAX, ..State::default() };
        Self(Arc::new(Shared {
            warden: warden.clone(),
            source: Box::new(source),
            state: Mutex::new(state),
            changed: Notify::new(),
            registration_lock: tokio::sync::Mutex::default(),
            shutdown: Shutdown::new(CancellationToken::new()),
        }))
    }

    /// Sets the concurrency limit (at least 1). Jobs waiting for a lock or a retry do not count.
    pub fn set_workers(&self, workers: usize) {
        self.0.lock_state().workers = workers.max(1);
        self.0.changed.notify_one();
    }

    /// Limits the runs in progress, including those that wait for a retry and so occupy no worker.
    /// Each holds its lock and descriptors. Default: no limit.
    pub fn set_max_runs(&self, max_runs: usize) {
        self.0.lock_state().max_runs = max_runs.max(1);
        self.0.changed.notify_one();
    }

    /// Registers `jobs` as the job set `origin`, replacing this host's previous set of that name.
    ///
    /// A removed job is retired, unless another set has it. Runs in progress continue. Every job is
    /// validated before any is stored, and after an error the old set remains active.
    pub async fn load(
        &self,
        origin: &str,
        jobs: impl IntoIterator<Item = ScheduledJob>,
    ) -> Result<()> {
        let (jobs, warden) = (jobs.into_iter().collect(), &self.0.warden);
        let _guard = self.0.registration_lock.lock().await;
        let now = warden.now().await?;
        let job_set = JobSet::register(warden, &*self.0.source, origin, jobs, now).await?;
        let awake_since = *self.0.lock_state().awake_since.get_or_insert(now);
        job_set.register_listings(warden, awake_since).await?;
        self.0.lock_state().job_sets.insert(origin.to_owned(), Arc::new(job_set));
        self.0.changed.notify_one();
        Ok(())
    }

    /// Starts jobs until [`stop`](Self::stop), then waits for those that are running. It also marks
    /// dead runs as lost and prunes the history. Store errors are logged through `tracing` and do
    /// not end it.
    pub async fn run(&self) {
        let mut active_runs = ActiveRuns::default();
        let serve = async {
            tokio::join!(
                self.0.dispatch(&mut active_runs),
                self.0.run_maintenance_loop(),
                self.synchronize_source()
            )
        };
        self.0.shutdown.finish.run_until_cancelled(serve).await;
        let deregister = async {
            for job_set in self.0.list_job_sets() {
                let scheduler_id = job_set.get_scheduler_id(&self.0.warden);
                let _ = self.0.warden.store.deregister_scheduler(scheduler_id).await;
            }
        };
        let _ = tokio::join!(timeout(DEREGISTER_TIMEOUT, deregister), active_runs.finish());
    }

    /// Permanently stops starting runs.
    pub fn stop(&self) {
        self.0.shutdown.finish.cancel();
    }

    /// Stops, and also cancels the runs in progress.
    pub fn cancel(&self) {
        self.0.shutdown.interrupt.cancel();
    }
}

impl Shared {
    pub(super) fn lock_state(&self) -> MutexGuard<'_, State> {
        lock_mutex(&self.state)
    }

    pub(super) fn list_job_sets(&self) -> Vec<Arc<JobSet>> {
        self.lock_state().job_sets.values().cloned().collect()
    }

    async fn run_maintenance_loop(&self) {
        let mut steps = (0..SWEEPS_PER_PRUNING).cycle();
        run_periodically(|| self.maintain_history(steps.next() == Some(1))).await;
    }

    /// Errors are logged only at debug level, because the dispatcher reports the same ones.
    async fn maintain_history(&self, should_prune: bool) -> Duration {
        let maintenance = async {
            if !should_prune {
                return self.warden.sweep().await.map(drop);
            }
            self.warden.store.delete_stale_schedulers().await?;
            self.warden.store.delete_stale_boots().await?;
            self.warden.prune_due(PRUNE_TIME_LIMIT).await
        };
        if let Err(error) = maintenance.await {
            tracing::debug!("history maintenance failed: {error}");
        }
        SWEEP_INTERVAL
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scheduler({})", self.0.warden)
    }
}
