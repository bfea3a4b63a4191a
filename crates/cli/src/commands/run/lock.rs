//! `lock`.

use std::ffi::OsString;

use batchwarden::lock::{Acquired, Guard, LockName, Mode, Permit, Wait, run_with_grace_period};
use batchwarden::{Result, run::Stop};
use futures_util::FutureExt;
use futures_util::future::select_all;
use rustix::stdio::{stderr, stdin, stdout};

use super::{exit_status, flags::LockFlags};
use crate::os::signals::Caught;
use crate::supervise::{self, Launch, StopSignal, Tree, control_socket::AccessToken};
use crate::{context::Context, exit::Exit, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The lock's name
    name: String,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// exclusive, shared, or one of nl, ss, sx, s, ssx and x
    #[arg(long, default_value = "exclusive")]
    mode: Mode,
    /// Hold one of N permits, so that up to N commands run at once; a pool of this name shares them
    #[arg(long, value_name = "N", conflicts_with = "mode")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(Permit::MAX_COUNT)))]
    permits: Option<u32>,
    /// Kill the processes that outlive the command, instead of waiting for them
    #[arg(long)]
    kill_orphans: bool,
    #[command(flatten)]
    lock_flags: LockFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let Self { name, command, mode, permits, kill_orphans, lock_flags } = self;
        LockName::new(&name)?;
        let wait = if supervise::is_held_by_caller(&name) { Wait::No } else { lock_flags.wait };
        let mut tree = Tree::new()?;
        let cancel = supervise::cancel_on_signal()?;
        let acquire = async {
            let warden = context.wait_for_warden().await?.clone();
            let warden = warden.with_guardian_id(&tree.assign_guardian_id().await?);
            let lock = warden.lock(&name).mode(mode).lease(lock_flags.lease).guarded();
            Ok::<_, batchwarden::Error>(match permits {
                Some(permits) => lock.acquire_permit(permits, wait).await?.map(Permit::into_guards),
                None => lock.acquire(wait).await?.map(|guard| vec![guard]),
            })
        };
        // Unless it is dismissed, the guardian releases a lock that an interrupted request took.
        let guards = match cancel.run_until_cancelled(acquire).await.transpose()? {
            Some(Acquired::Granted(guards)) => guards,
            Some(Acquired::Busy(holders)) => {
                tree.dismiss().await;
                return Ok(exit_status::report_busy(&name, &holders));
            }
            Some(Acquired::Deadlock) => {
                tree.dismiss().await;
                return Ok(exit_status::report_deadlock(&name));
            }
            None => return Ok(exit_status::get_signal_exit()),
        };
        tree.register_locks(&guards, None).await?;
        let stdio = [
            stdin().try_clone_to_owned()?,
            stdout().try_clone_to_owned()?,
            stderr().try_clone_to_owned()?,
        ];
        let access_token = AccessToken::new(None)?;
        let launch = Launch { argv: command, attached: true, ..Launch::default() };
        let mut start = launch.build_start(
            &access_token,
            Some(&name),
            &[("fence", guards[0].fence().to_string())],
        );
        start.kill_orphans = kill_orphans;
        let stop_signal = async {
            cancel.cancelled().await;
            Caught::last().map_or(StopSignal::Term, StopSignal::Forward)
        };
        let mut lost = false;
        let kill = async {
            tokio::select! {
                _ = select_all(guards.iter().map(|guard| guard.lost().boxed())) => lost = true,
                () = async { cancel.cancelled().await; tokio::time::sleep(lock_flags.kill_after).await } => {}
            }
        };
        let command_exit = tree.run(start, stdio, stop_signal, kill).await;
        command_exit.log_orphans(None);
        match run_with_grace_period(&cancel, release_locks(guards)).await {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                terminal::print_message!("the lock remains held until its lease expires: {error}");
            }
            None => tree.delegate_cleanup(None).await,
        }
        tree.dismiss().await;
        let reason = if lost { Some(Stop::LockLost.to_string()) } else { command_exit.reason };
        if lost || command_exit.lost {
            terminal::print_message!("the command was killed: {}", reason.unwrap_or_default());
            return Ok(Exit::INTERNAL_ERROR);
        }
        if !command_exit.started {
            terminal::print_message(reason.unwrap_or_default());
        }
        Ok(Exit(command_exit.code))
    }
}

/// Releases each of `guards`, the last first, even if one fails.
async fn release_locks(guards: Vec<Guard>) -> Result<()> {
    let mut result = Ok(());
    for guard in guards.into_iter().rev() {
        result = result.and(guard.release().await);
    }
    result
}
