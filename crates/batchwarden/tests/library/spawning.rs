//! Every call that takes work can be made inside `tokio::spawn`, and so in a web handler, with work
//! that borrows. These are mainly compile-time checks.

use std::sync::atomic::{AtomicU32, Ordering};

use batchwarden::lock::{Mode, Wait};
use batchwarden::queue::Task;
use batchwarden::retry::Retry;
use batchwarden::run::{Run, Sql};
use batchwarden::{BoxError, Warden};
use batchwarden_testkit::Scratch;

async fn count_call(calls: &AtomicU32, _: &str) -> Result<(), BoxError> {
    tokio::task::yield_now().await;
    calls.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

async fn spawn_and_join(task: impl Future<Output = Result<(), BoxError>> + Send + 'static) {
    tokio::spawn(task).await.unwrap().unwrap();
}

#[tokio::test]
async fn jobs_run_in_a_spawned_task() {
    let store = Scratch::sqlite();
    let warden = Warden::connect(store.db()).await.unwrap();
    spawn_and_join(async move {
        let (calls, word) = (AtomicU32::new(0), String::from("word"));
        let borrowed = word.as_str();
        let outcome = warden
            .job("borrows")
            .run(async |run| {
                run.beat("load").rows(1).await?;
                count_call(&calls, borrowed).await
            })
            .await?;
        assert!(outcome.succeeded());
        let mut attempts = Vec::new();
        let owning_closure = async move |run: Run| {
            attempts.push(run.attempt());
            if attempts == [1, 2] { Ok(()) } else { Err("again".into()) }
        };
        assert!(warden.job("changes").retries(1).run_mut(owning_closure).await?.succeeded());
        assert!(
            warden.job("returns-a-future").run(|_| count_call(&calls, borrowed)).await?.succeeded()
        );
        assert!(warden.job("sql").execute_sql(Sql::new("select 1")).await?.succeeded());
        assert_eq!(calls.into_inner(), 2);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn workers_run_in_a_spawned_task() {
    let store = Scratch::sqlite();
    let warden = Warden::connect(store.db()).await.unwrap();
    spawn_and_join(async move {
        let (calls, word, queue) = (AtomicU32::new(0), String::from("word"), warden.queue("q"));
        let borrowed = word.as_str();
        queue.enqueue_all([1, 2].iter()).await?;
        queue
            .worker(async |_: Task<u32>| count_call(&calls, borrowed).await)
            .until_empty()
            .run()
            .await?;
        assert_eq!(calls.into_inner(), 2);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn drains_retries_and_locks_run_in_a_spawned_task() {
    let store = Scratch::postgres();
    store
        .database()
        .unwrap()
        .sql("create table t as select 1 as id, true as new; alter table t add primary key (id)");
    let warden = Warden::connect(store.db()).await.unwrap();
    let pool = sqlx::PgPool::connect(store.db()).await.unwrap();
    spawn_and_join(async move {
        let (calls, word, retry) = (AtomicU32::new(0), String::from("word"), Retry::default());
        let borrowed = word.as_str();
        warden
            .drain("t", "new", "new = false")
            .run(async |_| count_call(&calls, borrowed).await)
            .await?;
        retry.call(async || count_call(&calls, borrowed).await).await?;
        retry
            .transaction_sqlx(&mut *pool.acquire().await?, async |tx| {
                warden.queue("q").enqueue_in(&mut *tx, borrowed).await?;
                count_call(&calls, borrowed).await
            })
            .await?;
        let mut tx = pool.begin().await?;
        warden.scope(&mut tx).lock(borrowed, Mode::X, Wait::No).await?.granted().ok_or("busy")?;
        let locks = ["a", "b"].map(|name| warden.lock(name));
        warden.lock_all(locks, Wait::No).await?.granted().ok_or("busy")?;
        assert_eq!(calls.into_inner(), 3);
        Ok(())
    })
    .await;
}
