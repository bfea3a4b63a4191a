//! A command that handles one row or one task.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::path::PathBuf;

use batchwarden::{BoxError, Error, Result, run::Settings};
use futures_util::FutureExt;
use rustix::fs::{Access, MemfdFlags, access, memfd_create};

use super::relay::{Relay, Relayed};
use super::{Launch, StopSignal, Tree, control_socket::AccessToken};
use crate::{exit::Exit, terminal};

pub struct ItemResult {
    pub exit_code: i32,
    /// The tail of standard error, or the reason that the command could not be run.
    pub stderr_tail: String,
    was_interrupted: bool,
}

impl ItemResult {
    /// Fails with the last line of standard error, unless the command exited with 0 uninterrupted.
    pub fn to_result(&self) -> Result<(), BoxError> {
        match (self.exit_code, self.stderr_tail.trim_end().lines().next_back()) {
            // A TERM handler can exit with 0 although the work is incomplete.
            (0, _) if self.was_interrupted => Err("the command was interrupted".into()),
            (0, _) => Ok(()),
            (code, Some(line)) => Err(format!("the command exited with {code}: {line}").into()),
            (code, None) => Err(format!("the command exited with {code}").into()),
        }
    }
}

// The command that `work` and `drain` run. A doc comment here would replace their summaries.
#[derive(clap::Args)]
pub struct ItemCommand {
    /// Kill the processes that outlive the command, instead of waiting for them
    #[arg(long, conflicts_with = "sql")]
    kill_orphans: bool,
    /// A command to run for each task or row, with its JSON on standard input
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl ItemCommand {
    /// Runs the command on `input`. It gets TERM and then KILL after `stop`, and KILL on drop.
    pub async fn run(
        &self,
        input: &[u8],
        env: &[(&str, String)],
        stop: impl Future<Output = ()>,
    ) -> Result<ItemResult> {
        let mut tree = Tree::new()?;
        let env = env.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let access_token = AccessToken::for_item()?;
        let launch = Launch { argv: self.command.clone(), env, ..Launch::default() };
        let mut start = launch.build_start(&access_token, None, &[]);
        start.kill_orphans = self.kill_orphans;
        // A file, unlike a pipe, needs no writer thread and may be left unread.
        let mut stdin = std::fs::File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        let ((relay, [output, error]), stop) = (Relay::new(true)?, stop.shared());
        let stop_signal = stop.clone().map(|()| StopSignal::Term);
        let kill = stop.clone().then(|()| tokio::time::sleep(Settings::default().kill_after));
        let command = tree.run(start, [stdin.into(), output, error], stop_signal, kill);
        let Relayed { command_exit, stderr_tail, failure, .. } =
            relay.run_with_command(command, |_| (), stop).await;
        tree.dismiss().await;
        command_exit.log_orphans(None);
        if let Some(error) = failure {
            return Err(Error::from(error).context("cannot write the command's output"));
        }
        let supervisor_error =
            command_exit.reason.filter(|_| command_exit.lost || !command_exit.started);
        Ok(ItemResult {
            exit_code: command_exit.code,
            stderr_tail: supervisor_error.unwrap_or(stderr_tail),
            was_interrupted: command_exit.is_stop_requested,
        })
    }

    /// Prints an error and returns an exit code if the program, and so every item, would fail.
    pub fn check_executable(&self) -> Option<Exit> {
        let program = self.command.first()?;
        let candidate_paths: Vec<PathBuf> = match program.as_encoded_bytes().contains(&b'/') {
            true => vec![program.into()],
            false => std::env::split_paths(&std::env::var_os("PATH")?)
                .map(|directory| directory.join(program))
                .collect(),
        };
        let is_executable =
            |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
        if candidate_paths.iter().any(is_executable) {
            return None;
        }
        let (code, reason) = match candidate_paths.iter().any(|path| path.exists()) {
            true => (126, "it is not executable; check its mode"),
            false => (127, "it was not found; check its name and PATH"),
        };
        terminal::print_message(format_args!("cannot run {}: {reason}", program.display()));
        Some(Exit(code))
    }
}
