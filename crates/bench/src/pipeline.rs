//! `serve` with dependencies: the delay from a parent's end to its child's start, and the cost of a
//! matrix by its size.

use batchwarden_testkit::{Cluster, Scratch};
use jiff::Timestamp;
use serde_json::Value;

use crate::measure::{compute_medians, compute_quantile};
use crate::report::{Report, Target};
use crate::scheduler::serve_tables;

const CHAIN_LENGTH: usize = 100;
const MAX_START_DELAY_MS: f64 = 100.0;
const ROUND_COUNT: usize = 3;

struct RunTimes {
    started_at: Timestamp,
    ended_at: Timestamp,
}

pub fn run(report: &mut Report) {
    let cluster = Cluster::durable();
    for name in ["SQLite", "PostgreSQL"] {
        let create_store = || match name {
            "SQLite" => Scratch::sqlite(),
            _ => cluster.database().into(),
        };
        let delays = [measure_start_delay(&create_store()), MAX_START_DELAY_MS];
        let work = format!("a parent's end to its child's start on {name}: median");
        report.add(&work, "ms", delays, "the limit", Target::AtMost(1.0));

        let run_round = |_| [1_000, 100].map(|size| measure_matrix(&create_store(), size));
        let durations = compute_medians(&Vec::from_iter((0..ROUND_COUNT).map(run_round)));
        let work = format!("a matrix of 1,000 commands, with a parent and a child, on {name}");
        report.add(&work, "s", durations, "a matrix of 100", Target::AtMost(12.0));
    }
}

/// Triggers the job `root` of `tables`, and returns its run and those of its descendants in order.
fn run_pipeline(store: &Scratch, tables: &str) -> Vec<RunTimes> {
    let _serve = serve_tables(store, &format!("[job.root]\ncommand = ['true']\n{tables}"));
    let mut trigger = crate::build_command(store.db());
    let output = trigger.args(["trigger", "root", "--wait", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let runs: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let parse_times = |run: &Value| {
        let [started_at, ended_at]: [Timestamp; 2] =
            ["started_at", "ended_at"].map(|key| run[key].as_str().unwrap().parse().unwrap());
        RunTimes { started_at, ended_at }
    };
    runs.iter().rev().map(parse_times).collect()
}

/// Returns the median delay in a chain of commands, in milliseconds.
fn measure_start_delay(store: &Scratch) -> f64 {
    let build_table = |index: usize| {
        let parent = if index == 0 { "root".to_owned() } else { format!("step-{}", index - 1) };
        format!("[job.step-{index}]\nafter = ['{parent}']\ncommand = ['true']\n")
    };
    let runs = run_pipeline(store, &String::from_iter((0..CHAIN_LENGTH).map(build_table)));
    assert_eq!(runs.len(), CHAIN_LENGTH + 1);
    let delays = runs.array_windows().map(|[parent, child]| {
        child.started_at.duration_since(parent.ended_at).as_secs_f64() * 1_000.0
    });
    compute_quantile(delays.collect(), 0.5)
}

/// Returns the seconds from the start of the matrix's parent to the end of its child.
fn measure_matrix(store: &Scratch, size: usize) -> f64 {
    let values = Vec::from_iter(0..size);
    let tables = format!(
        "[job.instance]\nafter = ['root']\nmatrix = {{ number = {values:?} }}\ncommand = ['true']\n\
         [job.join]\nafter = ['instance']\ncommand = ['true']\n"
    );
    let runs = run_pipeline(store, &tables);
    assert_eq!(runs.len(), size + 2);
    runs[size + 1].ended_at.duration_since(runs[0].started_at).as_secs_f64()
}
