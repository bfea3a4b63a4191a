//! Converting a crontab line by line. Each setting applies to the jobs below it.

use std::{collections::BTreeMap, path::Path};

use batchwarden::calendar::{self, Calendars, Schedule};
use batchwarden::schedule::Rule;
use jiff::tz::TimeZone;

use super::command::{Command, DEFAULT_SHELL};
use super::lines::{self, Line, split_first_word};
use super::names::Names;
use super::{
    Cron, ImportOptions, Imported, Job, LineDiagnostic, Mail, UserColumn, busybox, percent,
};

const DEFAULT_PATH: &str = "/usr/bin:/bin";
/// Every job repeats the variables above it, so a small crontab could expand to a huge jobs file.
const MAX_VARIABLE_BYTES: usize = 8 << 20;

pub fn import(text: &str, options: &ImportOptions) -> Imported {
    let defaults = [("PATH", DEFAULT_PATH), ("SHELL", DEFAULT_SHELL)];
    let mut converter = Converter {
        options,
        line: 0,
        env: defaults.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        variable_bytes: 0,
        tz: Ok(None),
        recipients: None,
        sender: None,
        comments: Vec::new(),
        names: Names::default(),
        imported: Imported::default(),
    };
    // BusyBox passes its own PATH on, as `serve` does.
    if converter.is_busybox() {
        converter.env.remove("PATH");
    }
    let mut continued_line = String::new();
    for (number, line) in lines::enumerate_lines(text).chain([(0, "")]) {
        if continued_line.is_empty() {
            converter.line = number;
        }
        if let Some(start) = line.strip_suffix('\\').filter(|_| converter.is_busybox()) {
            continued_line += start;
        } else if let Err(text) =
            converter.convert_line(&(std::mem::take(&mut continued_line) + line))
        {
            let diagnostic = LineDiagnostic { line: converter.line, text, is_error: true };
            converter.imported.diagnostics.push(diagnostic);
        }
    }
    converter.imported
}

struct Converter<'a> {
    options: &'a ImportOptions,
    line: usize,
    /// Excludes the defaults that depend on a job's user.
    env: BTreeMap<String, String>,
    variable_bytes: usize,
    /// The error is the line of a CRON_TZ that was refused.
    tz: Result<Option<String>, usize>,
    /// None until a line sets MAILTO.
    recipients: Option<Vec<String>>,
    sender: Option<String>,
    comments: Vec<String>,
    names: Names,
    imported: Imported,
}

impl Converter<'_> {
    fn is_busybox(&self) -> bool {
        self.options.cron == Some(Cron::Busybox)
    }

    fn convert_line(&mut self, line: &str) -> Result<(), String> {
        let comments = std::mem::take(&mut self.comments);
        let line = if self.is_busybox() { self.strip_busybox_comment(line) } else { line };
        match lines::parse_line(line)? {
            Line::Blank => {}
            Line::Comment(comment) => {
                self.comments = comments;
                self.comments.push(comment.to_owned());
            }
            Line::Setting { name, value } => self.set_variable(name, value)?,
            Line::Job { schedule, remainder } => {
                if let Some((user, field)) = self.split_user_column(remainder)? {
                    let job = self.convert_job(schedule, user, field, comments)?;
                    self.imported.jobs.push(job);
                }
            }
        }
        Ok(())
    }

    /// BusyBox ends a line at any `#`, even one that a shell would not read as a comment.
    fn strip_busybox_comment<'t>(&mut self, line: &'t str) -> &'t str {
        let Some((code, _)) = line.split_once('#').filter(|(code, _)| !code.trim().is_empty())
        else {
            return line;
        };
        if !code.ends_with([' ', '\t']) || percent::is_unterminated(code) {
            self.add_note("it ends at its `#`, as under BusyBox");
        }
        code
    }

    fn add_note(&mut self, text: impl Into<String>) {
        let diagnostic = LineDiagnostic { line: self.line, text: text.into(), is_error: false };
        self.imported.diagnostics.push(diagnostic);
    }

    fn set_variable(&mut self, name: &str, value: &str) -> Result<(), String> {
        let is_debian = self.options.cron == Some(Cron::Debian);
        // Debian's cron trims a value even inside quotes, whatever its manual says.
        let value = if is_debian { value.trim_end() } else { value };
        match name {
            _ if self.is_busybox() && !["MAILTO", "PATH", "SHELL"].contains(&name) => {
                self.add_note(
                    "skipped, as BusyBox ignores every variable but MAILTO, PATH and SHELL",
                );
                return Ok(());
            }
            // Cron does not allow overriding LOGNAME.
            "LOGNAME" => return Ok(()),
            "HOME" | "SHELL" if !value.starts_with('/') => {
                return Err(format!("cron expands nothing in {name}; use an absolute path"));
            }
            "PATH" if value.contains(['$', '~']) => {
                self.add_note("cron expands nothing in PATH, so it is kept as it is written");
            }
            "CRON_TZ" if !is_debian => {
                self.tz = Err(self.line);
                let zone = if value.is_empty() { "UTC" } else { value };
                calendar::zone(zone).map_err(|error| error.to_string())?;
                self.tz = Ok(Some(zone.to_owned()));
                if self.options.cron.is_none() {
                    self.add_note("CRON_TZ sets the schedules' zone, as under cronie; Debian's cron ignores it, so add --cron debian if that read this");
                }
            }
            "CRON_TZ" => self
                .add_note("CRON_TZ is ignored, as by Debian's cron; `tz` sets a schedule's zone"),
            "TZ" if self.tz == Ok(None) => {
                self.add_note("TZ reaches the commands only, as under cron; `tz` sets the zone");
            }
            "RANDOM_DELAY" => self.add_note("jobs start on time, with no random delay"),
            "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                let note = format!("{name} has no effect on mail, which is plain text in UTF-8");
                self.add_note(note);
            }
            "MAILTO" => {
                let recipients = parse_addresses(name, value)?;
                if !recipients.is_empty() {
                    self.add_note("mail is sent when a job fails or is late, not whenever it prints; `batchwarden show` has each run's output");
                }
                self.recipients = Some(recipients);
            }
            "MAILFROM" => match &parse_addresses(name, value)?[..] {
                [_, _, ..] => return Err("MAILFROM has several addresses; give one".into()),
                addresses => self.sender = addresses.first().cloned(),
            },
            _ => {}
        }
        self.env.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// Without MAILTO, `user_name` is mailed as under cron only if MAILFROM implies a mail server.
    fn resolve_mail(&mut self, user_name: &str) -> Result<Mail, String> {
        let is_first_job = self.imported.jobs.is_empty();
        let recipients = match (self.recipients.clone(), self.sender.is_some()) {
            (Some(recipients), _) => recipients,
            (None, true) => parse_addresses("the user's name", user_name)?,
            (None, false) if is_first_job => {
                self.add_note("with no MAILTO, cron mails a job's output to its user and batchwarden sends nothing; add a [notify] table to be notified of failures");
                Vec::new()
            }
            (None, false) => Vec::new(),
        };
        Ok(Mail { recipients, sender: self.sender.clone() })
    }

    /// Splits the text after a job's time fields into the value of `user`, if the job needs one,
    /// and the command. Returns `None` if the job is skipped.
    fn split_user_column<'t>(
        &mut self,
        remainder: &'t str,
    ) -> Result<Option<(Option<&'t str>, &'t str)>, String> {
        let ImportOptions { owner, is_owner_explicit, user_column, .. } = self.options;
        let (user, command) = split_first_word(remainder);
        if *user_column != UserColumn::Present {
            Ok(Some((None, remainder)))
        } else if user != owner.name && (command.is_empty() || !is_valid_user_name(user)) {
            Err("the line names no user; add --no-system if this is a user's own crontab".into())
        } else if !is_owner_explicit {
            Ok(Some((Some(user), command)))
        } else if user == owner.name {
            Ok(Some((None, command)))
        } else {
            self.add_note(format!("skipped, as it is a job of {user}"));
            Ok(None)
        }
    }

    /// Returns the variables and the working directory of a job of `user_name`.
    fn build_environment(&mut self, user_name: &str) -> (BTreeMap<String, String>, String) {
        let ImportOptions { owner, accounts, cron, .. } = self.options;
        let mut env = self.env.clone();
        env.insert("LOGNAME".to_owned(), user_name.to_owned());
        if matches!(cron, Some(Cron::Cronie | Cron::Busybox)) {
            env.entry("USER".to_owned()).or_insert_with(|| user_name.to_owned());
        }
        let is_owner = user_name == owner.name;
        let home = if is_owner { Some(owner.home.as_str()) } else { accounts.get_home(user_name) };
        if home.is_none() {
            self.add_note(format!("/etc/passwd has no user {user_name}; if that word is part of the command, add --no-system"));
        }
        if let Some(cwd) = self.env.get("HOME") {
            return (env, cwd.clone());
        }
        env.extend(home.map(|home| ("HOME".to_owned(), home.to_owned())));
        // A service account's home often does not exist.
        let cwd = home.filter(|home| is_owner || Path::new(home).is_dir()).unwrap_or_else(|| {
            self.add_note(format!("`cwd` is /, as {user_name} has no home directory on this host"));
            "/"
        });
        (env, cwd.to_owned())
    }

    fn convert_job(
        &mut self,
        schedule: String,
        user: Option<&str>,
        field: &str,
        comments: Vec<String>,
    ) -> Result<Job, String> {
        let schedule =
            if self.is_busybox() { busybox::translate_schedule(&schedule)? } else { schedule };
        let is_reboot = Rule::new(&schedule).is_reboot();
        if is_reboot {
            self.add_note("it also runs when `serve` first loads it, and then once for each boot");
        } else {
            Schedule::parse(&schedule, &Calendars::new(), TimeZone::UTC, None)
                .map_err(|error| error.to_string())?;
        }
        let tz =
            self.tz.clone().map_err(|line| format!("its zone, from line {line}, is unknown"))?;
        if self.variable_bytes <= MAX_VARIABLE_BYTES {
            self.variable_bytes += self.env.iter().map(|(k, v)| k.len() + v.len()).sum::<usize>();
        }
        if self.variable_bytes > MAX_VARIABLE_BYTES {
            return Err("the jobs' variables total over 8 MiB; import it in parts".into());
        }
        let command = Command::parse(field, self.options.cron)?;
        if !command.input.is_empty() {
            self.add_note("the text after its first unescaped `%` is the command's input; add --cron busybox if it is part of the command");
        }
        if command.has_background_process() {
            self.add_note("a run lasts, and holds the job's lock, until the process started with `&` has exited; start a daemon with `setsid -f`");
        }
        let search_path = self.env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
        if let Some(word) = command.find_unknown_program(&search_path.unwrap_or_default()) {
            let is_ambiguous = self.options.user_column == UserColumn::Unknown;
            if is_ambiguous && self.options.accounts.contains(word) {
                return Err(format!(
                    "`{word}` is a user here, and no program; add --system if each job names its \
                     user, or else --no-system"
                ));
            }
            let hint = if is_ambiguous { "; if it is a user's name, add --system" } else { "" };
            self.add_note(format!("this host has no `{word}` on the job's PATH{hint}"));
        }
        let options = self.options;
        let user_name = user.unwrap_or(&options.owner.name);
        let (env, cwd) = self.build_environment(user_name);
        let job = Job {
            name: String::new(),
            comments,
            schedule,
            tz,
            command,
            user: user.map(str::to_owned),
            cwd,
            env,
            mail: self.resolve_mail(user_name)?,
            per_host: is_reboot || !options.is_shared,
        };
        // A job's zone is recorded once for all hosts, so hosts in different zones need different jobs.
        let host_zone = TimeZone::system();
        let zone_name = host_zone.iana_name().filter(|_| job.per_host && job.tz.is_none());
        let identity = job.render_settings()
            + zone_name.filter(|name| !name.ends_with("UTC")).unwrap_or_default();
        Ok(Job { name: self.names.generate(&job.command.text, &identity), ..job })
    }
}

/// Allows the domain separators of directory services.
fn is_valid_user_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || r"_-.$@\+".contains(c))
}

/// Parses the value of the variable `name`. A bare user name is a local address.
fn parse_addresses(name: &str, list: &str) -> Result<Vec<String>, String> {
    if list.contains('$') {
        return Err(format!("only some crons expand `$` in {name}; write the address in full"));
    }
    let parse_address = |text: &str| {
        let address = format!("{text}{}", if text.contains('@') { "" } else { "@localhost" });
        match address.parse::<lettre::Address>() {
            Ok(_) => Ok(address),
            Err(_) => Err(format!("{name} is not a list of addresses; put commas between them")),
        }
    };
    list.split([',', ' ']).filter(|text| !text.is_empty()).map(parse_address).collect()
}
