//! Checks that memory, descriptors, connections and tables stay bounded under a steady load.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::fleet::Fleet;
use crate::ledger::Entry;
use crate::process::Process;
use crate::roles::QUEUES;
use crate::testbed::Testbed;

const SAMPLE_COUNT: u32 = 60;

/// These runs never end, and need over 30 minutes to reach the limit of 1,000 beats per run. The
/// reporter's run reaches it in minutes, and so tests that limit.
const DRAIN_RUNS_SQL: &str = "select run_id from batchwarden.run where job_name like 'drain:%'";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    /// Anonymous memory, in KiB.
    Heap,
    Descriptors,
    Threads,
    Connections,
    Rows,
    /// Size on disk, including indexes.
    KiB,
}

impl Unit {
    /// The increase that is tolerated as noise, such as a burst that allocates a few more pages.
    fn get_tolerance(self, value: u64) -> u64 {
        match self {
            Self::Heap => value / 50,
            Self::Descriptors | Self::Threads | Self::Connections => 2,
            Self::Rows => 5,
            Self::KiB => (value / 10).max(32),
        }
    }
}

/// Gauge values, keyed by unit and name.
type Sample = Vec<((Unit, String), u64)>;

/// Inserts the hour of counts that queues retain, so that pruning offsets new rows from the start.
pub fn seed_queue_counts(testbed: &Testbed) {
    let timestamp = match testbed.servers {
        Some(_) => "now() - n * interval '2.5 s'",
        None => "strftime('%Y-%m-%d %H:%M:%f000Z', 'now', (-n * 2.5) || ' seconds')",
    };
    for queue in QUEUES {
        let insert_sql = format!(
            "insert into batchwarden.queue_count (queue, counted_at, done, failed)
             with recursive numbers (n) as (select 1440 union all select n - 1 from numbers where n > 1)
             select '{queue}', {timestamp}, 1, 0 from numbers"
        );
        testbed.sql(&insert_sql).expect("cannot add counts");
    }
}

/// Samples the gauges for `duration`, and prints their median in each sixth of it.
pub fn sample_gauges(testbed: &Testbed, fleet: &Fleet, duration: Duration) {
    let instances = fleet.instances.iter().filter(|instance| instance.role.is_daemon());
    let daemons: Vec<_> = instances.map(|instance| (instance, instance.get_process())).collect();
    let (started_at, mut gauges) = (Instant::now(), BTreeMap::<_, Vec<u64>>::new());
    for number in 1..=SAMPLE_COUNT {
        std::thread::sleep((duration * number / SAMPLE_COUNT).saturating_sub(started_at.elapsed()));
        let daemon_samples = daemons.iter().flat_map(|(instance, process)| {
            let role = format!("{:?}", instance.role).replace('"', "");
            process.as_deref().map(|process| sample_daemon(process, &role)).unwrap_or_default()
        });
        for (gauge, value) in daemon_samples.chain(sample_store(testbed)) {
            gauges.entry(gauge).or_insert(vec![0; SAMPLE_COUNT as usize])[number as usize - 1] +=
                value;
        }
    }
    let record_failure = |description| testbed.ledger.add(Entry::Failure(description));
    for ((unit, name), series) in &gauges {
        let medians: Vec<_> = series.chunks(series.len() / 6).map(compute_median).collect();
        if series.iter().any(|value| *value != series[0]) {
            println!("  {:36} {medians:?}", format!("{unit:?} of {name}"));
        }
        if let Some([baseline, current]) = detect_growth(series, *unit) {
            record_failure(format!("growth: {unit:?} of {name}, from {baseline} to {current}"));
        }
    }
    println!("  every other gauge was constant");
    // A daemon that was replaced would hide its growth.
    for (instance, process) in daemons {
        if process.is_none_or(|process| process.exits_within(Duration::ZERO)) {
            record_failure(format!("a daemon exited: {}", instance.name));
        }
    }
}

/// A gauge grows if the median of its last third exceeds the maximum of its middle third.
fn detect_growth(series: &[u64], unit: Unit) -> Option<[u64; 2]> {
    let (middle, last) = series[series.len() / 3..].split_at(series.len() / 3);
    let (baseline, current) = (*middle.iter().max()?, compute_median(last));
    (current > baseline + unit.get_tolerance(baseline)).then_some([baseline, current])
}

fn sample_daemon(process: &Process, role: &str) -> Sample {
    let status = |field| process.read_status_number(field).unwrap_or_default();
    let values = [
        (Unit::Heap, status("RssAnon") + status("VmSwap")),
        (Unit::Descriptors, process.count_descriptors()),
        (Unit::Threads, status("Threads")),
    ];
    values.map(|(unit, value)| ((unit, role.to_owned()), value)).into()
}

fn sample_store(testbed: &Testbed) -> Sample {
    // Each row is a name and a number.
    let query_values = |query: &str| -> BTreeMap<String, u64> {
        let rows = testbed.sql(query).expect("cannot measure the store");
        let parse_row = |row: &String| {
            let (name, number) = row.split_once(' ')?;
            Some((name.to_owned(), number.parse().ok()?))
        };
        rows.iter().map(|row| parse_row(row).expect("expected a name and a number")).collect()
    };
    let mut sizes = query_values(match testbed.servers {
        Some(_) => {
            "select relname || ' ' || pg_total_relation_size(oid) / 1024 from pg_class
             where relnamespace = 'batchwarden'::regnamespace and relkind = 'r'"
        }
        None => {
            "select substr(tbl_name, 13) || ' ' || (sum(pgsize) / 1024) from dbstat join sqlite_schema using (name)
             where tbl_name like 'batchwarden%' group by tbl_name"
        }
    });
    let count = |table: &String| format!("select '{table} ' || count(*) from batchwarden.{table}");
    let followers = format!(
        "select 'followers ' || count(*) from batchwarden.beat where run_id in ({DRAIN_RUNS_SQL})"
    );
    let queries: Vec<_> = sizes.keys().map(count).chain([followers]).collect();
    let mut rows = query_values(&queries.join(" union all "));
    let (beats, beats_size) = (rows["beat"], sizes["beat"]);
    let follower_beat_count = rows.remove("followers").unwrap_or_default();
    rows.insert("beat".into(), beats - follower_beat_count);
    sizes.insert("beat".into(), beats_size * rows["beat"] / beats.max(1));
    let mut connections = BTreeMap::new();
    if testbed.servers.is_some() {
        connections =
            query_values("select 'all ' || count(*) from pg_stat_activity where usename = user");
    } else {
        let log = std::fs::metadata(format!("{}-wal", testbed.db));
        sizes.insert("the write-ahead log".into(), log.map_or(0, |log| log.len() / 1024));
    }
    let attach_unit = |(unit, values): (Unit, BTreeMap<String, u64>)| {
        values.into_iter().map(move |(name, value)| ((unit, name), value))
    };
    let gauges = [(Unit::Connections, connections), (Unit::Rows, rows), (Unit::KiB, sizes)];
    gauges.into_iter().flat_map(attach_unit).collect()
}

pub fn compute_median<T: Copy + Ord>(values: &[T]) -> T {
    let mut sorted = values.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_growing(unit: Unit, value: fn(u64) -> u64) -> bool {
        detect_growth(&(0..SAMPLE_COUNT.into()).map(value).collect::<Vec<_>>(), unit).is_some()
    }

    #[test]
    fn slow_leak_is_growth_but_plateau_and_sawtooth_are_not() {
        assert!(is_growing(Unit::Rows, |n| 5000 + n));
        assert!(is_growing(Unit::Descriptors, |n| 60 + n / 3));
        assert!(is_growing(Unit::Heap, |n| 10_000 + 25 * n));
        assert!(!is_growing(Unit::Rows, |n| 100 * n.min(30)));
        assert!(!is_growing(Unit::Rows, |n| 100 * (n % 7)));
    }
}
