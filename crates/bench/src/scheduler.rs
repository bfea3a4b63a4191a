//! `serve`: the start delay of 1,000 jobs due at the same time, against pg_cron, and the idle cost.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use batchwarden_testkit::{Cluster, ClusterBuilder, Scratch, wait_until};
use jiff::Timestamp;

use crate::ChildGuard;
use crate::measure::{compute_medians, compute_quantile, read_peak_megabytes};
use crate::report::{Report, Target};

const DUE_JOB_COUNT: usize = 1_000;
const IDLE_JOBS: usize = 10_000;
const IDLE_DURATION: Duration = Duration::from_secs(15);

/// The time in seconds that each scheduler has to load its jobs.
const LEAD_TIME_SECONDS: i64 = 4;

/// A round takes up to a minute, because pg_cron starts jobs only on the minute. The variable
/// `ROUNDS` sets the round count, which defaults to 3.
pub fn run(report: &mut Report) {
    let rounds = std::env::var("ROUNDS")
        .map_or(3, |rounds| rounds.parse().expect("ROUNDS must be an integer"));
    let delays = compute_medians(&Vec::from_iter((0..rounds).map(|_| run_round())));
    let work = "1,000 SQL jobs due together: p99 lateness";
    report.add(work, "ms", delays, "pg_cron", Target::AtMost(0.25));
}

/// Each job records its own start time, and each side starts cold and records every run.
fn run_round() -> [f64; 2] {
    let cluster = ClusterBuilder::default()
        .setting("shared_preload_libraries", "pg_cron")
        .setting("cron.host", "127.0.0.1")
        .start();
    let store = Scratch::from(cluster.database());
    let database = store.database().unwrap();
    let ledger = "create table ledger (at timestamptz default clock_timestamp(), job int)";
    database.sql(ledger);
    cluster.admin_sql(&format!("{ledger}; create extension pg_cron"));

    let measure_batchwarden = || {
        let slot = get_next_slot(1);
        let schedule = slot.strftime("FREQ=DAILY;BYTIME=%H%M%S");
        let job =
            |n| format!("schedule = '{schedule}'\nsql = 'insert into ledger (job) values ({n})'");
        let _serve = start_serve(&store, (1..=DUE_JOB_COUNT).map(job));
        let successes = "select count(*) from batchwarden.job_run where status = 'SUCCESS'";
        measure_p99_delay(slot, |sql| database.sql(sql), successes)
    };
    let measure_pg_cron = || {
        let slot = get_next_slot(60);
        cluster.admin_sql(&format!(
            "select count(cron.schedule('{}', 'insert into ledger (job) values (' || n || ')'))
             from generate_series(1, {DUE_JOB_COUNT}) n",
            slot.strftime("%M %H * * *")
        ));
        let successes = "select count(*) from cron.job_run_details where status = 'succeeded'";
        let delay_ms = measure_p99_delay(slot, |sql| cluster.admin_sql(sql), successes);
        cluster.admin_sql("delete from cron.job");
        delay_ms
    };
    // batchwarden runs first if it can finish before pg_cron's slot.
    let first = (get_next_slot(60).as_second() - get_next_slot(1).as_second()
        > 4 * LEAD_TIME_SECONDS)
        .then(measure_batchwarden);
    let (peer_value, own_value) = (measure_pg_cron(), first.unwrap_or_else(measure_batchwarden));
    eprintln!("p99 lateness: {own_value:.0} ms, pg_cron {peer_value:.0} ms");
    [own_value, peer_value]
}

/// Returns the first multiple of `seconds` that is more than `LEAD_TIME_SECONDS` seconds in the future.
fn get_next_slot(seconds: i64) -> Timestamp {
    let earliest = Timestamp::now().as_second() + LEAD_TIME_SECONDS;
    Timestamp::from_second((earliest / seconds + 1) * seconds).unwrap()
}

/// The 99th percentile, in milliseconds, once every job has run once and been recorded.
fn measure_p99_delay(slot: Timestamp, run_query: impl Fn(&str) -> String, successes: &str) -> f64 {
    let remaining = Timestamp::now().duration_until(slot);
    sleep(remaining.try_into().expect("the jobs were not loaded before their slot"));
    wait_until("every job's record", || {
        // Frequent polling would take CPU time from the jobs.
        sleep(Duration::from_secs(2));
        run_query(successes) == DUE_JOB_COUNT.to_string()
    });
    let counts = run_query("select count(*), count(distinct job) from ledger");
    assert_eq!(counts, format!("{DUE_JOB_COUNT}|{DUE_JOB_COUNT}"));
    let delay_ms =
        run_query(&format!("select 1000 * extract(epoch from at - '{slot}') from ledger"));
    compute_quantile(delay_ms.lines().map(|line| line.parse().unwrap()).collect(), 0.99)
}

/// The process's own cost, and on PostgreSQL that of its sessions too.
pub fn run_idle(report: &mut Report) {
    let cluster = Cluster::durable();
    for (name, store) in [("SQLite", Scratch::sqlite()), ("PostgreSQL", cluster.database().into())]
    {
        let month = Timestamp::now().strftime("%m").to_string().parse::<usize>().unwrap();
        let job = |n: usize| {
            let (minute, hour, day) = (n % 60, n / 60 % 24, 1 + n % 28);
            let month = 1 + (month + 5) % 12;
            format!("schedule = '{minute} {hour} {day} {month} *'\ncommand = './job.sh {n}'")
        };
        let serve = start_serve(&store, (0..IDLE_JOBS).map(job));
        sleep(Duration::from_secs(2));
        let sessions = cluster
            .admin_sql("select pid from pg_stat_activity where application_name = 'batchwarden'");
        let pids: Vec<_> =
            sessions.lines().map(|pid| pid.parse().unwrap()).chain([serve.0.id()]).collect();
        let (before, started_at) = (read_cpu_seconds(&pids), Instant::now());
        sleep(IDLE_DURATION);
        let cpu_fraction = (read_cpu_seconds(&pids) - before) / started_at.elapsed().as_secs_f64();
        for (metric, unit, own_value, peer_value) in [
            ("processor", "% of a core", 100.0 * cpu_fraction, 1.0),
            ("peak memory", "MB", read_peak_megabytes(serve.0.id()).unwrap(), 100.0),
        ] {
            let work = format!("idle `serve` with 10,000 jobs on {name}: {metric}");
            report.add(&work, unit, [own_value, peer_value], "the limit", Target::AtMost(1.0));
        }
    }
}

fn read_cpu_seconds(pids: &[u32]) -> f64 {
    let ticks = |pid: &u32| -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1;
        after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum()
    };
    pids.iter().map(ticks).sum::<f64>() / 100.0
}

/// Serves a file of these job tables, at the default settings, and waits until it is loaded.
fn start_serve(store: &Scratch, jobs: impl Iterator<Item = String>) -> ChildGuard {
    let tables: String =
        jobs.enumerate().map(|(n, job)| format!("[job.job-{n}]\n{job}\n")).collect();
    serve_tables(store, &tables)
}

/// Like [`start_serve`], for the text of complete tables.
pub fn serve_tables(store: &Scratch, tables: &str) -> ChildGuard {
    let (file, log) = (store.dir().join("jobs.toml"), store.dir().join("log"));
    std::fs::write(&file, format!("tz = 'UTC'\n{tables}")).unwrap();
    let mut command = crate::build_command(store.db());
    command.arg("serve").arg(file).stdin(Stdio::null());
    let serve = ChildGuard(command.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap());
    wait_until("serve to load its jobs", || {
        std::fs::read_to_string(&log).unwrap().contains("serving on")
    });
    serve
}
