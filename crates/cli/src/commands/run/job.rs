//! `run`.

use std::ffi::OsString;
use std::path::PathBuf;

use batchwarden::lock::{LockName, Wait};
use batchwarden::{Result, run::Sql};

use super::{exit_status, flags::RunFlags};
use crate::supervise::{self, CommandWork, Launch};
use crate::{context::Context, exit::Exit, jobs_file::DefinitionFlags, os, terminal, values};

pub const HELP: &str = "\
Examples:
  batchwarden run backup --timeout 1h --retries 2 -- pg_dump -f app.sql app
  batchwarden run report --schedule '0 2 * * *' -- ./report.sh     # in several hosts' crontabs
  batchwarden run close --key 'close-{date}' --sql 'call close_day($1)' --arg '{date}'

Exit: the command's own; 0 if the slot or key is done already; 2 bad usage; 75 not started (busy or
disabled); 124 timed out; 125 batchwarden failed; 126, 127 not executable, not found.";

#[derive(clap::Args)]
#[command(
    override_usage = "batchwarden run JOB [OPTIONS] -- COMMAND...\n       batchwarden run JOB [OPTIONS] --sql STATEMENT"
)]
pub struct Args {
    /// The job's name, which is also its lock's
    job: String,
    /// The command and its arguments
    #[arg(last = true, required_unless_present = "sql")]
    command: Vec<OsString>,
    /// Run this SQL on the store's database instead; a procedure may commit. Repeat it to run
    /// statements one by one in one session
    #[arg(long, value_name = "STATEMENT", allow_hyphen_values = true, conflicts_with_all = ["command", "cwd", "env"])]
    pub(super) sql: Vec<String>,
    /// Bind this to the SQL's next parameter; {date} in it becomes the business date
    #[arg(long = "arg", alias = "args", value_name = "VALUE", allow_hyphen_values = true)]
    #[arg(conflicts_with = "command")]
    args: Vec<String>,
    /// The command's working directory
    #[arg(long, value_name = "DIRECTORY")]
    cwd: Option<PathBuf>,
    /// Set an environment variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::parse_variable)]
    env: Vec<(String, String)>,
    /// Kill the processes that outlive the command, instead of waiting for them
    #[arg(long, conflicts_with = "sql")]
    kill_orphans: bool,
    /// Assign this run to the schedule's latest slot, which runs once across all hosts
    #[arg(long, value_name = "EXPR")]
    schedule: Option<String>,
    /// Run even if the slot or key is already used; the lock is still required
    #[arg(long)]
    force: bool,
    /// Discard the checkpoint of earlier runs for the same date and key
    #[arg(long)]
    from_start: bool,
    /// The id that groups related runs; a nested run inherits it [default: a new UUID]
    #[arg(long, value_name = "ID", env = "BATCHWARDEN_CORRELATION_ID", hide_env_values = true)]
    correlation_id: Option<String>,
    #[command(flatten)]
    run_flags: RunFlags,
    #[command(flatten)]
    definition_flags: DefinitionFlags,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut settings = self.run_flags.into_settings();
        LockName::new(&self.job).map_err(|error| error.context("invalid job name"))?;
        settings.check()?;
        if supervise::is_held_by_caller(&self.job) {
            settings.wait = Wait::No;
        }
        let launch = Launch { argv: self.command, cwd: self.cwd, env: self.env, attached: true };
        let command = self.sql.is_empty().then(|| CommandWork::new(launch)).transpose()?;
        let warm_up = async {
            os::heap::prefault_pages();
            command.as_ref().map(|_| supervise::control_socket::open()).transpose()
        };
        let cancel = supervise::cancel_on_signal()?;
        let connect = async { tokio::try_join!(biased; context.wait_for_warden(), warm_up) };
        let Some((warden, _)) = cancel.run_until_cancelled(connect).await.transpose()? else {
            return Ok(exit_status::get_signal_exit());
        };
        let definition = self.definition_flags.into_definition();
        let mut job = warden.job(&self.job).settings(settings).define(definition);
        if self.force {
            job = job.force();
        }
        if self.from_start {
            job = job.ignore_checkpoint();
        }
        if let Some(id) = self.correlation_id.filter(|id| !id.is_empty()) {
            job = job.correlation_id(id);
        }
        if let Some(expression) = self.schedule {
            let scheduled = cancel.run_until_cancelled(job.on_schedule(expression.as_str())).await;
            let Some(scheduled) = scheduled else { return Ok(exit_status::get_signal_exit()) };
            job = scheduled?;
        }
        let job = job.cancel_on(cancel);
        let outcome = match command {
            Some(command) => command.kill_orphans(self.kill_orphans).run_job(job).await?,
            None => {
                let sql = Sql::from_statements(self.sql).args(self.args);
                job.execute_sql(sql.on_notice(terminal::echo)).await?
            }
        };
        Ok(exit_status::report_outcome(&self.job, outcome))
    }
}
