//! Fault injection. Injectors run in parallel, and each applies and reverts one fault at a time.

mod hosts;
mod jobs;
mod postgres;
mod processes;
mod race_windows;
mod scheduler;
mod sqlite;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::fleet::Fleet;
use crate::ledger::Entry;
use crate::testbed::Testbed;

type Fault = fn(&mut Injector<'_>);

struct Injector<'a> {
    testbed: &'a Testbed,
    fleet: &'a Fleet,
    rng: Rng,
    /// The index of the host that this injector's host faults target.
    host: usize,
    injected_count: &'a AtomicUsize,
}

/// Returns when at least `count` faults have been injected, and all are reverted.
pub fn inject(testbed: &Testbed, fleet: &Fleet, count: usize, rng: &mut Rng) {
    // Each injector's faults, and its maximum pause between faults, in leases.
    let mut injectors: Vec<(&[Fault], f64)> = Vec::new();
    if testbed.servers.is_some() {
        injectors.extend([(hosts::LINKS, 3.0); 3]);
        injectors.push((hosts::CLOCKS, 1.5));
        injectors.extend([(postgres::SESSIONS, 0.6), (postgres::OUTAGES, 3.0)]);
    } else {
        injectors.extend([(hosts::SHARED_CLOCK, 4.0), (sqlite::FAULTS, 1.0)]);
    }
    injectors.extend([(processes::KILLS, 0.35); 2]);
    injectors.extend([(processes::STOPS, 0.25); 3]);
    injectors.extend([(jobs::FAULTS, 0.25), (scheduler::FAULTS, 2.0)]);
    let injected_count = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for (index, (faults, max_pause_leases)) in injectors.into_iter().enumerate() {
            let host = index % testbed.hosts.len();
            let mut injector = Injector { testbed, fleet, rng: rng.fork(), host, injected_count };
            scope.spawn(move || injector.run(faults, max_pause_leases, count));
        }
    });
}

impl Injector<'_> {
    /// Samples `faults` without replacement, so that even a short round covers many kinds.
    fn run(&mut self, faults: &[Fault], max_pause_leases: f64, count: usize) {
        let injected_count = self.injected_count;
        let is_finished = || injected_count.load(Ordering::SeqCst) >= count;
        let mut pending_faults = Vec::new();
        while !is_finished() {
            if pending_faults.is_empty() {
                pending_faults = faults.to_vec();
                self.rng.shuffle(&mut pending_faults);
            }
            pending_faults.remove(0)(self);
            let delay = self.choose_duration(max_pause_leases);
            (0..20).take_while(|_| !is_finished()).for_each(|_| sleep(delay / 20));
        }
    }

    /// Returns a random duration of at most `leases` times the lease.
    fn choose_duration(&mut self, leases: f64) -> Duration {
        self.testbed.lease.mul_f64(leases * self.rng.f64())
    }

    /// Returns a fault duration: usually up to 0.5 leases, otherwise up to 1.8 leases.
    fn choose_fault_duration(&mut self) -> Duration {
        let max_leases = if self.rng.u32(..3) == 0 { 1.8 } else { 0.5 };
        self.choose_duration(max_leases)
    }

    fn record(&self, kind: &str, detail: impl Into<String>) {
        self.injected_count.fetch_add(1, Ordering::SeqCst);
        self.testbed.ledger.add(Entry::Fault { kind: kind.to_owned(), detail: detail.into() });
    }

    /// Records an injected fault, and sleeps for its duration.
    fn record_and_wait(&mut self, kind: &str, target: &str) {
        let duration = self.choose_fault_duration();
        self.record(kind, format!("{target} for {duration:.1?}"));
        sleep(duration);
    }
}
