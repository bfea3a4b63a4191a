//! `import`: conversion of another scheduler's jobs.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use batchwarden::{Error, Result};
use jiff::Timestamp;

use super::import_pg_cron::PgCron;
use crate::crontab::{self, Accounts, Cron, ImportOptions, UserColumn};
use crate::{exit::Exit, oracle_import, terminal};

const MAX_CRONTAB_MEBIBYTES: u64 = 1;
const MAX_ORACLE_SCRIPT_MEBIBYTES: u64 = 16;

#[derive(clap::Subcommand)]
pub enum Import {
    /// Print a jobs file that is equivalent to a crontab
    #[command(after_help = "Examples:
  crontab -l | batchwarden import crontab > jobs.toml
  batchwarden import crontab /etc/cron.d/shop > jobs.toml")]
    Crontab(Crontab),
    /// Print a jobs file that is equivalent to the jobs of pg_cron
    #[command(
        name = "pg_cron",
        after_help = "Example:
  batchwarden import pg_cron postgres://admin@db1/postgres > jobs.toml"
    )]
    PgCron(PgCron),
    /// Print a psql script that is equivalent to an Oracle script of DBMS_SCHEDULER and DBMS_JOB calls
    #[command(after_help = "Example:
  batchwarden import oracle export.sql > jobs.sql && psql -f jobs.sql")]
    Oracle(Oracle),
}

#[derive(clap::Args)]
pub struct Crontab {
    /// The crontab [default: standard input]
    file: Option<PathBuf>,
    /// Each line has a user column after the schedule [default: for /etc/crontab and files in cron.d]
    #[arg(long, overrides_with = "no_system")]
    system: bool,
    /// No line has a user column
    #[arg(long)]
    no_system: bool,
    /// Import only this user's jobs, for a `serve` that this user runs [default: all jobs]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The cron implementation that read this crontab, for lines whose meaning depends on it
    #[arg(long, value_name = "KIND")]
    cron: Option<Cron>,
    /// Run each slot once across the hosts that share the store [default: on each host, as under cron]
    #[arg(long)]
    shared: bool,
    /// Import the other lines even if some are rejected
    #[arg(long)]
    partial: bool,
}

#[derive(clap::Args)]
pub struct Oracle {
    /// The script, from Toad, SQL Developer or DBMS_METADATA, or handwritten [default: standard input]
    file: Option<PathBuf>,
    /// Import the other jobs even if some lines are rejected
    #[arg(long)]
    partial: bool,
}

impl Crontab {
    pub fn run(self) -> Result<Exit> {
        let (file, origin) = resolve_input(self.file.as_deref());
        let text = read_crontab(file).map_err(|error| error.context(&origin))?;
        let accounts = Accounts::read_from_host();
        let options = ImportOptions {
            owner: accounts.resolve_owner(self.user.as_deref())?,
            is_owner_explicit: self.user.is_some(),
            user_column: self.detect_user_column(),
            cron: self.cron,
            accounts,
            is_shared: self.shared,
        };
        let imported = crontab::import(&text, &options);
        let error_count =
            imported.diagnostics.iter().filter(|diagnostic| diagnostic.is_error).count();
        let should_fail = error_count > 0 && !self.partial;
        for diagnostic in imported.diagnostics.iter().filter(|item| item.is_error || !should_fail) {
            terminal::print_message!("{origin}, {diagnostic}");
        }
        if should_fail {
            return Err(build_rejection_error(error_count));
        }
        if imported.jobs.is_empty() {
            let message = format!("{origin} has no jobs to import for {}", options.owner.name);
            return Err(
                Error::invalid(message).with_hint("pass a crontab in the format of `crontab -l`")
            );
        }
        terminal::print(imported.render_jobs_file(&options.owner).trim_end())?;
        Ok(Exit::OK)
    }

    fn detect_user_column(&self) -> UserColumn {
        let is_system_crontab = |file: PathBuf| {
            file.ends_with("etc/crontab")
                || file.parent().is_some_and(|parent| parent.ends_with("cron.d"))
        };
        let file = self.file.as_ref().and_then(|file| std::path::absolute(file).ok());
        if self.no_system {
            UserColumn::Absent
        } else if self.system || file.is_some_and(is_system_crontab) {
            UserColumn::Present
        } else {
            UserColumn::Unknown
        }
    }
}

impl Oracle {
    pub fn run(self) -> Result<Exit> {
        let (file, origin) = resolve_input(self.file.as_deref());
        let imported = read_input(file, "script", MAX_ORACLE_SCRIPT_MEBIBYTES)
            .and_then(|bytes| {
                oracle_import::import(&bytes, Timestamp::now()).map_err(Error::invalid)
            })
            .map_err(|error| error.context(&origin))?;
        let error_count = imported.diagnostics.iter().filter(|item| item.is_error).count();
        let should_fail = error_count > 0 && !self.partial;
        for diagnostic in imported.diagnostics.iter().filter(|item| item.is_error || !should_fail) {
            terminal::print_message!("{origin}, {diagnostic}");
        }
        if should_fail {
            return Err(build_rejection_error(error_count));
        }
        let sql = imported.sql.ok_or_else(|| {
            Error::invalid(format!("{origin} has no dbms_scheduler or dbms_job call to import"))
        })?;
        terminal::print(sql)?;
        Ok(Exit::OK)
    }
}

/// Returns the file, or `None` for standard input, and its name for messages.
fn resolve_input(argument: Option<&Path>) -> (Option<&Path>, String) {
    let file = argument.filter(|file| *file != Path::new("-"));
    (file, file.map_or("standard input".into(), |file| file.display().to_string()))
}

fn build_rejection_error(error_count: usize) -> Error {
    let lines = if error_count == 1 { "that line" } else { "those lines" };
    let hint = format!("change {lines}, or add --partial to import the rest");
    Error::invalid("nothing was imported").with_hint(hint)
}

/// Decodes lossily: invalid UTF-8 is allowed in a comment, so each line is validated separately.
fn read_crontab(file: Option<&Path>) -> Result<String> {
    let bytes = read_input(file, "crontab", MAX_CRONTAB_MEBIBYTES)?;
    if bytes.contains(&0) {
        return Err(Error::invalid("the crontab has NUL bytes, as UTF-16 does; save it as UTF-8"));
    }
    Ok(String::from_utf8_lossy_owned(bytes))
}

/// `input_kind` names the content in messages.
fn read_input(file: Option<&Path>, input_kind: &str, max_mebibytes: u64) -> Result<Vec<u8>> {
    let build_read_error =
        |error: std::io::Error| Error::invalid(format!("cannot read the {input_kind}: {error}"));
    let source: Box<dyn Read> = match file {
        Some(file) => Box::new(std::fs::File::open(file).map_err(build_read_error)?),
        None if std::io::stdin().is_terminal() => {
            let message =
                format!("the input is a terminal; specify a file, or pipe in a {input_kind}");
            return Err(Error::invalid(message));
        }
        None => Box::new(std::io::stdin()),
    };
    let (mut bytes, max_bytes) = (Vec::new(), max_mebibytes << 20);
    source.take(max_bytes + 1).read_to_end(&mut bytes).map_err(build_read_error)?;
    if bytes.len() as u64 > max_bytes {
        return Err(Error::invalid(format!(
            "a {input_kind} may have at most {max_mebibytes} MiB; import it in parts"
        )));
    }
    Ok(bytes)
}
