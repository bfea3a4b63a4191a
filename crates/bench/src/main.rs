//! Benchmarks batchwarden against its peers, on a scratch PostgreSQL with default durability.

mod drain;
mod history;
mod locks;
mod measure;
mod pages;
mod pipeline;
mod queue;
mod report;
mod retry;
mod scheduler;
mod startup;

use std::process::{Child, Command};

use clap::{Parser, ValueEnum};
use tokio_postgres::{Client, NoTls};

use crate::report::Report;

/// Measures batchwarden beside its peers and prints a table of ratios.
#[derive(Parser)]
struct Cli {
    /// What to measure; everything if none is named
    suites: Vec<Suite>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    Startup,
    Reading,
    Pages,
    Locks,
    Queue,
    QueuePayloads,
    QueueSingly,
    QueueSnapshot,
    QueueBacklog,
    QueueSqlite,
    Drain,
    DrainScale,
    Scheduler,
    SchedulerIdle,
    Pipeline,
    Retry,
    RetryJitter,
}

#[tokio::main]
async fn main() {
    let Cli { suites } = Cli::parse();
    let mut report = Report::default();
    for suite in if suites.is_empty() { Suite::value_variants() } else { &suites } {
        match suite {
            Suite::Startup => startup::run(&mut report),
            Suite::Reading => history::run(&mut report),
            Suite::Pages => pages::run(&mut report),
            Suite::Locks => locks::run(&mut report).await,
            Suite::Queue => queue::run(&mut report).await,
            Suite::QueuePayloads => queue::run_payloads(&mut report).await,
            Suite::QueueSingly => queue::run_singly(&mut report).await,
            Suite::QueueSnapshot => queue::run_snapshot(&mut report).await,
            Suite::QueueBacklog => queue::run_backlog(&mut report).await,
            Suite::QueueSqlite => queue::run_sqlite(&mut report).await,
            Suite::Drain => drain::run(&mut report).await,
            Suite::DrainScale => drain::run_scale(&mut report).await,
            Suite::Scheduler => scheduler::run(&mut report),
            Suite::SchedulerIdle => scheduler::run_idle(&mut report),
            Suite::Pipeline => pipeline::run(&mut report),
            Suite::Retry => retry::run(&mut report).await,
            Suite::RetryJitter => retry::run_jitter(&mut report).await,
        }
    }
    print!("{report}");
}

/// The `batchwarden` binary that was built beside this one, on the store `db`.
fn build_command(db: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap().with_file_name("batchwarden"));
    command.env("BATCHWARDEN_DB", db);
    command
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// Kills and reaps its process on drop.
struct ChildGuard(Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
