//! Checks that exactly the jobs whose due work did not complete have an open alert.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use crate::ledger::{Entry, Line, Obligation, ObligationEvent};

/// An obligation's state in the ledger. A job's state is the maximum over its obligations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// The work is done, or an operator stopped it.
    Satisfied,
    /// `run` failed before the work began or after it ended, so the store may or may not have
    /// recorded a failure.
    Indeterminate,
    Outstanding,
}

pub fn compute_states(lines: &[Line]) -> BTreeMap<&Obligation, State> {
    let mut states = BTreeMap::new();
    for line in lines {
        let Entry::Obligation(obligation, event) = &line.entry else { continue };
        let state = states.entry(obligation).or_insert(State::Satisfied);
        *state = match (event, *state) {
            (ObligationEvent::Started | ObligationEvent::Starved, _) => State::Outstanding,
            (ObligationEvent::Completed, _) => State::Indeterminate,
            (ObligationEvent::Stopped, _) => State::Satisfied,
            // An exit code never satisfies an obligation whose work did not complete.
            (ObligationEvent::Exited { .. }, State::Outstanding) => State::Outstanding,
            (ObligationEvent::Exited { is_success: true }, _) => State::Satisfied,
            (ObligationEvent::Exited { is_success: false }, _) => State::Indeterminate,
        };
    }
    states
}

pub fn compute_job_states(lines: &[Line]) -> BTreeMap<&str, State> {
    let mut jobs = BTreeMap::new();
    for (obligation, state) in compute_states(lines) {
        let job_state = jobs.entry(obligation.job.as_str()).or_insert(state);
        *job_state = state.max(*job_state);
    }
    jobs
}

/// `alerting_jobs` are those with an open alert.
pub fn check(lines: &[Line], alerting_jobs: &BTreeSet<String>) -> Vec<Violation> {
    let evaluate = |(job, state): (&str, State)| match (state, alerting_jobs.contains(job)) {
        (State::Outstanding, false) => Some(format!("undone work has no alert: {job}")),
        (State::Satisfied, true) => Some(format!("completed work has an alert: {job}")),
        _ => None,
    };
    compute_job_states(lines).into_iter().filter_map(evaluate).map(Violation::new).collect()
}

#[cfg(test)]
mod tests {
    use super::super::examples::{build_lines, list_kinds};
    use super::ObligationEvent::{Completed, Exited, Started, Starved, Stopped};
    use super::*;

    const SUCCESS: ObligationEvent = Exited { is_success: true };
    const FAILURE: ObligationEvent = Exited { is_success: false };

    /// Returns the violations without an alert, and then those with one.
    fn evaluate(events: &[(&str, ObligationEvent)]) -> [Vec<String>; 2] {
        let lines = build_lines(events.iter().map(|(date, event)| {
            Entry::Obligation(Obligation { job: "job".into(), date: Some((*date).into()) }, *event)
        }));
        [BTreeSet::new(), ["job".to_owned()].into()]
            .map(|alerting| list_kinds(check(&lines, &alerting)))
    }

    #[test]
    fn undone_work_needs_an_alert() {
        let expected = [vec!["undone work has no alert"], vec![]];
        assert_eq!(evaluate(&[("1", Started), ("1", FAILURE)]), expected);
        assert_eq!(evaluate(&[("1", Started), ("1", SUCCESS)]), expected);
        assert_eq!(evaluate(&[("1", Starved)]), expected);
        assert_eq!(evaluate(&[("1", Started), ("2", Completed), ("2", SUCCESS)]), expected);
    }

    #[test]
    fn completed_or_stopped_work_needs_none() {
        let expected = [vec![], vec!["completed work has an alert"]];
        assert_eq!(evaluate(&[("1", Started), ("1", Completed), ("1", SUCCESS)]), expected);
        assert_eq!(evaluate(&[("1", Started), ("1", FAILURE), ("1", Stopped)]), expected);
    }

    #[test]
    fn a_result_that_may_not_have_been_recorded_allows_either() {
        assert!(evaluate(&[("1", Started), ("1", Completed), ("1", FAILURE)]).concat().is_empty());
    }
}
