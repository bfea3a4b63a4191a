//! `enqueue`.

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use batchwarden::queue::{DEFAULT_MAX_ATTEMPTS, Queue};
use batchwarden::{Error, Result, duration};
use serde::Serialize;
use serde_json::value::RawValue;

use super::lines;
use crate::context::Context;
use crate::terminal::{self, Format};

pub const EXAMPLES: &str = r#"Examples:
  batchwarden enqueue mail '{"to": "ada@example.com"}' --delay 10m --unique-key welcome-ada
  batchwarden enqueue mail --file recipients.jsonl
  jq -c '.users[]' export.json | batchwarden enqueue mail"#;

#[derive(clap::Args)]
pub struct Args {
    /// The queue, which is created on first use
    queue: String,
    /// The payload, of at most 1 MiB [default: lines from standard input]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    payload: Option<String>,
    /// A file with one JSON value a line, or - for standard input; all are enqueued or none
    #[arg(long, value_name = "F", conflicts_with = "payload")]
    file: Option<PathBuf>,
    /// The delay before the task is ready
    #[arg(long, value_name = "D", value_parser = duration::parse)]
    delay: Option<Duration>,
    /// From -1000 to 1000; a task with a higher priority runs first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// The number of failed attempts after which the task is dead
    #[arg(long, alias = "attempts", value_name = "N", default_value_t = DEFAULT_MAX_ATTEMPTS)]
    max_attempts: u32,
    /// Enqueue nothing if a task with this key is waiting or running
    #[arg(long, value_name = "KEY", requires = "payload")]
    unique_key: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Enqueued {
    enqueued: u64,
    task_id: Option<i64>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<()> {
        match &self.payload {
            Some(payload) => self.enqueue_one(context, payload).await,
            None => self.enqueue_lines(context).await,
        }
    }

    async fn enqueue_one(&self, context: &Context, payload: &str) -> Result<()> {
        let payload: &RawValue = serde_json::from_str(payload).map_err(|error| {
            Error::invalid(format!("the payload is not JSON: {error}"))
                .with_hint(r#"quote it for the shell, as in '{"id": 1}' or '"text"'"#)
        })?;
        let task_id = self.open_queue(context).await?.enqueue(payload).await?;
        if task_id.is_none() && !self.format.json {
            terminal::print_message(
                "nothing was enqueued: a task with that key is waiting or running",
            );
            return Ok(());
        }
        let enqueued = Enqueued { enqueued: task_id.is_some().into(), task_id };
        self.format.print(&enqueued, |_| task_id.unwrap_or_default())
    }

    async fn enqueue_lines(&self, context: &Context) -> Result<()> {
        let queue = self.open_queue(context).await?;
        let payloads = match self.file.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => File::open(path)
                .map_err(|error| Error::invalid(error.to_string()))
                .and_then(|mut file| lines::read_payloads(&mut file))
                .map_err(|error| error.context(path.display())),
            None if self.file.is_none() && std::io::stdin().is_terminal() => Err(Error::invalid(
                "no payload; pass a JSON argument, --file, or JSON Lines on standard input",
            )),
            None => lines::read_payloads(&mut std::io::stdin())
                .map_err(|error| error.context("standard input")),
        };
        let payloads = payloads.map_err(|error| error.with_hint("nothing was enqueued"))?;
        let enqueued = queue.try_enqueue_all(payloads).await?;
        let message = format!("Enqueued {}.", super::format_task_count(enqueued));
        self.format.print(&Enqueued { enqueued, task_id: None }, |_| message)
    }

    async fn open_queue(&self, context: &Context) -> Result<Queue> {
        let queue = context.warden().await?.queue(&self.queue);
        let queue = queue.with_priority(self.priority).with_max_attempts(self.max_attempts);
        let queue = queue.with_delay(self.delay.unwrap_or_default());
        Ok(self.unique_key.iter().fold(queue, |queue, key| queue.with_unique_key(key)))
    }
}
