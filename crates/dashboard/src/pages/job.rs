//! One job: its alerts, durations, upcoming slots and dependencies.

use askama::Template;
use axum::extract::Query;
use batchwarden::history::{JobRecord, RunFilter, RunRecord};
use batchwarden::internal::format_seconds;
use batchwarden::run::Status;
use jiff::Timestamp;

use super::NameQuery;
use crate::error_page::HandlerResult;
use crate::view::{AlertCard, Badge, Button, Durations, PageContext, Pager, Progress};
use crate::view::{format, links, render};

const RUNS: u32 = 15;
const SLOTS: usize = 5;

#[derive(Template)]
#[template(path = "job.html")]
struct Page<'a> {
    frame: &'a PageContext,
    job: &'a JobRecord,
    buttons: Vec<Button>,
    alerts: Vec<AlertCard<'a>>,
    durations: Option<Durations>,
    runs: Vec<RunRecord>,
    slots: Vec<Timestamp>,
    /// Requested runs that have yet to start.
    waiting: usize,
    parents: Vec<String>,
    children: Vec<String>,
}

pub(super) async fn show_page(
    Query(NameQuery { name }): Query<NameQuery>,
    frame: PageContext,
) -> HandlerResult {
    let PageContext { warden, snapshot, clock, .. } = &frame;
    let job = warden.history().get_job(&name).await?;
    let latest = RunFilter::default().job(&name).limit(RUNS);
    let runs = warden.history().list_runs(&latest).await?;
    let history = warden.history().list_outlines(&[&name], Durations::RUNS).await?.concat();
    let waiting = warden.schedules().count_pending_requests(&name).await?;
    let buttons = [
        warden.schedules().is_served(&name).await?.then(|| Button::trigger(&name)),
        (waiting > 0).then(|| Button::withdraw(&name)),
        runs.iter().find(|run| run.status == Status::Running).and_then(Button::stop),
        Some(Button::mute(&job, clock)),
        Some(Button::disable(&job)),
    ];
    let alerts = snapshot.list_job_alerts(&name).take(Pager::SIZE);
    let page = Page {
        frame: &frame,
        job: &job,
        buttons: buttons.into_iter().flatten().collect(),
        alerts: alerts.map(|alert| AlertCard::new(&frame, alert)).collect(),
        durations: Durations::new(&job, &history, clock),
        runs,
        slots: warden.schedules().list_next_slots(&name, SLOTS).await?,
        waiting,
        parents: warden.schedules().list_parents(&name).await?,
        children: warden.schedules().list_children(&name).await?,
    };
    Ok(render(&page))
}

impl Page<'_> {
    fn build_job_badge(&self, job: &str) -> Badge {
        let status = self.frame.snapshot.get_job(job);
        status.map_or_else(|| Badge::new("calm", "stop", "Retired"), Badge::from_job)
    }

    fn last_success_at(&self) -> Option<Timestamp> {
        self.frame.snapshot.get_job(&self.job.job_name)?.last_success_at
    }

    /// Returns the label and value of each setting that is set.
    fn list_settings(&self) -> Vec<(&'static str, String)> {
        let job = self.job;
        let settings = [
            ("Time zone", job.tz.clone()),
            ("SLA", job.sla.map(format_seconds)),
            ("Expected", job.expected_duration.map(format_seconds)),
            ("Stalled after", job.stall.map(format_seconds)),
            ("Late after", job.grace.map(format_seconds)),
            ("Alerts after", job.alert_after.map(|failures| format::counted(failures, "failure"))),
            ("Alert level", Some(job.alert_level.to_string())),
            ("Group", job.job_group.clone()),
            ("Team", job.owner_team.clone()),
            ("Defined by", Some(job.source.as_str().to_owned())),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
