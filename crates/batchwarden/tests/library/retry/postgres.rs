use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use batchwarden::ErrorKind;
use batchwarden::retry::{Isolation, Retry};
use batchwarden_testkit::{Direction, Link, wait_until};

use super::{CallCounter, build_fast_retry, connect_client, create_stock_database};

/// 32 clients each move stock ten times. Returns how many attempts failed with `code`.
async fn move_stock(isolation: Isolation, code: &'static str) -> u32 {
    let database = create_stock_database();
    database.admin_sql(&format!("alter role {} set deadlock_timeout = '5ms'", database.name()));
    let error_count = Arc::new(AtomicU32::new(0));
    let counter = error_count.clone();
    let retry = build_fast_retry().isolation(isolation).within(Duration::from_secs(60)).when(
        move |error| {
            counter.fetch_add((error.code() == Some(code)).into(), Ordering::Relaxed);
            error.kind() == ErrorKind::Contention
        },
    );
    let mut clients = tokio::task::JoinSet::new();
    for seed in 0..32 {
        let (mut client, retry) = (connect_client(database.url()).await, retry.clone());
        clients.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..10 {
                let (from, to) = (random.i32(0..8), random.i32(0..8));
                retry
                    .transaction(&mut client, async |tx| {
                        tx.execute("insert into moves values ($1, $2)", &[&from, &to]).await?;
                        tx.execute("update stock set n = n - 1 where id = $1", &[&from]).await?;
                        tx.execute("update stock set n = n + 1 where id = $1", &[&to]).await?;
                        Ok(())
                    })
                    .await
                    .unwrap();
            }
        });
    }
    clients.join_all().await;
    assert_eq!(database.sql("select count(*) from moves"), "320");
    let consistency_query = "select count(*), sum(n) from stock where n = 100
        - (select count(*) from moves where source = id) + (select count(*) from moves where target = id)";
    assert_eq!(database.sql(consistency_query), "8|800");
    error_count.load(Ordering::Relaxed)
}

#[tokio::test(flavor = "multi_thread")]
async fn deadlocks_among_32_clients_preserve_the_totals() {
    assert!(move_stock(Isolation::ReadCommitted, "40P01").await > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn serialization_failures_among_32_clients_preserve_the_totals() {
    assert!(move_stock(Isolation::Serializable, "40001").await > 0);
}

#[tokio::test]
async fn a_lock_timeout_is_retried_and_no_lock_is_held_during_backoff() {
    let database = Arc::new(create_stock_database());
    let (holder, mut client) =
        (connect_client(database.url()).await, connect_client(database.url()).await);
    holder.batch_execute("begin; update stock set n = 0 where id = 1").await.unwrap();
    let observer = database.clone();
    let retry =
        build_fast_retry().retries(2).lock_timeout(Duration::from_millis(10)).when(move |error| {
            observer.sql("select from stock where id = 0 for update nowait");
            error.kind() == ErrorKind::Contention
        });
    let update_both_rows =
        "update stock set n = 0 where id = 0; update stock set n = 0 where id = 1";
    let outcome = retry
        .transaction(&mut client, async |tx| Ok(tx.batch_execute(update_both_rows).await?))
        .await;
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Contention, Some("55P03")));
    assert!(error.to_string().starts_with("gave up after 3 attempts"), "{error}");
    let setting = client.query_one("show lock_timeout", &[]).await.unwrap();
    assert_eq!(setting.get::<_, &str>(0), "0");
}

#[tokio::test]
async fn wrapped_contention_is_retried_in_a_task_and_other_errors_are_not() {
    #[derive(Debug)]
    struct Wrapped(tokio_postgres::Error);
    impl std::fmt::Display for Wrapped {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("cannot move stock")
        }
    }
    impl std::error::Error for Wrapped {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }
    let database = create_stock_database();
    let mut client = connect_client(database.url()).await;
    let task = tokio::spawn(async move {
        let (codes, calls) = (["40001", "40P01", "23505"], CallCounter::default());
        let outcome = Retry::default()
            .transaction(&mut client, async |tx| {
                let raise =
                    format!("do $$begin raise sqlstate '{}'; end$$", codes[calls.increment() - 1]);
                Ok(tx.batch_execute(&raise).await.map_err(Wrapped)?)
            })
            .await;
        assert_eq!(outcome.unwrap_err().code(), Some("23505"));
        assert_eq!(calls.get_count(), 3);
    });
    task.await.unwrap();
}

#[tokio::test]
async fn an_ignored_statement_error_fails_the_commit() {
    let database = create_stock_database();
    let mut client = connect_client(database.url()).await;
    let failing_sql = "update stock set n = 0; select 1 / 0";
    let outcome = build_fast_retry()
        .transaction(&mut client, async |tx| Ok(tx.batch_execute(failing_sql).await.is_ok()))
        .await;
    assert!(outcome.unwrap_err().to_string().contains("nothing was committed"));
    let sum = client.query_one("select sum(n) from stock", &[]).await.unwrap();
    assert_eq!(sum.get::<_, i64>(0), 800);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_drops_during_commit_is_an_unknown_outcome() {
    let database = create_stock_database();
    let link = Link::to(database.port());
    let mut client = connect_client(&database.url_via(&[link.port()])).await;
    let (retry, calls) = (build_fast_retry().when(|_| true), CallCounter::default());
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the commit", || database.sql("select count(*) from moves") == "1");
            link.cut();
        });
        let transaction = retry.transaction(&mut client, async |tx| {
            calls.increment();
            tx.batch_execute("insert into moves values (1, 2)").await?;
            link.silence(Direction::ToClient);
            Ok(())
        });
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(transaction))
    });
    let error = outcome.unwrap_err();
    assert_eq!((calls.get_count(), error.kind()), (1, ErrorKind::OutcomeUnknown));
    assert!(error.to_string().starts_with("outcome unknown"), "{error}");
}
