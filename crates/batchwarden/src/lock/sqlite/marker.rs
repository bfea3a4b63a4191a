//! Kernel-level records of lock holders, which survive deletion of the lock directory.
//!
//! Each holder keeps two one-byte read locks on the store's `-wal` file: one whose offset encodes
//! its holder id, and one that encodes the lock's key, its mode and the generation of the table
//! file. They end with the process, so a reused pid or another pid namespace cannot mislead.
//!
//! SQLite takes no lock on that file and does not delete it while a connection is open. The
//! database file would not do, as closing any descriptor of it drops the process's SQLite locks.
//!
//! The table is authoritative, so a marker that cannot be set or read is ignored.

use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;

use crate::lock::Mode;
use crate::runtime::sync::lock_mutex;

const GENERATION_BITS: u32 = 24;
const MODE_BITS: u32 = 3;

/// Holder markers lie above all grant markers.
const HOLDER_BASE: i64 = 1 << 62;

pub(super) struct MarkerFile {
    fd: OwnedFd,
    /// How many markers are at each offset. The kernel merges those of one descriptor.
    reference_counts: Mutex<HashMap<i64, usize>>,
}

/// One locked byte, unlocked when dropped.
pub(super) struct Marker {
    file: Arc<MarkerFile>,
    offset: i64,
}

/// A grant, as its marker encodes it.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub(super) key: i64,
    pub(super) mode: Mode,
    /// Distinguishes the table file that made the grant from one that replaced it.
    pub(super) generation: u64,
}

impl Grant {
    /// The offsets of this key's grants in `mode`. They include the key's top byte, which selects
    /// its table file, so keys whose other bits collide have the same generation.
    fn get_offsets(self, mode: Mode) -> Range<i64> {
        let hash = mix_bits(self.key as u64, 54 - MODE_BITS - GENERATION_BITS);
        let start = i64::from(self.key.to_be_bytes()[0]) << 54
            | (hash << MODE_BITS | mode as i64) << GENERATION_BITS;
        start..start + (1 << GENERATION_BITS)
    }

    fn get_offset(self, mode: Mode) -> i64 {
        self.get_offsets(mode).start + mix_bits(self.generation, GENERATION_BITS)
    }
}

/// A Fibonacci hash of `value` with `bit_count` bits.
fn mix_bits(value: u64, bit_count: u32) -> i64 {
    (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bit_count)) as i64
}

impl MarkerFile {
    pub(super) fn open(database: &Path) -> Option<Self> {
        let mut path = database.as_os_str().to_owned();
        path.push("-wal");
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fd = rustix::fs::open(path, flags, rustix::fs::Mode::empty()).ok()?;
        Some(Self { fd, reference_counts: Mutex::default() })
    }

    pub(super) fn mark_grant(self: &Arc<Self>, holder: i64, grant: Grant) -> [Marker; 2] {
        [HOLDER_BASE | holder, grant.get_offset(grant.mode)].map(|offset| {
            let mut reference_counts = lock_mutex(&self.reference_counts);
            *reference_counts.entry(offset).or_default() += 1;
            self.call_fcntl(libc::F_OFD_SETLK, libc::F_RDLCK, offset..offset + 1);
            Marker { file: self.clone(), offset }
        })
    }

    pub(super) fn has_holder(&self, holder: i64) -> bool {
        let offset = HOLDER_BASE | holder;
        self.is_marked(offset..offset.saturating_add(1))
    }

    /// Whether a live process has a conflicting grant from a table file that was since deleted.
    pub(super) fn has_orphaned_conflict(&self, grant: Grant) -> bool {
        let all_modes = grant.get_offsets(Mode::Nl).start..grant.get_offsets(Mode::X).end;
        self.is_marked(all_modes)
            && Mode::ALL.into_iter().filter(|mode| mode.conflicts_with(grant.mode)).any(|mode| {
                let (offsets, current) = (grant.get_offsets(mode), grant.get_offset(mode));
                self.is_marked(offsets.start..current) || self.is_marked(current + 1..offsets.end)
            })
    }

    /// `F_GETLK` asks on behalf of the process, and so also sees this descriptor's own markers.
    fn is_marked(&self, offsets: Range<i64>) -> bool {
        !offsets.is_empty()
            && self
                .call_fcntl(libc::F_GETLK, libc::F_WRLCK, offsets)
                .is_some_and(|lock| i32::from(lock.l_type) == libc::F_RDLCK && lock.l_len > 0)
    }

    #[expect(unsafe_code, reason = "neither std nor rustix can lock a byte range")]
    fn call_fcntl(&self, command: i32, lock_type: i32, offsets: Range<i64>) -> Option<libc::flock> {
        let mut lock = libc::flock {
            l_type: lock_type as _,
            l_whence: libc::SEEK_SET as _,
            l_start: libc::off_t::try_from(offsets.start).ok()?,
            l_len: libc::off_t::try_from(offsets.end - offsets.start).ok()?,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and each lock command takes a pointer to one `flock`,
        // which is valid for reads and writes during the call.
        let status = unsafe { libc::fcntl(self.fd.as_raw_fd(), command, &raw mut lock) };
        (status == 0).then_some(lock)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let mut reference_counts = lock_mutex(&self.file.reference_counts);
        match reference_counts.get_mut(&self.offset) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                reference_counts.remove(&self.offset);
                let offsets = self.offset..self.offset + 1;
                self.file.call_fcntl(libc::F_OFD_SETLK, libc::F_UNLCK, offsets);
            }
        }
    }
}
