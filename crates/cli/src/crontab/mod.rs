//! Reading a crontab as cron does, or pg_cron's jobs, and writing them as a jobs file.

mod accounts;
mod busybox;
mod command;
mod convert;
mod lines;
mod names;
mod output;
mod percent;
pub mod pg_cron;

use std::{collections::BTreeMap, fmt};

pub use accounts::{Account, Accounts};
pub use convert::import;

/// Import options that cannot be derived from the crontab.
pub struct ImportOptions {
    /// The user whose jobs are imported from a crontab that has no user column.
    pub owner: Account,
    /// If true, other users' jobs are skipped. Otherwise a user column becomes each job's `user`.
    pub is_owner_explicit: bool,
    pub user_column: UserColumn,
    pub cron: Option<Cron>,
    pub accounts: Accounts,
    /// Whether each slot runs once across the hosts of a store, and not on each host as under cron.
    pub is_shared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserColumn {
    Present,
    Absent,
    /// Treated as absent, except that a command which matches a user name is rejected.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cron {
    /// Debian and Ubuntu: `\\` in a command is one backslash, and CRON_TZ does nothing
    Debian,
    /// Red Hat, Fedora, SUSE and Arch: `\\` stays as it is
    Cronie,
    /// Alpine and other BusyBox systems: `%` is an ordinary character, and only MAILTO, PATH and SHELL can be set
    Busybox,
}

#[derive(Default)]
pub struct Imported {
    pub jobs: Vec<Job>,
    pub diagnostics: Vec<LineDiagnostic>,
}

pub struct Job {
    name: String,
    /// The comment lines directly above the job.
    comments: Vec<String>,
    schedule: String,
    tz: Option<String>,
    command: command::Command,
    user: Option<String>,
    cwd: String,
    env: BTreeMap<String, String>,
    mail: Mail,
    per_host: bool,
}

/// The addresses from `MAILTO` and `MAILFROM`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Mail {
    recipients: Vec<String>,
    sender: Option<String>,
}

/// A diagnostic for a line. It never quotes a command or a value, which may contain a password.
pub struct LineDiagnostic {
    line: usize,
    text: String,
    pub is_error: bool,
}

impl fmt::Display for LineDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error { " is refused" } else { "" };
        write!(f, "line {}{severity}: {}", self.line, self.text)
    }
}
