//! A command's process tree, from the supervisor's side.

use std::future::pending;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::time::{Duration, Instant};

use batchwarden::run::{PendingResult, Run, Stop};
use batchwarden::{Error, Result, lock::Guard};
use futures_util::{FutureExt, future::select_all};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;
use tokio::time::sleep;

use super::protocol::{self, CleanupInfo, GuardianRequest, Report, Start};
use super::{children::lock_children, control_socket, guardian::spawn};
use crate::os::processes::{self, Process};
use crate::os::{self, signals::Caught};

const KILL_RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum StopSignal {
    Term,
    /// Forward the signal that this process received.
    Forward(Caught),
}

/// How a command ended. In every case, no process of its session is left.
#[derive(Default)]
pub struct CommandExit {
    /// The exit code, as a shell would give it.
    pub code: i32,
    pub reason: Option<String>,
    /// False if the program could not be executed.
    pub started: bool,
    /// Supervision failed, so the command was killed.
    pub lost: bool,
    pub is_stop_requested: bool,
    pub orphan_count: usize,
    /// Describes the processes that left the command's session and still run.
    pub detached: Option<String>,
}

impl CommandExit {
    /// Logs the processes that outlived the command, also to the stored output of `run`.
    pub fn log_orphans(&self, run: Option<&Run>) {
        let message = match (&self.detached, self.orphan_count) {
            (Some(names), _) => format!("left running, outside the command's session: {names}"),
            (None, 0) => return,
            (None, count) => {
                format!("ended {count} of the command's processes, which it left running")
            }
        };
        let message = record_message(run, &message);
        tracing::info!("{message}");
    }
}

/// Adds `message` to the stored output of `run`, and returns it with the job's name, for the log.
pub(super) fn record_message(run: Option<&Run>, message: &str) -> String {
    let Some(run) = run else { return message.to_owned() };
    run.log(format!("\nbatchwarden: {message}\n"));
    format!("{}: {message}", run.job())
}

/// A guardian, ready to run commands one at a time. Dropping this kills any that is running.
pub struct Tree {
    guardian: spawn::Process,
    requests: OwnedWriteHalf,
    reports: Lines<BufReader<OwnedReadHalf>>,
    deadlines: Vec<watch::Receiver<Option<Instant>>>,
    run: Option<Run>,
    guardian_id: String,
    has_detached: bool,
}

impl Tree {
    pub fn new() -> Result<Self> {
        Self::spawn().map_err(|error| error.context("cannot start the command's guardian"))
    }

    fn spawn() -> Result<Self> {
        let mut children = lock_children();
        let (guardian, socket) = spawn::start()?;
        socket.set_nonblocking(true)?;
        let (reports, requests) = UnixStream::from_std(socket)?.into_split();
        children.guardians.push(guardian.pid);
        let reports = BufReader::new(reports).lines();
        let (deadlines, run, guardian_id) = (Vec::new(), None, String::new());
        Ok(Self { guardian, requests, reports, deadlines, run, guardian_id, has_detached: false })
    }

    /// Returns the id by which the guardian finds locks that are not yet registered with it.
    pub async fn assign_guardian_id(&mut self) -> Result<String> {
        self.guardian_id = os::generate_secret()?;
        self.register_locks(&[], None).await?;
        Ok(self.guardian_id.clone())
    }

    /// Makes the guardian write `result` and release the locks, once it is dismissed.
    pub async fn delegate_cleanup(&mut self, result: Option<PendingResult>) {
        self.send_request(GuardianRequest::Delegate(result)).await;
    }

    /// Registers `locks` and `run` with the guardian, which cleans them up if this process dies.
    pub async fn register_locks(&mut self, locks: &[Guard], run: Option<&Run>) -> Result<()> {
        self.run = run.cloned();
        let run_id = run.map(Run::id);
        let handoffs = locks.iter().map(Guard::lock_handoff).collect::<Result<Vec<_>>>()?;
        let tokens = handoffs.iter().map(|handoff| handoff.token.clone()).collect();
        let fds: Vec<_> =
            handoffs.iter().filter_map(|handoff| handoff.fd.as_ref().map(AsFd::as_fd)).collect();
        let (db, guardian_id) = (control_socket::get_store().to_owned(), self.guardian_id.clone());
        let request = GuardianRequest::Keep(CleanupInfo { db, run_id, tokens, guardian_id });
        self.deadlines = locks.iter().map(Guard::deadline).collect();
        let send_result = protocol::send(&mut self.requests, &request, &fds).await;
        send_result.map_err(|error| Error::from(error).context("the command's guardian died"))
    }

    /// Runs a command until its session is empty. `stop_signal` signals the tree; `kill` kills it.
    pub async fn run(
        &mut self,
        start: Start,
        stdio: [OwnedFd; 3],
        stop_signal: impl Future<Output = StopSignal>,
        kill: impl Future,
    ) -> CommandExit {
        let (mut stop_signal, mut kill) = (pin!(stop_signal), pin!(kill));
        let (mut is_stop_requested, mut is_killing) = (false, false);
        self.send_deadline().await;
        // A send error means that the guardian is dead, which reading its reports detects.
        let fds = stdio.each_ref().map(AsFd::as_fd);
        let _ = protocol::send(&mut self.requests, &GuardianRequest::Start(start), &fds).await;
        drop(stdio);
        let report = loop {
            tokio::select! {
                biased;
                line = self.reports.next_line() => {
                    match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                        Some(Report::Waiting(attached)) => self.log_wait(&attached),
                        report => break report,
                    }
                }
                stop_kind = &mut stop_signal, if !is_stop_requested => {
                    is_stop_requested = true;
                    self.request_stop(stop_kind).await;
                }
                _ = &mut kill, if !is_killing => {
                    is_killing = true;
                    self.kill();
                }
                () = sleep(KILL_RETRY_INTERVAL), if is_killing => self.kill(),
                () = wait_for_deadline_change(&mut self.deadlines) => self.send_deadline().await,
            }
        };
        let was_stopped = is_stop_requested || is_killing;
        let base =
            CommandExit { started: true, is_stop_requested: was_stopped, ..Default::default() };
        let build_exit = |code, reason, lost| CommandExit { code, reason, lost, ..base };
        self.has_detached = matches!(report, Some(Report::Exited { detached: Some(_), .. }));
        if was_stopped {
            self.kill_detached().await;
        }
        match report {
            Some(Report::Exited { code, signal, orphan_count, orphan_code, detached }) => {
                let overrides_success =
                    |&orphan_code: &i32| is_stop_requested || is_interrupted(orphan_code);
                let code =
                    orphan_code.filter(|_| code == 0).filter(overrides_success).unwrap_or(code);
                let detached = detached.filter(|_| self.has_detached);
                let reason = (code != 0).then(|| match signal {
                    Some(number) => format!("killed by signal {number}"),
                    None => format!("exit code {code}"),
                });
                CommandExit { orphan_count, detached, ..build_exit(code, reason, false) }
            }
            Some(Report::NotStarted { code, reason }) => {
                CommandExit { started: false, ..build_exit(code, Some(reason), false) }
            }
            Some(Report::Expired) => build_exit(137, Some(Stop::LockLost.to_string()), true),
            Some(Report::Waiting(_)) | None => {
                self.kill_orphans().await;
                build_exit(137, Some("the command's guardian was killed".to_owned()), true)
            }
        }
    }

    /// Tells the guardian to exit. Call this after the run is recorded and its locks are released.
    pub async fn dismiss(mut self) {
        if self.has_detached {
            lock_children().add_detached(processes::list_descendants(self.guardian.pid));
        }
        let _ = protocol::send(&mut self.requests, &GuardianRequest::Dismiss, &[]).await;
    }

    /// Kills the processes that the latest command left running, and waits for their exit.
    pub async fn kill_detached(&mut self) {
        let guardian_pid = self.guardian.pid;
        let is_alive = |process: &Process| !process.is_zombie;
        while self.has_detached && processes::list_descendants(guardian_pid).iter().any(is_alive) {
            self.kill();
            sleep(KILL_RETRY_INTERVAL / 5).await;
        }
        self.has_detached = false;
    }

    fn log_wait(&self, attached: &str) {
        let message = format!(
            "the command has exited; waiting for {attached}, which --kill-orphans would end"
        );
        let message = record_message(self.run.as_ref(), &message);
        tracing::warn!("{message}");
    }

    async fn request_stop(&mut self, stop_kind: StopSignal) {
        let (signal, whole_tree) = match stop_kind {
            StopSignal::Term => (Signal::TERM, true),
            StopSignal::Forward(caught) => (caught.signal, !caught.from_terminal),
        };
        self.send_request(GuardianRequest::Signal { number: signal.as_raw(), whole_tree }).await;
    }

    async fn send_deadline(&mut self) {
        let earliest_deadline =
            self.deadlines.iter_mut().filter_map(|deadline| *deadline.borrow_and_update()).min();
        if let Some(deadline) = earliest_deadline {
            // With the clocks read in this order, a pause between the two makes the deadline earlier.
            let at = os::get_uptime() + deadline.saturating_duration_since(Instant::now());
            self.send_request(GuardianRequest::Deadline(at)).await;
        }
    }

    /// Sends a small request after SIGCONT, so that a stopped guardian cannot fill the socket buffer.
    async fn send_request(&mut self, request: GuardianRequest) {
        let _ = kill_process(self.guardian.pid, Signal::CONT);
        let _ = protocol::send(&mut self.requests, &request, &[]).await;
    }

    /// Sends SIGKILL to the tree directly, bypassing the guardian.
    fn kill(&self) {
        let descendants = processes::list_descendants(self.guardian.pid);
        descendants.iter().for_each(|process| process.signal(Signal::KILL));
        let _ = kill_process(self.guardian.pid, Signal::CONT);
    }

    async fn kill_orphans(&mut self) {
        let guardian_start_time =
            Process::read(self.guardian.pid).map_or(0, |guardian| guardian.started);
        // All the guardian's children are certain to be reparented only after it is reaped.
        self.guardian.kill().await;
        loop {
            let orphans = lock_children().list_orphans(guardian_start_time);
            if orphans.is_empty() {
                return;
            }
            for orphan in orphans {
                orphan.signal(Signal::KILL);
                let _ = waitpid(Some(orphan.pid), WaitOptions::NOHANG);
            }
            sleep(KILL_RETRY_INTERVAL / 5).await;
        }
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        lock_children().guardians.retain(|pid| *pid != self.guardian.pid);
    }
}

/// Whether exit `code` is attributed to a signal that this process also received, as from Ctrl-C
/// or a service manager. HUP may be a reload request.
fn is_interrupted(code: i32) -> bool {
    Caught::last().is_some_and(|caught| caught.signal != Signal::HUP || code == 128 + libc::SIGHUP)
}

async fn wait_for_deadline_change(deadlines: &mut [watch::Receiver<Option<Instant>>]) {
    if deadlines.is_empty()
        || select_all(deadlines.iter_mut().map(|deadline| deadline.changed().boxed()))
            .await
            .0
            .is_err()
    {
        pending().await
    }
}
