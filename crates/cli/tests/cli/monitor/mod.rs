//! Alerts, their delivery, and logging from SQL.

mod check;
mod dashboard;
mod dates;
mod delivery;
mod logging;
pub mod loopback;
mod oracle;
pub mod receivers;
mod retention;
mod services;
mod unclaimed;
mod undone;

use batchwarden_testkit::Scratch;

use crate::support::{ProcessOutput, Shell};

/// Writes a jobs file whose one table, `[notify.ops]`, has these lines.
fn write_ops_receiver(store: &Scratch, lines: &str) {
    store.write("jobs.toml", format!("[notify.ops]\n{lines}\n"));
}

fn deliver_notifications(store: &Scratch) -> ProcessOutput {
    store.run_cli(&["check", "--notify", "jobs.toml"])
}

/// Runs `job` once for each letter: S succeeds and F fails.
fn run_with_results(store: &Scratch, job: &[&str], letters: &str) {
    for letter in letters.chars() {
        let (program, code) = if letter == 'S' { ("true", 0) } else { ("false", 1) };
        store.run_cli(&[&["run"], job, &["--", program]].concat()).assert_exit_code(code);
    }
}

/// The open alerts as `job kind level`, sorted.
fn list_alerts(store: &Scratch) -> Vec<String> {
    let listed = store.run_cli(&["check", "--json"]).parse_json();
    let words = |alert: &serde_json::Value| {
        ["job_name", "kind", "level"].map(|key| alert[key].as_str().unwrap()).join(" ")
    };
    let mut alerts: Vec<_> = listed.as_array().unwrap().iter().map(words).collect();
    alerts.sort();
    alerts
}

/// SQL for the instant `seconds` ago.
fn format_seconds_ago(store: &Scratch, seconds: &str) -> String {
    match store.is_postgres() {
        true => format!("now() - ({seconds}) * interval '1 second'"),
        false => format!("strftime('%Y-%m-%d %H:%M:%f000Z', 'now', -({seconds}) || ' seconds')"),
    }
}

/// SQL that gives the numbers 1 to `count` as `numbers (n)`.
fn build_numbers_sql(count: u32) -> String {
    format!(
        "with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < {count})"
    )
}
