//! Measurements of time and memory, and their statistics.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Returns the value below which `fraction` of `samples` lie: 0.5 is the median.
pub fn compute_quantile(mut samples: Vec<f64>, fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * fraction).ceil() as usize).max(1) - 1]
}

/// Returns the median of each column of `rounds`.
pub fn compute_medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|n| compute_quantile(rounds.iter().map(|round| round[n]).collect(), 0.5))
}

/// Calls `round` `count` times, and returns the median of each value that it measures.
pub async fn measure_medians<const N: usize>(
    count: usize,
    mut round: impl AsyncFnMut() -> [f64; N],
) -> [f64; N] {
    let mut rounds = Vec::new();
    for _ in 0..count {
        rounds.push(round().await);
    }
    compute_medians(&rounds)
}

/// Runs `command`, asserts that it succeeds, and returns its duration.
pub fn measure_milliseconds(command: &mut Command) -> f64 {
    let started_at = Instant::now();
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status().unwrap();
    assert!(status.success(), "{:?} failed", command.get_program());
    started_at.elapsed().as_secs_f64() * 1000.0
}

/// Returns the peak resident set size, or `None` if the process has exited.
pub fn read_peak_megabytes(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// Runs `command`, asserts that it succeeds, and returns its peak memory in megabytes.
pub fn measure_peak_memory(command: &mut Command) -> f64 {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    let mut peak = 0.0;
    while let Some(current_peak) = read_peak_megabytes(child.id()) {
        peak = current_peak;
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success());
    peak
}
