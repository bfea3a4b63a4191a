//! Killing and stopping batchwarden's processes.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use rustix::process::Signal;

use super::{Fault, Injector};
use crate::fleet::{Fleet, RoleInstance};
use crate::process::Process;

pub const KILLS: &[Fault] = &[
    kill_supervisor,
    kill_supervisor,
    kill_supervisor,
    kill_waiter,
    |injector| kill_guardian(injector, false),
    |injector| kill_guardian(injector, true),
];
pub const STOPS: &[Fault] =
    &[stop_supervisor, stop_supervisor, stop_waiter, stop_guardian, stop_supervisor_and_guardian];

/// A process reserved for one fault. The guarantee covers the failure of any single process: if a
/// supervisor and its guardian both die, nothing can terminate work that has its own session.
pub struct FaultTarget<'a> {
    pub name: String,
    pub process: Arc<Process>,
    _reserved: MutexGuard<'a, ()>,
}

impl<'a> FaultTarget<'a> {
    fn try_reserve(instance: &'a RoleInstance) -> Option<Self> {
        let (_reserved, process) = (instance.fault_mutex.try_lock().ok()?, instance.get_process()?);
        Some(Self { name: format!("{}, pid {}", instance.name, process.pid), process, _reserved })
    }

    pub fn reserve_by_pid(fleet: &'a Fleet, pid: u32) -> Option<Self> {
        let mut targets = fleet.instances.iter().filter_map(Self::try_reserve);
        targets.find(|target| target.process.pid == pid)
    }

    /// Returns false if the process had already exited. Waits for the exit, because until then the
    /// next fault could still find its guardian.
    pub fn kill(&self) -> bool {
        let was_signalled = self.process.signal(Signal::KILL);
        self.process.exits_within(Duration::from_secs(60));
        was_signalled
    }

    pub fn is_running_command(&self) -> bool {
        self.find_guardian().is_some_and(|guardian| !guardian.list_children().is_empty())
    }

    /// Returns a guardian of this process, preferring one with a running command.
    fn find_guardian(&self) -> Option<Process> {
        let guardians = self.process.list_children().into_iter().filter(Process::is_guardian);
        guardians.max_by_key(|guardian| guardian.list_children().len())
    }
}

impl<'a> Injector<'a> {
    /// Iterates in random order over the processes that no other fault has reserved.
    fn iterate_targets(&mut self) -> impl Iterator<Item = FaultTarget<'a>> + use<'a> {
        let mut instances: Vec<_> = self.fleet.instances.iter().collect();
        self.rng.shuffle(&mut instances);
        instances.into_iter().filter_map(FaultTarget::try_reserve)
    }

    /// Chooses a random process, with a bias toward those that are running a command.
    fn choose_target(&mut self) -> Option<FaultTarget<'a>> {
        let accepts_idle = self.rng.u32(..5) < 3;
        self.iterate_targets().find(|target| accepts_idle || target.is_running_command())
    }

    fn choose_waiting_target(&mut self) -> Option<FaultTarget<'a>> {
        let fleet = self.fleet;
        self.find_waiter(|waiter| FaultTarget::reserve_by_pid(fleet, waiter.pid))
    }

    /// Chooses a supervisor and its guardian, usually while their command is running.
    fn choose_guarded_target(&mut self) -> Option<(FaultTarget<'a>, Process)> {
        let accepts_idle = self.rng.u32(..5) < 2;
        let mut targets =
            self.iterate_targets().filter(|target| accepts_idle || target.is_running_command());
        targets.find_map(|target| target.find_guardian().map(|guardian| (target, guardian)))
    }

    fn suspend_processes(&mut self, kind: &str, target: &FaultTarget<'_>, processes: &[&Process]) {
        if processes.iter().all(|process| process.signal(Signal::STOP)) {
            self.record_and_wait(kind, &target.name);
        }
        for process in processes {
            process.signal(Signal::CONT);
        }
    }
}

fn kill_supervisor(injector: &mut Injector<'_>) {
    if let Some(target) = injector.choose_target().filter(FaultTarget::kill) {
        injector.record("kill -9", target.name);
    }
}

fn kill_waiter(injector: &mut Injector<'_>) {
    if let Some(target) = injector.choose_waiting_target().filter(FaultTarget::kill) {
        injector.record("kill -9 of a waiter", target.name);
    }
}

fn kill_guardian(injector: &mut Injector<'_>, stop_supervisor: bool) {
    let Some((target, guardian)) = injector.choose_guarded_target() else { return };
    let mut orphans = guardian.list_descendants();
    let stopped = stop_supervisor && target.process.signal(Signal::STOP);
    let killed = guardian.signal(Signal::KILL);
    let state = if orphans.is_empty() { "with no command" } else { "at work" };
    if killed && stopped {
        let kind = format!("kill -9 of a stopped supervisor's guardian {state}");
        injector.record_and_wait(&kind, &target.name);
    } else if killed {
        injector.record(&format!("kill -9 of a guardian {state}"), &target.name);
    }
    target.process.signal(Signal::CONT);
    if killed {
        // The fault ends when the supervisor has terminated all orphans, even those forked later.
        guardian.exits_within(Duration::from_secs(10));
        let children = target.process.list_children();
        orphans.extend(children.into_iter().filter(|child| !child.is_guardian()));
        for orphan in orphans {
            orphan.exits_within(Duration::from_secs(10));
        }
    }
}

fn stop_supervisor(injector: &mut Injector<'_>) {
    if let Some(target) = injector.choose_target() {
        injector.suspend_processes("SIGSTOP", &target, &[&target.process]);
    }
}

fn stop_waiter(injector: &mut Injector<'_>) {
    if let Some(target) = injector.choose_waiting_target() {
        injector.suspend_processes("SIGSTOP of a waiter", &target, &[&target.process]);
    }
}

fn stop_guardian(injector: &mut Injector<'_>) {
    if let Some((target, guardian)) = injector.choose_guarded_target() {
        injector.suspend_processes("SIGSTOP of a guardian", &target, &[&guardian]);
    }
}

fn stop_supervisor_and_guardian(injector: &mut Injector<'_>) {
    if let Some((target, guardian)) = injector.choose_guarded_target() {
        let kind = "SIGSTOP of a supervisor and its guardian";
        injector.suspend_processes(kind, &target, &[&target.process, &guardian]);
    }
}
