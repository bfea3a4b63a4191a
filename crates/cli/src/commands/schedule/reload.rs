//! Reloading the jobs file when it, or a file that it includes, changes.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use batchwarden::{Error, ErrorKind, Result, internal::format_quantity, schedule::Scheduler};
use tokio::sync::{Notify, watch};
use tokio::task::block_in_place;
use tokio::time::timeout;
use tracing::{info, warn};

use super::origin::Origin;
use crate::jobs_file::{Inputs, JobsFile};
use crate::notify::Target;
use crate::supervise::{cap_worker_count, get_worker_capacity};

/// A change must be stable for one interval, since a partially written file can be valid.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The jobs file of a `serve`, if it has one.
pub struct JobsFileWatcher {
    origin: Option<Origin>,
    workers: Option<u32>,
    inputs: Inputs,
    /// The files of the active jobs that have any key.
    populated_files: HashSet<PathBuf>,
    /// The active `[notify]` tables.
    pub notify: watch::Sender<BTreeMap<String, Target>>,
}

impl JobsFileWatcher {
    pub fn new(path: Option<PathBuf>, workers: Option<u32>) -> Result<Self> {
        let origin = path.as_deref().map(Origin::new).transpose()?;
        Ok(Self {
            origin,
            workers,
            inputs: Inputs::default(),
            populated_files: HashSet::new(),
            notify: watch::Sender::default(),
        })
    }

    pub fn read_file(&mut self) -> Result<Option<JobsFile>> {
        let Some(origin) = &self.origin else { return Ok(None) };
        self.inputs = Inputs::default();
        block_in_place(|| JobsFile::read(&origin.path, &mut self.inputs)).map(Some)
    }

    pub async fn apply_file(
        &mut self,
        scheduler: &Scheduler,
        file: Option<JobsFile>,
    ) -> Result<()> {
        let workers = self.workers.or(file.as_ref().and_then(|file| file.workers));
        if let Some((origin, file)) = self.origin.as_ref().zip(file) {
            let count = file.jobs.len();
            origin.merge_aliases(scheduler, &file.jobs).await?;
            scheduler.load(&origin.name(), file.jobs).await?;
            self.notify.send_replace(file.notify);
            let paths = self.inputs.list_loaded_files();
            self.populated_files =
                paths.filter(|path| !file.empty_files.contains(path)).cloned().collect();
            info!("loaded {} from {}", format_quantity(count, "job"), origin.path.display());
        }
        scheduler.include_sql_jobs();
        let worker_count = workers.map_or(Scheduler::WORKERS, |workers| workers as usize);
        scheduler.set_workers(cap_worker_count(worker_count));
        scheduler.set_max_runs(get_worker_capacity());
        Ok(())
    }

    /// Reloads on each `hangup` and each change to the files. It never returns.
    pub async fn watch_file(&mut self, scheduler: &Scheduler, hangup: &Notify) {
        let mut observed_version = self.inputs.loaded_versions.clone();
        // Set while a valid file cannot be applied because of a store error.
        let mut is_postponed = false;
        loop {
            let poll_timeout = if is_postponed { POLL_INTERVAL * 6 } else { POLL_INTERVAL };
            let is_requested = timeout(poll_timeout, hangup.notified()).await.is_ok();
            let current_version = block_in_place(|| self.inputs.get_current_versions());
            let is_stable =
                std::mem::replace(&mut observed_version, current_version) == observed_version;
            let is_outdated = observed_version != self.inputs.loaded_versions || is_postponed;
            if !(is_requested || is_stable && is_outdated) {
                continue;
            }
            let outcome = self.reload_file(scheduler, is_requested).await;
            let is_retryable =
                outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid);
            if let Some(error) = outcome.err().filter(|_| !(is_retryable && is_postponed)) {
                let suffix = if is_retryable { " until the store takes the change" } else { "" };
                warn!("the loaded jobs are unchanged{suffix}: {error}");
            }
            is_postponed = is_retryable;
        }
    }

    async fn reload_file(&mut self, scheduler: &Scheduler, is_requested: bool) -> Result<()> {
        let file = self.read_file()?;
        if let Some(file) = file.as_ref().filter(|_| !is_requested) {
            self.check_not_emptied(file)?;
        }
        self.apply_file(scheduler, file).await
    }

    /// A file that has become empty usually means that the program that generates it failed.
    fn check_not_emptied(&self, file: &JobsFile) -> Result<()> {
        let name = match file.empty_files.iter().find(|path| self.populated_files.contains(*path)) {
            _ if file.jobs.is_empty() && file.notify.is_empty() => "the jobs file".into(),
            Some(path) => path.to_string_lossy(),
            None => return Ok(()),
        };
        Err(Error::invalid(format!(
            "{name} is now empty; send HUP if all its jobs are to be retired"
        )))
    }
}
