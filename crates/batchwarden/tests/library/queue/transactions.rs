//! Enqueueing and completing inside the caller's own transaction.

use batchwarden::queue::Task;
use batchwarden::{BoxError, ErrorKind};
use batchwarden_testkit::{Direction, Link, Scratch, on_both_stores, wait_until_async};

use super::*;

on_both_stores!(async:
    a_task_exists_only_if_its_transaction_commits,
    the_commit_decides_whatever_the_handler_returns,
    a_task_that_was_reclaimed_cannot_be_completed,
    a_statement_takes_effect_once_for_each_task,
);

async fn create_queue_with_ledger(store: &Scratch) -> Queue {
    let queue = open_queue(store.db()).await;
    execute_sql(store, "create table ledger (n bigint check (n <> 13))");
    queue
}

/// Writes the task into the ledger and completes it, in a transaction that ends with `ending`.
async fn record_and_complete(
    store: &Scratch,
    task: &Task<i64>,
    ending: &str,
) -> Result<(), BoxError> {
    let begin = format!("begin; insert into ledger values ({})", task.payload);
    if store.is_postgres() {
        let client = connect_client(store.db()).await;
        client.batch_execute(&begin).await?;
        task.complete_in(&client).await?;
        Ok(client.batch_execute(ending).await?)
    } else {
        let connection = open_sqlite_file(store);
        connection.execute_batch(&begin)?;
        task.complete_in_sqlite(&connection)?;
        Ok(connection.execute_batch(ending)?)
    }
}

async fn a_task_exists_only_if_its_transaction_commits(store: Scratch) {
    let queue = open_queue(store.db()).await;
    for (first, commits) in [(10, false), (20, true)] {
        let keyed_queue = queue.with_unique_key("k");
        if store.is_postgres() {
            let mut client = connect_client(store.db()).await;
            let tx = client.transaction().await.unwrap();
            keyed_queue.enqueue_in(&tx, &first).await.unwrap().unwrap();
            assert_eq!(queue.enqueue_all_in(&tx, [first + 1, first + 2]).await.unwrap(), 2);
            if commits { tx.commit().await } else { tx.rollback().await }.unwrap();
        } else {
            let mut connection = open_sqlite_file(&store);
            let tx = connection.transaction().unwrap();
            keyed_queue.enqueue_in_sqlite(&tx, &first).unwrap().unwrap();
            assert_eq!(queue.enqueue_all_in_sqlite(&tx, [first + 1, first + 2]).unwrap(), 2);
            if commits { tx.commit() } else { tx.rollback() }.unwrap();
        }
    }
    assert_eq!(process_all_tasks(&queue).await, [20, 21, 22]);
}

async fn the_commit_decides_whatever_the_handler_returns(store: Scratch) {
    let queue = create_queue_with_ledger(&store).await;
    queue.enqueue_all(1..=3).await.unwrap();
    queue.with_unique_key("k").enqueue(&4).await.unwrap();
    let worker = queue.worker(async |task: Task<i64>| {
        let rolls_back = (task.payload, task.attempt) == (1, 1);
        record_and_complete(&store, &task, if rolls_back { "rollback" } else { "commit" }).await?;
        match task.payload {
            2 => Err("after the commit".into()),
            3 => panic!("after the commit"),
            _ => Ok(()),
        }
    });
    let summary = with_timeout(worker.backoff(NO_BACKOFF).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (4, 1));
    assert_eq!(query_integer(&store, "select sum(n * n) from ledger"), 1 + 4 + 9 + 16);
    assert_nothing_is_left(&store);
}

async fn a_task_that_was_reclaimed_cannot_be_completed(store: Scratch) {
    let queue = create_queue_with_ledger(&store).await;
    queue.enqueue_all([1, 2]).await.unwrap();
    let stale_task = Mutex::new(None);
    let crashing_worker = queue.worker(async |task: Task<i64>| {
        match task.payload {
            1 => record_and_complete(&store, &task, "commit").await?,
            _ => *stale_task.lock().unwrap() = Some(task),
        }
        std::future::pending().await
    });
    let is_half_way = async || {
        stale_task.lock().unwrap().is_some()
            && query_integer(&store, "select count(*) from ledger") == 1
    };
    tokio::select! {
        _ = crashing_worker.lease(SHORT_LEASE).run() => unreachable!(),
        () = wait_until_async("the task to be half done", is_half_way) => {}
    }
    assert_eq!(process_all_tasks(&queue).await, [2]);
    let error = record_and_complete(&store, &stale_task.into_inner().unwrap().unwrap(), "commit")
        .await
        .unwrap_err();
    assert_eq!(error.downcast_ref::<batchwarden::Error>().unwrap().kind(), ErrorKind::LockLost);
    assert_eq!(query_integer(&store, "select sum(n) from ledger"), 1);
}

async fn a_statement_takes_effect_once_for_each_task(store: Scratch) {
    let queue = create_queue_with_ledger(&store).await.with_max_attempts(2);
    for bad in ["insert into nowhere values (1)", " ; ", "select $1, $2", "select 1; select 2"] {
        assert_eq!(queue.sql_handler(bad).await.err().unwrap().kind(), ErrorKind::Invalid, "{bad}");
    }
    queue.enqueue_all((1..=500).map(|n| [n])).await.unwrap();
    let statement = "insert into ledger values (cast($1 ->> 0 as bigint)) returning n";
    let statement = queue.sql_handler(statement).await.unwrap();
    let worker = queue.worker(async |task| statement.run(&task).await).concurrency(4);
    let summary = with_timeout(worker.backoff(NO_BACKOFF).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed, summary.dead), (499, 2, 1));
    assert_eq!(query_integer(&store, "select sum(n) from ledger"), 500 * 501 / 2 - 13);
    let error = &queue.dead_tasks(1).await.unwrap()[0].errors[1].error;
    assert!(error.to_lowercase().contains("check constraint"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_gets_no_answer_is_never_repeated() {
    let store = Scratch::postgres();
    let direct = create_queue_with_ledger(&store).await;
    let link = Link::to(store.database().unwrap().port());
    let proxied = open_queue(&store.database().unwrap().url_via(&[link.port()])).await;
    let cut_after_a_row_in = async |table: &str| {
        wait_until_async("a row", async || {
            query_integer(&store, &format!("select count(*) from {table}")) == 1
        })
        .await;
        link.cut();
    };

    link.silence(Direction::ToClient);
    let (enqueued, ()) =
        tokio::join!(proxied.enqueue(&[1]), cut_after_a_row_in("batchwarden.task"));
    assert_eq!(enqueued.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    link.restore();

    let statement =
        proxied.sql_handler("insert into ledger values (($1 ->> 0)::int)").await.unwrap();
    let worker = direct.worker(async |task| {
        link.silence(Direction::ToClient);
        tokio::join!(statement.run(&task), cut_after_a_row_in("ledger")).0
    });
    let summary = with_timeout(worker.backoff(NO_BACKOFF).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (1, 0));
    assert_eq!(query_integer(&store, "select count(*) from ledger"), 1);
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn sqlx_transactions_enqueue_and_complete() {
    let store = Scratch::postgres();
    let queue = create_queue_with_ledger(&store).await;
    let pool = sqlx::PgPool::connect(store.db()).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    queue.enqueue_in(&mut tx, &1).await.unwrap();
    tx.rollback().await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    queue.with_run_at(jiff::Timestamp::UNIX_EPOCH).enqueue_all_in(&mut *tx, [2, 3]).await.unwrap();
    tx.commit().await.unwrap();
    let worker = queue.worker(async |task: Task<i64>| {
        let mut tx = pool.begin().await?;
        sqlx::query("insert into ledger values ($1)").bind(task.payload).execute(&mut *tx).await?;
        task.complete_in(&mut tx).await?;
        tx.commit().await?;
        Err("after the commit".into())
    });
    assert_eq!(with_timeout(worker.until_empty().run()).await.unwrap().done, 2);
    assert_eq!(query_integer(&store, "select sum(n) from ledger"), 5);
}
