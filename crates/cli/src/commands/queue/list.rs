//! `queues` and `tasks`.

use batchwarden::queue::{QueueInfo, TaskInfo, TaskState};
use batchwarden::{Result, internal::truncate_text};
use jiff::Timestamp;

use super::{IfMissing, find_queue};
use crate::context::Context;
use crate::terminal::{self, Cell, Format, Table, Tone};

/// The truncation length of a payload or an error in a table. `--json` does not truncate.
const MAX_CELL_CHARS: usize = 120;

#[derive(clap::Args)]
pub struct Tasks {
    /// The queue
    queue: String,
    /// List the dead tasks instead of the waiting and running ones
    #[arg(long)]
    dead: bool,
    /// The maximum number of tasks to list, newest first
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

pub async fn print_queues(context: &Context, format: Format) -> Result<()> {
    let queues = context.warden().await?.admin().list_queues().await?;
    format.print(queues.as_slice(), render_queues)
}

impl Tasks {
    pub async fn run(self, context: &Context) -> Result<()> {
        let queue = find_queue(context, &self.queue, IfMissing::Proceed).await?;
        let tasks = match self.dead {
            true => queue.dead_tasks(self.limit).await?,
            false => queue.tasks(self.limit).await?,
        };
        let now = context.warden().await?.now().await?;
        let empty_message =
            if self.dead { "No task is dead." } else { "No task is waiting or running." };
        self.format.print(tasks.as_slice(), |tasks| render_tasks(tasks, empty_message, now))
    }
}

fn render_queues(queues: &[QueueInfo]) -> String {
    let format_estimate = |queue: &QueueInfo, count| {
        let prefix = if queue.estimated && count > QueueInfo::COUNTED { "~" } else { "" };
        format!("{prefix}{}", terminal::format_count(count))
    };
    Table::new(queues)
        .column("QUEUE", |queue| queue.queue.as_str())
        .column("STATE", |queue| queue.paused.then(|| Cell::toned("paused", Tone::Warn)))
        .number("READY", |queue| format_estimate(queue, queue.depth))
        .number("OLDEST", |queue| queue.oldest_age_sec.map(terminal::format_seconds))
        .number("RUNNING", |queue| {
            terminal::format_count(queue.running)
                + &queue.limit.map_or_default(|n| format!(" of {n}"))
        })
        .number("DELAYED", |queue| format_estimate(queue, queue.delayed))
        .number("DEAD", |queue| format_estimate(queue, queue.dead))
        .number("DONE/MIN", |queue| terminal::format_count(queue.done_last_minute))
        .number("FAILED/MIN", |queue| terminal::format_count(queue.failed_last_minute))
        .render_or("No queues yet; `batchwarden enqueue` creates one.")
}

fn render_tasks(tasks: &[TaskInfo], empty_message: &str, now: Timestamp) -> String {
    let format_time = |time| terminal::format_relative_time(time, now);
    let truncate = |text: &str| truncate_text(text.to_owned(), MAX_CELL_CHARS);
    Table::new(tasks)
        .number("TASK", |task| task.task_id.to_string())
        .column("STATE", |task| match task.state {
            TaskState::Delayed => Cell::toned("delayed", Tone::Quiet),
            TaskState::Ready => "ready".into(),
            TaskState::Running => Cell::toned("running", Tone::Active),
            TaskState::Dead => Cell::toned("dead", Tone::Bad),
        })
        .column("READY", |task| task.run_at.map(format_time))
        .column("DIED", |task| task.died_at.map(format_time))
        .number("PRIORITY", |task| (task.priority != 0).then(|| task.priority.to_string()))
        .number("FAILED", |task| {
            (task.attempts > 0).then(|| format!("{}/{}", task.attempts, task.max_attempts))
        })
        .column("WORKER", |task| task.worker.as_deref())
        .column("PAYLOAD", |task| truncate(task.payload.get()))
        .column("LAST ERROR", |task| task.errors.last().map(|last| truncate(&last.error)))
        .render_or(empty_message)
}
