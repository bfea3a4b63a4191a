//! `work`.

use std::sync::OnceLock;
use std::time::Duration;

use batchwarden::queue::{Queue, SqlHandler, StopReason, Summary, Task, give_up, later};
use batchwarden::retry::{Backoff, retry_while};
use batchwarden::{BoxError, Error, Result, duration, internal::format_duration};
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::exit::Exit;
use crate::supervise::{Signals, cap_worker_count, item::ItemCommand};
use crate::terminal::{self, Format};

pub const EXAMPLES: &str = r#"Examples:
  batchwarden work mail --workers 8 --timeout 2m -- ./send.sh
  batchwarden work invoices --until-empty --sql "call bill((\$1 ->> 'id')::bigint)""#;

#[derive(clap::Args)]
pub struct Args {
    /// The queue
    queue: String,
    /// The number of tasks to run concurrently
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: usize,
    /// Exit once no task is ready, running or awaiting a retry; with 1 if any task became dead,
    /// and 75 if the queue is paused with tasks left
    #[arg(long)]
    until_empty: bool,
    /// Fail an attempt that runs for this long
    #[arg(long, value_name = "D", value_parser = crate::values::parse_timeout)]
    timeout: Option<Duration>,
    /// The delay before the first retry; it doubles with each retry
    #[arg(long, value_name = "D", value_parser = duration::parse, default_value = "1s")]
    backoff: Duration,
    /// The maximum delay before a retry
    #[arg(long, value_name = "D", value_parser = duration::parse, default_value = "5m")]
    max_backoff: Duration,
    /// The lease duration; if this worker stops renewing it, others reclaim its tasks
    #[arg(long, value_name = "D", value_parser = duration::parse, default_value = "20s")]
    lease: Duration,
    /// An exit code that marks the task as dead, with no retry
    #[arg(long, value_name = "CODE", conflicts_with = "sql", value_parser = 1..=255)]
    give_up_on: Vec<i64>,
    /// An exit code that reschedules the task after --backoff, without counting an attempt
    #[arg(long, value_name = "CODE", conflicts_with = "sql", value_parser = 1..=255)]
    later_on: Vec<i64>,
    #[command(flatten)]
    format: Format,
    /// A statement that takes effect exactly once for each task; $1 is the payload
    #[arg(long, value_name = "STATEMENT", allow_hyphen_values = true, conflicts_with = "command")]
    #[arg(required_unless_present = "command")]
    sql: Option<String>,
    #[command(flatten)]
    command: ItemCommand,
}

/// The timeout for reading the queue's final state after a signal.
const FINAL_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

type Json = Box<RawValue>;

#[derive(Default)]
struct ShutdownState {
    finish: CancellationToken,
    interrupt: CancellationToken,
    /// The first signal.
    signal: OnceLock<Signal>,
    /// A failure of the worker itself, such as a spawn error. It is not counted as a task attempt.
    internal_error: OnceLock<Error>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        if let Some(exit) = self.command.check_executable() {
            return Ok(exit);
        }
        let mut signals = Signals::listen()?;
        let (queue, statement, started_at) = tokio::select! {
            prepared = self.prepare_queue(context) => prepared?,
            signal = signals.next() => {
                return Ok(if self.until_empty { Exit(128 + signal.as_raw()) } else { Exit::OK });
            }
        };
        let shutdown = ShutdownState::default();
        let handler = async |task: Task<Json>| match &statement {
            Some(statement) => tokio::select! {
                biased;
                outcome = statement.run(&task) => outcome,
                () = shutdown.interrupt.cancelled() => Err(later(Duration::ZERO)),
            },
            None => self.run_command(&task, &shutdown).await,
        };
        let summary = self.run_worker(&queue, handler, &shutdown, signals).await?;
        if let Some(error) = shutdown.internal_error.into_inner() {
            return Err(error);
        }
        self.format.print_if_json(&summary)?;
        let Some(started_at) = started_at else { return Ok(Exit::OK) };
        determine_exit_code(&queue, summary, started_at, shutdown.signal.get()).await
    }

    /// Opens the queue, checks `--sql` and, for `--until-empty`, reads the start time. On a full
    /// server this waits for the connections.
    async fn prepare_queue(
        &self,
        context: &Context,
    ) -> Result<(Queue, Option<SqlHandler>, Option<Timestamp>)> {
        let warden = context.wait_for_warden().await?;
        let queue = warden.queue(&self.queue);
        let statement = match &self.sql {
            Some(statement) => Some(queue.sql_handler(statement).await?),
            None => None,
        };
        let started_at = if self.until_empty { Some(warden.now().await?) } else { None };
        Ok((queue, statement, started_at))
    }

    /// The first signal lets running tasks finish, and the second interrupts them.
    async fn run_worker(
        &self,
        queue: &Queue,
        handler: impl AsyncFnOnce(Task<Json>) -> Result<(), BoxError> + Clone,
        shutdown: &ShutdownState,
        signals: Signals,
    ) -> Result<Summary> {
        let worker =
            queue.worker(handler).concurrency(cap_worker_count(self.workers)).lease(self.lease);
        let worker = worker.backoff(Backoff::new(self.backoff, self.max_backoff));
        let worker = if self.until_empty { worker.until_empty() } else { worker };
        // A command's timeout is enforced by signals, in `run_command`.
        let worker = match self.timeout.filter(|_| self.sql.is_some()) {
            Some(timeout) => worker.timeout(timeout),
            None => worker,
        };
        let finish = |signal| {
            let _ = shutdown.signal.set(signal);
            shutdown.finish.cancel();
            terminal::print_message(
                "finishing the tasks in progress; a second signal interrupts them",
            );
        };
        let work = worker.run_until(shutdown.finish.cancelled());
        signals.run_with_shutdown(work, finish, || shutdown.interrupt.cancel()).await
    }

    /// Completes when an attempt must be aborted, with the error that sets the task's next state.
    async fn wait_for_abort(&self, shutdown: &ShutdownState) -> BoxError {
        let limit = self.timeout.unwrap_or(duration::MAX);
        match tokio::time::timeout(limit, shutdown.interrupt.cancelled()).await {
            Ok(()) => later(Duration::ZERO),
            Err(_) => format!("timed out after {}", format_duration(limit)).into(),
        }
    }

    async fn run_command(
        &self,
        task: &Task<Json>,
        shutdown: &ShutdownState,
    ) -> Result<(), BoxError> {
        let input = format!("{}\n", task.payload.get());
        let env = [
            ("BATCHWARDEN_QUEUE", self.queue.clone()),
            ("BATCHWARDEN_TASK_ID", task.id.to_string()),
            ("BATCHWARDEN_ATTEMPT", task.attempt.to_string()),
        ];
        let mut abort_error = None;
        let stop = async { abort_error = Some(self.wait_for_abort(shutdown).await) };
        let command_exit =
            self.command.run(input.as_bytes(), &env, stop).await.map_err(|error| {
                shutdown.internal_error.get_or_init(|| error);
                shutdown.finish.cancel();
                later(Duration::ZERO)
            })?;
        // A command that exits 0 from its trap for TERM has not done its work.
        if let Some(reason) = abort_error {
            return Err(reason);
        }
        let code = command_exit.exit_code.into();
        command_exit.to_result().map_err(|failure| match code {
            _ if self.give_up_on.contains(&code) => give_up(failure),
            _ if self.later_on.contains(&code) => later(self.backoff),
            _ => failure,
        })
    }
}

/// The exit code of `--until-empty`, which is 0 only if the queue's due tasks are all done.
async fn determine_exit_code(
    queue: &Queue,
    summary: Summary,
    started_at: Timestamp,
    signal: Option<&Signal>,
) -> Result<Exit> {
    let name = queue.name();
    if summary.stop_reason == StopReason::Requested && summary.dead == 0 {
        let has_tasks = tokio::time::timeout(FINAL_CHECK_TIMEOUT, queue.has_unfinished_tasks());
        if !matches!(has_tasks.await, Ok(Ok(false))) {
            terminal::print_message!("stopped by a signal before the queue {name} was empty");
            return Ok(Exit(128 + signal.unwrap_or(&Signal::TERM).as_raw()));
        }
    }
    let mut exit = Exit::OK;
    if summary.stop_reason == StopReason::Paused {
        terminal::print_message!(
            "the queue {name} is paused with tasks left; `batchwarden resume {name}` resumes it"
        );
        exit = Exit::NOT_STARTED;
    }
    // This worker waited for other workers' tasks, so its exit code covers those too.
    let dead_count = match summary.dead {
        0 => count_dead_tasks(queue, started_at).await?,
        dead_count => dead_count,
    };
    if dead_count > 0 {
        let dead = super::format_task_count(dead_count);
        terminal::print_message!(
            "{dead} failed permanently; see `batchwarden tasks {name} --dead`"
        );
        exit = Exit::FAILED;
    }
    Ok(exit)
}

/// The worker may have closed its last connection as it stopped. The pool's acquire timeout is 1s,
/// so this retries while the server is at its connection limit.
async fn count_dead_tasks(queue: &Queue, since: Timestamp) -> Result<u64> {
    let count_once = || queue.count_dead_since(since);
    retry_while(Backoff::new(Duration::ZERO, Duration::ZERO), count_once, |error, timer| {
        error.is_server_full() && timer.started_at.elapsed() < Duration::from_secs(30)
    })
    .await
}
