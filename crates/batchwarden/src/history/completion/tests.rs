//! Seeded property tests of the assessment, against a model that keeps one flag for each run.

use std::collections::BTreeSet;

use jiff::civil::{Date, date};
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde_json::json;

use super::rerun::decide_rerun;
use super::*;
use crate::run::Status;

const SEED_COUNT: u64 = 300;
const RUN_COUNT: i64 = 60;
const SLOTS_PER_DATE: i64 = 3;

fn get_time(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn get_date(slot_index: i64) -> Date {
    date(2027, 1, 1) + (slot_index / SLOTS_PER_DATE).days()
}

/// Returns the run `run_id` of the slot `slot_index`. Runs do not overlap.
fn build_run(run_id: i64, slot_index: i64, status: Status) -> RunFact {
    let started_at = get_time(1000 + run_id * 10);
    serde_json::from_value(json!({
        "run_id": run_id, "job_name": "j", "scope": "", "status": status, "attempt": 1,
        "started_at": started_at, "ended_at": started_at, "scheduled_at": get_time(slot_index),
        "target_date": get_date(slot_index), "is_open": true
    }))
    .unwrap()
}

/// The reference model: the manual's rules, applied to one run at a time.
#[derive(Default)]
struct Model {
    is_partitioned: bool,
    /// The run id and the slot index of each failure that is open.
    failures: Vec<(i64, i64)>,
    /// The missed slots that no later run has taken over.
    missed_slots: Vec<i64>,
    missed_dates: BTreeSet<Date>,
    dates_with_result: BTreeSet<Date>,
}

impl Model {
    fn apply(&mut self, run: &RunFact, slot_index: i64) {
        let run_date = get_date(slot_index);
        if run.status == Status::Missed {
            self.missed_slots.push(slot_index);
            self.missed_dates.insert(run_date);
            return;
        }
        self.missed_slots.retain(|missed| *missed > slot_index);
        if run.stop_requested_at.is_some() {
            return;
        }
        self.dates_with_result.insert(run_date);
        if run.is_done() {
            let is_partitioned = self.is_partitioned;
            self.failures.retain(|(_, failed)| {
                *failed > slot_index || (is_partitioned && get_date(*failed) != run_date)
            });
        } else {
            self.failures.push((run.run_id, slot_index));
        }
    }

    fn list_missed_dates(&self) -> BTreeSet<Date> {
        self.missed_dates
            .difference(&self.dates_with_result)
            .copied()
            .filter(|_| self.is_partitioned)
            .collect()
    }
}

/// Generates a history, and calls `verify` after each run. With `compacts`, it also closes runs at
/// random times, as a check or pruning does.
fn simulate(seed: u64, compacts: bool, verify: impl Fn(&Model, &History, &Assessment)) {
    let mut random = fastrand::Rng::with_seed(seed);
    let is_partitioned = random.bool();
    let success_percent = random.u32(0..80);
    let mut model = Model { is_partitioned, ..Model::default() };
    let window_size = if compacts { 2 } else { usize::MAX };
    let mut history = History { is_partitioned, window_size, ..History::default() };
    let mut next_slot_index = 0;
    for run_id in 1..=RUN_COUNT {
        let is_rerun = next_slot_index > 0 && random.bool();
        let slot_index = if is_rerun { random.i64(0..next_slot_index) } else { next_slot_index };
        next_slot_index += i64::from(!is_rerun);
        let statuses =
            [Status::Failed, Status::Timeout, Status::Lost, Status::Canceled, Status::Missed];
        let status = match random.u32(0..100) < success_percent {
            true => Status::Success,
            false => statuses[random.usize(..statuses.len() - usize::from(is_rerun))],
        };
        let mut run = build_run(run_id, slot_index, status);
        if status == Status::Canceled && random.bool() {
            run.stop_requested_at = run.ended_at;
        } else if status.is_failure() && random.u32(0..10) == 0 {
            run.resolved_at = run.ended_at;
        }
        model.apply(&run, slot_index);
        history.add_runs([run]);
        let assessment = assess(&history);
        println!("seed {seed}, run {run_id}");
        verify(&model, &history, &assessment);
        if compacts && random.u32(0..3) == 0 {
            for run in &mut history.runs {
                run.is_open &= !assessment.closable_run_ids.contains(&run.run_id);
            }
            // The store does not return a closed run unless it is a result.
            history.runs.retain(|run| run.is_open || run.status.is_failure());
        }
    }
}

fn assert_unstarted_work_matches(model: &Model, assessment: &Assessment) {
    let dates: BTreeSet<_> =
        assessment.unstarted.iter().flat_map(|entry| entry.dates.clone()).collect();
    assert_eq!(dates, model.list_missed_dates());
    assert_eq!(assessment.unstarted.is_empty(), model.missed_slots.is_empty() && dates.is_empty());
}

#[test]
fn exactly_the_work_that_is_not_done_is_open() {
    for seed in 0..SEED_COUNT {
        simulate(seed, false, |model, _, assessment| {
            let actual: Vec<_> = assessment.failures.iter().rev().map(|run| run.run_id).collect();
            assert_eq!(actual, Vec::from_iter(model.failures.iter().map(|(run_id, _)| *run_id)));
            assert_unstarted_work_matches(model, assessment);
        });
    }
}

#[test]
fn closing_runs_changes_neither_the_open_dates_nor_whether_an_alert_is_open() {
    for seed in 0..SEED_COUNT {
        simulate(seed, true, |model, history, assessment| {
            let get_group = |run_date| history.is_partitioned.then_some(run_date);
            let actual: BTreeSet<_> =
                assessment.failures.iter().map(|run| get_group(run.target_date.unwrap())).collect();
            let expected =
                model.failures.iter().map(|(_, slot_index)| get_group(get_date(*slot_index)));
            assert_eq!(actual, expected.collect());
            assert_unstarted_work_matches(model, assessment);
        });
    }
}

#[test]
fn the_rerun_advice_agrees_with_the_assessment() {
    for seed in 0..SEED_COUNT / 10 {
        simulate(seed, false, |_, history, assessment| {
            for run in history.runs.iter().filter(|run| run.status.is_failure()) {
                let advice = decide_rerun(history, run, &[]);
                let needs_rerun = matches!(advice, RerunAdvice::Incomplete | RerunAdvice::Unknown);
                assert_eq!(needs_rerun, assessment.failures.contains(run), "{advice:?}");
            }
        });
    }
}

#[test]
fn a_job_that_never_succeeds_keeps_a_bounded_number_of_runs_open() {
    let mut history = History { window_size: 31, ..History::default() };
    history.add_runs((1..=1000).map(|run_id| build_run(run_id, run_id, Status::Failed)));
    let assessment = assess(&history);
    assert_eq!((assessment.failures.len(), assessment.first_failure_id), (32, 1));
    assert_eq!(assessment.closable_run_ids.len(), 968);
}

#[test]
fn a_rerun_of_the_first_failure_continues_the_same_alert() {
    let mut history = History { window_size: 31, ..History::default() };
    history.add_runs(
        [(1, 1, Status::Failed), (2, 2, Status::Failed), (3, 1, Status::Success)]
            .map(|(run_id, slot_index, status)| build_run(run_id, slot_index, status)),
    );
    let assessment = assess(&history);
    assert_eq!((assessment.failures[0].run_id, assessment.first_failure_id), (2, 1));
}

#[test]
fn an_overrun_closes_a_skipped_slot_unless_its_date_must_succeed() {
    let count_unstarted = |is_partitioned, holder_status, skipped_slot_index| {
        let mut history = History { is_partitioned, window_size: 31, ..History::default() };
        history.add_runs([
            build_run(1, 0, holder_status),
            build_run(2, skipped_slot_index, Status::Skipped),
        ]);
        assess(&history).unstarted.len()
    };
    assert_eq!(count_unstarted(false, Status::Running, 1), 1);
    assert_eq!(count_unstarted(false, Status::Success, SLOTS_PER_DATE), 0);
    assert_eq!(count_unstarted(true, Status::Success, 1), 0);
    assert_eq!(count_unstarted(true, Status::Success, SLOTS_PER_DATE), 1);
}

#[test]
fn the_same_call_from_a_second_host_is_no_refusal() {
    let count_unstarted = |host: &str, delay_seconds| {
        let holder = RunFact { host: Some("a".into()), ..build_run(1, 0, Status::Running) };
        let called_at = holder.started_at + SignedDuration::from_secs(delay_seconds);
        let calls = BusyCalls {
            job_name: "j".into(),
            scope: String::new(),
            target_date: get_date(0),
            target_key: None,
            host: host.into(),
            first_call_at: called_at,
            last_call_at: called_at,
        };
        let grace = SignedDuration::from_mins(5);
        let history =
            History { grace, runs: vec![holder], busy_calls: vec![calls], ..History::default() };
        assess(&history).unstarted.len()
    };
    assert_eq!(
        [count_unstarted("b", 1), count_unstarted("b", 60), count_unstarted("a", 1)],
        [0, 1, 1]
    );
}

#[test]
fn a_success_does_not_supersede_a_concurrent_run_that_fails_after_it() {
    let failure = RunFact { ended_at: Some(get_time(5000)), ..build_run(1, 0, Status::Failed) };
    let mut history = History { window_size: 31, ..History::default() };
    history.add_runs([failure, build_run(2, 0, Status::Success)]);
    assert_eq!(assess(&history).failures.len(), 1);
    history.add_runs([build_run(500, 0, Status::Success)]);
    assert_eq!(assess(&history).failures.len(), 0);
}

#[test]
fn a_run_for_an_earlier_date_closes_busy_calls_only_as_an_overrun() {
    let count_unstarted = |date_lag: i64, start_offset_seconds: i64| {
        let calls = BusyCalls {
            job_name: "j".into(),
            scope: String::new(),
            target_date: get_date(date_lag * SLOTS_PER_DATE),
            target_key: None,
            host: "a".into(),
            first_call_at: get_time(0),
            last_call_at: get_time(0),
        };
        let run = RunFact {
            started_at: get_time(start_offset_seconds),
            ..build_run(1, 0, Status::Success)
        };
        let history = History { runs: vec![run], busy_calls: vec![calls], ..History::default() };
        assess(&history).unstarted.len()
    };
    assert_eq!([count_unstarted(0, 60), count_unstarted(1, 60)], [0, 1]);
    assert_eq!([count_unstarted(1, -60), count_unstarted(2, -60)], [0, 1]);
    assert_eq!(count_unstarted(2, -90_000), 0);
}
