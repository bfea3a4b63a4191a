//! Leases on PostgreSQL: disconnects, partitions, restarts and standbys.

use std::time::Instant;

use batchwarden_testkit::{Cluster, Direction, Link};
use tokio::task::block_in_place;

use super::*;

async fn acquire_with_lease(warden: &Warden, name: &str, seconds: u64) -> Guard {
    warden.lock(name).lease(Duration::from_secs(seconds)).try_acquire().await.unwrap().unwrap()
}

async fn wait_for_renewal(guard: &Guard) {
    tokio::select! {
        _ = async { guard.deadline().changed().await } => assert!(!guard.is_lost()),
        () = guard.lost() => panic!("the lock was lost"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_keeps_the_lock_and_its_waiters_and_a_crash_keeps_the_fence() {
    let cluster = Cluster::start();
    let database = cluster.database();
    let (link, direct) = (Link::to(cluster.port()), open_store(database.url()).await);
    let warden = open_store(&database.url_via(&[link.port()])).await;
    let guard = acquire_with_lease(&warden, "a", 120).await;
    let waiter = spawn_wait(&direct, "a", Mode::X);
    wait_until_queued(&direct, database.url(), 1).await;

    link.cut();
    block_in_place(|| {
        cluster.crash();
        cluster.start_again();
    });
    assert_eq!(
        database.sql("select batchwarden.try_lock('a'), batchwarden.try_lock('a', 0.05, true)"),
        "f|f"
    );
    assert_eq!(database.sql(&format!("select batchwarden.is_alive({})", guard.holder())), "t");
    link.restore();
    wait_until_queued(&direct, database.url(), 1).await;
    let fence = guard.fence();
    assert!(!guard.is_lost() && !waiter.is_finished());
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().fence() > fence);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_half_the_lease_is_survived_in_the_worst_case() {
    let assert_lock_survives = async |fault: fn(&Link)| {
        let database = block_in_place(Database::new);
        let link = Link::to(database.port());
        let warden = open_store(&database.url_via(&[link.port()])).await;
        let guard = acquire_with_lease(&warden, "a", 8).await;
        wait_for_renewal(&guard).await;
        tokio::time::sleep(Duration::from_millis(950)).await;
        fault(&link);
        tokio::time::sleep(Duration::from_secs(4)).await;
        link.restore();
        wait_for_renewal(&guard).await;
        let client = connect_client(database.url()).await;
        wait_until_async("one session has reacquired the lock", async || {
            query_last_row(&client, ADVISORY_LOCKS).await == "1"
        })
        .await;
        guard.release().await.unwrap();
        assert_eq!(query_last_row(&client, "select batchwarden.try_lock('a', 5)").await, "t");
    };
    tokio::join!(
        assert_lock_survives(Link::cut),
        assert_lock_survives(|link| link.silence(Direction::Both))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partitioned_holder_detects_the_loss_before_the_takeover() {
    let database = Database::new();
    let (link, other) = (Link::to(database.port()), open_store(database.url()).await);
    let guard =
        acquire_with_lease(&open_store(&database.url_via(&[link.port()])).await, "a", 2).await;
    link.silence(Direction::Both);
    let successor = spawn_wait(&other, "a", Mode::X).await.unwrap();
    assert!(guard.is_lost() && guard.deadline().borrow().unwrap() < Instant::now());
    guard.lost().await;

    link.restore();
    guard.release().await.unwrap();
    assert!(!is_free(&other, "a").await, "a late release freed {successor:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_older_than_the_wait_neither_hides_a_renewal_nor_shows_a_released_lease() {
    let database = Database::new();
    let link = Link::to(database.port());
    let warden = open_store(&database.url_via(&[link.port()])).await;
    let (released, renewed) =
        (acquire_with_lease(&warden, "a", 3600).await, acquire_with_lease(&warden, "b", 3).await);
    let client = connect_client(database.url()).await;
    query_last_row(&client, "begin isolation level repeatable read read only; select 1").await;
    released.release().await.unwrap();
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('a')").await, "t");

    let expiry_query =
        "select expires_at < clock_timestamp() from batchwarden.lock_holder where name = 'b'";
    wait_until_async("the lease looks over", async || {
        query_last_row(&client, expiry_query).await == "t"
    })
    .await;
    link.cut();
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('b', 60)").await, "t");
    assert!(renewed.is_lost());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_refuses_locks_and_takes_them_over_when_promoted() {
    let primary = Cluster::start();
    let database = primary.database();
    open_oracle_store(&database).await;
    let standby = primary.synchronous_standby();
    let on_standby = database.url_via(&[standby.port()]);
    let error = open_store(&on_standby).await.lock("a").try_acquire().await.unwrap_err();
    assert!(error.to_string().contains("standby"), "{error}");
    assert!(
        batchwarden_testkit::psql(&on_standby, "select dbms_lock.request(1)")
            .unwrap_err()
            .contains("standby")
    );

    let guard = acquire_with_lease(
        &open_store(&database.url_via(&[primary.port(), standby.port()])).await,
        "a",
        60,
    )
    .await;
    block_in_place(|| {
        primary.crash();
        standby.promote();
    });
    let client = connect_client(&on_standby).await;
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('a')").await, "f");
    wait_until_async("the holder has moved", async || {
        query_last_row(&client, ADVISORY_LOCKS).await == "1"
    })
    .await;
    guard.release().await.unwrap();
    assert_eq!(query_last_row(&client, "select batchwarden.try_lock('a')").await, "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_cannot_reacquire_its_advisory_locks_is_protected_by_its_lease() {
    let database = Database::new();
    let (link, direct) = (Link::to(database.port()), open_store(database.url()).await);
    let reader =
        acquire_lock(&open_store(&database.url_via(&[link.port()])).await, "a", Mode::S).await;
    let other_reader = acquire_lock(&direct, "a", Mode::S).await;
    let writer = spawn_wait(&direct, "a", Mode::X);
    wait_until_queued(&direct, database.url(), 1).await;
    let levels = ["read committed", "repeatable read"];
    let clients = [connect_client(database.url()).await, connect_client(database.url()).await];
    for (client, level) in clients.iter().zip(levels) {
        query_last_row(client, &format!("begin isolation level {level}; select 1")).await;
    }

    // After the reader reconnects, the writer precedes it in the server's queue.
    link.cut();
    link.restore();
    wait_for_renewal(&reader).await;
    wait_for_renewal(&reader).await;
    other_reader.release().await.unwrap();
    for client in &clients {
        assert_eq!(query_last_row(client, "select batchwarden.try_lock('a', 0.1)").await, "f");
    }
    assert!(!writer.is_finished());
    reader.release().await.unwrap();
    drop(writer.await.unwrap());
}
