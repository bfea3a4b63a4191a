//! The commands that batchwarden runs. They sleep, and write to the ledger.

use std::fs::File;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::{Duration, Instant};

use crate::ledger::{self, Entry, Obligation, ObligationEvent, Step};
use crate::process::Process;
use crate::roles::QUEUES;

pub const STEP_INTERVAL: Duration = Duration::from_millis(50);

/// How long work continues while unsupervised. It exceeds the time of any lock takeover.
const MAX_UNSUPERVISED_DURATION: Duration = Duration::from_secs(12);

/// A hung command exits after this duration, in case the harness is killed first.
const MAX_HANG: Duration = Duration::from_secs(600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write steps for `milliseconds` under a lock
    #[command(hide = true)]
    Hold {
        lock: String,
        milliseconds: u64,
        #[arg(long)]
        shared: bool,
        #[arg(long)]
        pooled: bool,
    },
    /// Process the task or row on standard input
    #[command(hide = true)]
    Item,
    /// Execute an obligation
    #[command(hide = true)]
    Obligation {
        job: String,
        behavior: Behavior,
        #[arg(long)]
        date: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Behavior {
    Succeed,
    Fail,
    /// Fails the first attempt only.
    FailOnce,
    Hang,
}

fn read_run_variable<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(format!("BATCHWARDEN_{name}")).ok()?.parse().ok()
}

impl Command {
    pub fn run(self) -> ExitCode {
        // The worst case for termination: the parent is a shell, and the work has its own session.
        rustix::process::setsid().ok();
        let fifo = ledger::open();
        match self {
            Self::Hold { lock, milliseconds, shared, pooled } => {
                let (fence, run) = (read_run_variable("FENCE"), read_run_variable("RUN_ID"));
                let slot = read_run_variable("SLOT");
                let step = Step { lock, shared, pooled, fence, run, slot, ..Step::default() };
                write_steps(&fifo, "command", step, Duration::from_millis(milliseconds));
            }
            Self::Item => {
                let input: serde_json::Value =
                    serde_json::from_reader(std::io::stdin()).expect("stdin is not valid JSON");
                let item = input["item"].as_str().expect("stdin has no `item` string").to_owned();
                // A task's lease excludes other workers as a lock does. A row's claim ends with
                // its connection.
                if QUEUES.iter().any(|queue| item.starts_with(queue)) {
                    let step = Step { lock: item.clone(), ..Step::default() };
                    write_steps(&fifo, "task", step, STEP_INTERVAL * 6);
                } else {
                    std::thread::sleep(STEP_INTERVAL * 6);
                }
                ledger::append(&fifo, &Entry::Handled(item));
            }
            Self::Obligation { job, behavior, date } => {
                let obligation = Obligation { job, date };
                let record =
                    |event| ledger::append(&fifo, &Entry::Obligation(obligation.clone(), event));
                record(ObligationEvent::Started);
                match behavior {
                    Behavior::Fail => return ExitCode::FAILURE,
                    Behavior::FailOnce if read_run_variable("ATTEMPT") == Some(1) => {
                        return ExitCode::FAILURE;
                    }
                    Behavior::Hang => {
                        std::thread::sleep(MAX_HANG);
                        return ExitCode::FAILURE;
                    }
                    Behavior::Succeed | Behavior::FailOnce => record(ObligationEvent::Completed),
                }
            }
        }
        ExitCode::SUCCESS
    }
}

/// Writes `step` repeatedly for `duration`, and for longer while its supervision is dead or stopped.
fn write_steps(fifo: &File, worker_kind: &str, step: Step, duration: Duration) {
    let deadline = Instant::now() + duration;
    let worker = format!("{worker_kind} {} ({:08x})", std::process::id(), fastrand::u32(..));
    let step = Step { worker, ..step };
    // The shell, the guardian and the supervisor.
    let this_process = Process::open(std::process::id());
    let ancestors: Vec<_> =
        std::iter::successors(this_process, Process::open_parent).skip(1).take(3).collect();
    let is_unsupervised = || ancestors.iter().any(Process::is_dead_or_stopped);
    let is_extended = || deadline.elapsed() < MAX_UNSUPERVISED_DURATION && is_unsupervised();
    while Instant::now() < deadline || is_extended() {
        ledger::append(fifo, &Entry::Step(step.clone()));
        std::thread::sleep(STEP_INTERVAL);
    }
    ledger::append(fifo, &Entry::Step(Step { last: true, ..step }));
}
