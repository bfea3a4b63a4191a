//! Locks on the caller's own connection or transaction.

use std::assert_matches;

use batchwarden::ErrorKind;
use batchwarden::lock::Converted;
use batchwarden_testkit::Scratch;

use super::*;

#[tokio::test]
async fn a_client_keeps_its_locks_across_transactions_until_the_scope_ends() {
    let database = Database::new();
    let (warden, mut client) =
        (open_store(database.url()).await, connect_client(database.url()).await);
    let mut scope = warden.scope(&mut client);
    expect_granted(scope.lock("a", Mode::S, Wait::No).await);
    assert_eq!(scope.lock("a", Mode::S, Wait::No).await.unwrap_err().kind(), ErrorKind::Invalid);
    scope.transaction().await.unwrap().rollback().await.unwrap();
    assert_eq!(scope.convert("a", Mode::X, Wait::No).await.unwrap(), Converted::Done);
    assert!(!is_free(&warden, "a").await);

    let competitor = acquire_lock(&warden, "b", Mode::X).await;
    assert!(
        matches!(scope.lock("b", Mode::X, SHORT_WAIT).await, Ok(Acquired::Busy(holders)) if holders.len() == 1)
    );
    tokio::select! {
        outcome = scope.lock("b", Mode::X, Wait::Forever) => panic!("{outcome:?}"),
        () = wait_for_waiters(&warden, 1) => {}
    }
    drop(scope);
    competitor.release().await.unwrap();
    assert_eq!(query_last_row(&client, ADVISORY_LOCKS).await, "0");
}

#[tokio::test]
async fn a_transaction_keeps_its_locks_until_it_ends() {
    let database = Database::new();
    let (warden, mut client) =
        (open_store(database.url()).await, connect_client(database.url()).await);
    let transaction = client.transaction().await.unwrap();
    let mut scope = warden.scope(&transaction);
    expect_granted(scope.lock("a", Mode::X, Wait::No).await);
    expect_granted(scope.lock("b", Mode::X, Wait::No).await);
    assert!(scope.unlock("b").await.unwrap() && !scope.unlock("b").await.unwrap());
    drop(scope);
    assert!(!is_free(&warden, "a").await && is_free(&warden, "b").await);
    transaction.commit().await.unwrap();
    assert!(is_free(&warden, "a").await);

    let other = Scratch::sqlite();
    let error =
        open_store(other.db()).await.scope(client).lock("a", Mode::X, Wait::No).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn sqlx_locks_end_with_the_transaction_and_do_not_go_back_to_the_pool() {
    let database = Database::new();
    let warden = open_store(database.url()).await;
    let pool = sqlx::PgPool::connect(database.url()).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    expect_granted(warden.scope(&mut transaction).lock("a", Mode::X, Wait::No).await);
    assert!(!is_free(&warden, "a").await);
    transaction.commit().await.unwrap();
    assert!(is_free(&warden, "a").await);

    let mut scope = warden.scope(pool.acquire().await.unwrap());
    let task = tokio::spawn(async move {
        expect_granted(scope.lock("a", Mode::S, Wait::No).await);
        assert_eq!(scope.convert("a", Mode::X, Wait::No).await.unwrap(), Converted::Done);
        scope
    });
    let scope = task.await.unwrap();
    assert!(!is_free(&warden, "a").await);
    drop(scope);
    wait_until_unlocked(&warden).await;
}

#[test]
fn on_sqlite_the_next_holder_sees_the_commit_and_scopes_find_their_deadlocks() {
    let store = Scratch::sqlite();
    let warden = batchwarden::blocking::Warden::connect(store.db()).unwrap();
    let connect = || rusqlite::Connection::open(store.db()).unwrap();
    let mut connection = connect();
    connection.execute_batch("create table done (n)").unwrap();
    let mut local = warden.scope(connection.transaction().unwrap());
    expect_granted(local.lock("a", Mode::X, Wait::No));
    local.execute_batch("insert into done values (1)").unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut remote = warden.scope(connect());
            expect_granted(remote.lock("b", Mode::X, Wait::No));
            expect_granted(remote.lock("a", Mode::X, Wait::Forever));
            assert_eq!(remote.query_row("select count(*) from done", [], |row| row.get(0)), Ok(1));
        });
        batchwarden_testkit::wait_until("the thread waits", || warden.locks().unwrap().len() == 3);
        assert_matches!(local.lock("b", Mode::X, Wait::Forever), Ok(Acquired::Deadlock));
        local.commit().unwrap();
    });
    assert!(warden.locks().unwrap().is_empty());
}
