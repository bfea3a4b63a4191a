//! A command that checks a condition, outside any run.

use std::fs::File;
use std::future::pending;

use batchwarden::{Error, ErrorKind, Result};

use super::control_socket::AccessToken;
use super::relay::{Relay, Relayed};
use super::{Launch, StopSignal, Tree};
use crate::os::users::Credentials;

/// The exit codes of a shell for a program that is not executable or not found.
const NOT_RUN_EXIT_CODES: [i32; 2] = [126, 127];

/// Returns whether the command exits with 0. Its output is discarded, and it is killed on drop.
pub async fn run_check(
    launch: Launch,
    credentials: Option<Credentials>,
    variables: Vec<(String, String)>,
) -> Result<bool> {
    let (mut tree, access_token) = (Tree::new()?, AccessToken::for_item()?);
    let variables: Vec<_> =
        variables.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
    let mut start = launch.build_start(&access_token, None, &variables);
    (start.kill_orphans, start.credentials) = (true, credentials);
    let (relay, [output, error]) = Relay::new(false)?;
    let stdio = [File::open("/dev/null")?.into(), output, error];
    let command = tree.run(start, stdio, pending::<StopSignal>(), pending::<()>());
    let Relayed { command_exit, stderr_tail, .. } =
        relay.run_with_command(command, |_| (), pending::<()>()).await;
    tree.dismiss().await;
    let code = command_exit.code;
    if command_exit.started && !command_exit.lost && !NOT_RUN_EXIT_CODES.contains(&code) {
        return Ok(code == 0);
    }
    let last_line = stderr_tail.trim_end().lines().next_back().map(str::to_owned);
    Err(Error::new(ErrorKind::Failed, last_line.or(command_exit.reason).unwrap_or_default()))
}
