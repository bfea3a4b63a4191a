//! `import pg_cron`: conversion of the table `cron.job`.

use batchwarden::{Error, Result};

use crate::crontab::pg_cron::{Catalog, Conversion};
use crate::{context::Context, exit::Exit, terminal, values};

#[derive(clap::Args)]
pub struct PgCron {
    /// The PostgreSQL database that has `cron.job` [default: the store]
    #[arg(value_name = "URL")]
    url: Option<String>,
    /// The zone of the schedules [default: the server's `cron.timezone`]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
    /// Import the other jobs even if some are rejected
    #[arg(long)]
    partial: bool,
}

impl PgCron {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let is_store = self.url.is_none();
        let url = self.url.map_or_else(|| context.resolve_store(), Ok)?;
        let catalog = Catalog::read(&url).await?;
        let zone = match (self.tz, &catalog.zone) {
            (Some(zone), _) => zone,
            // PostgreSQL reads the sign of a numeric offset as POSIX does, opposite to ISO 8601.
            (None, Some(zone)) if zone.starts_with(char::is_alphabetic) => zone.clone(),
            (None, zone) => {
                let reason = match zone {
                    Some(zone) => {
                        format!("`cron.timezone` is {zone:?}, which is not a zone's name")
                    }
                    None => format!("the role {} may not read `cron.timezone`", catalog.role),
                };
                return Err(Error::invalid(reason).with_hint("specify the zone with --tz"));
            }
        };
        values::parse_zone(&zone).map_err(|error| error.with_hint("specify the zone with --tz"))?;
        let conversion = Conversion::new(&catalog, is_store);
        for error in &conversion.errors {
            terminal::print_message!("{error}");
        }
        if !conversion.errors.is_empty() && !self.partial {
            return Err(Error::invalid("nothing was imported")
                .with_hint("change the refused jobs, or add --partial to import the rest"));
        }
        for note in &conversion.notes {
            terminal::print_message!("{note}");
        }
        if !conversion.has_jobs() {
            return Err(Error::invalid("`cron.job` has no jobs to import"));
        }
        terminal::print(conversion.render_jobs_file(&zone).trim_end())?;
        Ok(Exit::OK)
    }
}
