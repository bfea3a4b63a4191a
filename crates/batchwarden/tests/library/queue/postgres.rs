//! What is particular to PostgreSQL: the SQL interface, plans, snapshots, notifications and roles.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use batchwarden::ErrorKind;
use batchwarden::setup::Setup;
use batchwarden_testkit::{Database, wait_until_async};

use super::*;

const LISTENERS: &str =
    "from pg_stat_activity where datname = current_database() and query like 'listen %'";

/// Claims five tasks after `position`. Returns how many it got and how many pages it touched.
fn claim_five(database: &Database, position: &str) -> (String, u64) {
    let claim = format!(
        "select from batchwarden.claim_tasks('q', 'w', 1, 60, 5, 5, 1000000, false, {position})"
    );
    // The first call fills the session's caches.
    let plan = database
        .sql(&format!("begin; {claim}; rollback; explain (analyze, buffers, format json) {claim}"));
    let plan: serde_json::Value = serde_json::from_str(&plan).unwrap();
    let pages = |kind: &str| plan[0]["Plan"][format!("Shared {kind} Blocks")].as_u64().unwrap();
    (database.sql("select sum(running) from batchwarden.task_lease"), pages("Hit") + pages("Read"))
}

#[tokio::test]
async fn sql_enqueues_in_the_callers_transaction_and_checks_its_input() {
    let database = Database::new();
    let queue = open_queue(database.url()).await;
    database.sql(
        "set search_path = ''; begin; select batchwarden.enqueue('q', '0'); rollback;
         select batchwarden.enqueue('q', n::text::jsonb, unique_key => 'k') from generate_series(2, 3) n;
         select batchwarden.enqueue(queue => 'q', payload => '1', priority => 9, max_attempts => 1);
         select batchwarden.enqueue('q', '4', now() + interval '1 hour');
         select batchwarden.enqueue('q', '5', null, null, null, null)",
    );
    for (arguments, fault) in [
        ("'', '1'", "name"),
        ("e'a\\nb', '1'", "name"),
        ("'q', null", "null"),
        ("'q', to_jsonb(repeat('x', 1048575))", "1 MiB"),
        ("'q', '1', 'infinity'", "run_at"),
        ("'q', '1', priority => -1001", "priority"),
        ("'q', '1', max_attempts => 0", "max_attempts"),
        ("'q', '1', unique_key => repeat('k', 1001)", "key"),
    ] {
        let error =
            database.try_sql(&format!("select batchwarden.enqueue({arguments})")).unwrap_err();
        assert!(error.contains("22023") && error.contains(fault), "{error}");
    }
    assert_eq!(process_all_tasks(&queue).await, [1, 2, 5]);
}

#[tokio::test]
async fn a_claim_behind_many_delayed_tasks_reads_few_pages_whatever_the_statistics() {
    let database = Database::new();
    let queue = open_queue(database.url()).await;
    database.sql("alter table batchwarden.task set (autovacuum_enabled = off); vacuum analyze batchwarden.task");
    queue.with_priority(1).with_delay(HOUR).enqueue_all(0..50_000).await.unwrap();
    queue.with_delay(HOUR).enqueue_all(0..50_000).await.unwrap();
    queue.enqueue_all(0..10_000).await.unwrap();
    let (claimed, pages) = claim_five(&database, "-2000, null, 0");
    assert!(claimed == "5" && pages < 100, "{claimed} tasks, {pages} pages");
}

#[tokio::test]
async fn an_old_snapshot_does_not_make_claims_read_the_rows_it_keeps() {
    let database = Database::new();
    let (queue, reader) = (open_queue(database.url()).await, connect_client(database.url()).await);
    reader.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    queue.enqueue_all(0..40_000).await.unwrap();
    assert_eq!(process_all_tasks(&queue).await.len(), 40_000);
    let position = format!("0, '{}', 0", database.sql("select now()"));
    queue.enqueue_all(0..5).await.unwrap();
    let (claimed, pages) = claim_five(&database, &position);
    assert!(claimed == "5" && pages < 100, "{claimed} tasks, {pages} pages");
}

#[tokio::test]
async fn requeueing_a_batch_reads_few_outcomes_after_a_vacuum_under_an_old_snapshot() {
    let database = Database::new();
    let (queue, reader) = (open_queue(database.url()).await, connect_client(database.url()).await);
    reader.batch_execute("begin isolation level repeatable read; select 1").await.unwrap();
    database.sql(
        "insert into batchwarden.task_outcome (lease_id, task_id, fate)
         select -1 - n / 5000, n, 'again' from generate_series(1, 15000) n;
         delete from batchwarden.task_outcome",
    );
    database.sql("vacuum analyze batchwarden.task_outcome, batchwarden.task_lease");
    database.sql(
        "create table reads (outcomes bigint);
         create function note() returns trigger language plpgsql as $$ begin
             insert into reads select pg_stat_get_xact_tuples_returned('batchwarden.task_outcome_pkey'::regclass);
             return null;
         end $$",
    );
    queue.enqueue_all(0..1000).await.unwrap();
    database.sql("create trigger note after insert on batchwarden.task execute function note()");
    let worker = queue
        .worker(async |task: Task<i64>| if task.attempt == 1 { Err("no".into()) } else { Ok(()) });
    with_timeout(worker.concurrency(1000).backoff(NO_BACKOFF).until_empty().run()).await.unwrap();
    let reads: u32 = database.sql("select max(outcomes) from reads").parse().unwrap();
    assert!((1..20_000).contains(&reads), "{reads}");
}

#[tokio::test]
async fn a_late_commit_and_a_higher_priority_run_while_the_queue_is_never_empty() {
    let database = Database::new();
    let (queue, slow) = (open_queue(database.url()).await, connect_client(database.url()).await);
    slow.batch_execute("begin; select batchwarden.enqueue('q', '-1')").await.unwrap();
    queue.enqueue_all([0; 50]).await.unwrap();
    let (ordinary, special) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let worker = queue.worker(async |task: Task<i64>| {
        if task.payload < 0 {
            special.fetch_add(1, SeqCst);
        } else {
            ordinary.fetch_add(1, SeqCst);
            queue.enqueue(&0).await?;
        }
        Ok(())
    });
    let script = async {
        wait_until_async("ordinary tasks", async || ordinary.load(SeqCst) > 100).await;
        slow.batch_execute("commit").await.unwrap();
        wait_until_async("the special task", async || special.load(SeqCst) == 1).await;
        queue.with_priority(1).enqueue(&-2).await.unwrap();
        wait_until_async("the special task", async || special.load(SeqCst) == 2).await;
    };
    worker.concurrency(2).run_until(script).await.unwrap();
}

#[tokio::test]
async fn a_connection_that_breaks_while_a_large_payload_is_read_costs_no_attempt() {
    let database = Database::new();
    let queue = open_queue(database.url()).await;
    queue.with_max_attempts(1).enqueue(&"x".repeat(5000)).await.unwrap();
    let blocker = connect_client(database.url()).await;
    blocker.batch_execute("begin; lock batchwarden.task_extra").await.unwrap();
    let terminate_reader = "select pg_terminate_backend(pid, 9000) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock' and query like 'select task_id, payload%'";
    let inject_fault = async {
        wait_until_async("the reader to be terminated", async || {
            database.admin_sql(terminate_reader) == "t"
        })
        .await;
        blocker.batch_execute("commit").await.unwrap();
    };
    let worker = queue.worker(async |_: Task<String>| Ok(())).until_empty();
    let (summary, ()) = with_timeout(async { tokio::join!(worker.run(), inject_fault) }).await;
    assert_eq!(summary.unwrap().done, 1);
}

#[tokio::test]
async fn a_worker_polls_without_its_listener_and_listens_again() {
    let database = Database::new();
    let (queue, done) = (open_queue(database.url()).await, AtomicUsize::new(0));
    let worker = queue.worker(async |_: Task<i64>| {
        done.fetch_add(1, SeqCst);
        Ok(())
    });
    let listener = || database.sql(&format!("select pid {LISTENERS}"));
    let script = async {
        wait_until_async("a listener", async || !listener().is_empty()).await;
        let (first, producer) = (listener(), connect_client(database.url()).await);
        let allow = |limit| format!("alter role {} connection limit {limit}", database.name());
        database.admin_sql(&format!("{}; select pg_terminate_backend({first}, 9000)", allow(0)));
        queue.enqueue_in(&producer, &1).await.unwrap();
        wait_until_async("a completed task", async || done.load(SeqCst) == 1).await;
        database.admin_sql(&allow(-1));
        wait_until_async("a listener", async || {
            ![String::new(), first.clone()].contains(&listener())
        })
        .await;
    };
    worker.run_until(script).await.unwrap();
}

#[tokio::test]
async fn of_producers_that_commit_together_few_notify() {
    let database = Database::new();
    open_queue(database.url()).await;
    let producers =
        futures_util::future::join_all((0..32).map(|_| connect_client(database.url()))).await;
    let (listener, mut link) =
        tokio_postgres::connect(database.url(), tokio_postgres::NoTls).await.unwrap();
    let notification_count = tokio::spawn(async move {
        let mut notification_count = 0;
        while let Some(Ok(message)) = std::future::poll_fn(|cx| link.poll_message(cx)).await {
            notification_count +=
                usize::from(matches!(message, tokio_postgres::AsyncMessage::Notification(_)));
        }
        notification_count
    });
    listener.batch_execute("listen batchwarden_queue").await.unwrap();
    let mut hundredths = std::collections::HashSet::new();
    let begin_requests = producers.iter().map(|producer| producer.batch_execute("begin"));
    futures_util::future::try_join_all(begin_requests).await.unwrap();
    for producer in &producers {
        let enqueue =
            "select floor(date_part('epoch', now()) * 100)::int8, batchwarden.enqueue('q')";
        hundredths.insert(producer.query_one(enqueue, &[]).await.unwrap().get::<_, i64>(0));
    }
    for producer in &producers {
        producer.batch_execute("commit").await.unwrap();
    }
    // The server sends what is pending before it answers.
    listener.batch_execute("select 1").await.unwrap();
    drop(listener);
    assert_eq!(notification_count.await.unwrap(), hundredths.len());
}

#[tokio::test]
async fn role_privileges_suffice_under_any_settings() {
    let database = Database::new();
    let (runtime, reader) = (database.role("runtime"), database.role("reader"));
    Setup::default()
        .runtime_roles([runtime.name()])
        .reader_roles([reader.name()])
        .apply(database.url())
        .await
        .unwrap();
    runtime.sql(
        "alter role current_user set search_path = '';
         alter role current_user set default_transaction_isolation = serializable",
    );
    let (working, reading) = (open_queue(runtime.url()).await, open_queue(reader.url()).await);
    working.enqueue_all(0..300).await.unwrap();
    assert_eq!(reading.info().await.unwrap().depth, 300);
    assert_eq!(reading.tasks(5).await.unwrap().len(), 5);
    assert_eq!(reading.enqueue(&1).await.unwrap_err().kind(), ErrorKind::Denied);
    let refused =
        with_timeout(reading.worker(async |_: Task<i64>| Ok(())).run()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Denied);

    let statement = working.sql_handler("select $1").await.unwrap();
    let worker = working.worker(async |task| statement.run(&task).await).concurrency(4);
    let summary = with_timeout(worker.until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (300, 0));
}
