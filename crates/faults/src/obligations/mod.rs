//! Jobs whose due work fails to complete, and the comparison of their alerts with the ledger.

pub mod job;
pub mod scenarios;

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use self::job::{Call, Job};
use crate::check::Violation;
use crate::check::alerts::{self, State};
use crate::ledger::ObligationEvent;
use crate::testbed::Testbed;
use crate::work::Behavior;

/// Timeout for alerts to match the ledger. A lost run is detected only when its lease expires.
const ALERT_CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(60);

const SERVED_JOB: &str = "final-served-hung";

/// Compares the open alerts with the ledger, repairs every job as an operator would, and compares
/// again. No other fault may be in effect.
pub fn verify_alerts(testbed: &Testbed, rng: &mut Rng) -> Vec<Violation> {
    let blockers = run_all_scenarios(testbed, rng);
    let mut violations = compare_alerts(testbed, "before repair");
    drop(blockers);
    repair_jobs(testbed);
    violations.extend(compare_alerts(testbed, "after repair"));
    violations
}

/// Runs each scenario once, even in a short round. Returns the processes that still block a job.
fn run_all_scenarios<'a>(testbed: &'a Testbed, rng: &mut Rng) -> Vec<Call<'a>> {
    let create_job =
        |name: &str| Job { testbed, host: &testbed.hosts[0], name: format!("final-{name}") };
    scenarios::fail_dates(&create_job("oldest-date-rerun"), rng, 0b111, 0b001);
    scenarios::fail_dates(&create_job("middle-date-failed"), rng, 0b010, 0);
    scenarios::fail_dates(&create_job("all-dates-rerun"), rng, 0b101, 0b101);
    scenarios::fail_first_attempt(&create_job("retried"));
    scenarios::terminate_wrapper(&create_job("terminated"));
    scenarios::stop_run(&create_job("stopped"));

    let mut scheduler =
        Job { name: SERVED_JOB.to_owned(), ..create_job("") }.spawn_serve(Behavior::Hang);
    scheduler.wait_for_start();
    let (hung, locked) = (create_job("hung"), create_job("locked"));
    let hung_run = scenarios::starve_calls(&hung, hung.spawn_run(Behavior::Hang, None, &[]));
    // A job exists from its first run.
    locked.spawn_run(Behavior::Succeed, None, &[]).wait();
    let lock_holder = scenarios::starve_calls(&locked, locked.spawn_lock());
    [Some(scheduler), hung_run, lock_holder].into_iter().flatten().collect()
}

fn repair_jobs(testbed: &Testbed) {
    // Its scheduler has exited, so every later slot would be missed.
    testbed.try_run(&["retire", SERVED_JOB]);
    testbed.ledger.mark("the repair");
    let lines = testbed.ledger.read(<[_]>::to_vec);
    let states = alerts::compute_states(&lines);
    for (obligation, _) in states.into_iter().filter(|(_, state)| *state != State::Satisfied) {
        let job = Job { testbed, host: &testbed.hosts[0], name: obligation.job.clone() };
        if job.name == SERVED_JOB {
            job.record(ObligationEvent::Stopped);
        } else {
            job.spawn_run(Behavior::Succeed, obligation.date.as_deref(), &["--wait", "60"]).wait();
        }
    }
}

fn compare_alerts(testbed: &Testbed, stage: &str) -> Vec<Violation> {
    testbed.ledger.mark(stage);
    let lines = testbed.ledger.read(<[_]>::to_vec);
    let states = alerts::compute_job_states(&lines);
    let count = |state| states.values().filter(|other| **other == state).count();
    println!(
        "  {} jobs checked {stage}: {} must have an alert, {} must have none",
        states.len(),
        count(State::Outstanding),
        count(State::Satisfied)
    );
    let started_at = Instant::now();
    loop {
        let open_alerts = list_open_alerts(testbed);
        let job_names = open_alerts.iter().filter_map(|alert| alert["job_name"].as_str());
        let alerting_jobs: BTreeSet<_> = job_names.map(str::to_owned).collect();
        let mut violations = alerts::check(&lines, &alerting_jobs);
        if violations.is_empty() {
            return violations;
        }
        if started_at.elapsed() > ALERT_CONVERGENCE_TIMEOUT {
            for violation in &mut violations {
                violation.description += &format!(", {stage}");
            }
            println!("  the alerts {stage} are {}", Value::from(open_alerts));
            return violations;
        }
        sleep(Duration::from_millis(500));
    }
}

/// Lists the alerts above `info`. Runs on a host, whose clock is the store's on SQLite.
fn list_open_alerts(testbed: &Testbed) -> Vec<Value> {
    let output = testbed.build_host_command(&testbed.hosts[0]).args(["check", "--json"]).output();
    let alerts: Vec<Value> =
        serde_json::from_slice(&output.expect("cannot run check").stdout).unwrap_or_default();
    alerts.into_iter().filter(|alert| alert["level"] != "info").collect()
}
