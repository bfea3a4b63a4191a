//! Compares the run history with the ledger.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::{Violation, exclusion::list_executions};
use crate::ledger::{self, Line, Run};

/// Checks `runs` against the ledger. Every schedule has the interval `period`.
pub fn check(lines: &[Line], runs: &[Run], period: Duration) -> Vec<Violation> {
    let runs_by_id: HashMap<_, _> = runs.iter().map(|run| (run.run_id, run)).collect();
    let mut violations = Vec::new();
    for execution in list_executions(lines) {
        let (step, Some(id)) = (execution.step, execution.step.run) else { continue };
        let is_same_run = |run: &&Run| run.job_name == step.lock && run.scheduled_at == step.slot;
        let description = match runs_by_id.get(&id).copied().filter(is_same_run) {
            None => "a run is not in the history",
            Some(run) if run.status == "SUCCESS" && !step.last => {
                "interrupted work is recorded as a success"
            }
            Some(run) if ["SKIPPED", "MISSED"].contains(&&*run.status) => {
                "executed work is recorded as not run"
            }
            Some(_) => continue,
        };
        let description = format!("{description}: run {id} of {}", step.lock);
        violations.push(Violation::at(execution.last, description));
    }
    violations.extend(check_slot_coverage(runs, period));
    violations
}

/// Each successful run of `jobs` must have completed its work, and logged its run id and fence.
pub fn check_successes(lines: &[Line], runs: &[Run], jobs: &[&str]) -> Vec<Violation> {
    let finished = ledger::iter_steps(lines).filter(|(_, step)| step.last && step.fence.is_some());
    let finished: HashSet<_> = finished.filter_map(|(_, step)| step.run).collect();
    (runs.iter())
        .filter(|run| run.status == "SUCCESS" && jobs.contains(&&*run.job_name))
        .filter(|run| !finished.contains(&run.run_id))
        .map(|run| format!("a success did no work: run {} of {}", run.run_id, run.job_name))
        .map(Violation::new)
        .collect()
}

/// A row covers `slots` slots from its `scheduled_at`. The next row must start at the next slot.
fn check_slot_coverage(runs: &[Run], period: Duration) -> Vec<Violation> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let slot_range = run.scheduled_at.map(|slot| (slot, run.slots));
        jobs.entry(&run.job_name).or_default().extend(slot_range);
    }
    let mut violations = Vec::new();
    for (job, mut rows) in jobs {
        rows.sort();
        for [(slot, count), (next, _)] in rows.array_windows() {
            let expected_slot = *slot + period * *count as u32;
            let problem = match expected_slot.cmp(next) {
                Ordering::Less => "a slot is unaccounted for",
                Ordering::Greater => "a slot is counted twice",
                Ordering::Equal => continue,
            };
            let description = format!("{problem}: {job} has {count} from {slot}, and then {next}");
            violations.push(Violation::new(description));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::super::examples::{build_lines, list_kinds};
    use super::*;
    use crate::ledger::{Entry, Step};

    const PERIOD: Duration = Duration::from_secs(1);

    fn build_run(status: &str, slot: Option<i64>, slots: i64) -> Run {
        let scheduled_at = slot.map(|second| Timestamp::from_second(second).unwrap());
        Run { run_id: 1, job_name: "job".into(), status: status.into(), scheduled_at, slots }
    }

    #[test]
    fn slots_must_be_contiguous() {
        let list_violations = |next| {
            let runs = [build_run("SUCCESS", Some(next), 1), build_run("MISSED", Some(10), 5)];
            list_kinds(check(&[], &runs, PERIOD))
        };
        assert_eq!(list_violations(14), ["a slot is counted twice"]);
        assert!(list_violations(15).is_empty());
        assert_eq!(list_violations(16), ["a slot is unaccounted for"]);
    }

    #[test]
    fn a_success_must_show_in_the_ledger() {
        let done = Step { run: Some(1), fence: Some(1), last: true, ..Step::default() };
        let list_violations = |step| {
            let lines = build_lines([Entry::Step(step)]);
            list_kinds(check_successes(&lines, &[build_run("SUCCESS", None, 1)], &["job"]))
        };
        assert!(list_violations(done.clone()).is_empty());
        assert_eq!(list_violations(Step { run: None, ..done.clone() }), ["a success did no work"]);
        assert_eq!(list_violations(Step { fence: None, ..done }), ["a success did no work"]);
    }

    #[test]
    fn recorded_status_must_match_the_ledger() {
        let step = Step { lock: "job".into(), run: Some(1), ..Step::default() };
        let interrupted = build_lines([Entry::Step(step)]);
        let list_violations = |runs: &[Run]| list_kinds(check(&interrupted, runs, PERIOD));
        assert!(list_violations(&[build_run("LOST", None, 1)]).is_empty());
        assert_eq!(list_violations(&[]), ["a run is not in the history"]);
        for (status, expected) in [
            ("SUCCESS", "interrupted work is recorded as a success"),
            ("SKIPPED", "executed work is recorded as not run"),
        ] {
            assert_eq!(list_violations(&[build_run(status, None, 1)]), [expected]);
        }
    }
}
