//! Blocking job API.

use std::ops::Deref;

use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{Beat, Outcome};
use crate::{BoxError, Result, blocking};

impl blocking::Warden {
    /// The job called `name`, like [`crate::Warden::job`].
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let db = directory.path().join("state.db").display().to_string();
    /// let warden = batchwarden::blocking::Warden::connect(db)?;
    /// let outcome = warden.job("billing").with(|job| job.retries(2)).run(|run| {
    ///     run.report(run.beat("load").rows(1_000))?;
    ///     Ok(())
    /// })?;
    /// assert!(outcome.succeeded());
    /// # Ok::<(), batchwarden::Error>(())
    /// ```
    pub fn job(&self, name: impl Into<String>) -> Job {
        Job { warden: self.clone(), job: self.inner.job(name) }
    }
}

/// A job builder for synchronous code.
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    warden: blocking::Warden,
    job: super::Job,
}

impl Job {
    /// Configures the job with any method of [`super::Job`].
    pub fn with(self, configure: impl FnOnce(super::Job) -> super::Job) -> Self {
        Self { job: configure(self.job), ..self }
    }

    /// Runs `work` on this thread, like [`super::Job::run`]. A thread cannot be killed, so
    /// long-running work should poll [`stop_reason`](super::Run::stop_reason).
    pub fn run(self, mut work: impl FnMut(&Run) -> Result<(), BoxError>) -> Result<Outcome> {
        let running =
            self.job.run_mut(async |run| block_in_place(|| work(&Run(run, Handle::current()))));
        self.warden.runtime.block_on(running)
    }
}

/// A [`super::Run`] that can also wait for its beats.
pub struct Run(super::Run, Handle);

impl Run {
    /// Writes a beat, as awaiting it would.
    pub fn report(&self, beat: Beat) -> Result<()> {
        self.1.block_on(beat.into_future())
    }

    /// Saves a checkpoint, like [`super::Run::save_checkpoint`].
    pub fn save_checkpoint(&self, value: impl Into<String>) -> Result<()> {
        self.1.block_on(self.0.save_checkpoint(value))
    }
}

impl Deref for Run {
    type Target = super::Run;

    fn deref(&self) -> &super::Run {
        &self.0
    }
}
