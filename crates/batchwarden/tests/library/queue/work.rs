//! What workers do with tasks.

use std::future::pending;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use batchwarden::queue::{Task, TaskState, give_up, later};
use batchwarden_testkit::{Scratch, on_both_stores, wait_until_async};
use tokio_util::sync::CancellationToken;

use super::*;

on_both_stores!(async:
    racing_workers_handle_each_task_once,
    each_failure_kind_records_its_error_and_affects_no_other_task,
    a_failed_task_waits_for_its_backoff,
    deferring_a_task_costs_no_attempt_and_is_waited_for,
    a_large_batch_can_fail_whole,
    shutdown_finishes_running_tasks_and_releases_the_rest,
    tasks_stuck_behind_a_slow_one_go_to_another_worker,
    a_limit_holds_across_workers,
);

async fn racing_workers_handle_each_task_once(store: Scratch) {
    open_queue(store.db()).await.enqueue_all(0..30_000).await.unwrap();
    let workers = (0..3).map(|_| {
        let db = store.db().to_owned();
        tokio::spawn(async move {
            let (sender, receiver) = std::sync::mpsc::channel();
            let worker = open_queue(&db).await.worker(async move |task: Task<i64>| {
                sender.send(task.payload)?;
                Ok(())
            });
            worker.until_empty().run().await.unwrap();
            receiver.into_iter().collect::<Vec<_>>()
        })
    });
    let mut processed =
        with_timeout(futures_util::future::try_join_all(workers)).await.unwrap().concat();
    processed.sort_unstable();
    assert!(processed.into_iter().eq(0..30_000));
    assert_nothing_is_left(&store);
}

async fn each_failure_kind_records_its_error_and_affects_no_other_task(store: Scratch) {
    let queue = open_queue(store.db()).await.with_max_attempts(2);
    queue.enqueue(&7).await.unwrap();
    queue.enqueue_all(["error", "fine", "panic", "hang", "hopeless", "fine"]).await.unwrap();
    let worker = queue.worker(async |task: Task<String>| match task.payload.as_str() {
        "error" => Err(format!("no\0{} {}", task.attempt, "é".repeat(9000)).into()),
        "panic" => panic!("boom"),
        "hang" => pending().await,
        "hopeless" => Err(give_up("no such account")),
        _ => Ok(()),
    });
    let worker = worker.timeout(Duration::from_millis(50)).backoff(NO_BACKOFF).until_empty();
    let summary = with_timeout(worker.run()).await.unwrap();
    assert_eq!((summary.done, summary.failed, summary.dead), (2, 8, 5));

    let mut dead = queue.dead_tasks(10).await.unwrap();
    dead.sort_by_key(|task| task.task_id);
    let expected: [&[&str]; 5] = [
        &["cannot decode the payload: invalid type: integer `7`"],
        &["no\u{fffd}1 éé", "no\u{fffd}2 éé"],
        &["the handler panicked: boom"; 2],
        &["timed out after 50ms"; 2],
        &["no such account"],
    ];
    for (task, reasons) in std::iter::zip(&dead, expected) {
        assert_eq!((task.state, task.errors.len()), (TaskState::Dead, reasons.len()));
        for ((kept, reason), attempt) in task.errors.iter().zip(reasons).zip(1..) {
            assert!(kept.error.starts_with(reason) && kept.attempt == attempt, "{kept:?}");
            assert!(kept.error.len() < 4200);
        }
    }
}

async fn a_failed_task_waits_for_its_backoff(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.enqueue(&1).await.unwrap();
    let worker =
        queue.worker(async |_: Task<i64>| Err("no".into())).backoff(Backoff::new(HOUR, HOUR));
    worker
        .run_until(wait_until_async("a delayed task", async || {
            queue.info().await.unwrap().delayed == 1
        }))
        .await
        .unwrap();
    let task = queue.tasks(1).await.unwrap().remove(0);
    let wait = task.run_at.unwrap().duration_since(task.errors[0].failed_at).as_secs();
    assert!((1799..=3600).contains(&wait), "{wait}");
    assert_eq!((task.state, task.attempts), (TaskState::Delayed, 1));
}

async fn deferring_a_task_costs_no_attempt_and_is_waited_for(store: Scratch) {
    let (queue, calls) = (open_queue(store.db()).await, AtomicUsize::new(0));
    queue.with_max_attempts(1).enqueue(&1).await.unwrap();
    let worker = queue.worker(async |_: Task<i64>| match calls.fetch_add(1, SeqCst) {
        ..3 => Err(later(Duration::from_millis(100))),
        _ => Ok(()),
    });
    let summary = with_timeout(worker.until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (1, 0));
    assert_nothing_is_left(&store);
}

async fn a_large_batch_can_fail_whole(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.enqueue_all(0..5000).await.unwrap();
    let worker = queue
        .worker(async |task: Task<i64>| if task.attempt == 1 { Err("no".into()) } else { Ok(()) });
    let summary = with_timeout(worker.concurrency(5000).backoff(NO_BACKOFF).until_empty().run())
        .await
        .unwrap();
    assert_eq!((summary.done, summary.failed), (5000, 5000));
    assert_nothing_is_left(&store);
}

async fn shutdown_finishes_running_tasks_and_releases_the_rest(store: Scratch) {
    let (queue, stop) = (open_queue(store.db()).await, CancellationToken::new());
    queue.with_max_attempts(1).enqueue_all(1..=1000).await.unwrap();
    let worker = queue.worker(async |task: Task<i64>| {
        if task.payload == 300 {
            stop.cancel();
            wait_until_async("running tasks", async || queue.info().await.unwrap().running == 1)
                .await;
        }
        Ok(())
    });
    assert_eq!(
        with_timeout(worker.concurrency(1).run_until(stop.cancelled())).await.unwrap().done,
        300
    );
    assert_eq!(process_all_tasks(&queue).await, (301..=1000).collect::<Vec<_>>());
    assert_nothing_is_left(&store);
}

async fn tasks_stuck_behind_a_slow_one_go_to_another_worker(store: Scratch) {
    let (queue, stuck) = (open_queue(store.db()).await, CancellationToken::new());
    queue.enqueue_all(1..=1000).await.unwrap();
    let other_worker_count = AtomicUsize::new(0);
    let all_done =
        || wait_until_async("the other worker", async || other_worker_count.load(SeqCst) == 700);
    let first = queue.worker(async |task: Task<i64>| {
        if task.payload == 300 {
            stuck.cancel();
            all_done().await;
        }
        Ok(())
    });
    let other = queue.worker(async |_: Task<i64>| {
        other_worker_count.fetch_add(1, SeqCst);
        Ok(())
    });
    let other = async {
        stuck.cancelled().await;
        other.run_until(all_done()).await
    };
    let (first, other) =
        with_timeout(async { tokio::join!(first.concurrency(1).until_empty().run(), other) }).await;
    assert_eq!((first.unwrap().done, other.unwrap().done), (300, 700));
}

async fn a_limit_holds_across_workers(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.set_limit(Some(3)).await.unwrap();
    queue.enqueue_all(0..60).await.unwrap();
    let (now, peak) = (Mutex::new(0), AtomicUsize::new(0));
    let handler = async |_: Task<i64>| {
        *now.lock().unwrap() += 1;
        peak.fetch_max(*now.lock().unwrap(), SeqCst);
        wait_until_async("peak concurrency", async || peak.load(SeqCst) >= 3).await;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..20))).await;
        *now.lock().unwrap() -= 1;
        Ok(())
    };
    let workers = (0..5).map(|_| queue.worker(&handler).concurrency(2).until_empty().run());
    let summaries = with_timeout(futures_util::future::try_join_all(workers)).await.unwrap();
    assert_eq!(summaries.iter().map(|summary| summary.done).sum::<u64>(), 60);
    assert_eq!(peak.into_inner(), 3);
}
