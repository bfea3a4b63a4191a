//! Prints a round's summary, and the timeline of each violation.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Violation, exclusion::list_executions};
use crate::ledger::{Entry, Line, Run};
use crate::testbed::Testbed;

const MAX_TIMELINES: usize = 3;
const MAX_PRINTED_VIOLATIONS: usize = 30;

/// Prints the report, and returns whether the round passed. On failure its directory is kept.
pub fn print(mut testbed: Testbed, seed: u64, runs: &[Run], violations: &[Violation]) -> bool {
    let lines = testbed.ledger.read(<[_]>::to_vec);
    print_summary(&lines, runs);
    if violations.is_empty() {
        println!("  no violation");
        return true;
    }
    let timeline = build_timeline(&lines);
    for (index, violation) in violations.iter().take(MAX_PRINTED_VIOLATIONS).enumerate() {
        println!("VIOLATION {}", violation.description);
        let Some(line_index) = violation.line_index.filter(|_| index < MAX_TIMELINES) else {
            continue;
        };
        let at = lines[line_index].at;
        let window = at.saturating_sub(testbed.lease * 2)..at + testbed.lease / 2;
        for (_, text) in timeline.iter().filter(|(at, _)| window.contains(at)) {
            print!("{text}");
        }
    }
    let full_text: String = timeline.into_iter().map(|(_, text)| text).collect();
    std::fs::write(testbed.dir.path().join("timeline"), full_text)
        .expect("cannot write the timeline");
    testbed.dir.disable_cleanup(true);
    let (count, dir) = (violations.len(), testbed.dir.path().display());
    println!(
        "FAILED with {count} violations and --seed {seed}; the timeline and logs are in {dir}"
    );
    false
}

fn print_summary(lines: &[Line], runs: &[Run]) {
    let mut faults = BTreeMap::<&str, usize>::new();
    let mut event_counts = BTreeMap::<String, usize>::new();
    let mut stalls = Vec::new();
    let mut count =
        |description: &str| *event_counts.entry(description.to_owned()).or_default() += 1;
    for line in lines {
        match &line.entry {
            Entry::Fault { kind, .. } => *faults.entry(kind).or_default() += 1,
            Entry::Accepted(_) => count("items accepted"),
            Entry::Handled(_) => count("items handled by a command"),
            Entry::Effect(_) => count("transactional effects"),
            Entry::Dead(_) => count("dead items"),
            Entry::Stall(duration) => stalls.push(*duration),
            _ => {}
        }
    }
    for execution in list_executions(lines) {
        let worker_kind = execution.step.worker.split(' ').next().unwrap_or_default();
        count(&format!("executions under a lock, by a {worker_kind}"));
    }
    runs.iter().for_each(|run| count(&format!("runs recorded as {}", run.status)));
    let elapsed_seconds = lines.last().map_or(0, |line| line.at.as_secs());
    println!("  {} faults in {elapsed_seconds}s", faults.values().sum::<usize>());
    faults.iter().for_each(|(kind, count)| println!("  {count:>7}  {kind}"));
    println!("  meanwhile");
    event_counts.iter().for_each(|(description, count)| println!("  {count:>7}  {description}"));
    if let Some(longest) = stalls.iter().max() {
        let stall_count = stalls.len();
        println!(
            "  the machine stalled {stall_count} times for over a tenth of the lease, at worst for {longest:.1?}"
        );
    }
}

/// Formats the ledger, with only the first and last step of each execution.
fn build_timeline(lines: &[Line]) -> Vec<(Duration, String)> {
    let mut events = BTreeMap::new();
    for execution in list_executions(lines) {
        let step = execution.step;
        let end = if step.last { "finishes" } else { "writes its last step" };
        events.insert(execution.last, format!("{}: {} {end}", step.lock, step.worker));
        let details = format!(
            "shared {}, fence {:?}, run {:?}, slot {:?}",
            step.shared, step.fence, step.run, step.slot
        );
        events.insert(execution.first, format!("{}: {} begins; {details}", step.lock, step.worker));
    }
    for (line_index, line) in lines.iter().enumerate() {
        let text = match &line.entry {
            Entry::Fault { kind, detail } => format!("FAULT {kind}: {detail}"),
            Entry::Stall(duration) => format!("STALL of the machine for {duration:.1?}"),
            Entry::Obligation(obligation, event) => format!("{obligation:?}: {event:?}"),
            Entry::Note(text) | Entry::Failure(text) => text.clone(),
            _ => continue,
        };
        events.insert(line_index, text);
    }
    let add_timestamp = |(line_index, text): (usize, String)| {
        (lines[line_index].at, format!("  {:9.3}  {text}\n", lines[line_index].at.as_secs_f64()))
    };
    events.into_iter().map(add_timestamp).collect()
}
