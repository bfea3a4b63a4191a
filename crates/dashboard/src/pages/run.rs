//! One run: its progress, its output, and whether a rerun is safe.

use askama::Template;
use axum::extract::Path;
use batchwarden::history::{AttemptRecord, BeatRecord, JobRecord, RunDetail, RunRecord};
use batchwarden::run::Status;
use jiff::Timestamp;

use super::rerun_safety::Safety;
use crate::error_page::HandlerResult;
use crate::view::{AlertCard, Badge, Button, Durations, PageContext, Progress};
use crate::view::{format, get_typical_seconds, links, render};

const MAX_PHASES: usize = 40;
const MAX_BEATS: usize = 100;

#[derive(Template)]
#[template(path = "run.html")]
struct Page<'a> {
    frame: &'a PageContext,
    job: &'a JobRecord,
    run: &'a RunRecord,
    attempts: &'a [AttemptRecord],
    beats: &'a [BeatRecord],
    output: String,
    phases: Vec<Phase<'a>>,
    typical_seconds: Option<f64>,
    safety: Option<Safety>,
    alerts: Vec<AlertCard<'a>>,
    buttons: Vec<Button>,
}

/// Consecutive heartbeats with the same phase. `x` and `width` are percentages of the run.
struct Phase<'a> {
    name: &'a str,
    seconds: f64,
    rows: Option<i64>,
    x: f64,
    width: f64,
    color: &'static str,
}

pub async fn show_page(Path(id): Path<i64>, frame: PageContext) -> HandlerResult {
    let PageContext { warden, snapshot, clock, .. } = &frame;
    let detail = warden.history().get_run_detail(id).await?;
    let (run, name) = (&detail.run, &detail.run.job_name);
    let job = warden.history().get_job(name).await?;
    let history = warden.history().list_outlines(&[name], Durations::RUNS).await?.concat();
    let is_served = warden.schedules().is_served(name).await?;

    let (mut safety, mut buttons) = (None, Vec::new());
    if run.status == Status::Running {
        buttons.extend(Button::stop(run));
    } else {
        let advice = Safety::new(run, warden.history().get_rerun_advice(id).await?, is_served);
        buttons.extend(advice.offers_rerun.then(|| Button::rerun(run, &advice.badge.label)));
        if run.status != Status::Success {
            buttons.extend(run.resolved_at.is_none().then(|| Button::resolve(run)));
            safety = Some(advice);
        }
    }
    // The page already shows everything that a failure alert would.
    let alerts =
        snapshot.list_job_alerts(name).filter(|alert| alert.run_id == Some(id) && safety.is_none());
    let page = Page {
        frame: &frame,
        job: &job,
        run,
        attempts: &detail.attempts,
        beats: &detail.beats[..detail.beats.len().min(MAX_BEATS)],
        output: format::sanitize_text(&detail.output),
        phases: list_phases(&detail, clock.now),
        typical_seconds: get_typical_seconds(&job, &history, clock),
        alerts: alerts.map(|alert| AlertCard::new(&frame, alert)).collect(),
        safety,
        buttons,
    };
    Ok(render(&page))
}

/// The phases of the latest attempt, in order. The last takes the colour of the run.
fn list_phases(detail: &RunDetail, now: Timestamp) -> Vec<Phase<'_>> {
    let run = &detail.run;
    let attempt_started_at =
        detail.attempts.first().map_or(run.started_at, |earlier| earlier.ended_at);
    let since_start =
        |instant: Timestamp| instant.duration_since(attempt_started_at).as_secs_f64().max(0.0);
    let total_seconds = since_start(run.ended_at.unwrap_or(now)).max(0.001);
    let beats = detail.beats.iter();
    let beats =
        beats.filter(|beat| detail.attempts.is_empty() || beat.beat_at > attempt_started_at);
    let beats: Vec<_> = beats.filter(|beat| beat.phase.is_some()).collect();
    let (mut end, mut color) = (total_seconds, Badge::from_status(&run.status).color);
    let mut phases = Vec::new();
    for beats in beats.chunk_by(|a, b| a.phase == b.phase).take(MAX_PHASES) {
        let start = since_start(beats[beats.len() - 1].beat_at).min(end);
        phases.push(Phase {
            name: beats[0].phase.as_deref().unwrap_or_default(),
            seconds: end - start,
            rows: beats.iter().find_map(|beat| beat.rows_done),
            x: (start / total_seconds * 100.0).min(99.0),
            width: ((end - start) / total_seconds * 100.0).max(1.0),
            color,
        });
        (end, color) = (start, "good");
    }
    phases.reverse();
    phases
}

impl Page<'_> {
    /// Returns the label and value of each run attribute that is set.
    fn list_attributes(&self) -> Vec<(&'static str, String)> {
        let run = self.run;
        let attributes = [
            ("Business date", run.target_date.map(|date| date.to_string())),
            ("Key", run.target_key.clone()),
            ("Parameters", run.format_params()),
            ("Slots", (run.slots > 1).then(|| format::count(run.slots))),
            ("Exit code", run.exit_code.map(|code| code.to_string())),
            ("Host", run.host.clone()),
            ("Process", run.pid.map(|pid| pid.to_string())),
            ("Scheduler's name", run.scheduler_job_name.clone()),
            ("Correlation id", Some(run.correlation_id.clone())),
        ];
        attributes.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
