//! Task queues.

mod admin;
mod enqueue;
mod leases;
mod postgres;
mod transactions;
mod work;
mod write_lock;

use std::sync::Mutex;
use std::time::Duration;

use batchwarden::Warden;
use batchwarden::queue::{Queue, Task};
use batchwarden::retry::Backoff;
use batchwarden_testkit::Scratch;

use crate::support::connect_client;

const SHORT_LEASE: Duration = Duration::from_secs(1);
const NO_BACKOFF: Backoff = Backoff::new(Duration::ZERO, Duration::ZERO);
const HOUR: Duration = Duration::from_hours(1);

async fn open_queue(db: &str) -> Queue {
    Warden::connect(db).await.unwrap().queue("q")
}

/// Fails the test if `future` takes a minute.
async fn with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it took too long")
}

/// Processes all tasks with one handler, and returns the payloads in the order they came.
async fn process_all_tasks(queue: &Queue) -> Vec<i64> {
    let processed = Mutex::new(Vec::new());
    let worker = queue.worker(async |task: Task<i64>| {
        processed.lock().unwrap().push(task.payload);
        Ok(())
    });
    with_timeout(worker.concurrency(1).until_empty().run()).await.unwrap();
    processed.into_inner().unwrap()
}

fn open_sqlite_file(store: &Scratch) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(store.db()).unwrap();
    connection.busy_timeout(Duration::from_secs(60)).unwrap();
    connection
}

fn execute_sql(store: &Scratch, sql: &str) {
    match store.database() {
        Some(database) => drop(database.sql(sql)),
        None => open_sqlite_file(store)
            .execute_batch(&sql.replace("batchwarden.", "batchwarden_"))
            .unwrap(),
    }
}

fn query_integer(store: &Scratch, sql: &str) -> i64 {
    match store.database() {
        Some(database) => database.sql(sql).parse().unwrap(),
        None => {
            let sql = sql.replace("batchwarden.", "batchwarden_");
            open_sqlite_file(store).query_row(&sql, [], |row| row.get(0)).unwrap()
        }
    }
}

#[track_caller]
fn assert_nothing_is_left(store: &Scratch) {
    for table in ["task", "task_lease", "task_outcome", "task_extra", "task_error", "task_dead"] {
        assert_eq!(
            query_integer(store, &format!("select count(*) from batchwarden.{table}")),
            0,
            "{table}"
        );
    }
}
