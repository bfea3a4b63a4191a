//! The overhead of `run`: `run x -- true` beside `flock` and `psql`, and 1 GB of output beside `zstd`.

use std::io::{BufWriter, Write};
use std::{fs::File, path::Path, process::Command, time::Instant};

use batchwarden_testkit::{Cluster, Scratch};

use crate::measure::{compute_medians, measure_milliseconds, measure_peak_memory};
use crate::report::{Report, Target};

const WARM_UP: usize = 20;
const ROUNDS: usize = 300;

const OUTPUT_BYTES: usize = 1_000_000_000;
const OUTPUT_ROUNDS: usize = 3;
const MAX_WRAPPER_MEGABYTES: f64 = 25.0;

pub fn run(report: &mut Report) {
    let cluster = Cluster::durable();
    let (embedded, server) = (Scratch::sqlite(), Scratch::from(cluster.database()));
    let mut flock = Command::new("flock");
    flock.arg(embedded.dir().join("lock")).arg("true");
    // The program itself: Debian's `psql` on the path is a slow Perl wrapper.
    let mut psql = Command::new(cluster.bin("psql"));
    psql.args(["-X", "-c", "select 1", server.db()]);
    for (store, name, mut peer, peer_name, bound) in [
        (&embedded, "SQLite", flock, "`flock`", 5.0),
        (&server, "PostgreSQL", psql, "`psql -c 'select 1'`", 2.0),
    ] {
        let mut command = crate::build_command(store.db());
        command.args(["run", "x", "--", "true"]);
        // Alternating the commands spreads any performance drift over both.
        let round = |_| [measure_milliseconds(&mut command), measure_milliseconds(&mut peer)];
        let times = compute_medians(&Vec::from_iter((0..WARM_UP + ROUNDS).map(round))[WARM_UP..]);
        let work = format!("`run x -- true` on {name}");
        report.add(&work, "ms", times, peer_name, Target::AtMost(bound));
    }
    let log_path = embedded.dir().join("output.log");
    write_sample_log(&log_path);
    for (store, name) in [(&embedded, "SQLite"), (&server, "PostgreSQL")] {
        for max_output in ["100MiB", "1GB"] {
            let work = format!("1 GB of output on {name}, with {max_output} stored");
            measure_output(report, &work, store, max_output, &log_path);
        }
    }
}

/// Writes `OUTPUT_BYTES` of lines that compress as an application's log does.
fn write_sample_log(path: &Path) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    let (mut random, mut remaining_bytes) = (fastrand::Rng::with_seed(1), OUTPUT_BYTES);
    for row in 0_u64.. {
        let (second, tenant, duration) = (row / 100_000 % 60, random.u8(..20), random.u16(..500));
        let line = format!(
            "2027-01-31T02:00:{second:02}Z INFO tenant={tenant} loaded row {row} into orders in {duration} ms\n"
        );
        let length = line.len().min(remaining_bytes);
        file.write_all(&line.as_bytes()[..length]).unwrap();
        remaining_bytes -= length;
        if remaining_bytes == 0 {
            break;
        }
    }
    file.into_inner().unwrap().sync_all().unwrap();
}

fn measure_output(report: &mut Report, work: &str, store: &Scratch, max_output: &str, path: &Path) {
    let mut command = crate::build_command(store.db());
    command.args(["run", "output", "--max-output", max_output, "--", "cat"]).arg(path);
    let mut peer = Command::new("sh");
    peer.args(["-c", r#"cat "$0" | zstd -1"#]).arg(path);
    let measure_round = |_| {
        let start_time = Instant::now();
        let megabytes = measure_peak_memory(&mut command);
        [start_time.elapsed().as_secs_f64() * 1000.0, measure_milliseconds(&mut peer), megabytes]
    };
    let [time, peer_time, megabytes] =
        compute_medians(&Vec::from_iter((0..OUTPUT_ROUNDS).map(measure_round)));
    report.add(work, "ms", [time, peer_time], "`cat` into `zstd -1`", Target::AtMost(1.5));
    let (memory_work, memory) =
        (format!("{work}: peak memory"), [megabytes, MAX_WRAPPER_MEGABYTES]);
    report.add(&memory_work, "MB", memory, "the limit", Target::AtMost(1.0));
}
