//! The chunks of a run's log that have not been written to the store.
//!
//! Output is compressed as it arrives. What exceeds `MAX_MEMORY_BYTES` waits in an unlinked
//! temporary file, so a slow store neither blocks the work nor grows the process.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::queries::logs::{LogChunk, MAX_CHUNK_BYTES};

const COMPRESSION_LEVEL: i32 = 1;
const MAX_MEMORY_BYTES: usize = 1 << 20;
const MAX_SPOOL_BYTES: u64 = 1 << 30;

/// The limits of one transaction. A batch ends with the chunk that reaches either.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_CHUNK_COUNT: usize = 256;

enum Frame {
    Memory(Vec<u8>),
    Spooled { position: u64, length: usize },
}

struct QueuedChunk {
    start_offset: u64,
    byte_count: usize,
    frame: Frame,
}

#[derive(Default)]
pub(super) struct LogBuffer {
    /// Output beyond this offset is discarded.
    max_output: u64,
    /// The output after the last chunk, and the offset of its first byte.
    uncompressed: Vec<u8>,
    uncompressed_offset: u64,
    queue: VecDeque<QueuedChunk>,
    memory_bytes: usize,
    /// The temporary file and its length. It is closed whenever the queue is empty.
    spool: Option<(File, u64)>,
    has_warned: bool,
}

impl LogBuffer {
    pub(super) fn new(max_output: u64) -> Self {
        Self { max_output, ..Self::default() }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let capacity = self.max_output - self.uncompressed_offset - self.uncompressed.len() as u64;
        let mut remainder = &bytes[..capacity.min(bytes.len() as u64) as usize];
        while !remainder.is_empty() {
            let length = remainder.len().min(MAX_CHUNK_BYTES - self.uncompressed.len());
            self.uncompressed.extend_from_slice(&remainder[..length]);
            remainder = &remainder[length..];
            if self.uncompressed.len() == MAX_CHUNK_BYTES {
                self.enqueue_chunk();
            }
        }
    }

    /// Ensures that the output before `offset` is in chunks.
    pub(super) fn flush_before(&mut self, offset: u64) {
        if self.uncompressed_offset < offset && !self.uncompressed.is_empty() {
            self.enqueue_chunk();
        }
    }

    /// If the chunk cannot be buffered, the log has a gap in its place.
    fn enqueue_chunk(&mut self) {
        let (start_offset, byte_count) = (self.uncompressed_offset, self.uncompressed.len());
        let compressed = zstd::bulk::compress(&self.uncompressed, COMPRESSION_LEVEL);
        self.uncompressed_offset += byte_count as u64;
        self.uncompressed.clear();
        match compressed.and_then(|data| self.buffer_frame(data)) {
            Ok(frame) => self.queue.push_back(QueuedChunk { start_offset, byte_count, frame }),
            Err(_) if self.has_warned => {}
            Err(error) => {
                self.has_warned = true;
                let directory = std::env::temp_dir();
                let directory = directory.display();
                tracing::warn!("cannot buffer output in {directory}, so the log has gaps: {error}");
            }
        }
    }

    fn buffer_frame(&mut self, data: Vec<u8>) -> io::Result<Frame> {
        if self.memory_bytes + data.len() <= MAX_MEMORY_BYTES {
            self.memory_bytes += data.len();
            // The compressor's buffer has the capacity for incompressible input.
            return Ok(Frame::Memory(data.as_slice().into()));
        }
        let (file, file_length) = match &mut self.spool {
            Some(spool) => spool,
            empty => empty.insert((tempfile::tempfile()?, 0)),
        };
        let position = *file_length;
        if position >= MAX_SPOOL_BYTES {
            return Err(io::Error::other("the backlog has reached its limit of 1 GiB"));
        }
        file.write_all_at(&data, position)?;
        *file_length += data.len() as u64;
        Ok(Frame::Spooled { position, length: data.len() })
    }

    pub(super) fn count_chunks(&self) -> usize {
        self.queue.len()
    }

    /// Whether enough is queued to write it before the next poll.
    pub(super) fn is_write_due(&self) -> bool {
        self.spool.is_some()
            || self.memory_bytes >= BATCH_BYTES / 2
            || self.queue.len() >= BATCH_CHUNK_COUNT / 2
    }

    /// Returns the oldest chunks. They stay queued until [`remove_chunks`](Self::remove_chunks).
    pub(super) fn read_batch(&self) -> io::Result<Vec<LogChunk>> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for chunk in self.queue.iter().take(BATCH_CHUNK_COUNT) {
            let data = match &chunk.frame {
                Frame::Memory(data) => data.clone(),
                Frame::Spooled { position, length } => {
                    let (file, _) = self.spool.as_ref().ok_or(io::ErrorKind::NotFound)?;
                    let mut data = vec![0; *length];
                    file.read_exact_at(&mut data, *position)?;
                    data
                }
            };
            batch_bytes += data.len();
            let (start_offset, byte_count) = (chunk.start_offset, chunk.byte_count);
            batch.push(LogChunk { start_offset, byte_count, data });
            if batch_bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(batch)
    }

    pub(super) fn remove_chunks(&mut self, chunk_count: usize) {
        for chunk in self.queue.drain(..chunk_count) {
            if let Frame::Memory(data) = chunk.frame {
                self.memory_bytes -= data.len();
            }
        }
        if self.queue.is_empty() {
            self.spool = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_spooled_and_read_in_order_up_to_max_output() {
        let (mut bytes, max_output) = (vec![0; 4_000_000], 3_000_001);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let mut buffer = LogBuffer::new(max_output as u64);
        bytes.chunks(70_000).for_each(|part| buffer.push(part));
        buffer.flush_before(u64::MAX);
        assert!(buffer.spool.is_some() && buffer.memory_bytes <= MAX_MEMORY_BYTES);
        let mut restored = Vec::new();
        while buffer.count_chunks() > 0 {
            let batch = buffer.read_batch().unwrap();
            buffer.remove_chunks(batch.len());
            for chunk in batch {
                assert_eq!(chunk.start_offset, restored.len() as u64);
                restored.extend(chunk.decompress().unwrap());
            }
        }
        assert!(restored == bytes[..max_output]);
        assert!(buffer.spool.is_none() && buffer.memory_bytes == 0);
    }
}
