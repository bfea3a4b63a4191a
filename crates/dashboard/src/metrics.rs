//! The `/healthz` and `/metrics` endpoints.
//!
//! Every metric is a gauge read from the store, so every serving host reports the same values.

use std::sync::{Arc, atomic::AtomicU64};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use batchwarden::alert::JobStatus;
use batchwarden::lock::LockState;
use batchwarden::queue::QueueInfo;
use batchwarden::run::{Level, Status};
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::{App, error_page::HandlerResult, snapshot::Snapshot};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

type Labels = Vec<(&'static str, String)>;

/// A gauge's name, help text and value function. The sample is omitted if the value is `None`.
type JobGauge = (&'static str, &'static str, fn(&JobStatus, Timestamp) -> Option<f64>);

/// The label is `job_name`, since Prometheus reserves `job`.
const JOB_GAUGES: [JobGauge; 9] = [
    ("job_enabled", "1 unless the job is disabled", |s, _| Some(s.job.enabled.into())),
    ("job_running", "1 while the job runs", |s, _| {
        Some((s.status == Some(Status::Running)).into())
    }),
    ("job_last_run_failed", "1 if its latest run failed, timed out or was lost", |s, _| {
        Some(s.status?.is_failure().into())
    }),
    ("job_last_run_duration_seconds", "How long its latest run took or has taken", |s, now| {
        Some(s.last_run.as_ref()?.elapsed(now))
    }),
    ("job_last_run_rows", "The rows that its latest run reported", |s, _| {
        Some(s.last_run.as_ref()?.rows_processed? as f64)
    }),
    ("job_last_start_timestamp_seconds", "When its latest run started", |s, _| {
        Some(to_epoch_seconds(s.last_run.as_ref()?.started_at))
    }),
    ("job_last_success_timestamp_seconds", "When it last succeeded", |s, _| {
        s.last_success_at.map(to_epoch_seconds)
    }),
    ("job_next_run_timestamp_seconds", "Its next slot", |s, _| {
        s.job.next_run_at.map(to_epoch_seconds)
    }),
    ("job_sla_seconds", "How long a run may take", |s, _| s.job.sla),
];

/// Reports only whether the store responds, since the endpoint is unauthenticated.
pub async fn check_health(State(app): State<Arc<App>>) -> (StatusCode, &'static str) {
    match tokio::time::timeout(HEALTH_CHECK_TIMEOUT, app.warden.now()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n"),
    }
}

pub async fn export_metrics(State(app): State<Arc<App>>) -> HandlerResult {
    let snapshot = app.snapshots.get().await?;
    let mut gauges = GaugeRegistry(Registry::with_prefix("batchwarden"));
    gauges.add_jobs(&snapshot);
    gauges.add_alerts(&snapshot);
    gauges.add_queues(&app.warden.admin().list_queues().await?);

    let locks = app.warden.admin().list_locks().await?;
    let count = |state| locks.iter().filter(|lock| lock.state == state).count() as f64;
    let states = [("held", LockState::Held), ("waiting", LockState::Waiting)];
    let states = states.map(|(name, state)| (build_label("state", name), count(state)));
    gauges.add("locks", "Holds of locks, and waits for them", states);

    let mut text = String::new();
    let text = encode(&mut text, &gauges.0).map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text));
    Ok(text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response())
}

struct GaugeRegistry(Registry);

impl GaugeRegistry {
    /// Samples with the same labels are summed.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in samples {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn add_jobs(&mut self, snapshot: &Snapshot) {
        for (name, help, read) in JOB_GAUGES {
            let samples = snapshot.jobs.iter().filter_map(|status| {
                Some((build_label("job_name", &status.job.job_name), read(status, snapshot.now)?))
            });
            self.add(name, help, samples);
        }
    }

    fn add_queues(&mut self, queues: &[QueueInfo]) {
        let tasks = queues.iter().flat_map(|q| {
            [("ready", q.depth), ("running", q.running), ("delayed", q.delayed), ("dead", q.dead)]
                .map(|(state, count)| {
                    let labels = vec![("queue", q.queue.clone()), ("state", state.to_owned())];
                    (labels, count as f64)
                })
        });
        self.add("queue_tasks", "Stored tasks", tasks);
        let build_samples = |read: fn(&QueueInfo) -> f64| {
            queues.iter().map(move |q| (build_label("queue", &q.queue), read(q)))
        };
        let age = build_samples(|q| q.oldest_age_sec.unwrap_or(0.0));
        self.add("queue_oldest_ready_seconds", "How long the oldest ready task has waited", age);
        let done_counts = build_samples(|q| q.done_last_minute as f64);
        self.add("queue_done_last_minute", "Tasks done in the last minute", done_counts);
        self.add("queue_paused", "1 while the queue is paused", build_samples(|q| q.paused.into()));
    }

    fn add_alerts(&mut self, snapshot: &Snapshot) {
        let levels = [Level::Info, Level::Warn, Level::Critical].map(|level| {
            let open = snapshot.list_unhandled_alerts().filter(|alert| alert.level == level);
            (build_label("level", level.as_str()), open.count() as f64)
        });
        self.add("alerts", "Open alerts that are neither muted nor acknowledged", levels);
        let open = snapshot.alerts.iter().map(|alert| {
            let labels = [
                ("name", alert.job_name.as_str()),
                ("kind", alert.kind.as_str()),
                ("level", alert.level.as_str()),
                ("muted", if alert.muted_until.is_some() { "true" } else { "false" }),
            ];
            (labels.map(|(key, value)| (key, value.to_owned())).to_vec(), 1.0)
        });
        self.add("alert_open", "Open alerts, by job, queue or receiver", open);
    }
}

fn build_label(key: &'static str, value: &str) -> Labels {
    vec![(key, value.to_owned())]
}

fn to_epoch_seconds(instant: Timestamp) -> f64 {
    instant.as_duration().as_secs_f64()
}
