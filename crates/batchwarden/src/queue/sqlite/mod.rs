//! Queues on SQLite, whose single write lock serializes all changes.

mod claim;
mod handler;
mod wakeup;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use tokio::sync::mpsc;

pub(crate) use handler::Handler;

use super::queries::{ClaimToken, EnqueueOptions, SEPARATOR};
use crate::db::sqlite::{Sqlite, connection::format_timestamp};
use crate::runtime::constants::MAX_INLINE_BYTES;
use crate::{Error, ErrorKind, Result};

impl Sqlite {
    pub(crate) async fn add_tasks(
        &self,
        options: &EnqueueOptions,
        chunks: impl Iterator<Item = Result<String>>,
    ) -> Result<Option<i64>> {
        // Only an explicit `None` commits: a channel that closes without it means a dropped future.
        let (sender, mut receiver) = mpsc::channel::<Option<Result<String>>>(2);
        let send_chunks = async move {
            for chunk in chunks.map(Some).chain([None]) {
                if sender.send(chunk).await.is_err() {
                    break;
                }
            }
        };
        let (options, queue) = (options.clone(), &options.queue);
        let write = self.write(move |tx| {
            let on_close = || Some(Err(Error::new(ErrorKind::Store, "the enqueue was abandoned")));
            let chunks = std::iter::from_fn(|| receiver.blocking_recv().unwrap_or_else(on_close));
            insert_tasks(tx, &options, chunks)
        });
        tokio::join!(biased; send_chunks, write).1.inspect(|_| self.wake_worker(queue))
    }
}

/// Adds every chunk or none, on the caller's connection, inside a transaction or not.
pub(crate) fn add_tasks_on_connection(
    connection: &Connection,
    options: &EnqueueOptions,
    chunks: impl Iterator<Item = Result<String>>,
) -> Result<Option<i64>> {
    connection.execute_batch("savepoint batchwarden_enqueue")?;
    let insert_result = insert_tasks(connection, options, chunks);
    if insert_result.is_err() && !connection.is_autocommit() {
        connection.execute_batch("rollback to batchwarden_enqueue")?;
    }
    let release_result = connection.execute_batch("release batchwarden_enqueue");
    // The caller may not have committed yet, but a woken worker polls quickly at first.
    wakeup::wake_worker_on(connection, &options.queue);
    insert_result.and_then(|id| Ok(release_result.map(|()| id)?))
}

fn insert_tasks(
    connection: &Connection,
    options: &EnqueueOptions,
    chunks: impl Iterator<Item = Result<String>>,
) -> Result<Option<i64>> {
    let EnqueueOptions { queue, priority, max_attempts, unique_key, .. } = options;
    let now = Timestamp::now();
    let run_at = format_timestamp((options.run_at.unwrap_or(now) + options.delay).max(now));
    let mut add_task = connection.prepare_cached(
        "insert into batchwarden_task
             (run_at, size, lane, priority, max_attempts, has_extra, queue, payload)
         values (?1, ?2, -?3, ?3, ?4, ?5, ?6, ?7)",
    )?;
    let mut add_extra = connection.prepare_cached(
        "insert into batchwarden_task_extra (task_id, queue, unique_key, payload)
         values (?1, ?2, ?3, ?4) on conflict do nothing",
    )?;
    let mut last_id = None;
    for chunk in chunks {
        for payload in chunk?.split(SEPARATOR) {
            let inline = Some(payload).filter(|payload| payload.len() <= MAX_INLINE_BYTES);
            let has_extra = inline.is_none() || unique_key.is_some();
            let size = payload.len() as i64;
            let values = params![run_at, size, priority, max_attempts, has_extra, queue, inline];
            let id = add_task.insert(values)?;
            let large_payload = inline.is_none().then_some(payload);
            if has_extra && add_extra.execute(params![id, queue, unique_key, large_payload])? == 0 {
                connection.execute("delete from batchwarden_task where task_id = ?1", [id])?;
                return Ok(None);
            }
            last_id = Some(id);
        }
    }
    Ok(last_id)
}

/// Marks a task done on the caller's connection. Fails if `claim_token` is stale.
pub(crate) fn complete_task(connection: &Connection, claim_token: ClaimToken) -> Result<()> {
    let mut insert_outcome = connection.prepare_cached(
        "insert into batchwarden_task_outcome (lease_id, task_id, fate)
         select lease_id, ?3, 'done' from batchwarden_task_lease where lease_id = ?1 and holder = ?2
         on conflict do nothing",
    )?;
    match insert_outcome.execute([claim_token.lease_id, claim_token.holder, claim_token.task_id])? {
        0 => Err(claim_token.build_lease_lost_error()),
        _ => Ok(()),
    }
}
