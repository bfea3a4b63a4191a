//! The compressed chunks of runs' logs, and the limit on their total size.
//!
//! `log_usage.stored_bytes` is an upper bound of that total: writers add to it, and pruning a run
//! does not subtract. When it exceeds the limit, the chunks are summed and the oldest are deleted.

use serde::Deserialize;

use crate::db::{Store, sql};
use crate::{Error, ErrorKind, Result};

/// The maximum size of a chunk before compression. Readers depend on it, so it is a stored format.
pub(crate) const MAX_CHUNK_BYTES: usize = 256 << 10;

const DEFAULT_MAX_TOTAL_BYTES: u64 = 1 << 30;

/// What a chunk's row and index entries count toward the total.
const ROW_OVERHEAD_BYTES: usize = 128;

/// The approximate maximum that one transaction deletes.
const MAX_EVICTED_BYTES: u64 = 64 << 20;

const READ_CHUNK_COUNT: u32 = 8;

/// A range of a run's output, as one zstd frame.
#[derive(Deserialize)]
pub(crate) struct LogChunk {
    pub(crate) start_offset: u64,
    pub(crate) byte_count: usize,
    pub(crate) data: Vec<u8>,
}

impl LogChunk {
    pub(crate) fn decompress(&self) -> Result<Vec<u8>> {
        zstd::bulk::decompress(&self.data, MAX_CHUNK_BYTES).map_err(|error| {
            let offset = self.start_offset;
            Error::new(ErrorKind::Store, format!("the log is corrupt at offset {offset}: {error}"))
        })
    }

    fn get_stored_bytes(&self) -> usize {
        self.data.len() + ROW_OVERHEAD_BYTES
    }
}

impl Store {
    /// Adds `chunks` to the log of a running run, and enforces the limit. It is idempotent.
    pub(crate) async fn add_log_chunks(&self, run_id: i64, chunks: &[LogChunk]) -> Result<()> {
        let insert = |chunk: &LogChunk| {
            sql!(
                "insert into batchwarden.log_chunk (run_id, start_offset, byte_count, stored_bytes, data)
                 select run_id, $2, $3, $4, $5 from batchwarden.run where run_id = $1 and status = 'RUNNING'
                 on conflict do nothing",
                run_id, chunk.start_offset, chunk.byte_count, chunk.get_stored_bytes(), chunk.data
            )
        };
        let mut statements: Vec<_> = chunks.iter().map(insert).collect();
        let added_bytes: usize = chunks.iter().map(LogChunk::get_stored_bytes).sum();
        // Last, so that the shared row is not locked while the chunks are in transit.
        statements.push(sql!(
            "insert into batchwarden.log_usage as stored (usage_id, stored_bytes) values (1, $1)
             on conflict (usage_id) do update set stored_bytes = stored.stored_bytes + $1
             returning stored_bytes > coalesce(max_bytes, $2)",
            added_bytes,
            DEFAULT_MAX_TOTAL_BYTES
        ));
        self.yield_write_lock().await;
        let usage = self.execute_transaction(statements).await?.pop().unwrap_or_default();
        if usage.decode_one::<bool>()? {
            self.evict_log_chunks().await?;
        }
        Ok(())
    }

    /// Deletes a batch of the oldest chunks, down to 95% of the limit, so that the next writes need
    /// no eviction. Returns whether the total still exceeds the limit.
    pub(crate) async fn evict_log_chunks(&self) -> Result<bool> {
        let lock = sql!("update batchwarden.log_usage set stored_bytes = stored_bytes");
        let delete = sql!(
            "delete from batchwarden.log_chunk where chunk_id in (
                 select chunk_id from (
                     select chunk_id, sum(stored_bytes) over (order by chunk_id) - stored_bytes as older_bytes,
                            sum(stored_bytes) over () as total_bytes
                     from batchwarden.log_chunk) chunk
                 where older_bytes < $2 and older_bytes < total_bytes - (
                     select coalesce(max_bytes, $1) / 20 * 19 from batchwarden.log_usage))",
            DEFAULT_MAX_TOTAL_BYTES, MAX_EVICTED_BYTES
        );
        let recount = sql!(
            "update batchwarden.log_usage
             set stored_bytes = (select coalesce(sum(chunk.stored_bytes), 0) from batchwarden.log_chunk chunk)
             returning stored_bytes > coalesce(max_bytes, $1)",
            DEFAULT_MAX_TOTAL_BYTES
        );
        let mut replies = self.execute_transaction(vec![lock, delete, recount]).await?;
        Ok(replies.pop().unwrap_or_default().first()?.unwrap_or(false))
    }

    pub(crate) async fn set_max_log_bytes(&self, max_bytes: u64) -> Result<()> {
        let upsert = sql!(
            "insert into batchwarden.log_usage (usage_id, stored_bytes, max_bytes) values (1, 0, $1)
             on conflict (usage_id) do update set max_bytes = $1",
            max_bytes
        );
        self.write(upsert).await.map(drop)
    }

    /// Returns the total size of the chunks, and its limit.
    pub(crate) async fn get_log_usage(&self) -> Result<(u64, u64)> {
        self.fetch_one(sql!(
            "select (select cast(coalesce(sum(stored_bytes), 0) as bigint) from batchwarden.log_chunk),
                    coalesce((select max_bytes from batchwarden.log_usage), $1)",
            DEFAULT_MAX_TOTAL_BYTES
        ))
        .await
    }

    /// Lists the first chunks of a run that end after `offset`.
    pub(crate) async fn list_log_chunks(&self, run_id: i64, offset: u64) -> Result<Vec<LogChunk>> {
        self.fetch(sql!(
            "select start_offset, byte_count, data from batchwarden.log_chunk
             where run_id = $1 and start_offset > $2 - $3 and start_offset + byte_count > $2
             order by start_offset limit $4",
            run_id,
            offset,
            MAX_CHUNK_BYTES,
            READ_CHUNK_COUNT
        ))
        .await
    }
}
