//! One round: the workload, fault injection, recovery and the final checks.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::fleet::{Fleet, RoleInstance};
use crate::ledger::{Entry, Line, Run, Step, iter_steps};
use crate::roles::{CONTENDED, CRON, PERIOD, POOL, POOLED, Part, QUEUES, SERVED, TABLES};
use crate::testbed::{StoreKind, Testbed};
use crate::{Setup, check, growth, inject, obligations, report};

/// Timeout of each wait for a condition that must hold without intervention.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run_with_faults(setup: &Setup, kind: StoreKind, count: usize) -> bool {
    let testbed = Testbed::new(setup, kind);
    println!("{kind:?}, seed {}: {count} faults, with a lease of {:?}", setup.seed, testbed.lease);
    if !testbed.disk.can_be_filled() {
        println!("  disk-full faults are disabled: this user cannot mount a tmpfs");
    }
    let mut alert_violations = Vec::new();
    run_workload(setup, &testbed, "30d", |fleet, rng| {
        inject::inject(&testbed, fleet, count, rng);
        alert_violations = obligations::verify_alerts(&testbed, rng);
    });
    let runs: Vec<Run> =
        testbed.read_json(&["runs", "--limit", "100000"]).expect("cannot read the history");
    let lines = testbed.ledger.read(<[_]>::to_vec);
    let mut violations = check::check_ledger(&lines);
    violations.extend(alert_violations);
    violations.extend(check::history::check(&lines, &runs, PERIOD));
    let jobs = list_ledger_jobs(&testbed, &setup.parts);
    violations.extend(check::history::check_successes(&lines, &runs, &jobs));
    report::print(testbed, setup.seed, &runs, &violations)
}

/// History retention is `duration / 12`, so that pruning is in steady state when growth is measured.
pub fn run_steady(setup: &Setup, kind: StoreKind, duration: Duration) -> bool {
    let testbed = Testbed::new(setup, kind);
    println!("{kind:?}, seed {}: steady load for {duration:?}", setup.seed);
    let retention = format!("{}s", duration.as_secs() / 12);
    growth::seed_queue_counts(&testbed);
    run_workload(setup, &testbed, &retention, |fleet, _| {
        growth::sample_gauges(&testbed, fleet, duration)
    });
    let violations = testbed.ledger.read(check::check_ledger);
    report::print(testbed, setup.seed, &[], &violations)
}

fn run_workload(
    setup: &Setup,
    testbed: &Testbed,
    retention: &str,
    during_workload: impl FnOnce(&Fleet, &mut Rng),
) {
    let (fleet, mut rng) = (Fleet::new(testbed, &setup.parts), Rng::with_seed(setup.seed));
    let round = Round { testbed, fleet: &fleet, parts: &setup.parts };
    std::thread::scope(|scope| {
        let (_stop_sender, stop_receiver) = mpsc::channel();
        scope.spawn(move || record_stalls(testbed, &stop_receiver));
        let _running = fleet.start(scope, testbed, retention, &mut rng);
        round.wait_for_every_job("the start");
        during_workload(&fleet, &mut rng);
        round.verify_recovery_and_stop();
    });
    round.read_effects_and_dead_items().into_iter().for_each(|entry| testbed.ledger.add(entry));
    testbed.ledger.mark("the end");
}

/// A guardian has a tenth of the lease to terminate the work. The guarantees exclude longer machine
/// stalls, so they are recorded for the report.
fn record_stalls(testbed: &Testbed, stop_receiver: &Receiver<()>) {
    let (poll_interval, mut last_poll_at) = (Duration::from_millis(25), Instant::now());
    while stop_receiver.recv_timeout(poll_interval) == Err(RecvTimeoutError::Timeout) {
        let elapsed = std::mem::replace(&mut last_poll_at, Instant::now()).elapsed();
        if elapsed > poll_interval + testbed.lease / 10 {
            testbed.ledger.add(Entry::Stall(elapsed - poll_interval));
        }
    }
}

/// The jobs whose work writes to the ledger.
fn list_ledger_jobs(testbed: &Testbed, parts: &[Part]) -> Vec<&'static str> {
    let served = if testbed.servers.is_some() { &SERVED[..] } else { &SERVED[..1] };
    let scheduled =
        served.iter().chain(&POOLED).chain([&CRON]).filter(|_| parts.contains(&Part::Schedulers));
    let is_contended = parts.contains(&Part::Wrappers) || parts.contains(&Part::Library);
    CONTENDED.iter().filter(|_| is_contended).chain(scheduled).copied().collect()
}

struct Round<'a> {
    testbed: &'a Testbed,
    fleet: &'a Fleet,
    parts: &'a [Part],
}

impl Round<'_> {
    /// Verifies that the system recovers without intervention, and shuts down the workload.
    fn verify_recovery_and_stop(&self) {
        self.wait_for_every_job("the last fault");
        let jobs = list_ledger_jobs(self.testbed, self.parts);
        for &job in jobs.iter().filter(|job| !CONTENDED.contains(job)) {
            let has_no_alert = || self.testbed.try_run(&["check", job]);
            self.wait_until(&format!("the alerts of {job} to clear"), has_no_alert);
        }
        self.stop_instances("commands to end", |instance| !instance.role.is_daemon());
        self.wait_until("every item to be done or dead", || {
            let entries = self.read_effects_and_dead_items();
            let mut lines = self.testbed.ledger.read(<[_]>::to_vec);
            lines.extend(entries.into_iter().map(|entry| Line { at: Duration::ZERO, entry }));
            check::items::list_outstanding(&lines).is_empty()
        });
        for table in TABLES.iter().filter(|_| self.parts.contains(&Part::Drains)) {
            let query = format!("select item from {table} where state = 'new'");
            let is_drained = || self.testbed.sql(&query).is_ok_and(|items| items.is_empty());
            self.wait_until(&format!("every row of {table} to be marked"), is_drained);
        }
        for queue in QUEUES.iter().filter(|_| self.parts.contains(&Part::Queues)) {
            let is_empty = || self.testbed.read_json::<[Value; 0]>(&["tasks", queue]).is_ok();
            self.wait_until(&format!("the queue {queue} to be empty"), is_empty);
        }
        self.stop_instances("daemons to exit after TERM", |instance| instance.role.is_daemon());
        // Query the view, which repairs no state. The only activity is one unrelated job.
        self.wait_until("no run to be RUNNING", || {
            let running_query = "select job_name from batchwarden.job_run where status = 'RUNNING'";
            self.testbed.try_run(&["run", "unrelated", "--", "true"])
                && self.testbed.sql(running_query).is_ok_and(|jobs| jobs.is_empty())
        });
        for name in jobs {
            let is_free = || self.testbed.try_run(&["lock", name, "--", "true"]);
            self.wait_until(&format!("the lock {name} to be free"), is_free);
        }
        self.wait_until("every permit of the pool to be free", || {
            let is_permit =
                |lock: &Value| lock["name"].as_str().is_some_and(|name| name.starts_with(POOL));
            let locks = self.testbed.read_json::<Vec<Value>>(&["locks"]);
            locks.is_ok_and(|locks| !locks.iter().any(is_permit))
        });
    }

    fn wait_for_every_job(&self, phase: &str) {
        let start_index = self.testbed.ledger.mark(phase);
        let started_workers: HashSet<_> = self.testbed.ledger.read(|lines| {
            iter_steps(&lines[..start_index]).map(|(_, step)| step.worker.clone()).collect()
        });
        for job in list_ledger_jobs(self.testbed, self.parts) {
            let is_new =
                |(_, step): (_, &Step)| step.lock == job && !started_workers.contains(&step.worker);
            let has_fired =
                || self.testbed.ledger.read(|lines| iter_steps(&lines[start_index..]).any(is_new));
            self.wait_until(&format!("{job} to fire after {phase}"), has_fired);
        }
    }

    fn stop_instances(&self, description: &str, predicate: impl Fn(&RoleInstance) -> bool) {
        let instances = || self.fleet.instances.iter().filter(|instance| predicate(instance));
        for instance in instances() {
            if let Some(daemon) = instance.disable_restarts().filter(|_| instance.role.is_daemon())
            {
                daemon.signal(Signal::TERM);
            }
        }
        self.wait_until(description, || {
            instances().all(|instance| instance.get_process().is_none())
        });
    }

    /// Reads the effects and dead items from the user's tables and the dead task list.
    fn read_effects_and_dead_items(&self) -> Vec<Entry> {
        let items = |query: &str| self.testbed.sql(query).expect("cannot read the user's tables");
        let mut entries: Vec<_> =
            items("select item from effects").into_iter().map(Entry::Effect).collect();
        for table in TABLES {
            let failed = items(&format!("select item from {table} where state = 'failed'"));
            entries.extend(failed.into_iter().map(Entry::Dead));
        }
        for queue in QUEUES.iter().filter(|_| self.parts.contains(&Part::Queues)) {
            let dead = self.testbed.read_json(&["tasks", queue, "--dead", "--limit", "10000"]);
            let dead: Vec<Value> = dead.expect("cannot list dead tasks");
            let item =
                |task: &Value| Some(Entry::Dead(task["payload"]["item"].as_str()?.to_owned()));
            entries.extend(dead.iter().filter_map(item));
        }
        entries
    }

    fn wait_until(&self, description: &str, mut condition: impl FnMut() -> bool) {
        let started_at = Instant::now();
        while !condition() {
            if started_at.elapsed() > WAIT_TIMEOUT {
                // Printed immediately, in case the round is interrupted before the report.
                let locks =
                    self.testbed.read_json::<Value>(&["locks"]).map(|locks| locks.to_string());
                let message = format!("timed out waiting for {description}");
                println!("  {message}; the locks are {}", locks.unwrap_or_else(|error| error));
                return self.testbed.ledger.add(Entry::Failure(message));
            }
            std::thread::sleep((started_at.elapsed() / 4).clamp(Duration::from_millis(50), PERIOD));
        }
    }
}
