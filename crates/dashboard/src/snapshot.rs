//! A cached snapshot of all job statuses. Every page needs it, and its cost is linear in the jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use batchwarden::alert::{Alert, Checker, JobStatus};
use batchwarden::run::{Level, Status};
use batchwarden::{Result, Warden, history::RunRecord};
use jiff::Timestamp;
use tokio::sync::Mutex;

/// A snapshot that loads within this time is not cached.
const CACHE_THRESHOLD: Duration = Duration::from_millis(100);
/// A slower one is cached for this multiple of the excess, to limit the load from open pages.
const CACHE_TTL_FACTOR: u32 = 10;
const MAX_CACHE_TTL: Duration = Duration::from_secs(15);

pub struct Snapshot {
    /// The store's time when loading finished.
    pub now: Timestamp,
    /// Jobs with alerts first, then running jobs, then by name.
    pub jobs: Vec<JobStatus>,
    /// Most severe first.
    pub alerts: Vec<Alert>,
    /// For each job that has alerts, the index of its most severe one in `alerts`.
    most_severe_indexes: HashMap<String, usize>,
}

pub struct Snapshots(Mutex<SnapshotCache>);

struct SnapshotCache {
    warden: Warden,
    checker: Checker,
    /// The cached snapshot and its expiry time.
    cached: Option<(Arc<Snapshot>, Instant)>,
}

impl Snapshots {
    pub fn new(warden: &Warden) -> Self {
        Self(Mutex::new(SnapshotCache {
            warden: warden.clone(),
            checker: warden.alerts().create_checker(),
            cached: None,
        }))
    }

    pub async fn get(&self) -> Result<Arc<Snapshot>> {
        let requested_at = Instant::now();
        let SnapshotCache { warden, checker, cached } = &mut *self.0.lock().await;
        cached.take_if(|(_, until)| *until <= requested_at);
        if let Some((snapshot, _)) = cached {
            return Ok(snapshot.clone());
        }
        let started_at = Instant::now();
        let (alerts, jobs) = checker.check_with_status().await?;
        let snapshot = Arc::new(Snapshot::new(alerts, jobs, warden.now().await?));
        let ttl = (started_at.elapsed().saturating_sub(CACHE_THRESHOLD) * CACHE_TTL_FACTOR)
            .min(MAX_CACHE_TTL);
        *cached = Some((snapshot.clone(), started_at + ttl));
        Ok(snapshot)
    }

    /// Clears the cache, so that the next page shows the latest change.
    pub async fn invalidate(&self) {
        self.0.lock().await.cached = None;
    }
}

impl Snapshot {
    fn new(alerts: Vec<Alert>, mut jobs: Vec<JobStatus>, now: Timestamp) -> Self {
        let job_alerts = alerts.iter().enumerate().filter(|(_, alert)| alert.kind.is_about_a_job());
        let most_severe_indexes: HashMap<_, _> =
            job_alerts.rev().map(|(index, alert)| (alert.job_name.clone(), index)).collect();
        jobs.sort_by_cached_key(|JobStatus { job, status, .. }| {
            let index = most_severe_indexes.get(&job.job_name).copied().unwrap_or(usize::MAX);
            (index, *status != Some(Status::Running), job.job_name.to_lowercase())
        });
        Self { now, jobs, alerts, most_severe_indexes }
    }

    pub fn get_job(&self, name: &str) -> Option<&JobStatus> {
        self.jobs.iter().find(|status| status.job.job_name == name)
    }

    pub fn get_top_alert(&self, job: &str) -> Option<&Alert> {
        self.most_severe_indexes.get(job).map(|index| &self.alerts[*index])
    }

    pub fn list_job_alerts(&self, job: &str) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().filter(move |alert| alert.kind.is_about_a_job() && alert.job_name == job)
    }

    /// Returns the alerts that are neither muted nor acknowledged.
    pub fn list_unhandled_alerts(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().filter(|alert| !is_handled(alert))
    }

    pub fn get_max_level(&self) -> Option<Level> {
        self.list_unhandled_alerts().map(|alert| alert.level).max()
    }

    /// Each job's run in progress.
    pub fn list_running(&self) -> impl Iterator<Item = (&JobStatus, &RunRecord)> {
        let latest = self.jobs.iter().filter_map(|job| Some((job, job.last_run.as_ref()?)));
        latest.filter(|(_, run)| run.status == Status::Running)
    }
}

pub fn is_handled(alert: &Alert) -> bool {
    alert.muted_until.is_some() || alert.acknowledged_at.is_some()
}
