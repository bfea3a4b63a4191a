//! The batchwarden command.

mod commands;
mod config;
mod context;
mod crontab;
mod dashboard;
mod exit;
mod flag_names;
mod jobs_file;
mod notify;
mod oracle_import;
mod os;
mod secrets;
mod supervise;
mod sync;
mod terminal;
mod toml_file;
mod values;

use std::time::Duration;

use batchwarden::Error;
use clap::Parser;

use crate::commands::{Command, help};
use crate::context::Context;
use crate::exit::Exit;

/// Batch jobs that never run twice at once and never fail unnoticed.
#[derive(Parser)]
#[command(name = "batchwarden", version, max_term_width = help::MAX_WIDTH)]
#[command(after_help = "Examples:
  batchwarden run backup --timeout 1h -- ./backup.sh
  batchwarden status
  batchwarden help run")]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

fn main() {
    batchwarden::internal::api_name::register_replacements(flag_names::FLAG_NAMES);
    if supervise::guardian::is_helper_process() {
        return supervise::guardian::main();
    }
    terminal::init_logging();
    let Cli { context, command } =
        Cli::try_parse().unwrap_or_else(|error| help::exit_with_clap_error(error));
    let context = context.allow_store_creation(command.may_create_store());
    secrets::hide_arguments();
    if command.needs_guardian() {
        supervise::guardian::spawn::prefork().unwrap_or_else(|error| {
            Exit::report(&Error::from(error).context("cannot start the command's guardian")).now()
        });
    }
    os::heap::use_single_arena();
    let mut runtime = if command.is_concurrent() {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        os::heap::raise_trim_thresholds();
        tokio::runtime::Builder::new_current_thread()
    };
    // Idle threads are reused round-robin, so a long keep-alive would retain the peak thread count.
    runtime.thread_keep_alive(Duration::from_millis(100));
    let runtime = runtime.enable_all().build().unwrap_or_else(|e| Exit::report(&e.into()).now());
    runtime.spawn(os::heap::trim_periodically());
    let exit = runtime.block_on(async {
        let exit = command.run(&context).await.unwrap_or_else(|error| Exit::report(&error));
        context.close().await;
        exit
    });
    // Dropping the runtime would wait for any thread that is blocked on the store or a pipe.
    exit.now()
}
