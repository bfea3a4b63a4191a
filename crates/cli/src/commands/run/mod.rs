//! `run`, `lock`, `beat` and `checkpoint`: the commands that wrap a job or run inside one.

pub mod exit_status;
mod flags;
mod job;
mod lock;

use batchwarden::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::supervise::control_socket::{self, Request};

const BEAT_OUTSIDE_RUN: &str =
    "beat reports on a run; call it from a command under `batchwarden run` or `serve`";
const CHECKPOINT_OUTSIDE_RUN: &str =
    "checkpoint saves a run's position; call it from a command under `batchwarden run` or `serve`";

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Acquire a job's lock, run a command or SQL, and record the result
    #[command(after_help = job::HELP)]
    Run(Box<job::Args>),
    /// Run a command under a named lock, like flock across hosts; nothing is recorded
    #[command(
        after_help = "Examples:\n  batchwarden lock deploy --wait 5m -- ./deploy.sh\n  batchwarden lock prices --mode shared -- ./report.sh"
    )]
    Lock(lock::Args),
    /// Report progress from inside a run
    #[command(
        after_help = "Example:\n  batchwarden beat --phase load --rows 5000 --total 20000 'second file'"
    )]
    Beat {
        /// The job's current phase [default: the last one reported]
        #[arg(long)]
        phase: Option<String>,
        /// The number of rows processed so far
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
        rows: Option<i64>,
        /// The total number of rows
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
        total: Option<i64>,
        /// A progress message
        message: Option<std::ffi::OsString>,
    },
    /// Save the position from which a retry or rerun resumes, from inside a run
    #[command(
        after_help = "Example:\n  batchwarden checkpoint 5000    # a retry has BATCHWARDEN_CHECKPOINT=5000"
    )]
    Checkpoint {
        /// The position, as any text; an empty one clears it
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
}

impl Command {
    pub fn needs_guardian(&self) -> bool {
        match self {
            Self::Run(args) => args.sql.is_empty(),
            Self::Lock(_) => true,
            Self::Beat { .. } | Self::Checkpoint { .. } => false,
        }
    }

    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Run(args) => args.run(context).await,
            Self::Lock(args) => args.run(context).await,
            Self::Checkpoint { value } => {
                control_socket::send_request(&Request::Checkpoint(value))
                    .ok_or_else(|| Error::invalid(CHECKPOINT_OUTSIDE_RUN))??;
                Ok(Exit::OK)
            }
            Self::Beat { phase, rows, total, message } => {
                let message = message.map(|message| message.to_string_lossy().into_owned());
                control_socket::send_request(&Request::Beat { phase, message, rows, total })
                    .ok_or_else(|| Error::invalid(BEAT_OUTSIDE_RUN))??;
                Ok(Exit::OK)
            }
        }
    }
}
