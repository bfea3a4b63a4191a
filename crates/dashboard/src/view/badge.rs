//! A state shown as a colour, an icon and a label, so that it depends on no single cue.

use askama::Template;
use batchwarden::alert::{Alert, JobStatus};
use batchwarden::history::RunRecord;
use batchwarden::run::{Level, Status};

#[derive(Template)]
#[template(
    source = r##"<span class="badge {{ color }}"><svg class="icon" aria-hidden="true"><use href="#i-{{ icon }}"/></svg>{{ label }}</span>"##,
    ext = "html"
)]
pub struct Badge {
    /// A class in the style sheet: good, bad, warn, busy or calm.
    pub color: &'static str,
    pub icon: &'static str,
    pub label: String,
}

impl Badge {
    pub fn new(color: &'static str, icon: &'static str, label: impl Into<String>) -> Self {
        Self { color, icon, label: label.into() }
    }

    pub fn from_status(status: &Status) -> Self {
        match status {
            Status::Running => Self::new("busy", "running", "Running"),
            Status::Success => Self::new("good", "check", "Succeeded"),
            Status::Failed => Self::new("bad", "cross", "Failed"),
            Status::Timeout => Self::new("bad", "clock", "Timed out"),
            Status::Lost => Self::new("bad", "unknown", "Lost"),
            Status::Canceled => Self::new("calm", "stop", "Canceled"),
            Status::Skipped => Self::new("calm", "skip", "Skipped"),
            Status::Missed => Self::new("warn", "clock", "Missed"),
        }
    }

    pub fn from_run(run: &RunRecord) -> Self {
        match run.status {
            _ if run.resolved_at.is_some() => Self::new("calm", "check", "Resolved"),
            Status::Running if run.stop_requested_at.is_some() => {
                Self::new("warn", "stop", "Stopping")
            }
            status => Self::from_status(&status),
        }
    }

    pub fn from_job(job: &JobStatus) -> Self {
        let last_run = job.last_run.as_ref();
        last_run.map_or_else(|| Self::new("calm", "skip", "Not yet run"), Self::from_run)
    }

    pub fn from_level(level: &Level) -> Self {
        match level {
            Level::Critical => Self::new("bad", "alert", "Critical"),
            Level::Warn => Self::new("warn", "alert", "Warning"),
            Level::Info => Self::new("busy", "info", "Info"),
        }
    }

    /// Returns a badge with the alert's kind as label, coloured by its level.
    pub fn from_alert(alert: &Alert) -> Self {
        let mut label = alert.kind.to_string();
        label[..1].make_ascii_uppercase();
        Self { label, ..Self::from_level(&alert.level) }
    }
}
