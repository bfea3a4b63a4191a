//! The home page: overall health, and the alerts that need attention.

use askama::Template;
use batchwarden::alert::JobStatus;
use batchwarden::history::RunRecord;
use batchwarden::run::Status;

use super::jobs::Category;
use crate::error_page::HandlerResult;
use crate::snapshot::Snapshot;
use crate::view::{AlertCard, Badge, PageContext, Progress, Sparkline, Timeline, Window};
use crate::view::{format, get_typical_seconds, links, render};

/// The maximum length of each list on the page. Each list links to the rest.
const MAX_ALERTS: usize = 8;
const MAX_LANES: usize = 14;
const MAX_ROWS: usize = 6;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview<'a> {
    frame: &'a PageContext,
    health: Badge,
    alerts: Vec<AlertCard<'a>>,
    /// How many open alerts are not among `alerts`.
    other_alerts: usize,
    /// The number of jobs in each status category.
    category_counts: [(Category, usize); 5],
    /// Runs in progress, and how long each usually takes.
    running: Vec<(&'a RunRecord, Option<f64>)>,
    upcoming: Vec<&'a JobStatus>,
    span: u32,
    timeline: Timeline,
    other_lanes: usize,
}

pub async fn show_page(frame: PageContext) -> HandlerResult {
    let PageContext { snapshot, clock, warden, .. } = &frame;
    let alerts = snapshot.list_unhandled_alerts().take(MAX_ALERTS);
    let alerts: Vec<_> = alerts.map(|alert| AlertCard::new(&frame, alert)).collect();

    let running: Vec<_> = snapshot.list_running().take(MAX_ROWS).collect();
    let names: Vec<_> = running.iter().map(|(_, run)| run.job_name.as_str()).collect();
    let histories = warden.history().list_outlines(&names, Sparkline::RUNS).await?;
    let running = running.into_iter().zip(histories);
    let running =
        running.map(|((job, run), history)| (run, get_typical_seconds(&job.job, &history, clock)));

    let is_upcoming = |JobStatus { job, .. }: &&JobStatus| job.enabled && job.next_run_at.is_some();
    let mut upcoming: Vec<_> = snapshot.jobs.iter().filter(is_upcoming).collect();
    upcoming.sort_by_key(|status| status.job.next_run_at);
    upcoming.truncate(MAX_ROWS);

    let span = Window::get_default_span(&frame);
    let window = Window::from_end(clock.now, span);
    let mut lanes: Vec<_> = snapshot.jobs.iter().filter(|job| window.has_activity(job)).collect();
    let other_lanes = lanes.len().saturating_sub(MAX_LANES);
    lanes.truncate(MAX_LANES);

    let count =
        |category| snapshot.jobs.iter().filter(|job| Category::from_job(job) == category).count();
    Ok(render(&Overview {
        frame: &frame,
        health: build_health_badge(snapshot),
        other_alerts: snapshot.alerts.len() - alerts.len(),
        alerts,
        category_counts: Category::ALL.map(|category| (category, count(category))),
        running: running.collect(),
        upcoming,
        span,
        timeline: Timeline::read(&frame, &lanes, window).await?,
        other_lanes,
    }))
}

/// Green only if no alert is open, even a muted one, and every job has succeeded or is running.
fn build_health_badge(snapshot: &Snapshot) -> Badge {
    if let Some(level) = snapshot.get_max_level() {
        let open = snapshot.list_unhandled_alerts().count();
        let verb = if open == 1 { "needs" } else { "need" };
        let label = format!("{} {verb} attention", format::counted(open, "alert"));
        return Badge { label, ..Badge::from_level(&level) };
    }
    let latest = snapshot.jobs.iter().filter_map(|job| job.last_run.as_ref());
    let unresolved = latest.filter(|run| run.resolved_at.is_none());
    let unfinished =
        unresolved.filter(|run| !matches!(run.status, Status::Success | Status::Running));
    let label = match (snapshot.alerts.len(), unfinished.count()) {
        (0, 0) if snapshot.jobs.is_empty() => return Badge::new("calm", "info", "No jobs yet"),
        (0, 0) => return Badge::new("good", "check", "All is well"),
        (0, jobs) => format!("No alerts, but {} did not succeed", format::counted(jobs, "job")),
        (open, _) => {
            format!("Nothing new: {} muted or acknowledged", format::counted(open, "alert"))
        }
    };
    Badge::new("calm", "info", label)
}
