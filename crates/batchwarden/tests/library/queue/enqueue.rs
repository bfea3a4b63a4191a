//! Adding tasks.

use std::sync::Mutex;
use std::time::Duration;

use batchwarden::queue::{MAX_PAYLOAD, Task, give_up};
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::{Scratch, on_both_stores, wait_until_async};

use super::*;

on_both_stores!(async:
    tasks_run_by_priority_and_then_in_order,
    a_delayed_task_waits_for_its_time,
    a_key_is_taken_until_its_task_is_done_or_dead,
    payloads_of_any_size_up_to_the_limit_arrive_unchanged,
    one_bad_payload_among_many_enqueues_none,
    invalid_options_are_refused,
);

async fn tasks_run_by_priority_and_then_in_order(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.with_priority(-1).enqueue(&-1).await.unwrap();
    assert_eq!(queue.enqueue_all(1..=25_000).await.unwrap(), 25_000);
    queue.with_priority(1000).enqueue(&0).await.unwrap();
    queue.with_priority(5).with_delay(HOUR).enqueue(&-2).await.unwrap();
    assert_eq!(process_all_tasks(&queue).await, (0..=25_000).chain([-1]).collect::<Vec<_>>());
    assert_eq!(queue.info().await.unwrap().delayed, 1);
}

async fn a_delayed_task_waits_for_its_time(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let (queue, started) = (warden.queue("q"), Mutex::new(None));
    let due = warden.now().await.unwrap() + Duration::from_millis(400);
    queue.with_run_at(due).enqueue(&1).await.unwrap();
    let worker = queue.worker(async |_: Task<i64>| {
        let now = warden.now().await?;
        *started.lock().unwrap() = Some(now);
        Ok(())
    });
    worker
        .run_until(wait_until_async("the handlers to start", async || {
            started.lock().unwrap().is_some()
        }))
        .await
        .unwrap();
    assert!(started.into_inner().unwrap().unwrap() >= due);
}

async fn a_key_is_taken_until_its_task_is_done_or_dead(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let keyed_queue = warden.queue("q").with_unique_key("k");
    let producers = futures_util::future::join_all((0..8).map(|_| keyed_queue.enqueue(&1))).await;
    assert_eq!(producers.into_iter().filter_map(Result::unwrap).count(), 1);
    assert!(warden.queue("other").with_unique_key("k").enqueue(&1).await.unwrap().is_some());

    let worker = keyed_queue.worker(async |task: Task<i64>| {
        assert_eq!(keyed_queue.enqueue(&2).await?, None);
        if task.attempt == 1 { Err("once more".into()) } else { Ok(()) }
    });
    let summary = with_timeout(worker.backoff(NO_BACKOFF).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (1, 1));

    assert!(keyed_queue.enqueue(&3).await.unwrap().is_some());
    with_timeout(keyed_queue.worker(async |_: Task<i64>| Err(give_up("no"))).until_empty().run())
        .await
        .unwrap();
    assert!(keyed_queue.enqueue(&4).await.unwrap().is_some());
}

async fn payloads_of_any_size_up_to_the_limit_arrive_unchanged(store: Scratch) {
    let queue = open_queue(store.db()).await;
    let mut payloads = vec!["\0\x1e'\"\\ $1 é 😀\n".to_owned()];
    payloads.extend([0, 510, 511, 50_000].map(|size| "x".repeat(size)));
    payloads.extend(('a'..='l').map(|letter| letter.to_string().repeat(MAX_PAYLOAD - 2)));
    queue.enqueue_all(&payloads).await.unwrap();
    queue.enqueue(&payloads[4]).await.unwrap();
    payloads.push(payloads[4].clone());
    let error = queue.enqueue(&"x".repeat(MAX_PAYLOAD - 1)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("1 MiB"), "{error}");

    let processed = Mutex::new(Vec::new());
    let worker = queue.worker(async |task: Task<String>| {
        if task.attempt == 1 {
            return Err("so that it is stored again".into());
        }
        processed.lock().unwrap().push((task.id, task.payload));
        Ok(())
    });
    with_timeout(worker.backoff(NO_BACKOFF).concurrency(64).until_empty().run()).await.unwrap();
    let mut processed = processed.into_inner().unwrap();
    processed.sort_by_key(|(id, _)| *id);
    assert!(processed.into_iter().map(|(_, payload)| payload).eq(payloads));
    assert_nothing_is_left(&store);
}

async fn one_bad_payload_among_many_enqueues_none(store: Scratch) {
    let queue = open_queue(store.db()).await;
    let payloads = (1..=25_000).map(|n| "x".repeat(if n == 25_000 { MAX_PAYLOAD } else { 1 }));
    let error = queue.enqueue_all(payloads).await.unwrap_err();
    assert!(error.to_string().starts_with("task 25000: "), "{error}");
    assert_eq!(queue.enqueue_all(0..0).await.unwrap(), 0);
    assert_nothing_is_left(&store);
}

async fn invalid_options_are_refused(store: Scratch) {
    let warden = Warden::connect(store.db()).await.unwrap();
    let queue = warden.queue("q");
    for bad in [
        warden.queue(""),
        warden.queue("a\nb"),
        warden.queue("q".repeat(201)),
        queue.with_priority(1001),
        queue.with_max_attempts(0),
        queue.with_max_attempts(10_001),
        queue.with_unique_key(""),
        queue.with_delay(Duration::MAX),
        queue.with_run_at(jiff::Timestamp::MAX),
    ] {
        assert_eq!(bad.enqueue(&1).await.unwrap_err().kind(), ErrorKind::Invalid, "{bad:?}");
    }
    assert!(queue.with_unique_key("k").enqueue_all([1, 2]).await.is_err());
    assert_nothing_is_left(&store);
}
