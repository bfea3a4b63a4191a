//! Anomaly rules, which compare a run with a median baseline.

use crate::alert::rule_inputs::{RunFact, Subject};
use crate::alert::{Alert, Kind};
use crate::internal::{format_count, format_quantity, format_seconds};

const MIN_SAMPLE_COUNT: usize = 5;

/// Absolute thresholds below which a ratio is not significant.
const MIN_EXTRA_SECONDS: f64 = 2.0;
const MIN_BASELINE_ROWS: f64 = 10.0;

/// The median and range of earlier samples. The range excludes the highest and lowest sample, so one
/// outlier masks nothing, and a value that occurred twice (as on Sundays) is normal.
#[derive(Clone, Debug)]
pub(super) struct Baseline {
    low: f64,
    median: f64,
    high: f64,
}

impl Baseline {
    pub(super) fn from_samples(samples: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = samples.collect();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        (count >= MIN_SAMPLE_COUNT).then(|| Self {
            low: sorted[1],
            median: sorted[count / 2],
            high: sorted[count - 2],
        })
    }
}

pub(super) fn check_slow(
    subject: Subject<'_>,
    run: &RunFact,
    baseline: &Baseline,
) -> Option<Alert> {
    let limit =
        (baseline.median * 3.0).max(baseline.high * 1.5).max(baseline.high + MIN_EXTRA_SECONDS);
    let elapsed = run.get_elapsed_seconds(subject.now);
    (elapsed > limit).then(|| {
        let verb = if run.ended_at.is_some() { "took" } else { "has been running for" };
        let (elapsed, median) = (format_seconds(elapsed), format_seconds(baseline.median));
        let description = format!("{verb} {elapsed}, where {median} is usual");
        let alert = subject.build_run_alert(run, Kind::Slow, &description);
        Alert { since: Some(run.started_at), ..alert }
    })
}

pub(super) fn check_few_rows(
    subject: Subject<'_>,
    run: &RunFact,
    baseline: &Baseline,
) -> Option<Alert> {
    let rows = run.rows_processed?;
    let limit = (baseline.median / 4.0).min(baseline.low / 2.0);
    (baseline.median >= MIN_BASELINE_ROWS && (rows as f64) < limit).then(|| {
        let (rows, median) = (format_quantity(rows, "row"), format_count(baseline.median as i64));
        let message = format!("run {} processed {rows}, but the median is {median}", run.run_id);
        Alert { message, since: run.ended_at, ..subject.build_run_alert(run, Kind::FewRows, "") }
    })
}
