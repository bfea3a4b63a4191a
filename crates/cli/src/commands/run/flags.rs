//! The flags that apply to one call.

use std::time::Duration;

use batchwarden::{duration, lock::Wait, retry::Backoff, run::Settings};
use jiff::{Span, civil::Date, tz::TimeZone};

use crate::values;

// The flags that `run` and `lock` share.
#[derive(clap::Args)]
pub struct LockFlags {
    /// How long to wait for the lock, or `forever`
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = values::parse_wait)]
    pub wait: Wait,
    /// The lease duration, after which another host can acquire a dead holder's lock
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    pub lease: Duration,
    /// The delay between TERM and KILL
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    pub kill_after: Duration,
}

#[derive(clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    lock: LockFlags,
    /// Stop each attempt after this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Further attempts after a failure or a timeout, under the same lock
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// The delay before the first retry; it doubles, with jitter
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration::parse)]
    backoff: Duration,
    /// The maximum delay between attempts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    max_backoff: Duration,
    /// Do not run if this key has succeeded before; {date} in it becomes the business date
    #[arg(long)]
    key: Option<String>,
    /// The business date [default: the slot's, else today]
    #[arg(long, value_parser = values::parse_date)]
    date: Option<Date>,
    /// An offset to the default business date, as in '-1 month'
    #[arg(long, value_name = "OFFSET", allow_hyphen_values = true, value_parser = values::parse_date_offset)]
    date_offset: Option<Span>,
    /// Time zone of business dates [default: the job's, or the host's for a new job]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = values::parse_zone)]
    tz: Option<TimeZone>,
    /// Give each host its own lock, slots and keys, for work on local files
    #[arg(long)]
    per_host: bool,
    /// How much of the run's output to store, besides its head and tail [default: 100MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::parse_size)]
    max_output: Option<u64>,
}

impl RunFlags {
    pub fn into_settings(self) -> Settings {
        let mut settings = Settings::default()
            .wait(self.lock.wait)
            .lease(self.lock.lease)
            .kill_after(self.lock.kill_after)
            .retries(self.retries)
            .backoff(Backoff::new(self.backoff, self.max_backoff))
            .date_offset(self.date_offset.unwrap_or_default())
            .per_host(self.per_host);
        settings.timeout = self.timeout;
        settings.date = self.date;
        settings.key = self.key;
        settings.tz = self.tz;
        settings.max_output = self.max_output.unwrap_or(settings.max_output);
        settings
    }
}
