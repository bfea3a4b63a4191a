//! Invariant checks. They read the ledger and the output of `runs` and `check`, never the tables.

pub mod alerts;
pub mod exclusion;
pub mod history;
pub mod items;

use crate::ledger::{Entry, Line};

#[derive(Debug)]
pub struct Violation {
    pub description: String,
    /// The index of the ledger line that shows the violation.
    pub line_index: Option<usize>,
}

impl Violation {
    fn new(description: String) -> Self {
        Self { description, line_index: None }
    }

    fn at(line_index: usize, description: String) -> Self {
        Self { description, line_index: Some(line_index) }
    }
}

/// Runs the checks that need only the ledger.
pub fn check_ledger(lines: &[Line]) -> Vec<Violation> {
    let failures = lines.iter().enumerate().filter_map(|(line_index, line)| match &line.entry {
        Entry::Failure(description) => Some(Violation::at(line_index, description.clone())),
        _ => None,
    });
    exclusion::check(lines).into_iter().chain(items::check(lines)).chain(failures).collect()
}

#[cfg(test)]
mod examples {
    use super::*;

    pub fn build_lines(entries: impl IntoIterator<Item = Entry>) -> Vec<Line> {
        entries.into_iter().map(|entry| Line { at: Default::default(), entry }).collect()
    }

    /// Returns each violation's description, up to its first colon.
    pub fn list_kinds(violations: Vec<Violation>) -> Vec<String> {
        let get_kind =
            |violation: &Violation| violation.description.split(':').next().unwrap().to_owned();
        violations.iter().map(get_kind).collect()
    }
}
