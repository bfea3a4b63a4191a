//! Queue performance behind an old snapshot, and with a backlog of ten million tasks.
//!
//! Measurements alternate with those of a baseline queue in a separate store.

use std::time::{Duration, Instant};

use batchwarden::queue::Queue;
use batchwarden_testkit::{Cluster, Scratch};
use futures_util::future::join_all;

use super::library::{dead_letter_tasks, open_queue, process_tasks};
use super::{ROUNDS, SMALL, generate_payload, vacuum_and_checkpoint};
use crate::ChildGuard;
use crate::measure::{
    measure_medians, measure_milliseconds, measure_peak_memory, read_peak_megabytes,
};
use crate::pages::DashboardServer;
use crate::report::{Report, Target};

/// The number of tasks that each round processes.
const TASKS_PER_ROUND: usize = 500_000;

/// Tasks left in the baseline queue after all rounds. Exceeds the exact-count limit of `queues`.
const BASELINE_TASK_COUNT: usize = 200_000;
const BACKLOG: usize = 10_000_000;

const COMMANDS: [&[&str]; 7] = [
    &["queues"],
    &["tasks", "bench"],
    &["tasks", "bench", "--dead"],
    &["enqueue", "bench", "{}"],
    &["requeue", "bench"],
    &["pause", "bench"],
    &["resume", "bench"],
];

/// Each page's path, and a substring that only a correct response contains.
const PAGES: [(&str, &str); 2] = [("/queues", "≈"), ("/queue?name=bench", "Ready")];

/// A held snapshot makes autovacuum run every minute and free nothing, so each round follows one.
pub async fn run_snapshot(report: &mut Report) {
    let cluster = Cluster::durable();
    let stores: [Scratch; 2] = [(); 2].map(|()| cluster.database().into());
    let reader = crate::connect(stores[0].db()).await;
    reader.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    for store in &stores {
        fill_queue(store, BASELINE_TASK_COUNT);
    }
    let queues = [open_queue(stores[0].db()).await, open_queue(stores[1].db()).await];
    let rates = measure_medians(ROUNDS, async || {
        stores.iter().filter_map(Scratch::database).for_each(vacuum_and_checkpoint);
        process_round(&queues).await
    });
    let work = "Queue behind an old snapshot, which keeps up to 1.5 million rows";
    report.add(work, "tasks/s", rates.await, "with none", Target::AtLeast(0.7));
}

pub async fn run_backlog(report: &mut Report) {
    let cluster = Cluster::durable();
    compare_stores(report, "PostgreSQL", [(); 2].map(|()| cluster.database().into())).await;
    drop(cluster);
    compare_stores(report, "SQLite", [(); 2].map(|()| Scratch::sqlite())).await;
}

async fn compare_stores(report: &mut Report, name: &str, stores: [Scratch; 2]) {
    let mut add = |work: &str, unit: &str, values, target| {
        let work = format!("{work} with 10 million waiting on {name}");
        report.add(&work, unit, values, "200,000", target);
    };
    let queues = [open_queue(stores[0].db()).await, open_queue(stores[1].db()).await];
    let [baseline, large] =
        [fill_queue(&stores[1], BASELINE_TASK_COUNT), fill_queue(&stores[0], BACKLOG)];
    add("`enqueue --file`", "tasks/s", [large[0], baseline[0]], Target::AtLeast(0.7));
    add("Its peak memory", "MB", [large[1], baseline[1]], Target::AtMost(1.25));
    stores.iter().filter_map(Scratch::database).for_each(vacuum_and_checkpoint);
    let rates = measure_medians(ROUNDS, async || process_round(&queues).await);
    add("Tasks done", "tasks/s", rates.await, Target::AtLeast(0.7));
    for args in COMMANDS {
        let times = measure_medians(ROUNDS, async || {
            if args.contains(&"--dead") || args.contains(&"requeue") {
                join_all(queues.iter().map(|queue| dead_letter_tasks(queue, 1000))).await;
            }
            let commands = stores.each_ref().map(|store| crate::build_command(store.db()));
            commands.map(|mut command| measure_milliseconds(command.args(args)))
        });
        add(&format!("`{}`", args.join(" ")), "ms", times.await, Target::AtMost(2.0));
    }
    let dashboards = stores.each_ref().map(DashboardServer::serve);
    for page in PAGES {
        let times = measure_medians(ROUNDS, async || {
            dashboards.each_ref().map(|dashboard| dashboard.measure_milliseconds(page))
        });
        add(&format!("`{}`", page.0), "ms", times.await, Target::AtMost(2.0));
    }
    drop(dashboards);
    let peaks = measure_medians(ROUNDS, async || stores.each_ref().map(measure_worker_peak_memory));
    add("A worker's peak memory", "MB", peaks.await, Target::AtMost(1.25));
}

/// Processes [`TASKS_PER_ROUND`] tasks of each queue, sequentially, and returns the rates.
async fn process_round([first, second]: &[Queue; 2]) -> [f64; 2] {
    [process_tasks(first, TASKS_PER_ROUND).await, process_tasks(second, TASKS_PER_ROUND).await]
}

/// Runs `enqueue --file` with all rounds' tasks plus `remaining`. Returns its rate and peak memory.
fn fill_queue(store: &Scratch, remaining: usize) -> [f64; 2] {
    let (file, tasks) = (store.dir().join("tasks.jsonl"), remaining + ROUNDS * TASKS_PER_ROUND);
    std::fs::write(&file, format!("{}\n", generate_payload(SMALL)).repeat(tasks)).unwrap();
    let (mut enqueue, started_at) = (crate::build_command(store.db()), Instant::now());
    let peak = measure_peak_memory(enqueue.args(["enqueue", "bench", "--file"]).arg(&file));
    let rate = tasks as f64 / started_at.elapsed().as_secs_f64();
    std::fs::remove_file(file).unwrap();
    [rate, peak]
}

/// Runs a `work --sql` process for one second, and returns its peak memory.
fn measure_worker_peak_memory(store: &Scratch) -> f64 {
    let mut work = crate::build_command(store.db());
    let worker = ChildGuard(work.args(["work", "bench", "--sql", "select 1"]).spawn().unwrap());
    std::thread::sleep(Duration::from_secs(1));
    read_peak_megabytes(worker.0.id()).expect("the worker has exited")
}
