//! Invokes one job as cron or an operator would, and records each call's result in the ledger.

use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use batchwarden_testkit::Clock;
use clap::ValueEnum;
use rustix::process::{Pid, Signal, kill_process};

use crate::ledger::{Entry, Obligation, ObligationEvent};
use crate::roles::{PERIOD, build_work_command};
use crate::testbed::{Host, Testbed};
use crate::work::{Behavior, STEP_INTERVAL};

pub const GRACE: Duration = Duration::from_secs(2);

/// Timeout for a call to start its work, or to exit after a signal.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Job<'a> {
    pub testbed: &'a Testbed,
    pub host: &'a Host,
    pub name: String,
}

/// A batchwarden process that is terminated on drop.
pub struct Call<'a> {
    testbed: &'a Testbed,
    child: Child,
    obligation: Obligation,
    /// The length of the ledger when the process was started.
    first_line: usize,
    /// Whether the process is a `run`, whose exit code is recorded for the obligation.
    is_run: bool,
}

impl<'a> Job<'a> {
    pub fn build_work(&self, behavior: Behavior, date: Option<&str>) -> Vec<String> {
        let behavior = behavior.to_possible_value().expect("no variant is skipped");
        let date = date.into_iter().flat_map(|date| ["--date", date]);
        let args = ["obligation", &self.name, behavior.get_name()].into_iter().chain(date);
        build_work_command(&args.collect::<Vec<_>>())
    }

    /// Starts `run` with `flags`, for `date` if there is one.
    pub fn spawn_run(&self, behavior: Behavior, date: Option<&str>, flags: &[&str]) -> Call<'a> {
        let mut command = self.build_command("run");
        command.args(["--grace", &GRACE.as_secs().to_string()]).args(flags);
        command.args(date.into_iter().flat_map(|date| ["--date", date]));
        command.arg("--").args(self.build_work(behavior, date));
        self.spawn(command, date, true)
    }

    /// Starts `lock` on the job's name, with a command that hangs.
    pub fn spawn_lock(&self) -> Call<'a> {
        let mut command = self.build_command("lock");
        command.arg("--").args(self.build_work(Behavior::Hang, None));
        self.spawn(command, None, false)
    }

    /// Starts `serve` with this job alone, due once a period.
    pub fn spawn_serve(&self, behavior: Behavior) -> Call<'a> {
        let file = self.testbed.dir.path().join(format!("{}.toml", self.name));
        let definition = format!(
            "[job.{}]\nschedule = \"every {}s\"\ngrace = {}\ncommand = {:?}\n",
            self.name,
            PERIOD.as_secs(),
            GRACE.as_secs(),
            self.build_work(behavior, None)
        );
        std::fs::write(&file, definition).expect("cannot write a jobs file");
        let mut command = self.testbed.build_host_command(self.host);
        command.arg("serve").arg(file);
        self.spawn(command, None, false)
    }

    pub fn record(&self, event: ObligationEvent) {
        let obligation = Obligation { job: self.name.clone(), date: None };
        self.testbed.ledger.add(Entry::Obligation(obligation, event));
    }

    fn build_command(&self, subcommand: &str) -> Command {
        let mut command = self.testbed.build_host_command(self.host);
        let lease = self.testbed.lease.as_secs().to_string();
        command.args([subcommand, &self.name, "--lease", &lease]);
        command
    }

    fn spawn(&self, mut command: Command, date: Option<&str>, is_run: bool) -> Call<'a> {
        let open_log = || self.testbed.open_log("obligations");
        let first_line = self.testbed.ledger.read(<[_]>::len);
        let child =
            command.stdout(open_log()).stderr(open_log()).spawn().expect("cannot start a call");
        let obligation = Obligation { job: self.name.clone(), date: date.map(str::to_owned) };
        Call { testbed: self.testbed, child, obligation, first_line, is_run }
    }
}

impl Call<'_> {
    /// Returns true once the work has begun, or false if the process ends first.
    pub fn wait_for_start(&mut self) -> bool {
        let started_at = Instant::now();
        while started_at.elapsed() < CALL_TIMEOUT && self.is_running() {
            let has_started = self.testbed.ledger.read(|lines| {
                lines[self.first_line..].iter().any(|line| {
                    matches!(&line.entry, Entry::Obligation(obligation, ObligationEvent::Started)
                        if *obligation == self.obligation)
                })
            });
            if has_started {
                return true;
            }
            sleep(STEP_INTERVAL);
        }
        false
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("cannot wait for a call").is_none()
    }

    pub fn send_signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal)
                .expect("cannot signal the child process");
        }
    }

    /// Waits for the process to end, and returns its exit code.
    pub fn wait(mut self) -> Option<i32> {
        self.wait_for_exit().code()
    }

    fn wait_for_exit(&mut self) -> ExitStatus {
        let started_at = Instant::now();
        while self.is_running() {
            if started_at.elapsed() > CALL_TIMEOUT {
                let message =
                    format!("timed out waiting for a call of {} to exit", self.obligation.job);
                self.testbed.ledger.add(Entry::Failure(message));
                self.send_signal(Signal::KILL);
                break;
            }
            sleep(STEP_INTERVAL);
        }
        self.child.wait().expect("cannot wait for a call")
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        // The first signal makes `serve` wait for its jobs, and the second cancels them.
        self.send_signal(Signal::TERM);
        if !self.is_run {
            self.send_signal(Signal::INT);
        }
        let status = self.wait_for_exit();
        Clock::remove_shared_memory(self.child.id());
        if self.is_run {
            let event = ObligationEvent::Exited { is_success: status.success() };
            self.testbed.ledger.add(Entry::Obligation(self.obligation.clone(), event));
        }
    }
}
