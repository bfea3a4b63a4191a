//! Restarts each role's process, as cron or a service manager would.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{Scope, sleep};
use std::time::Duration;

use batchwarden_testkit::Clock;
use fastrand::Rng;
use rustix::process::Signal;

use crate::ledger::Entry;
use crate::process::Process;
use crate::roles::{Launch, LaunchBuilder, Part, Role};
use crate::testbed::Testbed;

/// One role on one host.
pub struct RoleInstance {
    pub name: String,
    pub role: Role,
    host: usize,
    process: Mutex<Option<Arc<Process>>>,
    restarts_disabled: AtomicBool,
    /// Held while a fault targets this instance, so that faults on it never overlap.
    pub fault_mutex: Mutex<()>,
}

pub struct Fleet {
    pub instances: Vec<RoleInstance>,
}

/// Kills the remaining processes on drop, so that a panic does not wait for them.
pub struct FleetGuard<'a>(&'a Fleet);

impl Fleet {
    pub fn new(testbed: &Testbed, parts: &[Part]) -> Self {
        let instance = |(host, role): (usize, Role)| RoleInstance {
            name: format!("{role:?} on {}", testbed.hosts[host].name).replace('"', ""),
            role,
            host,
            process: Mutex::default(),
            restarts_disabled: AtomicBool::default(),
            fault_mutex: Mutex::default(),
        };
        Self { instances: parts.iter().flat_map(|part| part.list_roles()).map(instance).collect() }
    }

    pub fn start<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        testbed: &'a Testbed,
        retention: &'a str,
        rng: &mut Rng,
    ) -> FleetGuard<'a> {
        for instance in &self.instances {
            let host = &testbed.hosts[instance.host];
            let launch_builder = LaunchBuilder { testbed, host, retention, rng: rng.fork() };
            scope.spawn(move || instance.run_restart_loop(launch_builder));
        }
        FleetGuard(self)
    }
}

impl Drop for FleetGuard<'_> {
    fn drop(&mut self) {
        for process in self.0.instances.iter().filter_map(RoleInstance::disable_restarts) {
            process.signal(Signal::KILL);
        }
    }
}

impl RoleInstance {
    pub fn get_process(&self) -> Option<Arc<Process>> {
        self.lock_process().clone()
    }

    /// Disables restarts, and returns the running process, if any.
    pub fn disable_restarts(&self) -> Option<Arc<Process>> {
        self.restarts_disabled.store(true, Ordering::SeqCst);
        self.get_process()
    }

    fn lock_process(&self) -> MutexGuard<'_, Option<Arc<Process>>> {
        self.process.lock().expect("the mutex is poisoned")
    }

    fn run_restart_loop(&self, mut launch_builder: LaunchBuilder<'_>) {
        let ledger = &launch_builder.testbed.ledger;
        let log = launch_builder.testbed.open_log(&self.name);
        loop {
            let Launch { mut command, items } = launch_builder.build_launch(self.role);
            let clone_log = || log.try_clone().expect("cannot duplicate the log descriptor");
            let mut current_process = self.lock_process();
            if self.restarts_disabled.load(Ordering::SeqCst) {
                return;
            }
            command.stdout(clone_log()).stderr(clone_log());
            let mut child = command.spawn().expect("cannot start a role");
            *current_process = Process::open(child.id()).map(Arc::new);
            drop(current_process);
            let status = child.wait().expect("cannot wait for a role");
            Clock::remove_shared_memory(child.id());
            let exit_message = format!("{}, pid {}, ended with {status}", self.name, child.id());
            // psql exits with 2 when it cannot connect; batchwarden does for bad usage.
            let is_usage_error = status.code() == Some(2)
                && command.get_program() != batchwarden_testkit::pg_bin("psql");
            let expected_signals = [Signal::KILL, Signal::TERM].map(Signal::as_raw);
            let crashed = status.code() == Some(101)
                || status.signal().is_some_and(|signal| !expected_signals.contains(&signal));
            let entry = if is_usage_error || crashed { Entry::Failure } else { Entry::Note };
            ledger.add(entry(exit_message));
            if status.success() {
                items.into_iter().for_each(|item| ledger.add(Entry::Accepted(item)));
            }
            *self.lock_process() = None;
            sleep(Duration::from_millis(launch_builder.rng.u64(self.role.get_restart_delay_ms())));
        }
    }
}
