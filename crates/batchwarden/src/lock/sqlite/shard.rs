//! One file of the lock table: a header, and the entries as JSON at the header's `offset`.
//!
//! New entries are written without overwriting the old, and one small header write then commits
//! them, so a process killed in between changes nothing. Entries need not survive a power failure,
//! since their holders do not; `counter` must, so it stays below a durable `ceiling`.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

use jiff::Timestamp;
use rustix::fs::OFlags;

use super::{LockDirectory, table::Entry};
use crate::{Error, ErrorKind, Result};

const HEADER_BYTES: u64 = 40;
const COUNTER_BATCH_SIZE: u64 = 1 << 20;

/// Only a process that was suspended during an update holds a shard's file lock for this long.
const SHARD_LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// The boot id, which shows whether unsynced writes may have been lost since a header was written.
static BOOT_ID: LazyLock<u64> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let digits: String = id.chars().filter(char::is_ascii_hexdigit).take(16).collect();
    u64::from_str_radix(&digits, 16).unwrap_or_else(|_| fastrand::u64(..))
});

#[derive(Clone, Copy)]
pub(super) struct ShardId(u8);

impl ShardId {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    pub(super) fn from_key(key: i64) -> Self {
        Self(key.to_be_bytes()[0])
    }

    pub(super) fn from_holder(holder: i64) -> Self {
        Self(holder as u8)
    }

    fn to_file_name(self) -> String {
        format!("table-{:02x}", self.0)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Header {
    offset: u64,
    length: u64,
    counter: u64,
    ceiling: u64,
    boot: u64,
}

/// A shard under its file lock.
pub(super) struct Shard {
    id: ShardId,
    file: File,
    /// Differs between this file and one that was deleted under the same name.
    pub(super) generation: u64,
    stored: Header,
    header: Header,
    body: Vec<u8>,
}

impl Shard {
    pub(super) fn read(directory: &LockDirectory, id: ShardId) -> Result<Option<Self>> {
        let file = directory.open(&id.to_file_name(), OFlags::RDONLY)?;
        file.map(|file| Self::load(id, file, File::try_lock_shared)).transpose()
    }

    pub(super) fn write(directory: &LockDirectory, id: ShardId) -> Result<Self> {
        let name = id.to_file_name();
        loop {
            match directory.open(&name, OFlags::RDWR)? {
                Some(file) => return Self::load(id, file, File::try_lock),
                None => directory.prepare().and_then(|()| directory.ensure_file(&name))?,
            }
        }
    }

    fn load(id: ShardId, file: File, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Self> {
        let start_time = Instant::now();
        while let Err(rejection) = lock(&file) {
            match rejection {
                TryLockError::Error(error) => return Err(error.into()),
                TryLockError::WouldBlock if start_time.elapsed() > SHARD_LOCK_TIMEOUT => {
                    let message = "timed out on a lock table file; resume (SIGCONT) or kill the process that has locked it";
                    return Err(Error::new(ErrorKind::Unreachable, message));
                }
                TryLockError::WouldBlock => {
                    std::thread::sleep(start_time.elapsed().min(Duration::from_millis(20)) / 4)
                }
            }
        }
        let metadata = file.metadata()?;
        let creation_time =
            metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let mut shard = Self {
            id,
            file,
            generation: metadata.ino().rotate_left(32)
                ^ creation_time.unwrap_or_default().as_nanos() as u64,
            stored: Header::default(),
            header: Header::default(),
            body: Vec::new(),
        };
        let size = metadata.len();
        let mut fields = [[0; 8]; 5];
        if size >= HEADER_BYTES {
            shard.file.read_exact_at(fields.as_flattened_mut(), 0)?;
        }
        let [offset, length, counter, ceiling, boot] = fields.map(u64::from_le_bytes);
        shard.stored = Header { offset, length, counter, ceiling, boot };
        if offset.saturating_add(length) <= size {
            shard.body.resize(length as usize, 0);
            shard.file.read_exact_at(&mut shard.body, offset)?;
        }
        shard.header = shard.stored;
        Ok(shard)
    }

    /// Parses the entries. Invalid JSON from an earlier boot is a torn write, and yields none.
    pub(super) fn parse_entries(&self) -> Result<Vec<Entry>> {
        match serde_json::from_slice(&self.body) {
            Ok(entries) => Ok(entries),
            Err(_) if self.body.is_empty() || self.stored.boot != *BOOT_ID => Ok(Vec::new()),
            Err(error) => {
                Err(Error::new(ErrorKind::Store, format!("the lock table is corrupt: {error}"))
                    .with_hint("stop all jobs, then remove the store's -locks directory"))
            }
        }
    }

    /// Returns an upper bound of all ids allocated by this shard.
    #[cfg(feature = "postgres")]
    pub(super) fn get_max_id(&self) -> i64 {
        ((self.stored.ceiling + 1) << 8) as i64
    }

    /// Allocates an increasing id whose low byte is the shard id. Seeding from the clock keeps ids
    /// increasing if the directory is deleted.
    pub(super) fn allocate_id(&mut self) -> i64 {
        let header = &mut self.header;
        if header.boot != *BOOT_ID || header.counter >= header.ceiling {
            header.counter = header.ceiling.max(Timestamp::now().as_millisecond().unsigned_abs());
            header.ceiling = header.counter + COUNTER_BATCH_SIZE;
            header.boot = *BOOT_ID;
        }
        header.counter += 1;
        (header.counter as i64) << 8 | i64::from(self.id.0)
    }

    pub(super) fn save(mut self, directory: &LockDirectory, entries: &[Entry]) -> Result<()> {
        let body = match entries {
            [] => Vec::new(),
            _ => serde_json::to_vec(entries).map_err(std::io::Error::from)?,
        };
        let header = &mut self.header;
        if body != self.body {
            let fits_before =
                self.body.is_empty() || HEADER_BYTES + body.len() as u64 <= header.offset;
            header.offset = if fits_before { HEADER_BYTES } else { header.offset + header.length };
            header.length = body.len() as u64;
            self.file.write_all_at(&body, header.offset)?;
        }
        if *header != self.stored {
            let fields =
                [header.offset, header.length, header.counter, header.ceiling, header.boot];
            self.file.write_all_at(fields.map(u64::to_le_bytes).as_flattened(), 0)?;
        }
        if header.ceiling != self.stored.ceiling {
            self.file.sync_data()?;
            directory.sync()?;
        }
        Ok(())
    }
}

impl Drop for Shard {
    /// A child that another thread has forked shares the lock, so closing would not be enough.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
