use std::time::Duration;

use batchwarden::ErrorKind;
use sqlx::{Connection, PgConnection};

use super::{CallCounter, build_fast_retry, connect_client, create_stock_database};

#[tokio::test]
async fn a_lock_timeout_is_retried_in_a_task_and_commits_once() {
    let database = create_stock_database();
    let holder = connect_client(database.url()).await;
    holder.batch_execute("begin; select from stock for update").await.unwrap();
    let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
    let task = tokio::spawn(async move {
        let calls = CallCounter::default();
        build_fast_retry()
            .lock_timeout(Duration::from_millis(10))
            .transaction_sqlx(&mut pool.acquire().await.unwrap(), async |tx| {
                if calls.increment() == 3 {
                    holder.batch_execute("rollback").await?;
                }
                sqlx::query("insert into moves values (1, 2)").execute(&mut *tx).await?;
                sqlx::query("update stock set n = n + 1").execute(&mut *tx).await?;
                Ok(calls.get_count())
            })
            .await
    });
    assert_eq!(task.await.unwrap().unwrap(), 3);
    assert_eq!(database.sql("select sum(n), (select count(*) from moves) from stock"), "808|1");
}

#[tokio::test]
async fn a_hidden_failure_and_a_nested_transaction_are_errors() {
    let database = create_stock_database();
    let mut connection = PgConnection::connect(database.url()).await.unwrap();
    let hidden = build_fast_retry()
        .transaction_sqlx(&mut connection, async |tx| {
            Ok(sqlx::query("select 1 / 0").execute(tx).await.is_ok())
        })
        .await;
    assert!(hidden.unwrap_err().to_string().contains("nothing was committed"));
    let mut outer = connection.begin().await.unwrap();
    let nested = build_fast_retry().transaction_sqlx(&mut outer, async |_| Ok(())).await;
    assert_eq!(nested.unwrap_err().kind(), ErrorKind::Invalid);
}
