//! Fault injection tests of batchwarden's guarantees.
//!
//! Several hosts use one store while faults are injected. The work writes its own ledger, and the
//! checks use the order of that ledger's lines.

mod check;
mod fleet;
mod growth;
mod inject;
mod ledger;
mod library;
mod obligations;
mod process;
mod recovery;
mod report;
mod roles;
mod round;
mod testbed;
mod work;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::roles::Part;
use crate::testbed::StoreKind;

/// Tests batchwarden's guarantees under injected faults.
#[derive(Parser)]
#[command(after_help = "Example:\n  scripts/faults round --store sqlite --faults 200")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Inject faults into a mixed load, and check the ledger
    Round {
        #[command(flatten)]
        setup: Setup,
        /// The number of faults [default: 2000 on PostgreSQL, 1000 on SQLite]
        #[arg(long)]
        faults: Option<usize>,
    },
    /// Run the same load with no fault, and check that resource usage is bounded
    Steady {
        #[command(flatten)]
        setup: Setup,
        #[arg(long, default_value_t = 30.0)]
        minutes: f64,
    },
    /// Time how soon a waiting host starts after each kind of fault, with the default lease
    Recovery {
        #[command(flatten)]
        setup: Setup,
        /// The number of trials for each fault
        #[arg(long, default_value_t = 3)]
        times: usize,
    },
    #[command(flatten)]
    Work(work::Command),
    #[command(flatten)]
    Library(library::Command),
}

#[derive(clap::Args)]
struct Setup {
    /// The stores to test, one after the other
    #[arg(long, value_delimiter = ',', default_value = "postgres,sqlite")]
    store: Vec<StoreKind>,
    /// The workload components that the hosts run
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "wrappers,library,schedulers,queues,drains"
    )]
    parts: Vec<Part>,
    /// Repeats the choices of an earlier round, though not the machine's timing [default: random]
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// The lease, in seconds
    #[arg(long, default_value_t = 4)]
    lease: u64,
    /// The program to test [default: the batchwarden beside this program]
    #[arg(long)]
    binary: Option<PathBuf>,
}

impl Setup {
    /// Tests every store, even after one has failed.
    fn test_each_store(&self, test: impl Fn(StoreKind) -> bool) -> ExitCode {
        let failure_count = self.store.iter().filter(|kind| !test(**kind)).count();
        ExitCode::from(u8::from(failure_count > 0))
    }
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Round { setup, faults } => setup.test_each_store(|kind| {
            let default_count = if kind == StoreKind::Postgres { 2000 } else { 1000 };
            round::run_with_faults(&setup, kind, faults.unwrap_or(default_count))
        }),
        Command::Steady { setup, minutes } => setup.test_each_store(|kind| {
            round::run_steady(&setup, kind, Duration::from_secs_f64(60.0 * minutes))
        }),
        Command::Recovery { setup, times } => {
            setup.test_each_store(|kind| recovery::measure(&setup, kind, times))
        }
        Command::Work(work) => work.run(),
        Command::Library(program) => program.run(),
    }
}
