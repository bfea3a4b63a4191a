//! The batchwarden side of each measurement, through the public API with default settings.

use std::cell::Cell;
use std::time::Instant;

use batchwarden::Warden;
use batchwarden::queue::{Queue, Task, give_up};
use batchwarden_testkit::Database;
use futures_util::future::join_all;
use serde_json::{Value, value::RawValue};
use tokio::sync::{Notify, mpsc};

use super::{IDLE_DURATION, measure_rate};
use crate::connect;

pub async fn open_queue(db: &str) -> Queue {
    Warden::connect(db).await.unwrap().queue("bench")
}

pub async fn fill(queue: &Queue, payload: &RawValue, task_count: usize) -> f64 {
    let payloads = std::iter::repeat_n(payload, task_count);
    let enqueue =
        async { assert_eq!(queue.enqueue_all(payloads).await.unwrap(), task_count as u64) };
    measure_rate(task_count, enqueue).await
}

pub async fn enqueue_singly(queue: &Queue, payload: &RawValue, task_count: usize) {
    for _ in 0..task_count {
        queue.enqueue(payload).await.unwrap().unwrap();
    }
}

/// Timing ends when the store has recorded the last task as done.
pub async fn process_all_tasks(queue: &Queue, task_count: usize) -> f64 {
    let rate = process_tasks(queue, task_count).await;
    let remaining = queue.info().await.unwrap();
    assert_eq!((remaining.depth, remaining.running, remaining.dead), (0, 0, 0));
    rate
}

/// Processes `task_count` tasks. The time includes releasing any extra prefetched tasks.
pub async fn process_tasks(queue: &Queue, task_count: usize) -> f64 {
    let (handled_count, target_reached) = (Cell::new(0), Notify::new());
    let worker = queue.worker(async |_: Task<Value>| {
        handled_count.set(handled_count.get() + 1);
        if handled_count.get() == task_count {
            target_reached.notify_one();
        }
        Ok(())
    });
    let started_at = Instant::now();
    let done = worker.run_until(target_reached.notified()).await.unwrap().done;
    let seconds = started_at.elapsed().as_secs_f64();
    assert_eq!(done, handled_count.get() as u64);
    done as f64 / seconds
}

/// Dead-letters at least `task_count` tasks.
pub async fn dead_letter_tasks(queue: &Queue, task_count: usize) {
    let (handled_count, target_reached) = (Cell::new(0), Notify::new());
    let worker = queue.worker(async |_: Task<Value>| {
        handled_count.update(|handled_count| handled_count + 1);
        if handled_count.get() == task_count {
            target_reached.notify_one();
        }
        Err(give_up("failed for the requeue benchmark"))
    });
    assert!(worker.run_until(target_reached.notified()).await.unwrap().dead >= task_count as u64);
}

/// Milliseconds from before each enqueue to the start of its handler, on an idle worker. The
/// producer has connections of its own, as the peer's has.
pub async fn measure_latencies(db: &str, task_count: usize) -> Vec<f64> {
    let (producer, queue) = (open_queue(db).await, open_queue(db).await);
    let ((started, mut starts), mut latencies_ms) = (mpsc::unbounded_channel(), Vec::new());
    let worker = queue.worker(async |_: Task<Value>| Ok(started.send(Instant::now())?));
    let produce = async {
        for _ in 0..task_count {
            tokio::time::sleep(IDLE_DURATION).await;
            let started_at = Instant::now();
            producer.enqueue(&()).await.unwrap();
            latencies_ms.push((starts.recv().await.unwrap() - started_at).as_secs_f64() * 1000.0);
        }
    };
    worker.run_until(produce).await.unwrap();
    latencies_ms
}

/// Returns the rate of 64 sessions that each commit one task at a time, with one worker consuming.
pub async fn measure_concurrent_producers(queue: &Queue, database: &Database) -> f64 {
    const PRODUCERS: usize = 64;
    const TASKS_PER_PRODUCER: usize = 400;
    let producers = join_all((0..PRODUCERS).map(|_| connect(database.url()))).await;
    let produce = producers.into_iter().map(async |producer| {
        let enqueue = producer.prepare("select batchwarden.enqueue('bench', '{}')").await.unwrap();
        for _ in 0..TASKS_PER_PRODUCER {
            producer.execute(&enqueue, &[]).await.unwrap();
        }
    });
    let rate = measure_rate(PRODUCERS * TASKS_PER_PRODUCER, join_all(produce));
    tokio::join!(rate, process_all_tasks(queue, PRODUCERS * TASKS_PER_PRODUCER)).0
}

/// Removes the notification from this database's schema, to measure its cost.
pub fn remove_notification(database: &Database) {
    let function = database.sql("select pg_get_functiondef('batchwarden.add_tasks'::regproc)");
    let patched = function.replace("if pg_try_advisory", "if false and pg_try_advisory");
    assert_ne!(function, patched);
    database.sql(&patched);
}
