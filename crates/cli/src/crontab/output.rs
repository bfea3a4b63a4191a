//! Writing imported jobs as a jobs file.

use std::collections::BTreeMap;

use batchwarden::schedule::{Rule, Scheduler};
use toml::Value;

use super::{Account, Imported, Job};
use crate::{jobs_file::MAX_WORKERS, terminal};

impl Imported {
    pub fn render_jobs_file(&self, owner: &Account) -> String {
        let has_other_user =
            self.jobs.iter().flat_map(|job| &job.user).any(|user| *user != owner.name);
        let serve_user = if has_other_user { "root" } else { &owner.name };
        let mut file = format_comment(&format!(
            " From a crontab. Run `batchwarden serve` on this file as {serve_user}, and take these jobs out of cron."
        ));
        for diagnostic in &self.diagnostics {
            file += &format_comment(&format!(" Crontab {diagnostic}"));
        }
        file.extend(format_workers_setting(self.jobs.len()));
        let mut jobs_by_mail = BTreeMap::<_, Vec<_>>::new();
        for job in &self.jobs {
            file += &job.render_table();
            jobs_by_mail.entry(&job.mail).or_default().push(job.name.as_str());
        }
        jobs_by_mail.retain(|mail, _| !mail.recipients.is_empty());
        for (number, (mail, jobs)) in (1..).zip(jobs_by_mail) {
            let name = if number == 1 { "mail".to_owned() } else { format!("mail-{number}") };
            file +=
                &format!("\n[notify.{name}]\n{}", format_setting("email", mail.recipients.clone()));
            file.extend(mail.sender.as_deref().map(|sender| format_setting("from", sender)));
            if jobs.len() < self.jobs.len() {
                file += &format_setting("jobs", jobs);
            }
        }
        file
    }
}

impl Job {
    fn render_table(&self) -> String {
        let mut table = "\n".to_owned();
        table.extend(self.comments.iter().map(|text| format_comment(text)));
        table += &format!("[job.{}]\n{}", self.name, self.render_settings());
        table.extend(self.user.as_deref().map(|user| format_setting("user", user)));
        table.extend(self.per_host.then(|| format_setting("per_host", true)));
        table
    }

    pub(super) fn render_settings(&self) -> String {
        let mut table = format_setting("schedule", self.schedule.as_str());
        table.extend(self.tz.as_deref().map(|tz| format_setting("tz", tz)));
        table += &format_setting("command", self.command.to_toml(&self.env["SHELL"]));
        table += &format_setting("cwd", self.cwd.as_str());
        table += &format_setting("env", self.env.clone());
        // Cron does not catch up on slots missed during downtime.
        if !Rule::new(&self.schedule).is_reboot() {
            table += &format_setting("catch_up", "none");
        }
        table
    }
}

/// Cron starts every job that is due, however many there are.
pub(super) fn format_workers_setting(job_count: usize) -> Option<String> {
    let worker_count = job_count.min(MAX_WORKERS as usize) as u32;
    (job_count > Scheduler::WORKERS).then(|| format_setting("workers", worker_count))
}

pub(super) fn format_setting(key: &str, value: impl Into<Value>) -> String {
    format!("{key} = {}\n", value.into())
}

pub(super) fn format_comment(text: &str) -> String {
    format!("#{}\n", terminal::format_single_line(text))
}
