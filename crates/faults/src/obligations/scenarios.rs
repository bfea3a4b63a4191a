//! Ways in which a job's due work fails to complete. Each takes a job that has never run.

use std::thread::sleep;

use fastrand::Rng;
use rustix::process::Signal;

use super::job::{Call, GRACE, Job};
use crate::ledger::ObligationEvent;
use crate::work::Behavior;

const DATES: [&str; 3] = ["2026-03-01", "2026-03-02", "2026-03-03"];

/// A schedule whose only slot is in the past.
const ONE_SLOT: [&str; 2] = ["--schedule", "FREQ=YEARLY;BYDATE=20260101"];

const EXIT_BUSY: Option<i32> = Some(75);

/// Runs three dates of a date-partitioned job, and reruns some. Bit `n` of `failing_dates` makes
/// date `n` fail, and that of `repaired_dates` reruns it.
pub fn fail_dates(job: &Job<'_>, rng: &mut Rng, failing_dates: u8, repaired_dates: u8) {
    let partitioning = [&["--every-date"][..], &["--key", "day-{date}"], &["--date-offset=-1 day"]];
    let flags = partitioning[rng.usize(..partitioning.len())];
    for (index, date) in DATES.into_iter().enumerate() {
        let is_failing = failing_dates >> index & 1 == 1;
        let behavior = if is_failing { Behavior::Fail } else { Behavior::Succeed };
        job.spawn_run(behavior, Some(date), flags).wait();
    }
    for (index, date) in DATES.into_iter().enumerate() {
        if (failing_dates & repaired_dates) >> index & 1 == 1 {
            job.spawn_run(Behavior::Succeed, Some(date), flags).wait();
        }
    }
}

pub fn fail_first_attempt(job: &Job<'_>) {
    job.spawn_run(Behavior::FailOnce, None, &["--retries", "1", "--backoff", "0"]).wait();
}

/// Sends TERM to the wrapper of a scheduled run, as a reboot would. Returns false if no work began.
pub fn terminate_wrapper(job: &Job<'_>) -> bool {
    job.spawn_run(Behavior::Hang, None, &ONE_SLOT).wait_for_start()
}

pub fn stop_run(job: &Job<'_>) {
    let mut call = job.spawn_run(Behavior::Hang, None, &ONE_SLOT);
    if call.wait_for_start() && job.testbed.try_run(&["stop", &job.name]) {
        // Any other exit code means that the run was lost before it could be stopped.
        if call.wait() == Some(128 + Signal::TERM.as_raw()) {
            job.record(ObligationEvent::Stopped);
        }
    }
}

/// Calls the job for longer than its grace period, while `blocker` holds its lock. Returns the
/// blocker if every call was rejected.
pub fn starve_calls<'a>(job: &Job<'a>, mut blocker: Call<'a>) -> Option<Call<'a>> {
    if !blocker.wait_for_start() {
        return None;
    }
    let is_rejected = || job.spawn_run(Behavior::Succeed, None, &[]).wait() == EXIT_BUSY;
    let is_starved = is_rejected()
        && (0..3).all(|_| {
            sleep(GRACE / 2);
            is_rejected()
        });
    is_starved.then(|| {
        job.record(ObligationEvent::Starved);
        blocker
    })
}
