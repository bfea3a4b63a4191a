//! Commands that query the history and control jobs.

mod lists;
mod logs;
mod runs;
mod show;

use batchwarden::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::terminal::{self, Format, format_count};
use crate::values::parse_size;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show each job's status, with the jobs that need attention first
    #[command(after_help = "Example:\n  batchwarden status")]
    Status(Format),
    /// List the jobs and their settings
    #[command(after_help = "Example:\n  batchwarden jobs --json")]
    Jobs(Format),
    /// List runs, newest first
    #[command(after_help = runs::HELP)]
    Runs(runs::Args),
    /// Show one run, with its attempts, beats and output
    #[command(after_help = "Examples:\n  batchwarden show 42\n  batchwarden show backup")]
    Show {
        /// A run's id, or a job's name for its latest run
        run: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a run's whole output
    #[command(
        after_help = "Examples:\n  batchwarden logs 42 | grep ERROR\n  batchwarden logs backup --follow"
    )]
    Logs {
        /// A run's id, or a job's name for its latest run that started
        run: String,
        /// Keep printing until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// List the holders and waiters of each lock, and their blockers
    #[command(after_help = "Examples:\n  batchwarden locks\n  batchwarden locks nightly --json")]
    Locks {
        /// Only this lock
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a job's run, on any host
    #[command(after_help = "Example:\n  batchwarden stop backup")]
    Stop {
        /// The job's name
        job: String,
    },
    /// Prevent a job from starting, from any source
    #[command(after_help = "Example:\n  batchwarden disable backup")]
    Disable {
        /// The job's name
        job: String,
    },
    /// Allow a disabled job to start again
    #[command(after_help = "Example:\n  batchwarden enable backup")]
    Enable {
        /// The job's name
        job: String,
    },
    /// Delete old runs now; they are also pruned automatically
    #[command(
        after_help = "Examples:\n  batchwarden prune\n  batchwarden prune --max-total-output 10GiB"
    )]
    Prune {
        /// Set the store's limit on the compressed size of all logs [default: unchanged; at first 1GiB]
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_total_output: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let warden = context.warden().await?;
        match self {
            Self::Status(format) => {
                let (jobs, now) = (warden.alerts().list_job_statuses().await?, warden.now().await?);
                format.print(&jobs, |jobs| lists::render_status(jobs, now))?;
            }
            Self::Jobs(format) => {
                format.print(&warden.history().list_jobs().await?[..], lists::render_jobs)?
            }
            Self::Runs(args) => args.run(warden).await?,
            Self::Logs { run, follow } => logs::print_log(warden, &run, follow).await?,
            Self::Show { run, format } => {
                let run_id = show::resolve_run_id(warden, &run).await?;
                let detail = warden.history().get_run_detail(run_id).await?;
                let now = warden.now().await?;
                format.print(&detail, |detail| show::render_run(detail, now))?;
            }
            Self::Locks { name, format } => {
                let mut locks = warden.admin().list_locks().await?;
                locks.retain(|lock| name.as_ref().is_none_or(|name| *name == lock.name));
                let now = warden.now().await?;
                format.print(&locks, |locks| lists::render_locks(locks, now))?;
            }
            Self::Stop { job } => match warden.admin().stop_job(&job).await?.as_slice() {
                [] => terminal::print_message!("{job} is not running"),
                runs => runs.iter().for_each(|run| {
                    terminal::print_message!("sent a stop request to run {run} of {job}")
                }),
            },
            Self::Disable { job } => {
                warden.disable(&job).await?;
                terminal::print_message!("{job} is disabled; a run in progress continues");
            }
            Self::Enable { job } => {
                warden.enable(&job).await?;
                terminal::print_message!("{job} is enabled");
            }
            Self::Prune { max_total_output, format } => {
                let deleted = warden.history().prune().await?;
                if let Some(max_bytes) = max_total_output {
                    warden.history().set_max_total_output(max_bytes).await?;
                }
                let usage = warden.history().get_log_usage().await?;
                let [stored, limit] = [usage.stored_bytes, usage.max_bytes].map(format_count);
                format.print(&serde_json::json!({ "deleted": deleted }), |_| {
                    format!("Old runs deleted: {deleted}.\nLogs use {stored} of {limit} bytes.")
                })?;
            }
        }
        Ok(Exit::OK)
    }
}
