//! Faults in a job's command. Each creates a job, whose resulting state is not reset.

use std::thread::sleep;

use super::{Fault, Injector};
use crate::obligations::job::{GRACE, Job};
use crate::obligations::scenarios;
use crate::work::Behavior;

pub const FAULTS: &[Fault] =
    &[fail_dates, fail_dates, terminate_wrapper, hang_command, hold_lock, fail_first_attempt];

const MAX_REPAIR_ATTEMPTS: usize = 60;

impl<'a> Injector<'a> {
    fn create_job(&mut self, prefix: &str) -> Job<'a> {
        let host = &self.testbed.hosts[self.rng.usize(..self.testbed.hosts.len())];
        Job { testbed: self.testbed, host, name: format!("{prefix}-{:08x}", self.rng.u32(..)) }
    }

    /// Reruns `job` successfully with probability 0.5.
    fn repair_at_random(&mut self, job: &Job<'_>) {
        if self.rng.bool() {
            job.spawn_run(Behavior::Succeed, None, &["--wait", "6"]).wait();
        }
    }
}

fn fail_dates(injector: &mut Injector<'_>) {
    let (job, failing_dates, repaired_dates) =
        (injector.create_job("dates"), injector.rng.u8(1..8), injector.rng.u8(..8));
    scenarios::fail_dates(&job, &mut injector.rng, failing_dates, repaired_dates);
    injector.record("failing dates", job.name);
}

fn fail_first_attempt(injector: &mut Injector<'_>) {
    let job = injector.create_job("retried");
    scenarios::fail_first_attempt(&job);
    injector.record("a failing first attempt", job.name);
}

fn terminate_wrapper(injector: &mut Injector<'_>) {
    let job = injector.create_job("terminated");
    if scenarios::terminate_wrapper(&job) {
        injector.record("TERM to a wrapper", &job.name);
        injector.repair_at_random(&job);
    }
}

fn hang_command(injector: &mut Injector<'_>) {
    let job = injector.create_job("hung");
    if scenarios::starve_calls(&job, job.spawn_run(Behavior::Hang, None, &[])).is_some() {
        injector.record("a hung command", &job.name);
    }
    injector.repair_at_random(&job);
}

fn hold_lock(injector: &mut Injector<'_>) {
    let job = injector.create_job("locked");
    job.spawn_run(Behavior::Succeed, None, &[]).wait();
    if scenarios::starve_calls(&job, job.spawn_lock()).is_some() {
        injector.record("a held lock", &job.name);
    }
    // During an outage a rejected call may go unrecorded, so this job is not left starved.
    let is_repaired = || job.spawn_run(Behavior::Succeed, None, &["--wait", "6"]).wait() == Some(0);
    for _ in (0..MAX_REPAIR_ATTEMPTS).take_while(|_| !is_repaired()) {
        sleep(GRACE);
    }
}
