//! Compares locks with PostgreSQL's plain advisory locks, which are the performance bound.

use std::time::{Duration, Instant};

use batchwarden::lock::{Guard, Mode, Scope, Wait};
use batchwarden::{Warden, setup::Setup};
use batchwarden_testkit::{Cluster, Scratch};
use futures_util::future::join_all;
use tokio_postgres::{Client, Statement};

use crate::report::{Report, Target};
use crate::{connect, measure::measure_medians};

const BASELINE_NAME: &str = "bare advisory locks";
const CLIENTS: i32 = 8;
const ROUNDS: usize = 11;
const PAIR_COUNT: usize = 1500;
const HANDOFF_COUNT: usize = 300;

/// Long enough for a waiter to block.
const WAITER_BLOCK_DELAY: Duration = Duration::from_millis(4);

/// A blocking request and a release. Both return 0 on success.
type Calls = [&'static str; 2];

const DBMS_LOCK: Calls =
    ["select dbms_lock.request($1::integer)", "select dbms_lock.release($1::integer)"];
const ADVISORY: Calls = [
    "select (pg_advisory_lock($1::integer) is null)::integer",
    "select (not pg_advisory_unlock($1::integer))::integer",
];

/// The bound for a lock that survives a server restart: its grant must be durable.
const DURABLE_ADVISORY: Calls = [
    "insert into grants select 0 from pg_advisory_lock($1::integer) returning result",
    ADVISORY[1],
];

pub async fn run(report: &mut Report) {
    let cluster = Cluster::durable();
    let (server, embedded) = (Scratch::from(cluster.database()), Scratch::sqlite());
    Setup::default().oracle(true).apply(server.db()).await.unwrap();
    server.database().unwrap().sql("create table grants (result integer)");

    let measure = async |calls| measure_pairs_per_second(server.db(), calls).await;
    let rates =
        measure_medians(ROUNDS, async || [measure(DBMS_LOCK).await, measure(ADVISORY).await]);
    let work = "`dbms_lock` request and release, 8 clients";
    report.add(work, "pairs/s", rates.await, BASELINE_NAME, Target::AtLeast(0.55));

    let open_session = async |calls| LockClient::open_session(server.db(), calls, 1).await;
    let sessions = async |calls| [open_session(calls).await, open_session(calls).await];
    let libraries =
        async |db| [LockClient::open_library(db).await, LockClient::open_library(db).await];
    let scopes =
        [LockClient::open_scope(server.db()).await, LockClient::open_scope(server.db()).await];
    let (bare, durable) =
        ((BASELINE_NAME, ADVISORY), ("the same with one commit", DURABLE_ADVISORY));
    let (bound, none) = (Target::AtMost(2.0), Target::None);
    for (name, mut lock_clients, (peer, calls), target) in [
        ("`dbms_lock`", sessions(DBMS_LOCK).await, bare, bound),
        ("guards on SQLite", libraries(embedded.db()).await, bare, bound),
        ("Rust on the caller's connection", scopes, bare, none),
        ("leased guards on PostgreSQL", libraries(server.db()).await, bare, none),
        ("leased guards on PostgreSQL", libraries(server.db()).await, durable, none),
    ] {
        let mut peers = sessions(calls).await;
        let times = measure_medians(HANDOFF_COUNT, async || {
            [measure_handoff(&mut lock_clients).await, measure_handoff(&mut peers).await]
        });
        let work = format!("Hand-over of a contended lock, {name}");
        report.add(&work, "µs", times.await, peer, target);
    }
}

enum LockClient {
    Session { client: Client, request: Statement, release: Statement, id: i32 },
    Library { warden: Warden, guard: Option<Guard> },
    Scope(Scope<Client>),
}

impl LockClient {
    async fn open_session(db: &str, [request, release]: Calls, id: i32) -> Self {
        let client = connect(db).await;
        let (request, release) =
            (client.prepare(request).await.unwrap(), client.prepare(release).await.unwrap());
        Self::Session { client, request, release, id }
    }

    async fn open_library(db: &str) -> Self {
        Self::Library { warden: Warden::connect(db).await.unwrap(), guard: None }
    }

    async fn open_scope(db: &str) -> Self {
        Self::Scope(Warden::connect(db).await.unwrap().scope(connect(db).await))
    }

    async fn acquire(&mut self) {
        match self {
            Self::Session { client, request, id, .. } => call_statement(client, request, *id).await,
            Self::Library { warden, guard } => {
                *guard = warden.lock("contended").acquire(Wait::Forever).await.unwrap().granted();
            }
            Self::Scope(scope) => {
                scope.lock("contended", Mode::X, Wait::Forever).await.unwrap().granted().unwrap()
            }
        }
    }

    async fn release(&mut self) {
        match self {
            Self::Session { client, release, id, .. } => call_statement(client, release, *id).await,
            Self::Library { guard, .. } => guard.take().unwrap().release().await.unwrap(),
            Self::Scope(scope) => assert!(scope.unlock("contended").await.unwrap()),
        }
    }
}

async fn call_statement(client: &Client, statement: &Statement, id: i32) {
    assert_eq!(client.query_one(statement, &[&id]).await.unwrap().get::<_, i32>(0), 0);
}

async fn measure_pairs_per_second(db: &str, calls: Calls) -> f64 {
    let mut lock_clients =
        join_all((0..CLIENTS).map(|id| LockClient::open_session(db, calls, id))).await;
    let mut seconds = 0.0;
    // The first pass warms the sessions up.
    for pairs in [20, PAIR_COUNT] {
        let started_at = Instant::now();
        let clients = lock_clients.into_iter().map(|mut lock_client| {
            tokio::spawn(async move {
                for _ in 0..pairs {
                    lock_client.acquire().await;
                    lock_client.release().await;
                }
                lock_client
            })
        });
        lock_clients = join_all(clients).await.into_iter().map(Result::unwrap).collect();
        seconds = started_at.elapsed().as_secs_f64();
    }
    (PAIR_COUNT * lock_clients.len()) as f64 / seconds
}

/// Microseconds from when the holder begins to release until the waiter knows that it has the lock.
async fn measure_handoff([holder, waiter]: &mut [LockClient; 2]) -> f64 {
    holder.acquire().await;
    let acquire = async {
        waiter.acquire().await;
        Instant::now()
    };
    let release = async {
        tokio::time::sleep(WAITER_BLOCK_DELAY).await;
        let released = Instant::now();
        holder.release().await;
        released
    };
    let (granted, released) = tokio::join!(acquire, release);
    waiter.release().await;
    assert!(granted > released, "two clients held the lock concurrently");
    (granted - released).as_secs_f64() * 1e6
}
