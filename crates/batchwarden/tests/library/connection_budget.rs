//! One handle's jobs and locks within `max_connections`.

use std::assert_matches;
use std::time::Duration;

use batchwarden::lock::{Acquired, Converted, Mode, Wait};
use batchwarden::run::Sql;
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::Database;
use futures_util::future::join_all;
use tokio::sync::Barrier;

const COUNT_SESSIONS: &str = "select count(*) from pg_stat_activity
    where datname = current_database() and application_name = 'batchwarden'";

async fn connect(database: &Database, max_connections: usize) -> Warden {
    Warden::connect(database.url()).await.unwrap().with_max_connections(max_connections).unwrap()
}

#[tokio::test]
async fn a_maximum_below_two_is_refused() {
    let database = Database::new();
    let error = Warden::connect(database.url()).await.unwrap().with_max_connections(1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_eq!(error.to_string(), "`max_connections` must be at least 2, got 1");
}

#[tokio::test]
async fn a_thousand_jobs_run_concurrently_on_one_connection() {
    const JOB_COUNT: usize = 1000;
    let database = Database::new();
    database.admin_sql(&format!("alter role {} connection limit 1", database.name()));
    let (warden, barrier) =
        (Warden::connect(database.url()).await.unwrap(), Barrier::new(JOB_COUNT));
    let run_job = |index| {
        warden.job(format!("job{index}")).run(async |_| {
            barrier.wait().await;
            Ok(())
        })
    };
    for outcome in join_all((0..JOB_COUNT).map(run_job)).await {
        assert!(outcome.unwrap().succeeded());
    }
    let count_successes = "select count(*) from batchwarden.job_run where status = 'SUCCESS'";
    assert_eq!(database.admin_sql(count_successes), JOB_COUNT.to_string());
}

#[tokio::test]
async fn sql_jobs_share_the_maximum_with_a_held_lock() {
    let database = Database::new();
    database.sql("create table sample (backend_pid int)");
    let warden = connect(&database, 2).await;
    let guard = warden.lock("held").try_acquire().await.unwrap().unwrap();
    let run_job = |index| {
        let sql = Sql::new("insert into sample values (pg_backend_pid())");
        warden.job(format!("job{index}")).execute_sql(sql)
    };
    for outcome in join_all((0..20).map(run_job)).await {
        assert!(outcome.unwrap().succeeded());
    }
    assert_eq!(database.sql("select count(*) from sample"), "20");
    assert_eq!(database.sql(COUNT_SESSIONS), "2");
    assert!(!guard.is_lost());
}

#[tokio::test]
async fn more_lock_waits_than_connections_are_all_granted() {
    let database = Database::new();
    for max_connections in [2, 3] {
        let warden = connect(&database, max_connections).await;
        let holder = warden.lock("shared").try_acquire().await.unwrap().unwrap();
        let timed_wait = warden.lock("shared").acquire(Wait::For(Duration::from_millis(300)));
        assert_matches!(timed_wait.await, Ok(Acquired::Busy(_)));
        let acquire_and_release = async |_| {
            let acquired = warden.lock("shared").acquire(Wait::Forever).await.unwrap();
            acquired.granted().unwrap().release().await.unwrap();
        };
        // The waits must leave the holder a connection for its own work.
        let finish_work = async {
            let outcome = warden.job("work").execute_sql(Sql::new("select pg_sleep(0.1)")).await;
            assert!(outcome.unwrap().succeeded());
            holder.release().await.unwrap();
        };
        tokio::join!(join_all((0..5).map(acquire_and_release)), finish_work);
        assert!(warden.admin().list_locks().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_conversion_that_waits_keeps_its_lease_while_work_has_every_other_connection() {
    let database = Database::new();
    let (warden, other) = (connect(&database, 2).await, connect(&database, 2).await);
    let lease = Duration::from_secs(3);
    let _reader = other.lock("shared").mode(Mode::S).try_acquire().await.unwrap().unwrap();
    let request = warden.lock("shared").mode(Mode::S).lease(lease);
    let mut guard = request.try_acquire().await.unwrap().unwrap();
    let work = warden.job("work").execute_sql(Sql::new("select pg_sleep(5)"));
    let convert = async {
        let is_working = "select count(*) from pg_stat_activity
            where datname = current_database() and wait_event = 'PgSleep'";
        while database.sql(is_working) == "0" {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        guard.convert(Mode::X, Wait::For(lease)).await
    };
    let (outcome, converted) = tokio::join!(work, convert);
    assert!(outcome.unwrap().succeeded());
    assert_matches!(converted, Ok(Converted::Busy));
    assert!(!guard.is_lost());
}
