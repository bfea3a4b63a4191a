//! Compares `drain --sql` with hand-written loops, and across table sizes.
//!
//! The work is the same for all: write the row's id to a ledger, and mark the row.

use std::time::Instant;

use batchwarden_testkit::{Cluster, Database};
use futures_util::future::join_all;
use tokio_postgres::error::SqlState;

use crate::connect;
use crate::measure::{measure_medians, measure_peak_memory};
use crate::report::{Report, Target};

const WORKERS: usize = 4;
const ROUNDS: usize = 3;
const UNBATCHED_ROWS: u32 = 10_000;
const NOWAIT_ROWS: u32 = 2_000;
const BATCHED_ROWS: u32 = 200_000;

/// The loops use a single-threaded runtime, as `drain` does, which is also faster for them.
pub async fn run(report: &mut Report) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let compare = || runtime().block_on(compare_with_baselines(report));
    std::thread::scope(|scope| scope.spawn(compare).join()).unwrap();
}

async fn compare_with_baselines(report: &mut Report) {
    let cluster = Cluster::durable();
    let database = cluster.database();
    let round = async || {
        [
            measure_rate(&database, UNBATCHED_ROWS, run_baseline_loop(&database, "skip locked"))
                .await,
            measure_rate(&database, NOWAIT_ROWS, run_baseline_loop(&database, "nowait")).await,
            measure_rate(&database, UNBATCHED_ROWS, run_drain(&database, "1")).await,
            measure_rate(&database, BATCHED_ROWS, run_drain(&database, "500")).await,
        ]
    };
    let [skip_locked, nowait, unbatched, batched] = measure_medians(ROUNDS, round).await;
    for (work, own_value, peer, peer_value, target) in [
        ("one row a transaction", unbatched, "SKIP LOCKED", skip_locked, Target::AtLeast(1.5)),
        ("one row a transaction", unbatched, "NOWAIT", nowait, Target::None),
        ("`--batch 500`", batched, "SKIP LOCKED", skip_locked, Target::AtLeast(20.0)),
    ] {
        let (work, peer) = (format!("`drain --sql`, {work}"), format!("the textbook {peer} loop"));
        report.add(&work, "rows/s", [own_value, peer_value], &peer, target);
    }
}

/// Drains a table of `DRAIN_ROWS` rows, a million by default, once. Ten million take minutes.
pub async fn run_scale(report: &mut Report) {
    const SMALL_ROW_COUNT: u32 = 100_000;
    let cluster = Cluster::durable();
    let database = cluster.database();
    let large: u32 = std::env::var("DRAIN_ROWS").map_or(1_000_000, |rows| rows.parse().unwrap());
    let measure = async |rows| {
        let mut peak = 0.0;
        let drain = async { peak = run_drain(&database, "500").await };
        let rate = measure_rate(&database, rows, drain).await;
        [1e6 / rate, peak, 1e6 / measure_rate(&database, rows, run_bare_sql(&database, rows)).await]
    };
    let small = measure_medians(ROUNDS, async || measure(SMALL_ROW_COUNT).await).await;
    let rows = [
        ("`drain --sql --batch 500`", "µs a row", Target::AtMost(1.25)),
        ("Its peak memory", "MB", Target::AtMost(1.25)),
        ("The same writes in bare SQL", "µs a row", Target::None),
    ];
    let values = measure(large).await;
    for (index, (work, unit, target)) in rows.into_iter().enumerate() {
        let (work, peer) = (format!("{work}, {large} rows"), format!("{SMALL_ROW_COUNT} rows"));
        report.add(&work, unit, [values[index], small[index]], &peer, target);
    }
}

/// Returns the rows per second of `drain` on a new table, and verifies the result.
async fn measure_rate(database: &Database, rows: u32, drain: impl Future) -> f64 {
    database.sql(&format!(
        "drop table if exists orders, ledger; create table ledger (id bigint);
         create table orders as select id::bigint, 'pending' as status from generate_series(1, {rows}) id;
         alter table orders add primary key (id); create index on orders (id) where status = 'pending';
         vacuum analyze orders"
    ));
    database.admin_sql("checkpoint");
    let started_at = Instant::now();
    drain.await;
    let rate = f64::from(rows) / started_at.elapsed().as_secs_f64();
    let outcome = "select count(*), count(distinct id), (select count(*) from orders where status = 'done') from ledger";
    assert_eq!(database.sql(outcome), format!("{rows}|{rows}|{rows}"));
    rate
}

/// Runs the `drain` process to completion, and returns its peak memory.
async fn run_drain(database: &Database, batch: &str) -> f64 {
    let mut drain = crate::build_command(database.url());
    drain.args(["drain", "orders", "--where", "status = 'pending'", "--set", "status = 'done'"]);
    drain.args(["--order-by", "id", "--quiet"]);
    drain.args(["--workers", &WORKERS.to_string(), "--batch", batch]);
    drain.args(["--sql", "insert into ledger values (($1->>'id')::bigint)"]);
    measure_peak_memory(&mut drain)
}

/// Marks and records ranges of 500 ids without listing or claiming, to isolate the server's cost.
async fn run_bare_sql(database: &Database, rows: u32) {
    let write = "with marked as (
                     update orders set status = 'done' where id between $1 and $1 + 499 returning id)
                 insert into ledger select id from marked";
    let work = async |worker: usize| {
        let client = connect(database.url()).await;
        let write = client.prepare(write).await.unwrap();
        for first in (1..=i64::from(rows)).step_by(500).skip(worker).step_by(WORKERS) {
            client.execute(&write, &[&first]).await.unwrap();
        }
    };
    join_all((0..WORKERS).map(work)).await;
}

/// Select for update, work, mark, commit, with prepared statements. NOWAIT retries immediately.
async fn run_baseline_loop(database: &Database, policy: &str) {
    let mut workers = Vec::new();
    for _ in 0..WORKERS {
        let mut client = connect(database.url()).await;
        let claim = format!(
            "select id from orders where status = 'pending' order by id limit 1 for update {policy}"
        );
        let claim = client.prepare(&claim).await.unwrap();
        let work = client.prepare("insert into ledger values ($1)").await.unwrap();
        let mark = client.prepare("update orders set status = 'done' where id = $1").await.unwrap();
        workers.push(async move {
            loop {
                let tx = client.transaction().await.unwrap();
                let id: i64 = match tx.query_opt(&claim, &[]).await {
                    Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => continue,
                    claimed => match claimed.unwrap() {
                        Some(row) => row.get(0),
                        None => break tx.rollback().await.unwrap(),
                    },
                };
                tx.execute(&work, &[&id]).await.unwrap();
                tx.execute(&mark, &[&id]).await.unwrap();
                tx.commit().await.unwrap();
            }
        });
    }
    join_all(workers).await;
}
