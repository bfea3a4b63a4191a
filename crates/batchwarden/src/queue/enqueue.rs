//! Adding tasks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::Queue;
use super::queries::{EnqueueOptions, SEPARATOR};
use crate::runtime::constants::{
    MAX_ATTEMPTS, MAX_PAYLOAD_MIB, MAX_PRIORITY, MAX_UNIQUE_KEY_BYTES,
};
use crate::{Error, Result, duration};

/// The largest payload, in bytes of JSON: 1 MiB.
pub const MAX_PAYLOAD: usize = MAX_PAYLOAD_MIB << 20;

/// Approximate chunk size limits for a bulk enqueue, which bound its memory use.
const MAX_CHUNK_TASKS: usize = 10_000;
const MAX_CHUNK_BYTES: usize = 2 << 20;

/// The start of the year 9999.
const MAX_RUN_AT: Timestamp = Timestamp::constant(253_370_764_800, 0);

impl Queue {
    /// Returns a handle whose tasks become ready after `delay`.
    pub fn with_delay(&self, delay: Duration) -> Self {
        self.with_options(|options| options.delay = delay)
    }

    /// Returns a handle whose tasks are not ready before `instant`. Any delay is added to it.
    pub fn with_run_at(&self, instant: Timestamp) -> Self {
        self.with_options(|options| options.run_at = Some(instant.max(Timestamp::UNIX_EPOCH)))
    }

    /// Returns a handle whose tasks have `priority`: -1000 to 1000, default 0. Higher runs first.
    pub fn with_priority(&self, priority: i32) -> Self {
        self.with_options(|options| options.priority = priority)
    }

    /// Returns a handle whose tasks are dead after `attempts` failures: 1 to 10,000, default 5.
    pub fn with_max_attempts(&self, attempts: u32) -> Self {
        self.with_options(|options| options.max_attempts = attempts)
    }

    /// Returns a handle that skips the enqueue while this queue has an unfinished task with `key`.
    pub fn with_unique_key(&self, key: impl Into<String>) -> Self {
        self.with_options(|options| options.unique_key = Some(key.into()))
    }

    /// Adds a task. Returns its id, or `None` if its unique key is in use.
    pub async fn enqueue(&self, payload: &(impl Serialize + ?Sized)) -> Result<Option<i64>> {
        self.store()?.add_tasks(self.get_options()?, [serialize_payload(payload)].into_iter()).await
    }

    /// Adds all of the tasks atomically. Returns their count.
    ///
    /// `payloads` is consumed while a transaction is open, so it should not block.
    pub async fn enqueue_all<T: Serialize>(
        &self,
        payloads: impl IntoIterator<Item = T>,
    ) -> Result<u64> {
        self.try_enqueue_all(AllOk(payloads.into_iter())).await
    }

    /// Like [`enqueue_all`](Self::enqueue_all), from a source that can fail.
    pub async fn try_enqueue_all<T: Serialize>(
        &self,
        payloads: impl IntoIterator<Item = Result<T>>,
    ) -> Result<u64> {
        let count = AtomicU64::new(0);
        self.store()?
            .add_tasks(self.get_bulk_options()?, serialize_chunks(payloads, &count))
            .await?;
        Ok(count.into_inner())
    }

    /// Like [`enqueue`](Self::enqueue), in your own PostgreSQL transaction, which must commit.
    #[cfg(feature = "postgres")]
    pub async fn enqueue_in(
        &self,
        mut transaction: impl super::PostgresTransaction,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<Option<i64>> {
        use super::postgres::Call;
        transaction.call(Call::add_tasks(self.get_options()?, serialize_payload(payload)?)).await
    }

    /// Like [`enqueue_all`](Self::enqueue_all), in your own PostgreSQL transaction. After an error,
    /// roll that back.
    #[cfg(feature = "postgres")]
    pub async fn enqueue_all_in<T: Serialize>(
        &self,
        mut transaction: impl super::PostgresTransaction,
        payloads: impl IntoIterator<Item = T>,
    ) -> Result<u64> {
        use super::postgres::Call;
        let (options, count) = (self.get_bulk_options()?, AtomicU64::new(0));
        for chunk in serialize_chunks(AllOk(payloads.into_iter()), &count) {
            transaction.call(Call::add_tasks(options, chunk?)).await?;
        }
        Ok(count.into_inner())
    }

    /// Like [`enqueue`](Self::enqueue), in your own transaction on the store's SQLite file.
    #[cfg(feature = "sqlite")]
    pub fn enqueue_in_sqlite(
        &self,
        transaction: &rusqlite::Connection,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<Option<i64>> {
        let (options, chunks) = (self.get_options()?, [serialize_payload(payload)].into_iter());
        super::sqlite::add_tasks_on_connection(transaction, options, chunks)
    }

    /// Like [`enqueue_all`](Self::enqueue_all), in your own transaction on the store's SQLite file.
    #[cfg(feature = "sqlite")]
    pub fn enqueue_all_in_sqlite<T: Serialize>(
        &self,
        transaction: &rusqlite::Connection,
        payloads: impl IntoIterator<Item = T>,
    ) -> Result<u64> {
        let (options, count) = (self.get_bulk_options()?, AtomicU64::new(0));
        let chunks = serialize_chunks(AllOk(payloads.into_iter()), &count);
        super::sqlite::add_tasks_on_connection(transaction, options, chunks)?;
        Ok(count.into_inner())
    }

    fn with_options(&self, change: impl FnOnce(&mut EnqueueOptions)) -> Self {
        let mut queue_handle = self.clone();
        change(&mut queue_handle.options);
        queue_handle
    }

    fn get_options(&self) -> Result<&EnqueueOptions> {
        self.store()?;
        let EnqueueOptions { run_at, delay, priority, max_attempts, unique_key, .. } =
            &self.options;
        let is_invalid_key =
            |key: &String| !(1..=MAX_UNIQUE_KEY_BYTES).contains(&key.len()) || key.contains('\0');
        let message = if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(priority) {
            format!("the priority must be from -{MAX_PRIORITY} to {MAX_PRIORITY}, got {priority}")
        } else if !(1..=MAX_ATTEMPTS).contains(max_attempts) {
            format!("the number of attempts must be from 1 to {MAX_ATTEMPTS}, got {max_attempts}")
        } else if unique_key.as_ref().is_some_and(is_invalid_key) {
            format!("a unique key must have 1 to {MAX_UNIQUE_KEY_BYTES} bytes, and no NUL")
        } else if *delay > duration::MAX || run_at.is_some_and(|at| at >= MAX_RUN_AT - *delay) {
            "a task must be due before the year 9999, after a delay of at most 36500d".to_owned()
        } else {
            return Ok(&self.options);
        };
        Err(Error::invalid(message))
    }

    fn get_bulk_options(&self) -> Result<&EnqueueOptions> {
        if self.options.unique_key.is_some() {
            return Err(Error::invalid(
                "a unique key names one task; enqueue each task separately",
            ));
        }
        self.get_options()
    }
}

/// Equivalent to `map(Ok)`, which would not compile inside `tokio::spawn` with borrowed payloads.
struct AllOk<I>(I);

impl<I: Iterator> Iterator for AllOk<I> {
    type Item = Result<I::Item>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}

fn serialize_payload(payload: &(impl Serialize + ?Sized)) -> Result<String> {
    let mut text = Vec::new();
    append_payload(&mut text, payload)?;
    Ok(into_string(text))
}

/// Serializes `payloads` into chunks joined by `SEPARATOR`, and adds their number to `count`.
fn serialize_chunks<T: Serialize>(
    payloads: impl IntoIterator<Item = Result<T>>,
    count: &AtomicU64,
) -> impl Iterator<Item = Result<String>> {
    let mut payloads = payloads.into_iter().fuse();
    let mut next_chunk = move || {
        let mut text = Vec::new();
        for payload in payloads.by_ref().take(MAX_CHUNK_TASKS) {
            let number = count.fetch_add(1, Ordering::Relaxed) + 1;
            append_payload(&mut text, &payload?)
                .map_err(|e| e.context(format_args!("task {number}")))?;
            text.push(SEPARATOR as u8);
            if text.len() >= MAX_CHUNK_BYTES {
                break;
            }
        }
        Ok(text.pop().map(|_| into_string(text)))
    };
    std::iter::from_fn(move || next_chunk().transpose())
}

fn append_payload(text: &mut Vec<u8>, payload: &(impl Serialize + ?Sized)) -> Result<()> {
    let start = text.len();
    serde_json::to_writer(&mut *text, payload).map_err(|error| {
        Error::invalid(format!("the payload cannot be written as JSON: {error}"))
    })?;
    if text.len() - start > MAX_PAYLOAD {
        let message =
            "the payload is larger than 1 MiB; store it elsewhere and enqueue a reference";
        return Err(Error::invalid(message));
    }
    Ok(())
}

fn into_string(json: Vec<u8>) -> String {
    String::from_utf8(json).expect("JSON is UTF-8")
}
