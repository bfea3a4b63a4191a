//! A chart with one row per job, and its runs on a time axis.

use askama::Template;
use batchwarden::{Result, alert::JobStatus, history::RunOutline};
use jiff::{SignedDuration, Timestamp};

use super::durations::{describe_run, get_color};
use super::{Badge, Clock, PageContext, format, links};

/// Runs drawn per row (a night at 5-minute intervals), plus earlier failed and missed ones.
const MAX_RUNS: u32 = 150;
/// Similar runs that start closer than this, in percent of the width, share a bar.
const MIN_BAR_SPACING: f64 = 0.9;
const MIN_BAR_WIDTH: f64 = 0.35;

/// A time range.
#[derive(Clone, Copy)]
pub struct Window {
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Template)]
#[template(path = "parts/timeline.html")]
pub struct Timeline {
    lanes: Vec<Lane>,
    /// Axis positions and their labels.
    ticks: Vec<(f64, String)>,
}

struct Lane {
    name: String,
    badge: Badge,
    bars: Vec<Bar>,
    /// The position before which only failures are drawn.
    cutoff: Option<f64>,
    first_start: Option<Timestamp>,
}

/// Dimensions are percentages of the width.
struct Bar {
    x: f64,
    width: f64,
    color: &'static str,
    link: String,
    title: String,
    runs: usize,
}

impl Window {
    /// The selectable spans, in seconds.
    pub const SPANS: [u32; 7] = [120, 600, 3600, 6 * 3600, 12 * 3600, 86_400, 7 * 86_400];

    /// Formats `span`, such as `12 hours`.
    pub fn format_span(span: &u32) -> String {
        match span {
            3600 => "1 hour".to_owned(),
            ..3600 => format::counted(span / 60, "minute"),
            ..=86_400 => format::counted(span / 3600, "hour"),
            _ => format::counted(span / 86_400, "day"),
        }
    }

    /// Returns the default span: 12 hours, or less if the oldest job is newer than that.
    pub fn get_default_span(frame: &PageContext) -> u32 {
        const DEFAULT_SPAN: u32 = 12 * 3600;
        let first_created_at = frame.snapshot.jobs.iter().map(|status| status.job.created_at).min();
        let age = first_created_at.map_or(i64::MAX, |first_created_at| {
            frame.clock.now.duration_since(first_created_at).as_secs()
        });
        let span = Self::SPANS.into_iter().find(|span| i64::from(*span) > age);
        span.unwrap_or(DEFAULT_SPAN).min(DEFAULT_SPAN)
    }

    pub fn from_end(until: Timestamp, span: u32) -> Self {
        let from = until.checked_sub(SignedDuration::from_secs(span.into()));
        Self { from: from.unwrap_or(Timestamp::MIN), until }
    }

    /// Whether `job` has been active since the start of this window.
    pub fn has_activity(&self, job: &JobStatus) -> bool {
        job.last_activity_at.is_some_and(|instant| instant >= self.from)
    }

    fn get_seconds(&self) -> f64 {
        self.until.duration_since(self.from).as_secs_f64().max(1.0)
    }

    fn get_position(&self, instant: Timestamp) -> f64 {
        (instant.duration_since(self.from).as_secs_f64() / self.get_seconds() * 100.0)
            .clamp(0.0, 100.0)
    }

    /// Returns at most eight ticks, at round local times.
    fn list_ticks(&self, clock: &Clock) -> Vec<(f64, String)> {
        let steps = [30, 120, 600, 3600, 2 * 3600, 3 * 3600, 86_400];
        let fits = |step: &i64| self.get_seconds() / *step as f64 <= 8.0;
        let step = steps.into_iter().find(fits).unwrap_or(86_400);
        let pattern = match step {
            ..60 => "%H:%M:%S",
            86_400.. => "%a %-d",
            _ => "%H:%M",
        };
        // Every zone's offset is a whole number of quarter hours.
        let stride = if step < 3600 { step } else { 900 };
        let first = self.from.as_second().div_euclid(stride) * stride;
        (first..self.until.as_second())
            .step_by(stride as usize)
            .filter_map(|second| Timestamp::from_second(second).ok())
            .filter(|at| {
                (at.as_second() + i64::from(clock.zone.to_offset(*at).seconds())) % step == 0
            })
            .map(|at| (self.get_position(at), clock.format(at, pattern)))
            .filter(|(x, _)| (3.0..97.0).contains(x))
            .collect()
    }
}

impl Timeline {
    /// The lanes are in the order in which the jobs first started.
    pub async fn read(frame: &PageContext, jobs: &[&JobStatus], window: Window) -> Result<Self> {
        let names: Vec<_> = jobs.iter().map(|status| status.job.job_name.as_str()).collect();
        let range = window.from..window.until;
        let runs = frame.warden.history().list_outlines_during(&names, range, MAX_RUNS).await?;
        let lanes = jobs.iter().zip(runs).map(|(job, runs)| Lane::new(frame, job, &runs, window));
        let mut lanes: Vec<_> = lanes.collect();
        lanes.sort_by_key(|lane| {
            (lane.cutoff.is_none(), lane.first_start.unwrap_or(Timestamp::MAX))
        });
        Ok(Self { lanes, ticks: window.list_ticks(&frame.clock) })
    }

    fn is_truncated(&self) -> bool {
        self.lanes.iter().any(|lane| lane.cutoff.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }
}

impl Lane {
    fn new(frame: &PageContext, job: &JobStatus, runs: &[RunOutline], window: Window) -> Self {
        let clock = &frame.clock;
        let mut bars = Vec::<Bar>::new();
        let mut previous = f64::MIN;
        for run in runs.iter().rev() {
            let x = window.get_position(run.started_at).min(100.0 - MIN_BAR_WIDTH);
            let end = window.get_position(run.ended_at.unwrap_or(clock.now)).max(x + MIN_BAR_WIDTH);
            let (color, link) =
                (get_color(run, job.job.sla, clock), links::build_run_url(run.run_id));
            // A flapping job still has few bars, since the search skips those of other colours.
            let mut recent_bars = bars.iter_mut().rev().take(4);
            match recent_bars.find(|bar| {
                bar.color == color && x - bar.x - bar.width < MIN_BAR_SPACING - MIN_BAR_WIDTH
            }) {
                Some(bar) if x - previous < MIN_BAR_SPACING => {
                    (bar.width, bar.runs, bar.link) = (end - bar.x, bar.runs + 1, link);
                    bar.title = describe_run(run, clock);
                }
                _ => {
                    let title = describe_run(run, clock);
                    bars.push(Bar { x, width: end - x, color, link, title, runs: 1 });
                }
            }
            previous = x;
        }
        // Warnings and failures are drawn last, so that no success covers them.
        bars.sort_by_key(|bar| ["warn", "bad"].iter().position(|color| *color == bar.color));
        let first_start = runs.last().map(|run| run.started_at);
        let name = job.job.job_name.clone();
        let alert = frame.snapshot.get_top_alert(&name);
        let badge = alert.map_or_else(|| Badge::from_job(job), Badge::from_alert);
        let cutoff = runs.get(MAX_RUNS as usize - 1).map(|run| window.get_position(run.started_at));
        Self { name, badge, bars, cutoff, first_start }
    }
}
