//! Durable task queues.
//!
//! A task is a JSON payload in a named queue. It ends done, or dead with the error of each
//! attempt. A handler's work happens at least once, and exactly once if it is done in the
//! transaction that [completes](Task::complete_in) the task.
//!
//! ```
//! use batchwarden::{Warden, queue::Task};
//!
//! # #[tokio::main] async fn main() -> batchwarden::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # let db = directory.path().join("state.db").display().to_string();
//! let mail = Warden::connect(db).await?.queue("mail");
//! mail.enqueue("ada@example.com").await?;
//! mail.with_priority(10).enqueue_all(["bo@example.com", "cy@example.com"]).await?;
//!
//! let worker = mail.worker(async |task: Task<String>| {
//!     println!("writing to {}", task.payload);
//!     Ok(())
//! });
//! assert_eq!(worker.concurrency(64).until_empty().run().await?.done, 3);
//! # Ok(()) }
//! ```

mod admin;
mod enqueue;
mod info;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod queries;
mod sql;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod task;
mod transition;
mod worker;

use std::time::Duration;

pub use enqueue::MAX_PAYLOAD;
pub use info::{AttemptError, QueueInfo, TaskInfo, TaskState};
pub use sql::SqlHandler;
pub use task::{Task, give_up, later};
pub use worker::{StopReason, Summary, Worker};

#[cfg(feature = "postgres")]
pub use self::postgres::PostgresTransaction;
use self::queries::EnqueueOptions;
use crate::runtime::constants::{self, MAX_QUEUE_NAME_BYTES};
use crate::{Error, Result, Warden, db::Store};

/// The default maximum number of attempts for a task.
pub const DEFAULT_MAX_ATTEMPTS: u32 = constants::DEFAULT_MAX_ATTEMPTS;

/// A handle to one queue, with its enqueue options. Queues are created implicitly.
#[derive(Clone, Debug)]
pub struct Queue {
    warden: Warden,
    options: EnqueueOptions,
}

impl Warden {
    /// Returns a handle to the queue `name`: 1 to 200 bytes, with no control character.
    pub fn queue(&self, name: impl Into<String>) -> Queue {
        let options = EnqueueOptions {
            queue: name.into(),
            run_at: None,
            delay: Duration::ZERO,
            priority: 0,
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            unique_key: None,
        };
        Queue { warden: self.clone(), options }
    }
}

impl Queue {
    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.options.queue
    }

    /// Validates the queue name and returns the store.
    fn store(&self) -> Result<&Store> {
        let name = self.name();
        if !(1..=MAX_QUEUE_NAME_BYTES).contains(&name.len())
            || name.contains(|c: char| c.is_ascii_control())
        {
            return Err(Error::invalid(format!(
                "a queue's name must have 1 to {MAX_QUEUE_NAME_BYTES} bytes and no control character, got {name:?}"
            )));
        }
        Ok(&self.warden.store)
    }
}
