//! The subcommands, in groups by topic.

mod demo;
mod drain;
pub mod help;
mod history;
mod import;
mod import_pg_cron;
mod monitor;
mod next;
mod queue;
mod run;
mod schedule;
mod setup;

use batchwarden::Result;
use clap::Subcommand;
use futures_util::future::LocalBoxFuture;

use crate::context::Context;
use crate::exit::Exit;

type CommandFuture<'a> = LocalBoxFuture<'a, Result<Exit>>;
type AddSubcommands = fn(clap::Command) -> clap::Command;

/// Defines the parser, the dispatch and the sections of `--help` from one list of topics. Each
/// module's `Command` sets `defer`, so a start builds only the selected command's flags.
macro_rules! define_topics {
    ($($variant:ident($module:ident): $heading:literal,)*) => {
        #[derive(Subcommand)]
        pub enum Command {
            $(#[command(flatten)] $variant($module::Command),)*
        }

        const TOPICS: &[(&str, AddSubcommands)] =
            &[$(($heading, $module::Command::augment_subcommands)),*];

        impl Command {
            pub fn run(self, context: &Context) -> CommandFuture<'_> {
                match self {
                    $(Self::$variant(command) => box_future(|| command.run(context)),)*
                }
            }
        }
    };
}

define_topics! {
    Run(run): "Running jobs",
    History(history): "Status and control",
    Schedule(schedule): "Scheduling",
    Monitor(monitor): "Monitoring",
    Queue(queue): "Queues",
    Drain(drain): "Tables",
    Setup(setup): "Setup",
}

/// Not inlined, so that each command's stack frame has the size of its own future only.
#[inline(never)]
fn box_future<'a, F: Future<Output = Result<Exit>> + 'a>(
    create_future: impl FnOnce() -> F,
) -> CommandFuture<'a> {
    Box::pin(create_future())
}

impl Command {
    /// Whether the command may create the store. The others fail, which exposes a wrong path.
    pub fn may_create_store(&self) -> bool {
        match self {
            Self::Run(_) | Self::Drain(_) => true,
            Self::Schedule(command) => matches!(command, schedule::Command::Serve(_)),
            Self::Queue(command) => {
                !matches!(command, queue::Command::Queues(_) | queue::Command::Tasks(_))
            }
            Self::Setup(command) => {
                matches!(command, setup::Command::Init | setup::Command::Migrate(_))
            }
            _ => false,
        }
    }

    /// Whether the subcommand immediately starts a single child command.
    pub fn needs_guardian(&self) -> bool {
        matches!(self, Self::Run(command) if command.needs_guardian())
    }

    /// Whether the command has enough concurrency for a multi-threaded runtime.
    pub fn is_concurrent(&self) -> bool {
        match self {
            Self::Schedule(command) => {
                matches!(command, schedule::Command::Serve(_) | schedule::Command::Request(_))
            }
            Self::Setup(command) => matches!(command, setup::Command::Demo(_)),
            _ => matches!(self, Self::Monitor(_) | Self::Queue(_)),
        }
    }
}
