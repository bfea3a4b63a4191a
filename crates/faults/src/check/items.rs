//! No task or row is lost, and no transactional effect is repeated.

use std::collections::HashSet;

use super::Violation;
use crate::ledger::{Entry, Line};

/// Returns the accepted items that are neither done nor dead, with their acceptance line indexes.
pub fn list_outstanding(lines: &[Line]) -> Vec<(usize, &String)> {
    let (mut accepted, mut finished) = (Vec::new(), HashSet::new());
    for (line_index, line) in lines.iter().enumerate() {
        match &line.entry {
            Entry::Accepted(item) => accepted.push((line_index, item)),
            Entry::Handled(item) | Entry::Effect(item) | Entry::Dead(item) => {
                finished.extend([item])
            }
            _ => {}
        }
    }
    accepted.retain(|(_, item)| !finished.contains(item));
    accepted
}

pub fn check(lines: &[Line]) -> Vec<Violation> {
    let mut effects = HashSet::new();
    let repeated = lines.iter().filter_map(|line| match &line.entry {
        Entry::Effect(item) if !effects.insert(item) => {
            Some(format!("an effect was repeated: {item}"))
        }
        // `Effect` entries precede `Dead` entries.
        Entry::Dead(item) if effects.contains(item) => {
            Some(format!("an item took effect and is dead: {item}"))
        }
        _ => None,
    });
    let lost = |(line_index, item)| Violation::at(line_index, format!("an item was lost: {item}"));
    let lost = list_outstanding(lines).into_iter().map(lost);
    repeated.map(Violation::new).chain(lost).chain(check_dead_item_count(lines)).collect()
}

/// Only faults make the work fail. Without this check, marking every item dead would pass.
fn check_dead_item_count(lines: &[Line]) -> Option<Violation> {
    let dead_count = lines.iter().filter(|line| matches!(line.entry, Entry::Dead(_))).count();
    let fault_count = lines.iter().filter(|line| matches!(line.entry, Entry::Fault { .. })).count();
    let description =
        format!("more items are dead than there were faults: {dead_count} against {fault_count}");
    (dead_count > fault_count).then_some(Violation::new(description))
}

#[cfg(test)]
mod tests {
    use super::super::examples::{build_lines, list_kinds};
    use super::Entry::{Accepted, Dead, Effect, Handled};
    use super::*;

    fn list_violations(entries: &[fn(String) -> Entry]) -> Vec<String> {
        list_kinds(check(&build_lines(entries.iter().map(|entry| entry("item".into())))))
    }

    fn build_fault(detail: String) -> Entry {
        Entry::Fault { kind: "kill".into(), detail }
    }

    #[test]
    fn dead_item_requires_a_fault() {
        assert!(list_violations(&[Accepted, build_fault, Dead]).is_empty());
        let violations = list_violations(&[Accepted, Dead]);
        assert_eq!(violations, ["more items are dead than there were faults"]);
    }

    #[test]
    fn commands_may_repeat_an_item_and_transactions_may_not() {
        assert!(list_violations(&[Handled, Accepted, Handled]).is_empty());
        assert_eq!(list_violations(&[Accepted]), ["an item was lost"]);
        assert_eq!(list_violations(&[Effect, Effect]), ["an effect was repeated"]);
        let violations = list_violations(&[build_fault, Effect, Dead]);
        assert_eq!(violations, ["an item took effect and is dead"]);
    }
}
