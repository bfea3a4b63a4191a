use std::time::Duration;

use batchwarden::ErrorKind;
use batchwarden_testkit::Scratch;
use rusqlite::Connection;

use super::build_fast_retry;

fn create_counter() -> (Scratch, Connection) {
    let store = Scratch::sqlite();
    let connection = Connection::open(store.db()).unwrap();
    connection
        .execute_batch("create table counter (n check (n >= 0)); insert into counter values (0)")
        .unwrap();
    (store, connection)
}

fn read_counter(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("select n from counter", [], |row| row.get(0))
}

#[test]
fn competing_writers_lose_no_update() {
    let (store, connection) = create_counter();
    let retry = build_fast_retry().lock_timeout(Duration::ZERO).within(Duration::from_secs(60));
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                let mut thread_connection = Connection::open(store.db()).unwrap();
                for _ in 0..5 {
                    let add = "update counter set n = ? + 1";
                    retry
                        .transaction_sqlite(&mut thread_connection, |tx| {
                            Ok(tx.execute(add, [read_counter(tx)?])?)
                        })
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(read_counter(&connection).unwrap(), 160);
}

#[test]
fn a_busy_file_exhausts_the_retries_and_the_connection_keeps_its_timeout() {
    let (store, holder) = create_counter();
    holder.execute_batch("begin immediate").unwrap();
    let mut connection = Connection::open(store.db()).unwrap();
    connection.busy_timeout(Duration::from_secs(77)).unwrap();
    let retry = build_fast_retry().lock_timeout(Duration::ZERO);
    let error = retry.transaction_sqlite(&mut connection, |_| Ok(())).unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Contention, Some("SQLITE_BUSY")));
    assert!(error.to_string().starts_with("gave up after 6 attempts"), "{error}");
    assert_eq!(connection.pragma_query_value(None, "busy_timeout", |row| row.get(0)), Ok(77_000));
}

#[test]
fn a_non_retryable_error_rolls_back_and_returns_immediately() {
    let (_store, mut connection) = create_counter();
    let mut calls = 0;
    let outcome = build_fast_retry().transaction_sqlite(&mut connection, |tx| {
        calls += 1;
        Ok(tx.execute_batch("update counter set n = 5; update counter set n = -1")?)
    });
    assert_eq!(outcome.unwrap_err().code(), Some("SQLITE_CONSTRAINT"));
    assert_eq!((calls, read_counter(&connection).unwrap()), (1, 0));
}
