//! The head and the tail of a run's output.

use std::{collections::VecDeque, fmt};

use serde::{Deserialize, Serialize};

const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_TAIL_BYTES: usize = 48 * 1024;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Output {
    pub(crate) head: Vec<u8>,
    /// The number of bytes dropped between `head` and `tail`.
    pub(crate) omitted: u64,
    pub(crate) tail: VecDeque<u8>,
}

impl Output {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        let (first, remainder) = bytes.split_at(bytes.len().min(MAX_HEAD_BYTES - self.head.len()));
        self.head.extend(first);
        let excess = (self.tail.len() + remainder.len()).saturating_sub(MAX_TAIL_BYTES);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&remainder[excess - from_tail..]);
        self.omitted += excess as u64;
    }

    pub(crate) fn get_tail_offset(&self) -> u64 {
        self.head.len() as u64 + self.omitted
    }

    /// The total number of bytes, including omitted ones.
    pub(crate) fn len(&self) -> u64 {
        (self.head.len() + self.tail.len()) as u64 + self.omitted
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.head.clone();
        if self.omitted > 0 {
            bytes.extend(format!("\n[{} bytes left out]\n", self.omitted).bytes());
        }
        bytes.extend(&self.tail);
        f.write_str(&String::from_utf8_lossy(&bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn head_and_tail_do_not_depend_on_the_chunk_size() {
        let mut random = fastrand::Rng::with_seed(1);
        let capacity = MAX_HEAD_BYTES + MAX_TAIL_BYTES;
        for size in [0, 1, MAX_HEAD_BYTES, capacity, capacity + 1, 400_000] {
            let bytes: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
            for chunk in [7, 4096, MAX_TAIL_BYTES + 1, 500_000] {
                let mut output = Output::default();
                bytes.chunks(chunk).for_each(|part| output.push(part));
                let head_length = size.min(MAX_HEAD_BYTES);
                let tail_start = size.saturating_sub(MAX_TAIL_BYTES).max(head_length);
                assert_eq!(output.head, bytes[..head_length]);
                assert_eq!(output.tail, &bytes[tail_start..]);
                assert_eq!(output.len(), size as u64);
            }
        }
    }
}
