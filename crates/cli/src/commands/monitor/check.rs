//! `check`: interactive, and as a monitoring plugin.

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use batchwarden::{Error, Result, alert::Alert, run::Level};
use jiff::Timestamp;

use crate::terminal::{self, Format, format_local_time, format_relative_time, format_single_line};
use crate::{context::Context, exit::Exit, notify};

#[derive(clap::Args)]
pub struct Check {
    /// Only these jobs
    jobs: Vec<String>,
    /// Only jobs in this group
    #[arg(long)]
    group: Option<String>,
    /// Only jobs that this team owns
    #[arg(long, value_name = "TEAM")]
    owner_team: Option<String>,
    /// List the alerts of muted jobs too; they never change the exit code
    #[arg(long)]
    all: bool,
    /// Also deliver every job's alerts to the [notify] tables of this jobs file
    #[arg(long, value_name = "FILE")]
    notify: Option<PathBuf>,
    /// Print only errors
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub async fn run(self, context: &Context) -> Exit {
        self.report_alerts(context).await.unwrap_or_else(|error| {
            terminal::print_message(&error);
            // A monitoring system shows only standard output.
            if !self.quiet && !self.format.json {
                let reason = escape_for_plugin(&error.to_string());
                let _ = terminal::print_line!("UNKNOWN: {reason}");
            }
            Exit::UNKNOWN
        })
    }

    async fn report_alerts(&self, context: &Context) -> Result<Exit> {
        let channels = self.notify.as_deref().map(notify::read_channels).transpose()?;
        let warden = context.warden().await?;
        for job in &self.jobs {
            warden.history().get_job(job).await?;
        }
        // An unknown `--group` or `--owner-team` is an error, since it would always report OK.
        if self.group.is_some() || self.owner_team.is_some() {
            let jobs = warden.history().list_jobs().await?;
            if !jobs.iter().any(|job| self.matches_group_and_team(&job.job_group, &job.owner_team))
            {
                let message = "no job has that group or team; `batchwarden jobs` lists them";
                return Err(Error::invalid(message));
            }
        }
        let mut alerts = match channels {
            Some(channels) => notify::evaluate_and_deliver(warden, &channels).await?,
            None if let [job] = &self.jobs[..] => warden.alerts().check_subject(job).await?,
            None => warden.check().await?,
        };
        alerts.retain(|alert| self.matches_filters(alert));
        let unmuted = alerts.iter().filter(|alert| alert.muted_until.is_none());
        let (exit, state_label) = match unmuted.map(|alert| alert.level).max() {
            None | Some(Level::Info) => (Exit::OK, "OK"),
            Some(Level::Warn) => (Exit(1), "WARNING"),
            Some(Level::Critical) => (Exit(2), "CRITICAL"),
        };
        if !self.quiet {
            let (summary, now) =
                (format!("{state_label}: {}", summarize_alerts(&alerts)), warden.now().await?);
            alerts.retain(|alert| self.all || alert.muted_until.is_none());
            self.format.print(&alerts, |alerts| {
                alerts.iter().fold(summary, |text, alert| text + &format_alert(alert, now))
            })?;
        }
        Ok(exit)
    }

    fn matches_filters(&self, alert: &Alert) -> bool {
        (self.jobs.is_empty()
            || (alert.kind.is_about_a_job() && self.jobs.contains(&alert.job_name)))
            && self.matches_group_and_team(&alert.job_group, &alert.owner_team)
    }

    fn matches_group_and_team(&self, group: &Option<String>, team: &Option<String>) -> bool {
        (self.group.is_none() || self.group == *group)
            && (self.owner_team.is_none() || self.owner_team == *team)
    }
}

/// Formats `alerts` as `1 critical, 2 warn, 1 muted (backup, export, queue mail)`.
fn summarize_alerts(alerts: &[Alert]) -> String {
    let (unmuted, muted): (Vec<_>, Vec<_>) =
        alerts.iter().partition(|alert| alert.muted_until.is_none());
    let count = |level: Level| {
        (unmuted.iter().filter(|alert| alert.level == level).count(), level.as_str())
    };
    let counts =
        [count(Level::Critical), count(Level::Warn), count(Level::Info), (muted.len(), "muted")];
    let counts: Vec<_> =
        counts.iter().filter(|(n, _)| *n > 0).map(|(n, label)| format!("{n} {label}")).collect();
    let mut names: Vec<_> =
        unmuted.iter().take(3).map(|alert| escape_for_plugin(&alert.subject())).collect();
    names.dedup();
    let ellipsis = if unmuted.len() > 3 { ", ..." } else { "" };
    match (&counts[..], &names[..]) {
        ([], _) => "nothing needs attention".to_owned(),
        (_, []) => counts.join(", "),
        _ => format!("{} ({}{ellipsis})", counts.join(", "), names.join(", ")),
    }
}

fn format_alert(alert: &Alert, now: Timestamp) -> String {
    let color = match alert.level {
        Level::Critical => AnsiColor::Red,
        Level::Warn => AnsiColor::Yellow,
        Level::Info => AnsiColor::Cyan,
    };
    let (color, bold) = (color.on_default(), Style::new().bold());
    let (level, subject, kind) =
        (alert.level.as_str(), escape_for_plugin(&alert.subject()), alert.kind);
    let since =
        alert.since.map_or_default(|since| format!(", {}", format_relative_time(since, now)));
    let acknowledged = alert.acknowledged_at.map(|at| {
        let note = alert.acknowledged_note.as_ref().map(|note| format!(": {note}"));
        format!("acknowledged {}{}", format_relative_time(at, now), note.unwrap_or_default())
    });
    let muted = alert.muted_until.map(|until| format!("muted until {}", format_local_time(until)));
    let next_step = format!("next: {}", alert.command);
    let lines = [Some(alert.message.clone()), acknowledged, muted, Some(next_step)];
    let heading = format!("\n\n{color}{level:9}{color:#} {bold}{subject}{bold:#}: {kind}{since}");
    lines
        .iter()
        .flatten()
        .fold(heading, |text, line| format!("{text}\n{:10}{}", "", escape_for_plugin(line)))
}

/// In plugin output, text after `|` is parsed as performance data.
fn escape_for_plugin(text: &str) -> String {
    format_single_line(text).replace('|', "¦")
}
