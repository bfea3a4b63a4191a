//! The set of keys that a drain has processed, so that it processes none twice.
//!
//! Keys are stored as fingerprints, and older ones are spilled to temporary files. That needs no
//! privilege in the store, and survives a connection loss.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, Hash, RandomState};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;

/// The number of in-memory fingerprints that triggers a spill to disk.
const SPILL_THRESHOLD: usize = 50_000;

/// Each file is kept this many times as large as the next, so ten million keys need four at most.
const GROWTH_FACTOR: u64 = 4;

/// The number of slots that a lookup reads at once.
const WINDOW_SLOTS: usize = 16;
const BUFFER_BYTES: usize = 1 << 18;

type Fingerprint = u128;
const EMPTY: Fingerprint = 0;
const SLOT_BYTES: usize = size_of::<Fingerprint>();

#[derive(Default)]
pub(super) struct FinishedKeys {
    hashers: [RandomState; 2],
    recent: HashSet<Fingerprint>,
    /// Sorted by descending size.
    files: Vec<SortedFile>,
}

impl FinishedKeys {
    fn compute_fingerprint(&self, key: &impl Hash) -> Fingerprint {
        let [high, low] = self.hashers.each_ref().map(|hasher| u128::from(hasher.hash_one(key)));
        (high << 64) | low | 1
    }

    pub(super) fn insert(&mut self, key: &impl Hash) {
        self.recent.insert(self.compute_fingerprint(key));
    }

    pub(super) fn contains(&self, key: &impl Hash) -> io::Result<bool> {
        let fingerprint = self.compute_fingerprint(key);
        for file in &self.files {
            if file.contains(fingerprint)? {
                return Ok(true);
            }
        }
        Ok(self.recent.contains(&fingerprint))
    }

    /// Writes the recent keys to a file once they reach `SPILL_THRESHOLD`. An error loses no key.
    pub(super) fn spill_to_disk(&mut self) -> io::Result<()> {
        if self.recent.len() < SPILL_THRESHOLD {
            return Ok(());
        }
        let file = tempfile::tempfile()?;
        let mut fingerprints: Vec<_> = self.recent.iter().copied().collect();
        fingerprints.sort_unstable();
        let len = fingerprints.len() as u64;
        self.files.push(SortedFile::write(file, len, fingerprints.into_iter().map(Ok))?);
        self.recent.clear();
        while let [.., older, newer] = &self.files[..]
            && older.len < GROWTH_FACTOR * newer.len
        {
            let merged = older.merge(newer)?;
            self.files.splice(self.files.len() - 2.., [merged]);
        }
        Ok(())
    }
}

/// Sorted fingerprints, with a fifth of the slots empty. They are uniformly distributed, so each is
/// at or just after a slot computed from its value, and a lookup is one short read.
struct SortedFile {
    file: File,
    len: u64,
}

impl SortedFile {
    fn get_home_slot(&self, fingerprint: Fingerprint) -> u64 {
        (((fingerprint >> 64) * u128::from(self.len + self.len / 4)) >> 64) as u64
    }

    fn write(
        file: File,
        len: u64,
        fingerprints: impl Iterator<Item = io::Result<Fingerprint>>,
    ) -> io::Result<Self> {
        let sorted = Self { file, len };
        let (mut writer, mut slot_count) =
            (BufWriter::with_capacity(BUFFER_BYTES, &sorted.file), 0);
        for fingerprint in fingerprints {
            let fingerprint = fingerprint?;
            for _ in slot_count..sorted.get_home_slot(fingerprint) {
                writer.write_all(&EMPTY.to_ne_bytes())?;
            }
            writer.write_all(&fingerprint.to_ne_bytes())?;
            slot_count = slot_count.max(sorted.get_home_slot(fingerprint)) + 1;
        }
        writer.into_inner()?;
        let padded_slot_count =
            slot_count.max(sorted.get_home_slot(Fingerprint::MAX)) + WINDOW_SLOTS as u64;
        sorted.file.set_len(padded_slot_count * SLOT_BYTES as u64)?;
        Ok(sorted)
    }

    fn contains(&self, fingerprint: Fingerprint) -> io::Result<bool> {
        let (mut window, mut slot) =
            ([[0; SLOT_BYTES]; WINDOW_SLOTS], self.get_home_slot(fingerprint));
        loop {
            self.file.read_exact_at(window.as_flattened_mut(), slot * SLOT_BYTES as u64)?;
            let mut entries = window.into_iter().map(Fingerprint::from_ne_bytes);
            match entries.find(|&entry| entry == EMPTY || entry >= fingerprint) {
                Some(entry) => return Ok(entry == fingerprint),
                None => slot += WINDOW_SLOTS as u64,
            }
        }
    }

    /// Returns a closure that yields each fingerprint in order, and then always `Fingerprint::MAX`.
    fn open_reader(&self) -> io::Result<impl FnMut() -> io::Result<Fingerprint>> {
        let (mut reader, mut remaining) =
            (BufReader::with_capacity(BUFFER_BYTES, &self.file), self.len);
        reader.rewind()?;
        Ok(move || {
            let mut slot = [0; SLOT_BYTES];
            while remaining > 0 {
                reader.read_exact(&mut slot)?;
                if Fingerprint::from_ne_bytes(slot) != EMPTY {
                    remaining -= 1;
                    return Ok(Fingerprint::from_ne_bytes(slot));
                }
            }
            Ok(Fingerprint::MAX)
        })
    }

    fn merge(&self, other: &Self) -> io::Result<Self> {
        let mut readers = [self.open_reader()?, other.open_reader()?];
        let mut heads = [readers[0]()?, readers[1]()?];
        let len = self.len + other.len;
        let merged = (0..len).map(|_| {
            let min_index = usize::from(heads[1] < heads[0]);
            Ok(std::mem::replace(&mut heads[min_index], readers[min_index]()?))
        });
        Self::write(tempfile::tempfile()?, len, merged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_keys_are_found_after_files_are_merged() {
        let (mut finished, count) = (FinishedKeys::default(), 5 * SPILL_THRESHOLD + 7);
        for key in 0..count {
            finished.insert(&key);
            finished.spill_to_disk().unwrap();
        }
        assert_eq!((finished.files.len(), finished.recent.len()), (2, 7));
        for key in 0..count + SPILL_THRESHOLD {
            assert_eq!(finished.contains(&key).unwrap(), key < count, "{key}");
        }
    }
}
