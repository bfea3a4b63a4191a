//! Converting the rows of pg_cron's `cron.job` to a jobs file.

mod catalog;

use std::collections::{BTreeMap, HashSet};

use batchwarden::calendar::{Calendars, Schedule};
use batchwarden::lock::LockName;
use jiff::tz::TimeZone;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use catalog::Catalog;

use super::output::{format_comment, format_setting, format_workers_setting};
use catalog::JobRow;

const RESERVED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The result of a conversion. No message quotes a command, which may contain a password.
pub struct Conversion<'a> {
    catalog: &'a Catalog,
    /// Whether the catalog's database and role are those of the store.
    is_store: bool,
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    job_names: HashSet<String>,
    job_tables: String,
    /// The name in `[database]` of each URL.
    database_names: BTreeMap<String, String>,
}

impl<'a> Conversion<'a> {
    pub fn new(catalog: &'a Catalog, is_store: bool) -> Self {
        let mut conversion = Self {
            catalog,
            is_store,
            errors: Vec::new(),
            notes: Vec::new(),
            job_names: HashSet::new(),
            job_tables: String::new(),
            database_names: BTreeMap::new(),
        };
        if catalog.has_row_security {
            let role = &catalog.role;
            let note = format!("the role {role} sees only its own jobs; a superuser sees all");
            conversion.notes.push(note);
        }
        for row in &catalog.jobs {
            if let Err(reason) = conversion.convert_row(row) {
                conversion.errors.push(format!("job {} is refused: {reason}", row.jobid));
            }
        }
        if !conversion.database_names.is_empty() {
            let note = "the URLs in [database] have no password or TLS settings; add them, or use a password file";
            conversion.notes.push(note.to_owned());
        }
        conversion
    }

    pub fn has_jobs(&self) -> bool {
        !self.job_names.is_empty()
    }

    pub fn render_jobs_file(&self, zone: &str) -> String {
        let Catalog { database, role, .. } = self.catalog;
        let mut file = format_comment(" From pg_cron. Remove these jobs with `cron.unschedule`.");
        if self.is_store {
            file += &format_comment(&format!(
                " A job without `database` requires the store to be {database}, with the role {role}."
            ));
        }
        let messages = self.errors.iter().chain(&self.notes);
        file.extend(messages.map(|message| format_comment(&format!(" Note: {message}"))));
        file += &format_setting("tz", zone);
        file.extend(format_workers_setting(self.job_names.len()));
        if !self.database_names.is_empty() {
            file += "\n[database]\n";
        }
        for (url, name) in &self.database_names {
            file += &format_setting(&format_key(name), url.as_str());
        }
        file + &self.job_tables
    }

    fn convert_row(&mut self, row: &JobRow) -> Result<(), String> {
        let schedule = self.convert_schedule(row)?;
        if row.command.trim().is_empty() {
            return Err("its command is empty".into());
        }
        let mut table = format!("\n[job.{}]\n", format_key(&self.generate_job_name(row)));
        let schedule_setting = format_setting("schedule", schedule);
        if row.active == Some(false) {
            let note = format!("job {} is inactive, so its schedule is a comment", row.jobid);
            self.notes.push(note);
            table += &format_comment(&format!(" {}", schedule_setting.trim_end()));
        } else {
            table += &schedule_setting;
        }
        table.extend(self.register_database(row).map(|name| format_setting("database", name)));
        table += &format_setting("sql", row.command.as_str());
        // pg_cron does not catch up on slots missed during downtime.
        self.job_tables += &(table + &format_setting("catch_up", "none"));
        Ok(())
    }

    fn convert_schedule(&mut self, row: &JobRow) -> Result<String, String> {
        let mut fields: Vec<_> = row.schedule.split_whitespace().collect();
        if let ["@reboot" | "@restart", ..] = fields[..] {
            return Err("pg_cron runs it when PostgreSQL starts, but `@reboot` here means each \
                        boot of a host; leave it in pg_cron"
                .into());
        }
        if fields.len() > 5 {
            fields.truncate(5);
            let note =
                format!("job {} keeps five time fields, as pg_cron ignores others", row.jobid);
            self.notes.push(note);
        }
        let mut schedule = fields.join(" ");
        if let [_, _, day, _, weekday] = fields[..]
            && !day.starts_with('*')
            && !weekday.starts_with('*')
        {
            match self.catalog.requires_both_days {
                // Spring's dialect requires both day fields to match.
                Some(true) => schedule.insert_str(0, "spring: 0 "),
                Some(false) => {}
                None => {
                    return Err(
                        "its days depend on `cron.match_dom_and_dow`, which this role may \
                                not read; import it as a superuser"
                            .into(),
                    );
                }
            }
        }
        Schedule::parse(&schedule, &Calendars::new(), TimeZone::UTC, None)
            .map_err(|error| error.to_string())?;
        Ok(schedule)
    }

    /// A name is optional in pg_cron, and unique only for each role.
    fn generate_job_name(&mut self, row: &JobRow) -> String {
        let valid_name = row.jobname.clone().filter(|name| LockName::new(name).is_ok());
        let mut name = valid_name.unwrap_or_else(|| format!("pg-cron-{}", row.jobid));
        while !self.job_names.insert(name.clone()) {
            name += &format!("-{}", row.jobid);
        }
        name
    }

    /// Returns the job's entry in `[database]`, or `None` if it runs on the store's connection.
    /// A job of another role always has an entry, so that it does not gain the store's privileges.
    fn register_database(&mut self, row: &JobRow) -> Option<String> {
        let catalog = self.catalog;
        let database = row.database.as_ref().unwrap_or(&catalog.database);
        let role = row.username.as_ref().unwrap_or(&catalog.role);
        let host = row.nodename.as_deref().unwrap_or_default();
        let port = row.nodeport.unwrap_or(catalog.port);
        let is_same_server = port == catalog.port
            && (matches!(host, "" | "localhost" | "127.0.0.1" | "::1") || host.starts_with('/'));
        let is_same_login = *database == catalog.database && *role == catalog.role;
        if self.is_store && is_same_server && is_same_login {
            return None;
        }
        let escape = |text: &str| utf8_percent_encode(text, RESERVED_IN_URL).to_string();
        let mut name = format!("{database}-{role}");
        let address = match is_same_server {
            true => catalog.address.clone(),
            false => format!("{}:{port}", escape(host)),
        };
        let url = format!("postgres://{}@{address}/{}", escape(role), escape(database));
        if self.database_names.values().any(|other| *other == name) {
            name += &format!("-{}", row.jobid);
        }
        Some(self.database_names.entry(url).or_insert(name).clone())
    }
}

/// Formats `name` as a TOML key.
fn format_key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    // Unlike a TOML string, a JSON string is never multi-line, so it is also a valid key.
    if is_bare { name.to_owned() } else { serde_json::Value::from(name).to_string() }
}
