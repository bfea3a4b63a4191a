//! Measures how soon a waiting host starts after a fault in the holder, with default settings.

use std::process::{Child, Stdio};
use std::time::Duration;

use batchwarden_testkit::{Direction, Link, wait_until};
use rustix::process::Signal;

use crate::ledger::{self, Step};
use crate::roles::build_work_command;
use crate::testbed::{StoreKind, Testbed};
use crate::{Setup, check, growth::compute_median, process::Process, report};

/// The holder's work duration in milliseconds, much longer than any recovery.
const HOLD_MILLISECONDS: &str = "300000";

/// A name, and the fault to apply to the holder's wrapper. Timing starts when the function returns.
type Case = (&'static str, fn(&Testbed, &Process));

const COMMON_CASES: [Case; 2] = [
    ("the wrapper is killed", |_, wrapper| _ = wrapper.signal(Signal::KILL)),
    ("its guardian is killed", |_, wrapper| _ = wrapper.list_children()[0].signal(Signal::KILL)),
];

const POSTGRES_CASES: [Case; 5] = [
    ("the store is back from a crash, and the command has ended", |testbed, wrapper| {
        testbed.get_servers().primary().crash();
        terminate_command(wrapper);
        testbed.get_servers().primary().start_again();
    }),
    ("a standby has taken over, and the command has ended", |testbed, wrapper| {
        testbed.get_servers().wait_for_standby();
        testbed.get_servers().fail_over();
        terminate_command(wrapper);
        testbed.get_servers().replace_standby();
    }),
    ("the wrapper is stopped", |_, wrapper| _ = wrapper.signal(Signal::STOP)),
    ("its link falls silent", |testbed, _| {
        testbed.hosts[0].links.iter().for_each(|link| link.silence(Direction::Both));
    }),
    ("its host dies", |_, wrapper| {
        wrapper.signal(Signal::STOP);
        for process in wrapper.list_descendants().iter().chain([wrapper]) {
            process.signal(Signal::KILL);
        }
    }),
];

fn terminate_command(wrapper: &Process) {
    let processes = wrapper.list_children()[0].list_descendants();
    processes.iter().for_each(|process| _ = process.signal(Signal::TERM));
}

pub fn measure(setup: &Setup, kind: StoreKind, trial_count: usize) -> bool {
    let testbed = Testbed::new(setup, kind);
    println!("{kind:?}: takeover time in seconds (minimum, median, maximum of {trial_count})");
    let postgres_cases = POSTGRES_CASES.iter().filter(|_| kind == StoreKind::Postgres);
    for (name, fault) in COMMON_CASES.iter().chain(postgres_cases) {
        let mut durations: Vec<_> =
            (0..trial_count).map(|_| measure_trial(&testbed, *fault)).collect();
        durations.sort();
        let seconds = [durations[0], compute_median(&durations), durations[trial_count - 1]]
            .map(|duration| duration.as_secs_f64());
        println!("  {seconds:6.2?}  {name}");
    }
    let violations = testbed.ledger.read(check::check_ledger);
    report::print(testbed, setup.seed, &[], &violations)
}

fn measure_trial(testbed: &Testbed, fault: fn(&Testbed, &Process)) -> Duration {
    let start = |host: usize, duration: &str| -> Child {
        let mut run = testbed.build_host_command(&testbed.hosts[host]);
        run.args(["run", "job", "--wait", "3m", "--"])
            .args(build_work_command(&["hold", "job", duration]));
        run.stderr(Stdio::null()).spawn().expect("cannot run batchwarden")
    };
    let find_step_time = |start_index: usize, predicate: fn(&Step) -> bool| {
        testbed.ledger.read(|lines| {
            let (offset, _) =
                ledger::iter_steps(&lines[start_index..]).find(|(_, step)| predicate(step))?;
            Some(lines[start_index + offset].at)
        })
    };
    let (start_index, mut holder) =
        (testbed.ledger.mark("a holder starts"), start(0, HOLD_MILLISECONDS));
    wait_until("the holder's work", || find_step_time(start_index, |_| true).is_some());
    let mut waiter = start(1, "0");
    wait_until("the other host to wait", || {
        testbed.list_waiters().iter().any(|candidate| candidate.pid == waiter.id())
    });
    let wrapper = Process::open(holder.id()).expect("the holder has exited");
    let before_fault_index = testbed.ledger.mark("before the fault");
    fault(testbed, &wrapper);
    let fault_index = testbed.ledger.mark("after the fault");
    assert!(waiter.wait().is_ok_and(|status| status.success()), "the waiter did not run");
    testbed.hosts[0].links.iter().for_each(Link::restore);
    wrapper.signal(Signal::CONT);
    holder.wait().expect("cannot wait for the holder");
    batchwarden_testkit::Clock::remove_shared_memory(holder.id());
    testbed.ledger.mark("both have ended");
    let started_at = find_step_time(before_fault_index, |step| step.last)
        .expect("the waiter wrote no final step");
    started_at.saturating_sub(testbed.ledger.read(|lines| lines[fault_index].at))
}
