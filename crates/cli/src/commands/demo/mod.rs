//! `demo`: sample jobs on a scratch store, with the dashboard open on it.

use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use batchwarden::{Error, Result, schedule::Trigger};

use crate::{
    context::Context,
    dashboard,
    exit::Exit,
    jobs_file::{Inputs, JobsFile},
    supervise, terminal,
};

pub const HELP: &str = "\
Example:
  batchwarden demo

It does not open your own store, and deletes its files when it exits.";

#[derive(clap::Args)]
pub struct Args {
    /// Print the link, and do not open a browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    dashboard: dashboard::Flags,
}

impl Args {
    pub async fn run(self) -> Result<Exit> {
        let build_listen_error =
            || Error::invalid("`demo` requires the dashboard; remove `--listen off`");
        // The token opens only the sample store, so it is printed even if the output is redirected.
        let dashboard =
            self.dashboard.bind().await?.ok_or_else(build_listen_error)?.add_token_to_link();
        let stop = supervise::cancel_on_signal()?;
        let mode = std::fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix("batchwarden-demo-").permissions(mode).tempdir()?;
        let file = directory.path().join("jobs.toml");
        std::fs::write(&file, include_str!("jobs.toml"))?;
        std::fs::write(directory.path().join("steps.sh"), include_str!("steps.sh"))?;
        std::os::unix::fs::symlink(std::env::current_exe()?, directory.path().join("batchwarden"))?;

        let context = Context::for_store(directory.path().join("demo.db").display().to_string());
        let warden = context.warden().await?;
        let jobs = JobsFile::read(&file, &mut Inputs::default())?.jobs;
        let root_jobs = jobs.iter().filter(|job| job.after.is_empty()).map(|job| job.name.clone());
        let root_jobs: Vec<_> = root_jobs.collect();
        let scheduler = warden.scheduler();
        scheduler.load("demo", jobs).await?;
        for job in root_jobs {
            warden.trigger(&job, Trigger::default()).await?;
        }

        terminal::print_line!(
            "Sample jobs are running. Within half a minute one fails, one stalls and one waits.\n\n  \
             Dashboard  {}\n  Jobs file  {}\n  Terminal   batchwarden status --db {warden}\n\n\
             Ctrl-C ends the demo and removes its files.",
            dashboard.link,
            file.display()
        )?;
        if !self.no_open && std::io::stdout().is_terminal() {
            open_browser(&dashboard.link);
        }
        dashboard.start(warden);
        tokio::join!(scheduler.run(), async {
            stop.cancelled().await;
            scheduler.stop();
            scheduler.cancel();
        });
        context.close().await;
        Ok(Exit::OK)
    }
}

/// Starts a browser, if there is one, in its own process group so that Ctrl-C does not reach it.
fn open_browser(link: &str) {
    let mut browser = tokio::process::Command::new("xdg-open");
    browser.arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let _ = browser.process_group(0).spawn();
}
