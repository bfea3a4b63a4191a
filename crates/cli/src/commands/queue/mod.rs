//! Queues.

mod bench;
mod enqueue;
mod lines;
mod list;
mod manage;
mod work;

use batchwarden::internal::{find_similar, format_quantity};
use batchwarden::{Error, ErrorKind, Result, queue::Queue};

use crate::{context::Context, exit::Exit, terminal};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Add a task to a queue, or one for each line of JSON in a file or a pipe
    #[command(after_help = enqueue::EXAMPLES)]
    Enqueue(enqueue::Args),
    /// Run a command or a statement for each task of a queue
    #[command(after_help = work::EXAMPLES)]
    Work(work::Args),
    /// List the queues, with their depths, ages and rates
    #[command(after_help = "Example:\n  batchwarden queues --json")]
    Queues(terminal::Format),
    /// List a queue's tasks, or its dead ones with their errors
    #[command(after_help = "Example:\n  batchwarden tasks mail --dead")]
    Tasks(list::Tasks),
    #[command(flatten)]
    Manage(manage::Command),
    /// Measure queue throughput on this store, in a temporary queue
    #[command(after_help = "Example:\n  batchwarden bench --tasks 1000000 --json")]
    Bench(bench::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let result = match self {
            Self::Work(args) => return args.run(context).await,
            Self::Bench(args) => return args.run(context).await,
            Self::Enqueue(args) => args.run(context).await,
            Self::Queues(format) => list::print_queues(context, format).await,
            Self::Tasks(args) => args.run(context).await,
            Self::Manage(command) => command.run(context).await,
        };
        result.map(|()| Exit::OK)
    }
}

/// A command's behavior for an unknown queue name.
#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    /// The command applies to a queue before its first use. It prints a note, in case of a typo.
    Proceed,
    Fail,
}

/// Returns the queue `name`. Fails regardless of `if_missing` if only a job has that name.
async fn find_queue(context: &Context, name: &str, if_missing: IfMissing) -> Result<Queue> {
    let warden = context.warden().await?;
    let queue_names = warden.admin().list_queue_names().await?;
    if queue_names.iter().any(|known| known == name) {
        return Ok(warden.queue(name));
    }
    let not_found = Error::new(ErrorKind::NotFound, format!("there is no queue {name:?}"));
    match warden.history().get_job(name).await {
        Ok(_) => {
            return Err(not_found.with_hint(format_args!(
                "the name refers to a job, which `batchwarden disable {name}` and `batchwarden enable {name}` control"
            )));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    let hint = match find_similar(name, queue_names.iter().map(String::as_str)) {
        Some(similar) => format!("did you mean {similar:?}?"),
        None => "`batchwarden queues` lists the queues".to_owned(),
    };
    if if_missing == IfMissing::Fail {
        return Err(not_found.with_hint(hint));
    }
    terminal::print_message!("the queue {name:?} is new; {hint}");
    Ok(warden.queue(name))
}

/// Formats `count` as `1 task` or `2,000 tasks`.
fn format_task_count(count: u64) -> String {
    format_quantity(count, "task")
}
