//! Checks mutual exclusion, the size of the pool, increasing fencing tokens, and at most one execution per slot.

use std::collections::HashMap;

use super::Violation;
use crate::ledger::{self, Line, Step};
use crate::roles::POOL_PERMITS;

/// One execution of the work, from its first line in the ledger to its last.
pub struct Execution<'a> {
    pub first: usize,
    pub last: usize,
    /// The last step of the execution.
    pub step: &'a Step,
}

/// Lists the executions in start order.
pub fn list_executions(lines: &[Line]) -> Vec<Execution<'_>> {
    let (mut executions, mut index_by_worker) = (Vec::new(), HashMap::new());
    let unguarded = ledger::iter_steps(lines).filter(|(_, step)| step.unguarded);
    let unconfirmed: HashMap<_, _> =
        unguarded.map(|(line_index, step)| (&step.worker, line_index)).collect();
    for (line_index, step) in ledger::iter_steps(lines) {
        if unconfirmed.get(&step.worker) == Some(&line_index) {
            continue;
        }
        let index = *index_by_worker.entry(&step.worker).or_insert_with(|| {
            executions.push(Execution { first: line_index, last: line_index, step });
            executions.len() - 1
        });
        (executions[index].last, executions[index].step) = (line_index, step);
    }
    executions
}

pub fn check(lines: &[Line]) -> Vec<Violation> {
    let (mut violations, mut fences, mut slots) = (Vec::new(), HashMap::new(), HashMap::new());
    let mut active_executions: Vec<Execution<'_>> = Vec::new();
    for execution in list_executions(lines) {
        let Step { lock, worker, shared, fence, slot, .. } = execution.step;
        let mut report = |description| violations.push(Violation::at(execution.first, description));
        active_executions.retain(|other| other.last > execution.first);
        for Execution { step: other, .. } in &active_executions {
            if other.lock == *lock && !(other.shared && *shared) {
                report(format!("overlap: {worker} and {} both held {lock}", other.worker));
            }
        }
        let pooled_count = active_executions.iter().filter(|other| other.step.pooled).count();
        if execution.step.pooled && pooled_count >= POOL_PERMITS {
            report(format!("too many holders: {worker} and {pooled_count} others held a permit"));
        }
        if let Some(fence) = fence.filter(|_| !shared)
            && let Some(previous) = fences.insert(lock, fence).filter(|previous| *previous >= fence)
        {
            report(format!("a fence did not increase: {lock}, {previous} to {fence}, {worker}"));
        }
        if let Some(slot) = slot
            && let Some(other) = slots.insert((lock, slot), worker)
        {
            report(format!("a slot ran twice: {slot} of {lock}, by {other} and by {worker}"));
        }
        active_executions.push(execution);
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::super::examples::{build_lines, list_kinds};
    use super::*;
    use crate::ledger::Entry;

    fn build_step(lock: &str, worker: &str) -> Step {
        Step { lock: lock.into(), worker: worker.into(), ..Step::default() }
    }

    fn list_violations<const N: usize>(steps: [&Step; N]) -> Vec<String> {
        list_kinds(check(&build_lines(steps.map(|step| Entry::Step(step.clone())))))
    }

    #[test]
    fn only_holders_that_conflict_overlap() {
        let (a, b, other_lock) = (build_step("x", "a"), build_step("x", "b"), build_step("y", "c"));
        let [reader, second_reader] =
            ["r", "s"].map(|worker| Step { shared: true, ..build_step("x", worker) });
        let steps = [&a, &other_lock, &a, &b, &other_lock, &reader, &second_reader, &reader];
        assert!(list_violations(steps).is_empty());
        assert_eq!(list_violations([&a, &b, &a]), ["overlap"]);
        assert_eq!(list_violations([&reader, &second_reader, &a, &reader]), ["overlap"]);
    }

    #[test]
    fn a_fourth_holder_of_the_pool_is_a_violation() {
        let [a, b, c, d] =
            ["a", "b", "c", "d"].map(|name| Step { pooled: true, ..build_step(name, name) });
        assert!(list_violations([&a, &b, &c, &a, &d, &b, &c]).is_empty());
        assert_eq!(list_violations([&a, &b, &c, &d, &a, &b, &c]), ["too many holders"]);
    }

    #[test]
    fn unguarded_work_may_overlap_by_at_most_one_step() {
        let (a, b) = (Step { unguarded: true, ..build_step("x", "a") }, build_step("x", "b"));
        assert!(list_violations([&a, &a, &b, &a]).is_empty());
        assert_eq!(list_violations([&a, &b, &a, &a]), ["overlap"]);
    }

    #[test]
    fn repeated_fence_or_slot_is_a_violation() {
        let [a, b] = ["a", "b"].map(|worker| Step { fence: Some(7), ..build_step("x", worker) });
        assert_eq!(list_violations([&a, &a, &b]), ["a fence did not increase"]);
        let [a, b] = ["a", "b"]
            .map(|worker| Step { slot: Some(Default::default()), ..build_step("x", worker) });
        assert_eq!(list_violations([&a, &a, &b]), ["a slot ran twice"]);
    }
}
