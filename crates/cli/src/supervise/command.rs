//! A command as a job's work.

use std::os::fd::{AsFd, BorrowedFd};

use batchwarden::lock::Guard;
use batchwarden::run::{AttemptOutcome, Job, Outcome, PendingResult, Run, Status, Stop, Work};
use batchwarden::{Error, Result};

use super::input::{Input, MAX_REPLAY_MIB};
use super::relay::{Relay, Relayed};
use super::tree::record_message;
use super::{Launch, StopSignal, Tree, control_socket::AccessToken, redirections::Redirections};
use crate::exit::Exit;
use crate::os::signals::Caught;
use crate::os::users::Credentials;

pub struct CommandWork {
    launch: Launch,
    args: Vec<String>,
    tree: Tree,
    input: Input,
    kill_orphans: bool,
    credentials: Option<Credentials>,
    /// Present if the command has this process's descriptors and may be retried.
    redirections: Option<Redirections>,
}

impl CommandWork {
    /// Spawns the guardian, which initializes while the lock is being acquired.
    pub fn new(launch: Launch) -> Result<Self> {
        let input = if launch.attached { Input::Inherited } else { Input::Nothing };
        let tree = Tree::new()?;
        Ok(Self {
            launch,
            args: Vec::new(),
            tree,
            input,
            kill_orphans: false,
            credentials: None,
            redirections: None,
        })
    }

    /// Further arguments, whose placeholders are replaced for each run.
    pub fn args(self, args: Vec<String>) -> Self {
        Self { args, ..self }
    }

    pub fn kill_orphans(self, kill_orphans: bool) -> Self {
        Self { kill_orphans, ..self }
    }

    /// Runs the command as another user.
    pub fn credentials(self, credentials: Option<Credentials>) -> Self {
        Self { credentials, ..self }
    }

    pub async fn run_job(mut self, job: Job) -> Result<Outcome> {
        let job = job.with_guardian_id(&self.tree.assign_guardian_id().await?);
        let outcome = job.execute(&mut self).await;
        let status = outcome.as_ref().ok().and_then(Outcome::status);
        // A stop between two attempts also ends what the earlier attempts left running.
        if matches!(status, Some(Status::Canceled | Status::Lost)) {
            self.tree.kill_detached().await;
        }
        self.tree.dismiss().await;
        outcome
    }

    async fn run_command(&mut self, run: &Run, input: BorrowedFd<'_>) -> Result<Relayed> {
        let attached = self.launch.attached;
        let access_token = AccessToken::new(Some(run.clone()))?;
        let variables = run.list_variables();
        let variables: Vec<_> =
            variables.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        let mut start = self.launch.build_start(&access_token, Some(run.job()), &variables);
        start.kill_orphans = self.kill_orphans;
        start.credentials.clone_from(&self.credentials);
        start.argv.extend(self.args.iter().map(|arg| run.expand_placeholders(arg).into()));
        let stop_signal = async {
            match (run.stopping().await, Caught::last()) {
                (Stop::Canceled, Some(caught)) if attached => StopSignal::Forward(caught),
                _ => StopSignal::Term,
            }
        };
        let (relay, [output, error]) = Relay::new(attached)?;
        let stdio = [input.try_clone_to_owned()?, output, error];
        let command = self.tree.run(start, stdio, stop_signal, run.wait_for_timeout());
        Ok(relay.run_with_command(command, |bytes| run.log_masked(bytes), run.stopping()).await)
    }

    async fn launch_with_input(&mut self, run: &Run) -> Result<Relayed> {
        let build_input_error = |error| Error::from(error).context("cannot forward standard input");
        if let Some(redirections) = self.redirections.as_mut().filter(|_| run.attempt() > 1) {
            let context = "cannot rewind a redirected file";
            redirections
                .rewind(run.checkpoint().is_some())
                .map_err(|error| Error::from(error).context(context))?;
        }
        let attempt_input = self.input.open().map_err(build_input_error)?;
        let relayed = self.run_command(run, attempt_input.fd.as_fd()).await;
        self.input.close(attempt_input).await.map_err(build_input_error)?;
        relayed.map_err(|error| error.context("cannot start the command"))
    }

    fn log_stale_outputs(&self, run: &Run) {
        for output in self.redirections.iter().flat_map(Redirections::list_stale_outputs) {
            let message = record_message(Some(run), &output.message);
            if !output.is_log {
                tracing::warn!("{message}");
            }
        }
    }
}

impl Work for CommandWork {
    const IN_OTHER_PROCESSES: bool = true;

    async fn begin(&mut self, run: &Run, locks: &[Guard]) -> Result<()> {
        if self.launch.attached && !run.is_last_attempt() {
            self.input = Input::make_repeatable()?;
            self.redirections = Some(Redirections::capture(&self.launch.argv)?);
        }
        self.tree.register_locks(locks, Some(run)).await
    }

    async fn delegate_cleanup(&mut self, result: Option<PendingResult>) -> bool {
        self.tree.delegate_cleanup(result).await;
        true
    }

    fn can_retry(&self) -> bool {
        if let Some(number) = self.redirections.as_ref().and_then(Redirections::find_used_pipe) {
            tracing::warn!(
                "not retried, as descriptor {number} is a pipe, which cannot be rewound; redirect from a file, or put the pipe inside the command"
            );
            return false;
        }
        let is_exhausted = matches!(self.input, Input::Exhausted);
        if is_exhausted {
            tracing::warn!(
                "not retried, as its piped input cannot be replayed (up to {MAX_REPLAY_MIB} MiB is kept); redirect from a file, or put the pipe inside the command"
            );
        }
        !is_exhausted
    }

    async fn attempt(&mut self, run: &Run) -> AttemptOutcome {
        let build_internal_error = |reason| AttemptOutcome {
            exit_code: Some(Exit::INTERNAL_ERROR.0),
            ..AttemptOutcome::new(Status::Failed, reason)
        };
        let Relayed { command_exit, stderr_tail, failure, is_flushed, output_byte_count } =
            match self.launch_with_input(run).await {
                Ok(relayed) => relayed,
                Err(error) => return build_internal_error(error.to_string()),
            };
        command_exit.log_orphans(Some(run));
        if let Some(redirections) = &mut self.redirections {
            redirections.record_output(output_byte_count);
        }
        // Ctrl-C reaches the command directly, and may terminate it before the signal is forwarded.
        let is_interrupted =
            self.launch.attached && command_exit.code != 0 && Caught::last().is_some();
        let interrupt = is_interrupted.then_some(Stop::Canceled);
        let is_incomplete = command_exit.is_stop_requested || !is_flushed;
        let stop = run.stop_reason().filter(|_| is_incomplete).or(interrupt);
        let outcome = match (command_exit.reason, stop, failure) {
            (Some(reason), _, _) if command_exit.lost => AttemptOutcome::new(Status::Lost, reason),
            (_, Some(stop), _) => AttemptOutcome::stopped(stop),
            (_, None, Some(error)) => {
                return build_internal_error(format!("cannot write the command's output: {error}"));
            }
            (None, None, None) => AttemptOutcome::success(),
            (Some(reason), None, None) => {
                let last_line = stderr_tail.lines().rfind(|line| !line.trim().is_empty());
                let detail = last_line.map_or_default(|line| format!(": {}", line.trim()));
                AttemptOutcome::new(Status::Failed, reason + &detail)
            }
        };
        if outcome.status == Status::Success {
            self.log_stale_outputs(run);
        }
        AttemptOutcome { exit_code: Some(command_exit.code), ..outcome }
    }
}
