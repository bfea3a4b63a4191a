//! Inspecting and administering queues.

use std::future::pending;

use batchwarden::queue::{Task, TaskState, give_up};
use batchwarden_testkit::{Scratch, on_both_stores, wait_until_async};

use super::*;

on_both_stores!(async:
    queues_count_tasks_in_each_state,
    a_large_backlog_is_estimated_and_a_small_one_beside_it_is_counted,
    a_paused_queue_dispatches_no_task,
    dead_tasks_can_be_requeued_and_keep_their_errors,
    purging_leaves_nothing,
    dead_tasks_are_pruned_after_half_a_year,
);

async fn fail_all_tasks(queue: &Queue) {
    let worker = queue.worker(async |_: Task<serde_json::Value>| Err(give_up("no")));
    with_timeout(worker.until_empty().run()).await.unwrap();
}

async fn queues_count_tasks_in_each_state(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    assert_eq!(warden.admin().list_queues().await.unwrap(), []);
    let queue = warden.queue("b");
    queue.enqueue(&0).await.unwrap();
    fail_all_tasks(&queue).await;
    queue.enqueue_all(0..4).await.unwrap();
    process_all_tasks(&queue).await;
    queue.enqueue_all(1..=2).await.unwrap();
    queue.with_priority(-3).with_unique_key("k").enqueue(&3).await.unwrap();
    queue.with_priority(7).with_delay(HOUR).enqueue_all(4..=6).await.unwrap();
    execute_sql(
        &store,
        "update batchwarden.task set run_at = '2020-01-01 00:00:00Z' where priority = -3",
    );
    for name in ["c", "a"] {
        warden.queue(name).with_delay(HOUR).enqueue(&0).await.unwrap();
    }
    tokio::select! {
        _ = queue.worker(async |_: Task<i64>| pending().await).concurrency(1).run() => unreachable!(),
        () = wait_until_async("running tasks", async || queue.info().await.unwrap().running == 1) => {}
    }

    let [a, b, c] = warden.admin().list_queues().await.unwrap().try_into().unwrap();
    assert_eq!(
        (a.queue.as_str(), a.delayed, a.oldest_age_sec, c.queue.as_str()),
        ("a", 1, None, "c")
    );
    assert_eq!((b.depth, b.running, b.delayed, b.dead, b.estimated), (2, 1, 3, 1, false));
    assert_eq!((b.done_last_minute, b.failed_last_minute, b.done_last_hour), (4, 1, 4));
    assert!(b.oldest_age_sec.unwrap() > 1e8);
    let tasks = queue.tasks(100).await.unwrap();
    let listed: Vec<_> = tasks.iter().map(|task| (task.payload.get(), task.state)).collect();
    use TaskState::{Delayed, Ready, Running};
    let waiting = [("6", Delayed), ("5", Delayed), ("4", Delayed), ("3", Ready), ("2", Ready)];
    assert_eq!(listed, [&waiting[..], &[("1", Running)]].concat());
    assert!(tasks[5].worker.is_some() && tasks[3].unique_key.as_deref() == Some("k"));
}

async fn a_large_backlog_is_estimated_and_a_small_one_beside_it_is_counted(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.with_delay(HOUR).enqueue_all(std::iter::repeat_n(0, 150_000)).await.unwrap();
    queue.enqueue_all(0..7).await.unwrap();
    let info = queue.info().await.unwrap();
    assert!(
        info.estimated && info.depth == 7 && (130_000..170_000).contains(&info.delayed),
        "{info:?}"
    );
}

async fn a_paused_queue_dispatches_no_task(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.pause().await.unwrap();
    queue.enqueue(&1).await.unwrap();
    assert!(process_all_tasks(&queue).await.is_empty() && queue.info().await.unwrap().paused);
    queue.resume().await.unwrap();
    assert_eq!(process_all_tasks(&queue).await, [1]);
}

async fn dead_tasks_can_be_requeued_and_keep_their_errors(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let queue = warden.queue("q");
    let first = queue.enqueue(&0).await.unwrap().unwrap();
    queue.enqueue_all(1..2500).await.unwrap();
    fail_all_tasks(&queue).await;
    assert_eq!(warden.queue("other").requeue(&[first]).await.unwrap(), 0);
    let ids = [first, -1];
    let (one, other) = tokio::join!(queue.requeue(&ids), queue.requeue(&ids));
    assert_eq!(one.unwrap() + other.unwrap(), 1);
    let task = queue.tasks(9).await.unwrap().remove(0);
    assert_eq!((task.task_id, task.attempts, task.errors[0].error.as_str()), (first, 0, "no"));
    assert_eq!(queue.requeue_all().await.unwrap(), 2499);
    assert_eq!(process_all_tasks(&queue).await.len(), 2500);
    assert_nothing_is_left(&store);
}

async fn purging_leaves_nothing(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let queue = warden.queue("q");
    queue.enqueue(&"x".repeat(1000)).await.unwrap();
    fail_all_tasks(&queue).await;
    queue.with_delay(HOUR).with_priority(3).with_unique_key("k").enqueue(&1).await.unwrap();
    queue.enqueue_all(0..6000).await.unwrap();
    queue.pause().await.unwrap();
    assert_eq!(queue.purge().await.unwrap(), 6002);
    assert_eq!(warden.admin().list_queues().await.unwrap(), []);
    assert_nothing_is_left(&store);
}

async fn dead_tasks_are_pruned_after_half_a_year(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.enqueue_all([1, 2]).await.unwrap();
    fail_all_tasks(&queue).await;
    execute_sql(
        &store,
        "update batchwarden.task_dead set died_at = '2020-01-01' where payload = '1'",
    );
    let pruned = wait_until_async("pruning", async || queue.info().await.unwrap().dead == 1);
    queue.worker(async |_: Task<i64>| Ok(())).run_until(pruned).await.unwrap();
    assert_eq!(queue.dead_tasks(9).await.unwrap()[0].payload.get(), "2");
    assert_eq!(query_integer(&store, "select count(*) from batchwarden.task_error"), 1);
}
