//! Alerts on conditions that need an operator, and their delivery.
//!
//! [`Warden::check`] computes the open alerts from the history, so it needs no
//! daemon and no write access. A [`Monitor`] compares them with what each [`Receiver`] has been
//! sent, and writes the difference to an outbox, which a [`Courier`] consumes. Any number of both
//! may share a store.
//!
//! ```
//! # #[tokio::main] async fn main() -> batchwarden::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # let db = directory.path().join("state.db").display().to_string();
//! use batchwarden::{Warden, alert::Kind};
//!
//! let warden = Warden::connect(db).await?;
//! let _ = warden.job("billing").run(async |_| Err("no rates for today".into())).await;
//!
//! let alerts = warden.check().await?;
//! assert_eq!(alerts[0].kind, Kind::Failed);
//! assert_eq!(alerts[0].message, "run 1 failed: no rates for today");
//! # Ok(()) }
//! ```

mod checker;
mod control;
mod evaluator;
mod job_status;
mod message;
mod monitor;
pub(crate) mod notification_state;
mod outbox_consumer;
pub(crate) mod queries;
mod record;
mod route;
pub(crate) mod rule_inputs;
mod rules;
mod run_events;

pub use checker::Checker;
pub use job_status::JobStatus;
pub use message::{Event, Message, Undelivered};
pub use monitor::{Look, Monitor};
pub(crate) use outbox_consumer::RateLimitState;
pub use outbox_consumer::{Courier, Delivery, Next, Post};
pub use record::{Alert, Kind, SubjectType};
pub use route::{Interest, Receiver, Route};

use crate::Warden;

/// Reads the status of jobs and the alerts of one subject, and manages the outbox.
#[derive(Clone, Copy, Debug)]
pub struct Alerts<'a> {
    warden: &'a Warden,
}

impl Warden {
    /// Returns the [`Alerts`] handle.
    pub fn alerts(&self) -> Alerts<'_> {
        Alerts { warden: self }
    }
}
