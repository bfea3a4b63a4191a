//! Statements that wait for SQLite's write lock.

use std::time::Duration;

use batchwarden_testkit::Scratch;

use super::{open_queue, with_timeout};

#[tokio::test]
async fn the_wait_for_the_write_lock_does_not_count_towards_the_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let store = Scratch::sqlite();
    let queue = open_queue(store.db()).await;
    queue.with_max_attempts(1).enqueue(&1).await.unwrap();
    let statement = queue.sql_handler("select $1").await.unwrap();
    let worker = queue.worker(async |task| {
        let writer = rusqlite::Connection::open(store.db())?;
        writer.execute_batch("begin immediate")?;
        tokio::spawn(async move {
            tokio::time::sleep(TIMEOUT * 3 / 2).await;
            drop(writer);
        });
        statement.run(&task).await
    });
    let summary = with_timeout(worker.timeout(TIMEOUT).until_empty().run()).await.unwrap();
    assert_eq!((summary.done, summary.failed), (1, 0));
}
