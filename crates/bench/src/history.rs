//! Compares `status`, `check` and `runs` on histories of a million and of 10,000 runs.

use batchwarden_testkit::{Cluster, Scratch};

use crate::measure::{compute_medians, measure_milliseconds};
use crate::report::{Report, Target};

const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 15;

/// `rare` has only the oldest run, which is the worst case for a backward scan.
const COMMANDS: [&[&str]; 7] = [
    &["status"],
    &["check"],
    &["runs"],
    &["runs", "job-7"],
    &["runs", "rare"],
    &["runs", "--status", "failed"],
    &["runs", "job-7", "--status", "success"],
];

pub fn run(report: &mut Report) {
    let cluster = Cluster::durable();
    for (name, small, large) in create_store_pairs(&cluster) {
        insert_history(&small, 10_000);
        insert_history(&large, 1_000_000);
        for args in COMMANDS {
            let commands = || [&large, &small].map(|store| crate::build_command(store.db()));
            let round = |_| commands().map(|mut command| measure_milliseconds(command.args(args)));
            let rounds: Vec<_> = (0..WARM_UP_ROUNDS + ROUNDS).map(round).collect();
            add_row(report, &args.join(" "), name, &rounds[WARM_UP_ROUNDS..]);
        }
    }
}

pub fn create_store_pairs(cluster: &Cluster) -> [(&'static str, Scratch, Scratch); 2] {
    let server = || Scratch::from(cluster.database());
    [("SQLite", Scratch::sqlite(), Scratch::sqlite()), ("PostgreSQL", server(), server())]
}

/// Adds the row for `request`. Each of `rounds` has its time on the large and on the small history.
pub fn add_row(report: &mut Report, request: &str, store_name: &str, rounds: &[[f64; 2]]) {
    let work = format!("`{request}` with a million runs on {store_name}");
    report.add(&work, "ms", compute_medians(rounds), "10,000 runs", Target::AtMost(2.0));
}

/// Inserts a history of 100 jobs, a run a second up to now, in which one run in 97 failed.
pub fn insert_history(store: &Scratch, run_count: u32) {
    measure_milliseconds(crate::build_command(store.db()).args(["run", "rare", "--", "true"]));
    let format_past_time = |seconds: &str| match store.is_postgres() {
        true => format!("now() - ({seconds}) * interval '1 second'"),
        false => format!("strftime('%Y-%m-%d %H:%M:%f000Z', 'now', -({seconds}) || ' seconds')"),
    };
    let numbers = |count| {
        format!(
            "with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < {count})"
        )
    };
    let now = format_past_time("0");
    let started_at = format_past_time(&format!("{run_count} - n + 1"));
    let ended_at = format_past_time(&format!("{run_count} - n"));
    let script = format!(
        "insert into batchwarden.job (job_name, source, schedule, tz, next_run_at, alert_level, prune_at, created_at, updated_at)
         {} select 'job-' || (n - 1), 'flags', 'every 100s', 'UTC', {now}, 'info', {now}, {now}, {now} from numbers;
         insert into batchwarden.run (job_name, correlation_id, status, scheduled_at, started_at, ended_at, rows_processed, host)
         {} select 'job-' || (n % 100), 'run-' || n, case ({run_count} - n) % 97 when 0 then 'FAILED' else 'SUCCESS' end,
                   {started_at}, {started_at}, {ended_at}, 1000, 'host' from numbers;",
        numbers(100),
        numbers(run_count)
    );
    match store.database() {
        Some(database) => drop((database.sql(&script), database.sql("vacuum analyze"))),
        None => {
            let connection = rusqlite::Connection::open(store.db()).unwrap();
            let script = script.replace("batchwarden.", "batchwarden_");
            connection.execute_batch(&format!("pragma cache_size = -400000; {script}")).unwrap();
        }
    }
    let read_json = |args: &[&str]| {
        let output = crate::build_command(store.db()).args(args).arg("--json").output().unwrap();
        serde_json::from_slice::<Vec<serde_json::Value>>(&output.stdout).unwrap()
    };
    assert_eq!((read_json(&["status"]).len(), read_json(&["check"]).len()), (101, 2));
    assert_eq!(read_json(&["runs"])[0]["run_id"], run_count + 1);
}
