//! Long tasks, dead workers and store outages.

use std::future::pending;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use batchwarden::queue::Task;
use batchwarden::queue::{TaskInfo, TaskState};
use batchwarden_testkit::{Cluster, Direction, Link, Scratch, on_both_stores, wait_until_async};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::*;

on_both_stores!(async:
    a_dropped_workers_tasks_return_and_its_finished_ones_do_not,
    a_stale_workers_outcomes_are_ignored,
);

/// Both stores at once, since the test is all waiting.
#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_lasts_ten_leases_stays_with_its_worker_even_in_shutdown() {
    let on = async |store: Scratch| {
        let (queue, started) = (open_queue(store.db()).await, CancellationToken::new());
        queue.enqueue(&1).await.unwrap();
        let holder = queue.worker(async |_: Task<i64>| {
            started.cancel();
            sleep(10 * SHORT_LEASE).await;
            Ok(())
        });
        let shutdown = async {
            started.cancelled().await;
            sleep(5 * SHORT_LEASE).await;
        };
        let competing_worker = async {
            started.cancelled().await;
            process_all_tasks(&queue).await
        };
        let (summary, stolen) =
            tokio::join!(holder.lease(SHORT_LEASE).run_until(shutdown), competing_worker);
        assert_eq!((summary.unwrap().done, stolen), (1, vec![]));
    };
    with_timeout(async { tokio::join!(on(Scratch::sqlite()), on(Scratch::postgres())) }).await;
}

async fn a_dropped_workers_tasks_return_and_its_finished_ones_do_not(store: Scratch) {
    let queue = open_queue(store.db()).await;
    queue.with_max_attempts(1).enqueue_all(1..=6).await.unwrap();
    let worker = queue.worker(
        async |task: Task<i64>| if task.payload % 2 == 0 { pending().await } else { Ok(()) },
    );
    tokio::select! {
        _ = worker.lease(SHORT_LEASE).run() => unreachable!(),
        () = wait_until_async("running tasks", async || queue.info().await.unwrap().running == 3) => {}
    }
    assert_eq!(process_all_tasks(&queue).await, [2, 4, 6]);
    assert_nothing_is_left(&store);
}

async fn a_stale_workers_outcomes_are_ignored(store: Scratch) {
    let queue = open_queue(store.db()).await;
    let large = "x".repeat(1000);
    queue.enqueue_all([large.as_str(), "fails"]).await.unwrap();
    let (started, may_end) = (AtomicUsize::new(0), CancellationToken::new());
    let stale = queue.worker(async |task: Task<String>| {
        started.fetch_add(1, SeqCst);
        may_end.cancelled().await;
        if task.payload == "fails" { Err(batchwarden::queue::give_up("no")) } else { Ok(()) }
    });
    let taken_over = async {
        wait_until_async("the handlers to start", async || started.load(SeqCst) == 2).await;
        queue.pause().await.unwrap();
        execute_sql(
            &store,
            "update batchwarden.task_lease set expires_at = '2000-01-01 00:00:00Z', doubted = true",
        );
        let is_requeued = |task: &TaskInfo| matches!(task.state, TaskState::Ready);
        wait_until_async("the task outcomes", async || {
            queue.tasks(9).await.unwrap().iter().filter(|task| is_requeued(task)).count() == 2
        })
        .await;
        may_end.cancel();
    };
    let summary = with_timeout(stale.lease(HOUR).run_until(taken_over)).await.unwrap();
    assert_eq!((summary.done, summary.dead), (0, 0));
    let payloads: Vec<_> =
        queue.tasks(9).await.unwrap().iter().map(|t| t.payload.get().len()).collect();
    assert_eq!(payloads, [7, 1002]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_sqlite_file_costs_no_lease() {
    let store = Scratch::sqlite();
    let (queue, calls) = (open_queue(store.db()).await, AtomicUsize::new(0));
    queue.enqueue(&1).await.unwrap();
    let handler = async |_: Task<i64>| {
        calls.fetch_add(1, SeqCst);
        let writer = open_sqlite_file(&store);
        writer.execute_batch("begin immediate")?;
        sleep(3 * SHORT_LEASE).await;
        writer.execute_batch("commit")?;
        sleep(SHORT_LEASE).await;
        Ok(())
    };
    let worker = || queue.worker(&handler).lease(2 * SHORT_LEASE).until_empty().run();
    with_timeout(async { tokio::try_join!(worker(), worker()) }).await.unwrap();
    assert_eq!(calls.into_inner(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_that_each_take_over_a_third_of_the_lease_still_keep_it() {
    let store = Scratch::postgres();
    let (queue, calls) = (open_queue(store.db()).await, AtomicUsize::new(0));
    execute_sql(
        &store,
        "create function dawdle() returns trigger language plpgsql
         as 'begin perform pg_sleep(1.4); return null; end';
         create trigger dawdle before update on batchwarden.task_lease execute function dawdle()",
    );
    queue.enqueue(&1).await.unwrap();
    let worker = queue.worker(async |_: Task<i64>| {
        assert_eq!(calls.fetch_add(1, SeqCst), 0, "the task was taken again");
        sleep(6 * SHORT_LEASE).await;
        Ok(())
    });
    let summary = with_timeout(worker.lease(4 * SHORT_LEASE).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_worker_stops_its_handler_before_another_starts() {
    struct Running<'a>(&'a AtomicUsize);
    impl Drop for Running<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }
    let store = Scratch::postgres();
    let link = Link::to(store.database().unwrap().port());
    let proxied_queue = open_queue(&store.database().unwrap().url_via(&[link.port()])).await;
    let (near, running) = (open_queue(store.db()).await, AtomicUsize::new(0));
    near.enqueue(&1).await.unwrap();
    let partitioned_worker = proxied_queue.worker(async |_: Task<i64>| {
        running.fetch_add(1, SeqCst);
        let _running = Running(&running);
        link.silence(Direction::Both);
        pending().await
    });
    let successor = async {
        wait_until_async("a running handler", async || running.load(SeqCst) == 1).await;
        let worker = near.worker(async |_: Task<i64>| match running.load(SeqCst) {
            0 => Ok(()),
            _ => Err(batchwarden::queue::give_up("both run")),
        });
        worker.until_empty().run().await.unwrap()
    };
    tokio::select! {
        _ = partitioned_worker.lease(2 * SHORT_LEASE).run() => unreachable!(),
        summary = with_timeout(successor) => assert_eq!((summary.done, summary.dead), (1, 0)),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_result_and_a_worker_survive_a_restart_of_the_server() {
    let cluster = Cluster::start();
    let database = cluster.database();
    let (queue, seen) = (open_queue(database.url()).await, Mutex::new(Vec::new()));
    queue.enqueue(&1).await.unwrap();
    let worker = queue.worker(async |task: Task<i64>| {
        if task.payload == 1 {
            cluster.stop();
        }
        seen.lock().unwrap().push(task.payload);
        Ok(())
    });
    let outage = async {
        wait_until_async("a handled task", async || seen.lock().unwrap().len() == 1).await;
        cluster.start_again();
        database.sql("select batchwarden.enqueue('q', '2')");
        wait_until_async("a handled task", async || seen.lock().unwrap().len() == 2).await;
    };
    assert_eq!(worker.run_until(outage).await.unwrap().done, 2);
    assert_eq!(seen.into_inner().unwrap(), [1, 2]);
}
