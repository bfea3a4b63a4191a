//! `serve`: the scheduler and its background services.

use std::path::PathBuf;
use std::time::Duration;

use batchwarden::retry::{Backoff, OutageLog, retry_while};
use batchwarden::{Result, Warden, internal::format_quantity};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::reload::JobsFileWatcher;
use crate::jobs_file::{self, JobsFile, MAX_WORKERS};
use crate::{context::Context, dashboard, exit::Exit, notify, supervise::Signals, terminal};

const OPEN_BACKOFF: Backoff =
    Backoff::new(Duration::from_secs(1), Duration::from_secs(1)).jitter_percent(0);

pub const HELP: &str = "\
Examples:
  batchwarden serve /etc/batchwarden/jobs.toml
  batchwarden serve /etc/batchwarden/jobs.d
  batchwarden serve --listen 8080 --token-file /etc/batchwarden/token
  batchwarden serve --check jobs.toml

Several processes may serve the same jobs; each slot still runs once. The file is reloaded when it
or an included file changes, and on HUP. TERM stops new starts and waits for running jobs; a second
TERM cancels them.";

#[derive(clap::Args)]
pub struct Args {
    /// A jobs file, or a directory of them; without it, `serve` runs only those made with dbms_scheduler
    #[arg(value_name = "JOBS.toml")]
    file: Option<PathBuf>,
    /// The maximum number of concurrent jobs [default: the file's `workers`, else 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_WORKERS)))]
    workers: Option<u32>,
    /// Validate the file and exit, without opening a store
    #[arg(long, requires = "file")]
    check: bool,
    /// Print the JSON Schema of jobs files, for editors, and exit
    #[arg(long, conflicts_with = "file")]
    schema: bool,
    #[command(flatten)]
    dashboard: dashboard::Flags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        if self.schema {
            return terminal::print_line!("{:#}", jobs_file::generate_schema().as_value())
                .map(|()| Exit::OK);
        }
        let mut watcher = JobsFileWatcher::new(self.file, self.workers)?;
        let file = watcher.read_file()?;
        if let Some(JobsFile { jobs, .. }) = file.as_ref().filter(|_| self.check) {
            terminal::print_line!("The file is valid: {}.", format_quantity(jobs.len(), "job"))?;
            return Ok(Exit::OK);
        }
        let dashboard = self.dashboard.bind().await?;
        let mut signals = Signals::listen()?;
        terminal::enable_verbose_logging();
        let hangup = signals.forward_hangups();
        let warden = tokio::select! {
            warden = wait_for_store(context) => warden?,
            _ = signals.next() => return Ok(Exit::OK),
        };
        let (scheduler, stopping) = (warden.scheduler(), CancellationToken::new());
        let serve = async {
            let load = stopping.run_until_cancelled(watcher.apply_file(&scheduler, file));
            let Some(loaded) = load.await else { return Ok(Exit::OK) };
            loaded?;
            if let Some(dashboard) = dashboard {
                info!("the dashboard is at {}", dashboard.link);
                dashboard.start(warden);
            }
            info!("serving on {warden}");
            let (tables, scheduler_stopped) =
                (watcher.notify.subscribe(), CancellationToken::new());
            let follow = stopping.run_until_cancelled(watcher.watch_file(&scheduler, &hangup));
            // Alert delivery continues until the last job has finished.
            let schedule = async {
                scheduler.run().await;
                scheduler_stopped.cancel();
            };
            tokio::join!(schedule, follow, notify::follow(warden, tables, &scheduler_stopped));
            Ok(Exit::OK)
        };
        let finish = |_| {
            info!(
                "stopping: no more jobs will start, and a second signal cancels those that are running"
            );
            stopping.cancel();
            scheduler.stop();
        };
        let cancel = || {
            info!("canceling the jobs that are running");
            scheduler.cancel();
        };
        signals.run_with_shutdown(serve, finish, cancel).await
    }
}

/// Opens the store with retries, since at boot it may start after this process.
async fn wait_for_store(context: &Context) -> Result<&Warden> {
    let (outage_log, open_store) = (OutageLog::default(), || context.warden());
    retry_while(OPEN_BACKOFF, open_store, |error, _| {
        if error.is_outage() && outage_log.record_failure() {
            warn!("waiting for the store: {error}");
        }
        error.is_outage()
    })
    .await
}
