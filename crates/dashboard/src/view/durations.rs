//! Bar charts of recent run durations.

use askama::Template;
use batchwarden::history::{JobRecord, RunOutline};
use batchwarden::internal::format_seconds;
use batchwarden::run::Status;

use super::{Badge, Clock, format, links};

/// The minimum number of successes for a median.
const MIN_SAMPLE_COUNT: usize = 3;

/// A job's chart, with horizontal lines for its SLA and typical duration.
#[derive(Template)]
#[template(path = "parts/durations.html")]
pub struct Durations {
    bars: Vec<Bar>,
    lines: Vec<Line>,
    /// The labels of the axis, from the top.
    scale: [String; 3],
    /// The caption: the run count and the start time.
    span: String,
}

/// The same bars, small enough for a row of a table.
#[derive(Template)]
#[template(path = "parts/strip.html")]
pub struct Sparkline {
    bars: Vec<Bar>,
    summary: String,
}

/// Dimensions are percentages of the chart.
struct Bar {
    x: f64,
    width: f64,
    height: f64,
    color: &'static str,
    link: String,
    title: String,
}

struct Line {
    y: f64,
    class: &'static str,
    label: String,
}

/// Returns the median duration of the successes in `runs`, or else `job.expected_duration`.
pub fn get_typical_seconds(job: &JobRecord, runs: &[RunOutline], clock: &Clock) -> Option<f64> {
    let successes = runs.iter().filter(|run| run.status == Status::Success);
    let mut times: Vec<_> = successes.map(|run| run.elapsed(clock.now)).collect();
    times.sort_by(f64::total_cmp);
    (times.len() >= MIN_SAMPLE_COUNT).then(|| times[times.len() / 2]).or(job.expected_duration)
}

/// Returns the colour class of the run's status, or a warning if its duration exceeds `sla`.
pub(super) fn get_color(run: &RunOutline, sla: Option<f64>, clock: &Clock) -> &'static str {
    let exceeds_sla = sla.is_some_and(|sla| run.elapsed(clock.now) > sla);
    match run.status {
        Status::Success | Status::Running if exceeds_sla => "warn",
        status => Badge::from_status(&status).color,
    }
}

pub(super) fn describe_run(run: &RunOutline, clock: &Clock) -> String {
    let (status, at) =
        (Badge::from_status(&run.status).label, clock.format_time(&run.started_at).text);
    format!("Run {} · {status} · {at} · {}", run.run_id, format_seconds(run.elapsed(clock.now)))
}

impl Durations {
    pub const RUNS: u32 = 60;

    /// `runs` are newest first.
    pub fn new(job: &JobRecord, runs: &[RunOutline], clock: &Clock) -> Option<Self> {
        let first = runs.last()?;
        let longest = get_max_seconds(runs, clock);
        // An SLA far above every run would flatten the bars, so it is named but not drawn.
        let axis_max =
            round_up(job.sla.filter(|sla| *sla < longest * 8.0).unwrap_or(0.0).max(longest) * 1.05);
        let lines =
            [("sla", "SLA", job.sla), ("usual", "Usual", get_typical_seconds(job, runs, clock))];
        let lines = lines.into_iter().filter_map(|(class, name, seconds)| {
            let label = format!("{name} {}", format_seconds(seconds?));
            Some(Line { y: 100.0 - seconds? / axis_max * 100.0, class, label })
        });
        let run_count = format::counted(runs.len(), "run");
        Some(Self {
            bars: build_bars(job, runs, runs.len().max(20), axis_max, clock),
            lines: lines.collect(),
            scale: [format_seconds(axis_max), format_seconds(axis_max / 2.0), "0".to_owned()],
            span: format!("{run_count} since {}", clock.format_time(&first.started_at).text),
        })
    }
}

impl Sparkline {
    pub const RUNS: u32 = 14;

    /// `runs` are newest first.
    pub fn new(job: &JobRecord, runs: &[RunOutline], clock: &Clock) -> Self {
        let mut bars =
            build_bars(job, runs, Self::RUNS as usize, get_max_seconds(runs, clock), clock);
        bars.iter_mut().for_each(|bar| bar.height = bar.height.max(25.0));
        let failures = runs.iter().filter(|run| run.status.is_failure()).count();
        let run_count = format::counted(runs.len(), "run");
        Self { bars, summary: format!("{failures} of the last {run_count} failed") }
    }
}

fn get_max_seconds(runs: &[RunOutline], clock: &Clock) -> f64 {
    runs.iter().map(|run| run.elapsed(clock.now)).fold(0.001, f64::max)
}

/// Rounds `seconds` up to a round axis value whose half is also round.
fn round_up(seconds: f64) -> f64 {
    let units = [0.001, 0.01, 0.1, 1.0, 60.0, 3600.0].into_iter();
    let steps = units
        .flat_map(|unit| [1, 2, 4, 6, 10, 16, 20, 30, 40, 50, 80].map(|n| unit * f64::from(n)));
    steps.filter(|step| *step >= seconds).reduce(f64::min).unwrap_or(seconds)
}

/// The newest run is at the right, in the last of `position_count` positions.
fn build_bars(
    job: &JobRecord,
    runs: &[RunOutline],
    position_count: usize,
    axis_max: f64,
    clock: &Clock,
) -> Vec<Bar> {
    let pitch = 100.0 / position_count as f64;
    let bar = |(age, run): (usize, &RunOutline)| Bar {
        x: 100.0 - (age as f64 + 0.86) * pitch,
        width: pitch * 0.72,
        height: (run.elapsed(clock.now) / axis_max * 100.0).max(2.0),
        color: get_color(run, job.sla, clock),
        link: links::build_run_url(run.run_id),
        title: describe_run(run, clock),
    };
    runs.iter().enumerate().rev().map(bar).collect()
}
