//! 32 clients transfer stock between a few rows, under each retry policy.
//!
//! Each client has a fixed list of transfers, and skips one when its retries are exhausted.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use batchwarden::ErrorKind;
use batchwarden::retry::{Backoff, Isolation, Retry};
use batchwarden_testkit::{Cluster, Database};
use futures_util::future::join_all;
use tokio::task::JoinSet;

use crate::report::{Report, Target};
use crate::{connect, measure::compute_medians};

const CLIENTS: u64 = 32;
const ROUNDS: u64 = 3;
const UNITS: [&str; 3] = ["% completed", "wasted attempts per 100 completed", "completed/s"];

struct Workload {
    name: &'static str,
    isolation: Isolation,
    rows: i32,
    transfers: u32,
}

const WORKLOADS: [Workload; 2] = [
    Workload {
        name: "serialisation failures",
        isolation: Isolation::Serializable,
        rows: 20,
        transfers: 50,
    },
    Workload { name: "deadlocks", isolation: Isolation::ReadCommitted, rows: 20, transfers: 10 },
];

pub async fn run(report: &mut Report) {
    let immediate = Retry::default().backoff(Backoff::new(Duration::ZERO, Duration::ZERO));
    let peers = [("no retry", Retry::default().retries(0)), ("immediate retry", immediate)];
    compare_policies(report, &peers).await;
}

/// Compares the default jitter percentage with 0% and 100%.
pub async fn run_jitter(report: &mut Report) {
    let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let with_jitter = |percent| Retry::default().backoff(backoff.jitter_percent(percent));
    let peers = [("no jitter", with_jitter(0)), ("full jitter", with_jitter(100))];
    compare_policies(report, &peers).await;
}

async fn compare_policies(report: &mut Report, peers: &[(&str, Retry)]) {
    // With the default `deadlock_timeout` of 1s, deadlock detection would dominate the result.
    let cluster = Cluster::durable();
    let database = cluster.database();
    database.admin_sql(&format!("alter role {} set deadlock_timeout = '20ms'", database.name()));
    for workload in &WORKLOADS {
        let own_value = measure_medians(&database, workload, &Retry::default()).await;
        for (peer, retry) in peers {
            let peer_value = measure_medians(&database, workload, retry).await;
            let work = format!("32 clients meeting {}", workload.name);
            for (index, unit) in UNITS.into_iter().enumerate() {
                report.add(&work, unit, [own_value[index], peer_value[index]], peer, Target::None);
            }
        }
    }
}

async fn measure_medians(database: &Database, workload: &Workload, retry: &Retry) -> [f64; 3] {
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        rounds.push(measure_round(database, workload, retry, round).await);
    }
    compute_medians(&rounds)
}

async fn measure_round(
    database: &Database,
    workload: &Workload,
    retry: &Retry,
    round: u64,
) -> [f64; 3] {
    let &Workload { rows, transfers, isolation, .. } = workload;
    database.sql(&format!(
        "drop table if exists stock; create table stock (id int primary key, n int, moves int);
         insert into stock select id, 0, 0 from generate_series(1, {rows}) id"
    ));
    let clients = join_all((0..CLIENTS).map(|_| connect(database.url()))).await;
    let (attempts, started_at, mut client_tasks) =
        (Arc::new(AtomicU32::new(0)), Instant::now(), JoinSet::new());
    for (seed, mut client) in (round * CLIENTS..).zip(clients) {
        let (retry, attempts) = (retry.clone().isolation(isolation), attempts.clone());
        client_tasks.spawn(async move {
            let (mut rng, mut completed) = (fastrand::Rng::with_seed(seed), 0);
            for _ in 0..transfers {
                let (from, to) = (rng.i32(1..=rows), rng.i32(1..=rows));
                let transfer = retry.transaction(&mut client, async |tx| {
                    attempts.fetch_add(1, Ordering::Relaxed);
                    let debit = "update stock set n = n - 1, moves = moves + 1 where id = $1";
                    tx.execute(debit, &[&from]).await?;
                    tx.execute("update stock set n = n + 1 where id = $1", &[&to]).await?;
                    Ok(())
                });
                match transfer.await {
                    Ok(()) => completed += 1,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Contention, "{error}"),
                }
            }
            completed
        });
    }
    let completed: u32 = client_tasks.join_all().await.into_iter().sum();
    let seconds = started_at.elapsed().as_secs_f64();
    assert_eq!(database.sql("select sum(n), sum(moves) from stock"), format!("0|{completed}"));
    let failed_attempt_count = f64::from(attempts.load(Ordering::Relaxed) - completed);
    let (completed, total) = (f64::from(completed), CLIENTS as f64 * f64::from(transfers));
    [100.0 * completed / total, 100.0 * failed_attempt_count / completed, completed / seconds]
}
