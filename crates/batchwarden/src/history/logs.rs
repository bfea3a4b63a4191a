//! Reading a run's whole output.

use std::collections::VecDeque;
use std::time::Duration;

use super::History;
use crate::run::{Output, Status};
use crate::{Result, Warden};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A part of a run's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogPart {
    /// The next bytes, with secrets masked. They may end inside a line or a character.
    Bytes(Vec<u8>),
    /// The number of bytes that are not stored at this position.
    Gap(u64),
}

/// The size of a store's logs.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct LogUsage {
    /// The total size of all logs after compression, without their heads and tails.
    pub stored_bytes: u64,
    /// The limit of `stored_bytes`.
    pub max_bytes: u64,
}

/// Reads a run's output from its start, in bounded memory. See [`History::read_log`].
#[derive(Debug)]
#[must_use = "a reader does nothing until `next_part` is called"]
pub struct LogReader {
    warden: Warden,
    run_id: i64,
    should_follow: bool,
    state: State,
    parts: VecDeque<LogPart>,
    /// The offset in the output at which `parts` ends.
    offset: u64,
}

#[derive(Debug)]
enum State {
    /// The run's status, head and tail are read next, after this delay.
    Polling(Duration),
    /// Chunks are read next, and then the tail.
    Reading {
        tail_offset: u64,
        tail: Vec<u8>,
        is_last_poll: bool,
    },
    Finished,
}

impl History<'_> {
    /// Returns a reader of the output of the run `run_id`.
    ///
    /// ```no_run
    /// # async fn print(warden: batchwarden::Warden) -> batchwarden::Result<()> {
    /// use batchwarden::history::LogPart;
    ///
    /// let mut reader = warden.history().read_log(42).follow(true);
    /// while let Some(part) = reader.next_part().await? {
    ///     if let LogPart::Bytes(bytes) = part {
    ///         print!("{}", String::from_utf8_lossy(&bytes));
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn read_log(&self, run_id: i64) -> LogReader {
        LogReader {
            warden: self.warden.clone(),
            run_id,
            should_follow: false,
            state: State::Polling(Duration::ZERO),
            parts: VecDeque::new(),
            offset: 0,
        }
    }

    /// Returns the total size of the store's logs, and its limit.
    pub async fn get_log_usage(&self) -> Result<LogUsage> {
        let (stored_bytes, max_bytes) = self.warden.store.get_log_usage().await?;
        Ok(LogUsage { stored_bytes, max_bytes })
    }

    /// Sets the limit on the total compressed size of the store's logs, for all hosts, and shrinks
    /// the oldest logs to their head and tail until it is met. Default: 1 GiB.
    pub async fn set_max_total_output(&self, max_bytes: u64) -> Result<()> {
        let store = &self.warden.store;
        store.set_max_log_bytes(max_bytes).await?;
        while store.evict_log_chunks().await? {
            store.yield_write_lock().await;
        }
        Ok(())
    }
}

impl LogReader {
    /// Sets whether to wait for more output until the run ends. Default: false.
    pub fn follow(self, should_follow: bool) -> Self {
        Self { should_follow, ..self }
    }

    /// Returns the next part, or `None` at the end. After an error, a further call resumes at the
    /// same position.
    pub async fn next_part(&mut self) -> Result<Option<LogPart>> {
        while self.parts.is_empty() {
            match self.state {
                State::Polling(delay) => self.poll_run(delay).await?,
                State::Reading { .. } => self.read_chunks().await?,
                State::Finished => break,
            }
        }
        Ok(self.parts.pop_front())
    }

    /// The status is read first, so the output of a run that has ended is complete.
    async fn poll_run(&mut self, delay: Duration) -> Result<()> {
        tokio::time::sleep(delay).await;
        let status = self.warden.history().get_run(self.run_id).await?.status;
        let output = self.warden.store.output(self.run_id).await?.unwrap_or_default();
        let tail_offset = output.get_tail_offset();
        let Output { head, tail, .. } = output;
        append_range(&mut self.parts, &mut self.offset, 0, &head);
        let is_last_poll = !self.should_follow || status != Status::Running;
        self.state = State::Reading { tail_offset, tail: tail.into(), is_last_poll };
        Ok(())
    }

    async fn read_chunks(&mut self) -> Result<()> {
        let State::Reading { tail_offset, tail, is_last_poll } = &self.state else { return Ok(()) };
        let chunks = self.warden.store.list_log_chunks(self.run_id, self.offset).await?;
        for chunk in &chunks {
            if chunk.start_offset > *tail_offset {
                append_range(&mut self.parts, &mut self.offset, *tail_offset, tail);
            }
            append_range(
                &mut self.parts,
                &mut self.offset,
                chunk.start_offset,
                &chunk.decompress()?,
            );
        }
        if chunks.is_empty() {
            append_range(&mut self.parts, &mut self.offset, *tail_offset, tail);
            self.state =
                if *is_last_poll { State::Finished } else { State::Polling(POLL_INTERVAL) };
        }
        Ok(())
    }
}

/// Appends the part of `bytes` that lies after `offset`, and any gap before it. `bytes` begins at
/// `start_offset`.
fn append_range(parts: &mut VecDeque<LogPart>, offset: &mut u64, start_offset: u64, bytes: &[u8]) {
    let end_offset = start_offset + bytes.len() as u64;
    if end_offset <= *offset {
        return;
    }
    if start_offset > *offset {
        parts.push_back(LogPart::Gap(start_offset - *offset));
    }
    let duplicate_count = offset.saturating_sub(start_offset) as usize;
    parts.push_back(LogPart::Bytes(bytes[duplicate_count..].to_vec()));
    *offset = end_offset;
}
