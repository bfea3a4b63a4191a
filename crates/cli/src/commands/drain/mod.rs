//! Draining a table.

mod display;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use batchwarden::drain::{Drain, Row, Totals};
use batchwarden::{Result, Warden};
use tokio_util::sync::CancellationToken;

use self::display::Display;
use super::run::exit_status;
use crate::context::Context;
use crate::exit::Exit;
use crate::supervise::{Signals, cap_worker_count, item::ItemCommand};
use crate::terminal::Format;

/// Exceeds the delay between an interrupted command's TERM and KILL.
const GRACE_PERIOD: Duration = Duration::from_secs(15);

const EXAMPLES: &str = r#"Examples:
  batchwarden drain orders --where "status = 'pending'" --set "status = 'billed'" --batch 500 \
      --sql "insert into invoices (order_id) values ((\$1->>'id')::int)"
  batchwarden drain orders --where "status = 'billed'" --set "status = 'shipped'" --workers 8 \
      --on-fail "status = 'failed', error = \$1" -- ./ship.sh"#;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Process the matching rows of your own table, in parallel
    #[command(after_help = EXAMPLES)]
    Drain(Box<Args>),
}

#[derive(clap::Args)]
pub struct Args {
    /// The table, in the store's database
    table: String,
    /// The SQL condition that selects the pending rows
    #[arg(long = "where", value_name = "COND")]
    condition: String,
    /// The SQL assignments that mark a row as done, so that it no longer matches
    #[arg(long, value_name = "ASSIGNMENTS")]
    set: String,
    /// The SQL assignments that mark a row as failed; $1 is the error message
    #[arg(long, value_name = "ASSIGNMENTS")]
    on_fail: Option<String>,
    /// The order in which to claim rows
    #[arg(long, value_name = "EXPR")]
    order_by: Option<String>,
    /// The number of batches to process concurrently
    #[arg(long, value_name = "N", default_value_t = 1)]
    workers: usize,
    /// The number of rows to claim and mark together
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// Wait for new rows instead of exiting
    #[arg(long)]
    follow: bool,
    /// The lease duration, after which the run is LOST if this process has died
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = batchwarden::duration::parse)]
    lease: Duration,
    /// Validate the arguments and show the matching rows, without changing any
    #[arg(long)]
    dry_run: bool,
    /// The job to record the run under [default: drain:TABLE]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Print no counts unless a row failed
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    format: Format,
    /// A statement to run for each row, in the claiming transaction; $1 is the row as JSON
    #[arg(long, value_name = "STATEMENT", allow_hyphen_values = true, conflicts_with = "command")]
    #[arg(required_unless_present_any = ["command", "dry_run"])]
    sql: Option<String>,
    #[command(flatten)]
    command: ItemCommand,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let Self::Drain(args) = self;
        if let Some(exit) = args.command.check_executable() {
            return Ok(exit);
        }
        let drain = args.build_drain(context.wait_for_warden().await?);
        if args.dry_run {
            let preview = drain.dry_run(args.sql.as_deref()).await?;
            args.format.print(&preview, display::render_preview)?;
            return Ok(Exit::OK);
        }
        let (finish, cancel) = (CancellationToken::new(), CancellationToken::new());
        let display = Arc::new(Display::new());
        let listener = display.clone();
        let drain = drain
            .finish_on(finish.clone())
            .cancel_on(cancel.clone())
            .on_event(move |event| listener.show_event(event));
        let signals = Signals::listen()?;
        let on_finish = |_| {
            finish.cancel();
            display
                .print_message("finishing the rows in progress; a second signal interrupts them");
        };
        let work = args.run_drain(drain, &cancel);
        let outcome = signals.run_with_shutdown(work, on_finish, || cancel.cancel()).await;
        display.clear();
        let totals = outcome?;
        if let Some(outcome) = totals.not_started {
            return Ok(exit_status::report_outcome(&totals.job, outcome));
        }
        if args.format.json {
            args.format.print(&totals, Totals::to_string)?;
        } else if !args.quiet || totals.failed > 0 {
            display.print_message(format_args!("{}: {totals}", args.table));
        }
        Ok(match totals {
            Totals { stopped: true, .. } => exit_status::get_signal_exit(),
            Totals { failed: 0, .. } => Exit::OK,
            _ => Exit::FAILED,
        })
    }
}

impl Args {
    fn build_drain(&self, warden: &Warden) -> Drain {
        let mut drain = warden.drain(&self.table, &self.condition, &self.set);
        if let Some(assignments) = &self.on_fail {
            drain = drain.on_fail(assignments);
        }
        if let Some(expressions) = &self.order_by {
            drain = drain.order_by(expressions);
        }
        if let Some(name) = &self.job {
            drain = drain.job(name);
        }
        drain
            .workers(cap_worker_count(self.workers))
            .batch(self.batch)
            .follow(self.follow)
            .lease(self.lease)
    }

    /// Runs `drain`. A supervisor error cancels it instead of failing the row.
    async fn run_drain(&self, drain: Drain, cancel: &CancellationToken) -> Result<Totals> {
        if let Some(statement) = &self.sql {
            return drain.sql(statement).await;
        }
        let internal_error = OnceLock::new();
        let work = async |row: Row| {
            let input = format!("{}\n", row.json());
            let env = [("PGAPPNAME", row.application_name().to_owned())];
            match self.command.run(input.as_bytes(), &env, row.interrupted()).await {
                Ok(command_exit) => command_exit.to_result(),
                Err(error) => {
                    cancel.cancel();
                    Err(internal_error.get_or_init(|| error).to_string().into())
                }
            }
        };
        let outcome = drain.grace(GRACE_PERIOD).run(work).await;
        internal_error.into_inner().map_or(outcome, Err)
    }
}
