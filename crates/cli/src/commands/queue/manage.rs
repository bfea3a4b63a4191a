//! `requeue`, `pause`, `resume`, `limit` and `purge`.

use batchwarden::{Error, ErrorKind, Result};

use super::{IfMissing, find_queue, format_task_count};
use crate::{context::Context, terminal};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Requeue dead tasks, and reset their attempt counts
    #[command(
        after_help = "Examples:\n  batchwarden requeue mail\n  batchwarden requeue mail 1041 1042"
    )]
    Requeue {
        /// The queue
        queue: String,
        /// The ids of the tasks [default: every dead task]
        #[arg(value_name = "TASK")]
        ids: Vec<i64>,
    },
    /// Stop dispatching a queue's tasks; running tasks continue
    #[command(after_help = "Example:\n  batchwarden pause mail")]
    Pause {
        /// The queue
        queue: String,
    },
    /// Resume dispatching a paused queue's tasks
    #[command(after_help = "Example:\n  batchwarden resume mail")]
    Resume {
        /// The queue
        queue: String,
    },
    /// Set a queue's concurrency limit across all hosts
    #[command(
        after_help = "Examples:\n  batchwarden limit mail 3\n  batchwarden limit mail --none"
    )]
    Limit {
        /// The queue, which need not have been used yet
        queue: String,
        /// The maximum number of running tasks
        #[arg(value_name = "N", required_unless_present = "none")]
        limit: Option<u32>,
        /// Remove the limit
        #[arg(long, conflicts_with = "limit")]
        none: bool,
    },
    /// Delete a queue's dead tasks, or the whole queue
    #[command(after_help = "Example:\n  batchwarden purge mail --dead")]
    Purge {
        /// The queue
        queue: String,
        /// Delete the dead tasks
        #[arg(long, required_unless_present = "all")]
        dead: bool,
        /// Delete the waiting and running tasks too, and the queue's settings
        #[arg(long, conflicts_with = "dead")]
        all: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let report = match self {
            Self::Requeue { queue, ids } => requeue_tasks(context, &queue, ids).await?,
            Self::Pause { queue } => {
                find_queue(context, &queue, IfMissing::Proceed).await?.pause().await?;
                format!("The queue {queue} is paused.")
            }
            Self::Resume { queue } => {
                find_queue(context, &queue, IfMissing::Fail).await?.resume().await?;
                format!("The queue {queue} is not paused.")
            }
            Self::Limit { queue, limit, .. } => {
                let if_missing = if limit.is_some() { IfMissing::Proceed } else { IfMissing::Fail };
                find_queue(context, &queue, if_missing).await?.set_limit(limit).await?;
                match limit.map(|limit| format_task_count(limit.into())) {
                    Some(limit) => format!("The queue {queue} runs {limit} at once."),
                    None => format!("The queue {queue} has no limit."),
                }
            }
            Self::Purge { queue, all, .. } => {
                let queue = find_queue(context, &queue, IfMissing::Fail).await?;
                let deleted = if all { queue.purge().await? } else { queue.purge_dead().await? };
                format!("Deleted {}.", format_task_count(deleted))
            }
        };
        terminal::print(terminal::escape_control_characters(&report))
    }
}

async fn requeue_tasks(context: &Context, name: &str, mut ids: Vec<i64>) -> Result<String> {
    let queue = find_queue(context, name, IfMissing::Fail).await?;
    ids.sort_unstable();
    ids.dedup();
    let count =
        if ids.is_empty() { queue.requeue_all().await? } else { queue.requeue(&ids).await? };
    match (ids.len() as u64).checked_sub(count) {
        None | Some(0) => Ok(format!("Requeued {}.", format_task_count(count))),
        Some(missing_count) => Err(Error::new(
            ErrorKind::NotFound,
            format!(
                "requeued {}, and found no dead task for {missing_count} of the ids; `batchwarden tasks {name} --dead` lists them",
                format_task_count(count)
            ),
        )),
    }
}
