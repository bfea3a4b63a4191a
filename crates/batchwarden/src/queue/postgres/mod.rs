//! Queues on PostgreSQL: calls to `routines/postgres/queue.sql`, and wake-up by notification.

mod caller;
mod handler;
mod listener;

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

pub(crate) use caller::Call;
pub use caller::PostgresTransaction;
pub(crate) use handler::Handler;

use super::queries::{
    Batch, Claim, ClaimParams, ClaimedTask, EnqueueOptions, Holder, MAX_BATCH_BYTES, Position,
    SEPARATOR, json,
};
use crate::db::postgres::{Postgres, error::add_grant_hint};
use crate::db::{Dialect, Reply, sql};
use crate::runtime::backoff::{Backoff, retry_while};
use crate::{Error, Result};

const READ_BACKOFF: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

#[derive(Deserialize)]
struct ClaimRow {
    lease_id: Option<i64>,
    lane: i64,
    run_at: Option<Timestamp>,
    task_id: i64,
    /// For each task: `id`, `attempts` and `max_attempts`, in 8, 2 and 2 bytes.
    heads: Option<Vec<u8>>,
    payloads: Option<String>,
    has_extra: Option<bool>,
    limited: bool,
    due_in: Option<f64>,
}

impl Postgres {
    pub(crate) async fn add_tasks(
        &self,
        options: &EnqueueOptions,
        chunks: impl Iterator<Item = Result<String>>,
    ) -> Result<Option<i64>> {
        let mut chunks = chunks.peekable();
        let Some(first) = chunks.next().transpose()? else { return Ok(None) };
        let read_task_id = |reply: Reply| Ok(reply.first::<Option<i64>>()?.flatten());
        if chunks.peek().is_none() {
            // Connecting first distinguishes an unreachable store from an unknown commit outcome.
            drop(self.borrow_connection().await?);
            let reply = self.query(Call::add_tasks(options, first).0).await;
            return read_task_id(reply.map_err(Error::into_commit_error)?);
        }
        // An error or a dropped future closes this connection, which aborts the transaction.
        let connection = self.acquire_dedicated().await?;
        connection.execute_script("begin").await?;
        let mut last = Reply::default();
        for chunk in std::iter::once(Ok(first)).chain(chunks) {
            let reply = connection.run(Call::add_tasks(options, chunk?).0).await;
            last = reply.map_err(add_grant_hint)?;
        }
        connection.execute_script("commit").await.map_err(Error::into_commit_error)?;
        self.release_dedicated(connection.into());
        read_task_id(last)
    }

    pub(crate) async fn claim(&self, holder: &Holder, claim_params: ClaimParams) -> Result<Claim> {
        let call = sql!(
            "select * from batchwarden.claim_tasks($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
            holder.queue,
            holder.name,
            holder.id,
            holder.lease,
            claim_params.limit,
            claim_params.free,
            MAX_BATCH_BYTES,
            claim_params.include_all,
            claim_params.after.lane,
            claim_params.after.run_at,
            claim_params.after.task_id,
        );
        let row: ClaimRow = self.query(call).await?.first()?.expect("the function returns a row");
        let mut batch = row.lease_id.map(|lease_id| {
            let payloads = row.payloads.unwrap_or_default();
            Batch {
                lease_id,
                tasks: unpack_tasks(&row.heads.unwrap_or_default(), &payloads),
                payloads,
                has_extra: row.has_extra == Some(true),
                last: Position { lane: row.lane, run_at: row.run_at, task_id: row.task_id },
            }
        });
        if let Some(batch) = batch.as_mut().filter(|_| !claim_params.include_all) {
            self.read_large_payloads(batch, holder.lease / 2).await?;
        }
        Ok(Claim { batch, limited: row.limited, due_in: row.due_in })
    }

    /// Reads one row per payload, as the server would copy a concatenated text of megabytes many
    /// times. A payload that was deleted after a concurrent lease takeover stays empty.
    async fn read_large_payloads(&self, batch: &mut Batch, max_wait: Duration) -> Result<()> {
        let mut large_tasks: Vec<_> =
            batch.tasks.iter_mut().filter(|task| task.payload.is_empty()).collect();
        if large_tasks.is_empty() {
            return Ok(());
        }
        large_tasks.sort_unstable_by_key(|task| task.id);
        let ids: Vec<i64> = large_tasks.iter().map(|task| task.id).collect();
        let read = format!(
            "select task_id, payload from batchwarden.task_extra where task_id {}",
            Dialect::Postgres.build_id_filter("$1")
        );
        let disable_seqscan = sql!("select set_config('enable_seqscan', 'off', true)");
        let statements = vec![disable_seqscan, sql!(read, json(&ids))];
        // The claim has committed, so returning an error would count as a crash for the batch.
        let read_once = || self.execute_transaction(statements.clone());
        let replies = retry_while(READ_BACKOFF, read_once, |error, timer| {
            error.is_transient() && timer.started_at.elapsed() < max_wait
        });
        let rows: Vec<(i64, String)> = replies.await?.remove(1).rows()?;
        batch.payloads.reserve(rows.iter().map(|(_, payload)| payload.len()).sum());
        for (id, payload) in rows {
            let index = ids.binary_search(&id).expect("the query selects only `ids`");
            large_tasks[index].payload = batch.payloads.len()..batch.payloads.len() + payload.len();
            batch.payloads.push_str(&payload);
        }
        Ok(())
    }
}

fn unpack_tasks(heads: &[u8], payloads: &str) -> Vec<ClaimedTask> {
    let mut start = 0;
    let tasks = heads.as_chunks::<12>().0.iter().zip(payloads.split(SEPARATOR));
    tasks
        .map(|(&[ref id @ .., a, b, c, d], payload)| {
            let payload = start..start + payload.len();
            start = payload.end + 1;
            ClaimedTask {
                id: i64::from_be_bytes(*id),
                attempts: u16::from_be_bytes([a, b]).into(),
                max_attempts: u16::from_be_bytes([c, d]).into(),
                payload,
            }
        })
        .collect()
}
