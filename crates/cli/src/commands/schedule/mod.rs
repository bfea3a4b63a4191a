//! `serve`, the commands that send it requests, and tools for schedules.

mod origin;
mod reload;
mod requests;
mod serve;

use batchwarden::Result;

use super::{import, next};
use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a jobs file's jobs on schedule, and monitor every job in the store
    #[command(after_help = serve::HELP)]
    Serve(serve::Args),
    #[command(flatten)]
    Request(requests::Command),
    /// Show a schedule's next slots, or the location of an error in it
    Next(next::Next),
    /// Convert another scheduler's jobs: a crontab, pg_cron's jobs or an Oracle script
    #[command(subcommand)]
    #[command(after_help = "Example:\n  crontab -l | batchwarden import crontab > jobs.toml")]
    Import(import::Import),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Next(args) => args.run(),
            Self::Import(import::Import::Crontab(args)) => args.run(),
            Self::Import(import::Import::Oracle(args)) => args.run(),
            Self::Import(import::Import::PgCron(args)) => args.run(context).await,
            Self::Serve(args) => args.run(context).await,
            Self::Request(command) => command.run(context.warden().await?).await,
        }
    }
}
