//! Commands that list, mute and deliver alerts.

mod check;
mod delivery;
mod mute;

use batchwarden::{Result, setup::Setup};

use crate::{context::Context, exit::Exit, terminal};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List open alerts; exits 0 OK, 1 warning, 2 critical, 3 unknown
    #[command(
        after_help = "Examples:\n  batchwarden check\n  batchwarden check --quiet --notify jobs.toml    # from cron"
    )]
    Check(check::Check),
    /// Suppress a job's notifications for a duration
    #[command(after_help = "Example:\n  batchwarden mute export --for 2h")]
    Mute(mute::Mute),
    /// End a job's mute now
    #[command(after_help = "Example:\n  batchwarden unmute export")]
    Unmute(mute::Unmute),
    /// Acknowledge a job's or queue's alerts, which stops their reminders
    #[command(
        visible_alias = "ack",
        after_help = "Example:\n  batchwarden acknowledge export --note 'the vendor is down'"
    )]
    Acknowledge(mute::Acknowledge),
    /// List the messages that have not been delivered
    #[command(after_help = "Examples:\n  batchwarden outbox\n  batchwarden outbox --resend")]
    Outbox(delivery::Outbox),
    /// Send a test message to the receivers in a jobs file
    #[command(after_help = "Example:\n  batchwarden test-message jobs.toml ops")]
    TestMessage(delivery::TestMessage),
    /// Print the SQL that lets a role log from inside its own transactions (PostgreSQL)
    #[command(
        after_help = "Example:\n  batchwarden loopback app | LOOPBACK_PASSWORD=... psql -U postgres appdb"
    )]
    Loopback {
        /// The role that calls start_run and the other logging functions
        role: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Check(check) => return Ok(check.run(context).await),
            Self::TestMessage(test) => return test.run().await,
            Self::Loopback { role } => terminal::print(Setup::loopback_script(&role)?.trim_end())?,
            Self::Mute(mute) => mute.run(context.warden().await?).await?,
            Self::Unmute(unmute) => unmute.run(context.warden().await?).await?,
            Self::Acknowledge(acknowledge) => acknowledge.run(context.warden().await?).await?,
            Self::Outbox(outbox) => outbox.run(context.warden().await?).await?,
        }
        Ok(Exit::OK)
    }
}
