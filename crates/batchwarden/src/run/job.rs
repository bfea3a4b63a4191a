//! The job builder.

use std::time::Duration;

use jiff::{Timestamp, civil::Date};
use tokio_util::sync::CancellationToken;

use super::{Definition, Settings, TriggerContext};
use crate::Warden;
use crate::lock::{Mode, Wait};

/// A job about to be run, by [`run`](Self::run), [`execute_sql`](Self::execute_sql) or
/// [`execute`](Self::execute).
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    pub(crate) warden: Warden,
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) definition: Definition,
    pub(crate) mode: Mode,
    pub(crate) slot: Option<Timestamp>,
    pub(crate) force: bool,
    pub(crate) ignores_checkpoint: bool,
    pub(crate) has_date_argument: bool,
    pub(crate) correlation_id: Option<String>,
    pub(crate) scheduler_job_name: Option<String>,
    pub(crate) cancel: CancellationToken,
    pub(crate) trigger_context: TriggerContext,
}

impl Warden {
    /// The job called `name`, which is also the name of its lock.
    pub fn job(&self, name: impl Into<String>) -> Job {
        Job {
            warden: self.clone(),
            name: name.into(),
            settings: Settings::default(),
            definition: Definition::default(),
            mode: Mode::X,
            slot: None,
            force: false,
            ignores_checkpoint: false,
            has_date_argument: false,
            correlation_id: None,
            scheduler_job_name: None,
            cancel: CancellationToken::new(),
            trigger_context: TriggerContext::default(),
        }
    }
}

impl Job {
    /// Applies each of `settings` that differs from its default. The others keep their values.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: settings.fill_from(self.settings), ..self }
    }

    /// Sets the definition to store with the job. The settings that it omits keep their values.
    pub fn define(self, definition: Definition) -> Self {
        Self { definition: definition.fill_from(self.definition), ..self }
    }

    /// Sets how long to wait for the lock. Default: no wait.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.settings.wait = wait;
        self
    }

    /// Sets the timeout of each attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// Sets the maximum number of retries after a failure.
    pub fn retries(mut self, retries: u32) -> Self {
        self.settings.retries = retries;
        self
    }

    /// Sets the business date.
    pub fn date(mut self, date: Date) -> Self {
        self.settings.date = Some(date);
        self
    }

    /// Runs only if `key` has not succeeded before. `{date}` in it becomes the business date.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.settings.key = Some(key.into());
        self
    }

    /// Sets [`field@Definition::every_date`].
    pub fn every_date(mut self, every_date: bool) -> Self {
        self.definition.every_date = Some(every_date);
        self
    }

    /// Assigns the run to `slot`, which runs once however many hosts request it.
    pub fn slot(self, slot: Timestamp) -> Self {
        Self { slot: Some(slot), ..self }
    }

    /// Runs even if the slot or key is already consumed. It never bypasses the lock.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Sets the id shared by related runs. Default: a new UUID.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self { correlation_id: Some(id.into()), ..self }
    }

    /// Records the name by which the scheduler that starts this run knows the job.
    pub fn scheduler_job_name(self, name: impl Into<String>) -> Self {
        Self { scheduler_job_name: Some(name.into()), ..self }
    }

    /// Cancels the run, or the wait for its lock, when `cancel` is cancelled.
    pub fn cancel_on(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }

    /// Acquires the lock in shared mode, which allows concurrent runs.
    pub(crate) fn with_shared_lock(self) -> Self {
        Self { mode: Mode::S, ..self }
    }

    /// Stores `guardian_id` with the job's locks.
    #[doc(hidden)]
    pub fn with_guardian_id(self, guardian_id: &str) -> Self {
        Self { warden: self.warden.with_guardian_id(guardian_id), ..self }
    }
}
