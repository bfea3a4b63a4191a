//! Compares the queue with pgmq, graphile-worker and huey, which `peers/install` installs.

mod backlog;
mod baseline;
mod library;
mod peers;

use std::time::{Duration, Instant};

use batchwarden_testkit::{Cluster, Database, Scratch};
use serde_json::value::RawValue;

pub use self::backlog::{run_backlog, run_snapshot};
use self::baseline::BaselineQueue;
use self::peers::Pgmq;
use crate::measure::{compute_quantile, measure_medians};
use crate::report::{Report, Target};

const ROUNDS: usize = 3;
const SMALL: usize = 20;

/// How long a worker is idle before each task whose wait is timed.
const IDLE_DURATION: Duration = Duration::from_millis(5);

/// Measures bulk enqueue and processing throughput, with small payloads.
pub async fn run(report: &mut Report) {
    measure_throughput(report, SMALL, 150_000).await;
}

/// Measures throughput with large payloads, for which there is no target.
pub async fn run_payloads(report: &mut Report) {
    measure_throughput(report, 2000, 30_000).await;
    measure_throughput(report, 50_000, 2000).await;
}

async fn measure_throughput(report: &mut Report, bytes: usize, tasks: usize) {
    let (cluster, payload) = (Cluster::durable(), generate_payload(bytes));
    let round = async || {
        let database = cluster.database();
        let queue = library::open_queue(database.url()).await;
        let pgmq = Pgmq::install(&database).await;
        let enqueue_rate = library::fill(&queue, &payload, tasks).await;
        vacuum_and_checkpoint(&database);
        let process_rate = library::process_all_tasks(&queue, tasks).await;
        vacuum_and_checkpoint(&database);
        let pgmq_enqueue = pgmq.fill(&payload, tasks).await;
        vacuum_and_checkpoint(&database);
        let pgmq_process = pgmq.process_all_tasks(tasks).await;
        let graphile = peers::measure_graphile(&database, &payload, tasks);
        [enqueue_rate, process_rate, pgmq_enqueue, pgmq_process, graphile]
    };
    let [enqueue_rate, process_rate, pgmq_enqueue, pgmq_process, graphile] =
        measure_medians(ROUNDS, round).await;
    let target = |bound| if bytes == SMALL { Target::AtLeast(bound) } else { Target::None };
    let work = format!("Queue on PostgreSQL, {bytes} bytes");
    report.add(&work, "tasks/s", [process_rate, pgmq_process], "pgmq", target(2.0));
    report.add(&work, "tasks/s", [process_rate, graphile], "graphile-worker, tuned", target(2.0));
    let work = format!("Enqueue in bulk, {bytes} bytes");
    report.add(&work, "tasks/s", [enqueue_rate, pgmq_enqueue], "pgmq", target(1.25));
}

/// Measures single enqueues, start latency, and the cost of notifications to producers.
pub async fn run_singly(report: &mut Report) {
    let cluster = Cluster::durable();
    measure_single_enqueue(report, &cluster.database()).await;
    measure_start_latency(report, &cluster.database()).await;
    let round = async || {
        let database = cluster.database();
        let queue = library::open_queue(database.url()).await;
        let notifying = library::measure_concurrent_producers(&queue, &database).await;
        library::remove_notification(&database);
        [notifying, library::measure_concurrent_producers(&queue, &database).await]
    };
    let (work, rates) = ("64 producers and a worker", measure_medians(ROUNDS, round).await);
    report.add(work, "tasks/s", rates, "never notifying", Target::AtLeast(0.8));
}

/// Uses many short rounds, because fsync latency drifts by more than the three results differ.
async fn measure_single_enqueue(report: &mut Report, database: &Database) {
    const TASKS: usize = 400;
    const SHORT_ROUNDS: usize = 15;
    let (queue, payload) = (library::open_queue(database.url()).await, generate_payload(SMALL));
    let (pgmq, baseline) = (Pgmq::install(database).await, BaselineQueue::install(database).await);
    let round = async || {
        [
            measure_rate(TASKS, library::enqueue_singly(&queue, &payload, TASKS)).await,
            measure_rate(TASKS, pgmq.send_singly(&payload, TASKS)).await,
            measure_rate(TASKS, baseline.insert_singly(&payload, TASKS)).await,
        ]
    };
    let [own_value, pgmq, baseline] = measure_medians(SHORT_ROUNDS, round).await;
    library::process_all_tasks(&queue, SHORT_ROUNDS * TASKS).await;
    let work = "Enqueue one at a time";
    report.add(work, "tasks/s", [own_value, pgmq], "pgmq", Target::AtLeast(1.25));
    report.add(work, "tasks/s", [own_value, baseline], "a bare INSERT", Target::None);
}

async fn measure_start_latency(report: &mut Report, database: &Database) {
    const WARM_UP_COUNT: usize = 50;
    const WAKEUPS: usize = WARM_UP_COUNT + 500;
    let baseline = BaselineQueue::install(database).await;
    let measurements: [f64; 6] = measure_medians(ROUNDS, async || {
        let latencies_ms = [
            library::measure_latencies(database.url(), WAKEUPS).await,
            peers::measure_graphile_latencies(database, WAKEUPS),
            baseline.measure_latencies(WAKEUPS).await,
        ];
        std::array::from_fn(|n| {
            compute_quantile(latencies_ms[n % 3][WARM_UP_COUNT..].to_vec(), [0.5, 0.99][n / 3])
        })
    })
    .await;
    for (name, &[own_value, graphile, baseline]) in
        ["p50", "p99"].into_iter().zip(measurements.as_chunks().0)
    {
        for (peer, peer_value, target) in [
            ("graphile-worker", graphile, Target::AtMost(0.5)),
            ("a bare INSERT, NOTIFY and DELETE", baseline, Target::None),
        ] {
            let work = format!("Enqueue to start, {name}");
            report.add(&work, "ms", [own_value, peer_value], peer, target);
        }
    }
}

pub async fn run_sqlite(report: &mut Report) {
    for (bytes, tasks, peer_tasks) in
        [(SMALL, 300_000, 10_000), (2000, 30_000, 5000), (50_000, 2000, 2000)]
    {
        let payload = generate_payload(bytes);
        let [process_rate, huey] = measure_medians(ROUNDS, async || {
            let store = Scratch::sqlite();
            let queue = library::open_queue(store.db()).await;
            library::fill(&queue, &payload, tasks).await;
            [
                library::process_all_tasks(&queue, tasks).await,
                peers::measure_huey(store.dir(), &payload, peer_tasks),
            ]
        })
        .await;
        let target = if bytes == SMALL { Target::AtLeast(25.0) } else { Target::None };
        let work = format!("Queue on SQLite, {bytes} bytes");
        report.add(&work, "tasks/s", [process_rate, huey], "huey", target);
    }
}

/// A JSON object of exactly `bytes`, which does not compress.
fn generate_payload(bytes: usize) -> Box<RawValue> {
    let mut rng = fastrand::Rng::with_seed(1);
    let text: String = (r#"{"text":""}"#.len()..bytes).map(|_| rng.alphanumeric()).collect();
    RawValue::from_string(format!(r#"{{"text":"{text}"}}"#)).unwrap()
}

/// Vacuums and checkpoints, so that no background work runs during a measurement.
fn vacuum_and_checkpoint(database: &Database) {
    database.admin_sql("vacuum analyze; checkpoint");
}

async fn measure_rate(tasks: usize, work: impl Future) -> f64 {
    let started_at = Instant::now();
    work.await;
    tasks as f64 / started_at.elapsed().as_secs_f64()
}
