//! `trigger`, `rerun`, `backfill`, `withdraw`, `resolve` and `retire`.

use batchwarden::schedule::{Backfill, Requested, Rerun, Trigger};
use batchwarden::{Error, Result, Warden};
use jiff::civil::Date;

use crate::terminal::{Format, print_message};
use crate::{exit::Exit, values};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Request a run of a job, and then of its children, from `serve`
    #[command(
        after_help = "Examples:\n  batchwarden trigger export\n  batchwarden trigger close --date 2027-01-31 --wait\n  batchwarden trigger 'transform[acme]' --param mode=full"
    )]
    Trigger {
        /// The job's name
        job: String,
        /// The business date [default: today's, by the job's settings]
        #[arg(long, value_parser = values::parse_date)]
        date: Option<Date>,
        /// Run even if the key is done or the job's wait_for is false
        #[arg(long)]
        force: bool,
        /// A value for a parameter that the job declares; may be repeated
        #[arg(long = "param", value_name = "NAME=VALUE", value_parser = values::parse_variable)]
        params: Vec<(String, String)>,
        #[command(flatten)]
        flags: ResponseFlags,
    },
    /// Request a repeat of a run, with its slot, date, key and parameters, and then its children
    #[command(after_help = "Example:\n  batchwarden rerun 42 --wait")]
    Rerun {
        /// The run's id
        run: i64,
        /// Discard the checkpoint, and do not resume from it
        #[arg(long)]
        from_start: bool,
        /// Run even if the key is done or the job's wait_for is false
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: ResponseFlags,
    },
    /// Request a job's past slots for a range of business dates, oldest first
    #[command(
        after_help = "Example:\n  batchwarden backfill export --from 2027-01-01 --to 2027-01-31"
    )]
    Backfill {
        /// The job's name
        job: String,
        /// The first business date
        #[arg(long, value_name = "DATE", value_parser = values::parse_date)]
        from: Date,
        /// The last business date
        #[arg(long, value_name = "DATE", value_parser = values::parse_date)]
        to: Date,
        /// Run once for each date, regardless of the job's schedule
        #[arg(long)]
        every_day: bool,
        /// Also run the slots that have already succeeded, and ignore the job's wait_for
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: ResponseFlags,
    },
    /// Cancel a job's triggers, reruns and backfills that have not started
    #[command(after_help = "Example:\n  batchwarden withdraw export")]
    Withdraw {
        /// The job's name
        job: String,
    },
    /// Mark a run as resolved manually, so that its children can start
    #[command(after_help = "Example:\n  batchwarden resolve 42 --note 'loaded the file by hand'")]
    Resolve {
        /// A run's id, or a job's name for all of its runs whose work is not done
        run: String,
        /// A description of the resolution
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: String,
    },
    /// Stop scheduling and monitoring a job; its history is kept
    #[command(
        after_help = "Examples:\n  batchwarden retire old-export\n  batchwarden retire rotate-logs --host web3"
    )]
    Retire {
        /// The job's name
        job: String,
        /// Only stop expecting this host to run a per-host job
        #[arg(long)]
        host: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct ResponseFlags {
    /// Wait for the runs and their descendants to end, and exit 1 unless all succeed
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self, warden: &Warden) -> Result<Exit> {
        match self {
            Self::Trigger { job, date, force, params, flags } => {
                let mut options =
                    date.into_iter().fold(Trigger::default().force(force), Trigger::date);
                for (name, value) in params {
                    if options.params.insert(name.clone(), value).is_some() {
                        return Err(Error::invalid(format!("--param {name} is given twice")));
                    }
                }
                let requested = warden.trigger(&job, options).await?;
                return flags.report_request(warden, requested).await;
            }
            Self::Rerun { run, from_start, force, flags } => {
                let options = Rerun::default().force(force).ignore_checkpoint(from_start);
                let requested = warden.schedules().rerun_with(run, options).await?;
                return flags.report_request(warden, requested).await;
            }
            Self::Backfill { job, from, to, every_day, force, flags } => {
                let mut range = Backfill::new(from, to);
                (range.every_day, range.force) = (every_day, force);
                return flags.report_request(warden, warden.backfill(&job, &range).await?).await;
            }
            Self::Withdraw { job } => {
                print_message!("waiting runs of {job} withdrawn: {}", warden.withdraw(&job).await?)
            }
            Self::Resolve { run, note } => {
                let resolved = match run.parse() {
                    Ok(run_id) => vec![warden.resolve(run_id, &note).await?],
                    Err(_) => warden.schedules().resolve_job(&run, &note).await?,
                };
                if resolved.is_empty() {
                    print_message!("the calls of {run} that did not start are resolved");
                }
                for run in resolved {
                    print_message!("run {} of {} is resolved", run.run_id, run.job_name);
                }
            }
            Self::Retire { job, host: Some(host) } => {
                warden.retire_host(&job, &host).await?;
                print_message!("{host} is no longer expected to run {job}");
            }
            Self::Retire { job, host: None } => {
                warden.retire(&job).await?;
                print_message!("{job} is retired; its history is retained");
                for scheduler in warden.schedules().list_job_schedulers(&job).await? {
                    print_message!(
                        "the job is reactivated when {} on {} is next loaded; remove it there",
                        scheduler.origin,
                        scheduler.host
                    );
                }
            }
        }
        Ok(Exit::OK)
    }
}

impl ResponseFlags {
    async fn report_request(self, warden: &Warden, requested: Requested) -> Result<Exit> {
        print_message(&requested);
        if !self.wait {
            return self.format.print_if_json(&requested).map(|()| Exit::OK);
        }
        let outcome = warden.schedules().wait_for_outcome(&requested).await?;
        let mut runs = [outcome.runs, outcome.descendants].concat();
        runs.sort_by_key(|run| run.run_id);
        for run in &runs {
            let reason = run.error_message.as_ref().map_or_default(|reason| format!(": {reason}"));
            print_message!("run {} of {}: {}{reason}", run.run_id, run.job_name, run.status);
        }
        outcome.deferred.iter().for_each(print_message);
        if outcome.withdrawn_count > 0 {
            print_message!(
                "requests of {} that were withdrawn before they started: {}",
                requested.job_name,
                outcome.withdrawn_count
            );
        }
        runs.reverse();
        self.format.print_if_json(&runs)?;
        Ok(if outcome.succeeded { Exit::OK } else { Exit::FAILED })
    }
}
