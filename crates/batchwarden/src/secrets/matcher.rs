//! Replacing a set of patterns in text and in chunked streams.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, Input, Match, MatchKind, packed};

use super::MASK;

enum Searcher {
    Empty,
    /// The SIMD search. For a few patterns, the automaton would instead stop at every occurrence of
    /// their first bytes, which are common letters.
    Packed(packed::Searcher),
    /// For many patterns, or a CPU without the SIMD instructions.
    Automaton(AhoCorasick),
}

impl Searcher {
    fn new(patterns: &[String]) -> Self {
        if patterns.is_empty() {
            return Self::Empty;
        }
        let mut builder =
            packed::Config::new().match_kind(packed::MatchKind::LeftmostLongest).builder();
        builder.extend(patterns).build().map(Self::Packed).unwrap_or_else(|| {
            let built =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns);
            Self::Automaton(built.expect("the patterns total less than 2 GiB"))
        })
    }

    fn find_from(&self, bytes: &[u8], start: usize) -> Option<Match> {
        match self {
            Self::Empty => None,
            Self::Packed(searcher) => searcher.find_in(bytes, (start..bytes.len()).into()),
            Self::Automaton(automaton) => automaton.find(Input::new(bytes).range(start..)),
        }
    }
}

pub(super) struct Matcher {
    searcher: Searcher,
    /// Sorted, for prefix searches.
    patterns: Vec<String>,
    max_length: usize,
}

impl Matcher {
    pub(super) fn new(patterns: impl IntoIterator<Item = String>) -> Self {
        let patterns = Vec::from_iter(BTreeSet::from_iter(patterns));
        let max_length = patterns.iter().map(String::len).max().unwrap_or(0);
        Self { searcher: Searcher::new(&patterns), patterns, max_length }
    }

    fn find_all(&self, bytes: &[u8]) -> impl Iterator<Item = Match> {
        let find_next = move |previous: &Match| self.searcher.find_from(bytes, previous.end());
        std::iter::successors(self.searcher.find_from(bytes, 0), find_next)
    }

    pub(super) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.find_all(text.as_bytes()).next().is_none() {
            return text.into();
        }
        let mut masked = Vec::with_capacity(text.len());
        self.mask_end(text.as_bytes(), |bytes| masked.extend_from_slice(bytes));
        String::from_utf8_lossy_owned(masked).into()
    }

    /// Masks `bytes`, after which no input follows.
    pub(super) fn mask_end(&self, bytes: &[u8], mut write: impl FnMut(&[u8])) {
        let mut position = 0;
        for matched in self.find_all(bytes) {
            write(&bytes[position..matched.start()]);
            write(MASK.as_bytes());
            position = matched.end();
        }
        write(&bytes[position..]);
    }

    /// Masks `pending` followed by `chunk`. Leaves in `pending` the suffix that more input could
    /// extend to a match, which is shorter than the longest pattern.
    pub(super) fn mask_chunk(
        &self,
        pending: &mut Vec<u8>,
        chunk: &[u8],
        mut write: impl FnMut(&[u8]),
    ) {
        let bytes = match pending.is_empty() {
            true => Cow::Borrowed(chunk),
            false => Cow::Owned([pending.as_slice(), chunk].concat()),
        };
        let (mut position, mut partial_start) = (0, self.find_partial_match(&bytes, 0));
        for matched in self.find_all(&bytes) {
            if matched.start() >= partial_start {
                break;
            }
            write(&bytes[position..matched.start()]);
            write(MASK.as_bytes());
            position = matched.end();
            if position > partial_start {
                partial_start = self.find_partial_match(&bytes, position);
            }
        }
        write(&bytes[position..partial_start]);
        pending.clear();
        pending.extend_from_slice(&bytes[partial_start..]);
    }

    /// The first index from `start` at which the rest of `bytes` is a proper prefix of a pattern,
    /// or the length of `bytes`.
    fn find_partial_match(&self, bytes: &[u8], start: usize) -> usize {
        let is_proper_prefix = |suffix: &[u8]| {
            let next = self.patterns.partition_point(|pattern| pattern.as_bytes() <= suffix);
            self.patterns.get(next).is_some_and(|pattern| pattern.as_bytes().starts_with(suffix))
        };
        let mut indexes = start.max(bytes.len().saturating_sub(self.max_length))..bytes.len();
        indexes.find(|index| is_proper_prefix(&bytes[*index..])).unwrap_or(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_pattern_is_replaced() {
        let matcher = Matcher::new(["hunter2", "hunter22", "日本語"].map(String::from));
        assert_eq!(matcher.mask("a hunter22, hunter2 hunter 日本語。"), "a ***, *** hunter ***。");
    }

    #[test]
    fn many_patterns_are_replaced_like_a_few() {
        let matcher = Matcher::new((0..1000).map(|index| format!("token-{index}")));
        assert_eq!(matcher.mask("token-999 token-1token-12 token-"), "*** ****** token-");
    }

    #[test]
    fn the_result_does_not_depend_on_chunk_boundaries() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut generate_text = |lengths| -> String {
                (0..random.usize(lengths)).map(|_| random.char('a'..='b')).collect()
            };
            let matcher = Matcher::new([(); 3].map(|()| generate_text(2..8)));
            let text = generate_text(0..60);
            for chunk_size in [1, 2, 3, 7, 100] {
                let (mut pending, mut masked) = (Vec::new(), Vec::<u8>::new());
                for chunk in text.as_bytes().chunks(chunk_size) {
                    matcher.mask_chunk(&mut pending, chunk, |bytes| masked.extend(bytes));
                    assert!(pending.len() < matcher.max_length);
                }
                matcher.mask_end(&pending, |bytes| masked.extend_from_slice(bytes));
                assert_eq!(masked, matcher.mask(&text).as_bytes(), "seed {seed}");
            }
        }
    }
}
