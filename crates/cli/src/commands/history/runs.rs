//! `runs`.

use batchwarden::{Error, Result, Warden, duration, history::RunFilter, run::Status};
use jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::lists::render_runs;
use crate::{terminal::Format, values};

pub const HELP: &str = "\
Examples:
  batchwarden runs backup
  batchwarden runs --status failed --limit 100
  batchwarden runs --group finance --date 2027-01-31
  batchwarden runs --since 12h --until 1h";

#[derive(clap::Args)]
pub struct Args {
    /// Only runs of this job
    job: Option<String>,
    /// Only runs with this status
    #[arg(long)]
    status: Option<Status>,
    /// Only runs for this business date
    #[arg(long, value_parser = values::parse_date)]
    date: Option<Date>,
    /// Only runs that started at or after this time, or at most this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time_bound)]
    since: Option<Timestamp>,
    /// Only runs that started before this time, or more than this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time_bound)]
    until: Option<Timestamp>,
    /// Only runs with this correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Only runs of the jobs in this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The maximum number of runs to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    limit: u32,
    #[command(flatten)]
    format: Format,
}

/// A time, local unless it has an offset, or a duration before now. A duration needs its unit,
/// since `2027` would otherwise mean seconds.
fn parse_time_bound(text: &str) -> Result<Timestamp> {
    values::parse_instant(text, &TimeZone::system()).or_else(|error| {
        let has_unit = text.trim_end().ends_with(char::is_alphabetic);
        let age = duration::parse(text).ok().filter(|_| has_unit);
        age.and_then(|age| Timestamp::now().checked_sub(age).ok())
            .ok_or_else(|| error.with_hint("or a duration such as 12h"))
    })
}

impl Args {
    pub async fn run(self, warden: &Warden) -> Result<()> {
        if let Some((since, until)) = self.since.zip(self.until)
            && since > until
        {
            return Err(Error::invalid(format!("--since ({since}) is after --until ({until})")));
        }
        let mut filter = RunFilter::default().limit(self.limit);
        (filter.job, filter.status, filter.date) = (self.job, self.status, self.date);
        (filter.since, filter.until) = (self.since, self.until);
        (filter.correlation_id, filter.group) = (self.correlation_id, self.group);
        let runs = warden.history().list_runs(&filter).await?;
        // With `--json`, a job that has never run yields an empty list, not an error.
        if let Some(job) = filter.job.filter(|_| runs.is_empty() && !self.format.json) {
            warden.history().get_job(&job).await?;
        }
        let now = warden.now().await?;
        self.format.print(&runs, |runs| render_runs(runs, now))
    }
}
