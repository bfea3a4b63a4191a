//! Masking the secrets that a script sets itself, which only its shell trace reveals.

use std::collections::VecDeque;

use super::{detect, matcher::Matcher};

/// A trace line is scanned when it reaches this length, even if it is incomplete.
const MAX_LINE_LENGTH: usize = 16 * 1024;
/// Bounds the memory for a script that sets a new secret in a loop. The oldest pattern is dropped.
const MAX_PATTERN_COUNT: usize = 256;

/// Masks one byte stream that may contain the output of `sh -x`. A secret in a trace line, as in
/// `+ PGPASSWORD=hunter2`, is masked in that line and in the rest of the stream.
#[derive(Default)]
pub struct TraceMasker {
    /// The incomplete last line, if it starts with `+`.
    line: Vec<u8>,
    is_mid_line: bool,
    patterns: VecDeque<String>,
    /// None until the first use after a change to `patterns`.
    matcher: Option<Matcher>,
    /// The end of the scanned input, if it is a prefix of a pattern.
    pending: Vec<u8>,
}

impl TraceMasker {
    /// Passes the masked form of `chunk` to `write`, except an incomplete trace line or secret.
    pub fn push(&mut self, chunk: &[u8], write: impl FnMut(&[u8])) {
        if self.line.is_empty() && !chunk.contains(&b'+') {
            self.is_mid_line = chunk.last().map_or(self.is_mid_line, |byte| *byte != b'\n');
            return self.mask_chunk(chunk, write);
        }
        let mut scanned = Vec::with_capacity(chunk.len());
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            let is_trace = !self.line.is_empty() || (!self.is_mid_line && part.starts_with(b"+"));
            self.is_mid_line = !part.ends_with(b"\n");
            if !is_trace {
                scanned.extend_from_slice(part);
                continue;
            }
            self.line.extend_from_slice(part);
            if !self.is_mid_line || self.line.len() >= MAX_LINE_LENGTH {
                self.scan_line();
                scanned.append(&mut self.line);
            }
        }
        self.mask_chunk(&scanned, write);
    }

    fn mask_chunk(&mut self, chunk: &[u8], write: impl FnMut(&[u8])) {
        let patterns = &self.patterns;
        let matcher = self.matcher.get_or_insert_with(|| Matcher::new(patterns.iter().cloned()));
        matcher.mask_chunk(&mut self.pending, chunk, write);
    }

    /// Passes the bytes that [`push`](Self::push) withheld to `write`. Call it at the end of input.
    pub fn finish(mut self, write: impl FnMut(&[u8])) {
        self.scan_line();
        self.pending.append(&mut self.line);
        if !self.pending.is_empty() {
            Matcher::new(self.patterns).mask_end(&self.pending, write);
        }
    }

    fn scan_line(&mut self) {
        let text = String::from_utf8_lossy(&self.line).into_owned();
        let Some(command) = text.trim_start_matches('+').strip_prefix(' ') else { return };
        let secrets = detect::find_embedded(command);
        for pattern in secrets.iter().flat_map(|secret| detect::list_patterns(secret)) {
            if !self.patterns.contains(&pattern) {
                if self.patterns.len() == MAX_PATTERN_COUNT {
                    self.patterns.pop_front();
                }
                self.patterns.push_back(pattern);
                self.matcher = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traced_secret_is_masked_for_any_chunk_size() {
        let text = "+ MODE=full\n++ DB_PASS=hunter2\ndenied: hunter2\n1 + TOKEN=word\n+ PW=abcd";
        let expected = "+ MODE=full\n++ DB_PASS=***\ndenied: ***\n1 + TOKEN=word\n+ PW=***";
        for chunk_size in [1, 2, 7, 100] {
            let (mut masker, mut masked) = (TraceMasker::default(), Vec::<u8>::new());
            for chunk in text.as_bytes().chunks(chunk_size) {
                masker.push(chunk, |bytes| masked.extend_from_slice(bytes));
            }
            masker.finish(|bytes| masked.extend_from_slice(bytes));
            assert_eq!(masked, expected.as_bytes(), "chunk_size {chunk_size}");
        }
    }
}
