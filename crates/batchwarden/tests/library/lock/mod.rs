//! Locks.

mod allocation;
mod connections;
mod guards;
mod guide;
mod killed_processes;
mod listing;
mod model;
mod outages;
mod scopes;
mod snapshots;
mod sql;
mod sql_waits;
mod transactions;
mod waits;

use std::time::Duration;

use batchwarden::Warden;
use batchwarden::lock::{Acquired, Guard, LockState, Mode, Wait};
use batchwarden::setup::Setup;
use batchwarden_testkit::{Database, wait_until_async};
use tokio::task::JoinHandle;
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::support::connect_client;

/// Oracle's table: which requested modes, NL to X, are compatible with each held mode.
const COMPATIBILITY: [&str; 6] = ["yyyyyy", "yyyyy.", "yyy...", "yy.y..", "yy....", "y....."];

const SHORT_WAIT: Wait = Wait::For(Duration::from_millis(30));

fn are_compatible(held: Mode, expected: Mode) -> bool {
    COMPATIBILITY[held as usize - 1].as_bytes()[expected as usize - 1] == b'y'
}

async fn open_store(db: &str) -> Warden {
    Warden::connect(db).await.unwrap()
}

/// Opens the store, with the Oracle packages.
async fn open_oracle_store(database: &Database) -> Warden {
    Setup::default().oracle(true).apply(database.url()).await.unwrap()
}

async fn acquire_lock(warden: &Warden, name: &str, mode: Mode) -> Guard {
    warden.lock(name).mode(mode).try_acquire().await.unwrap().expect("the lock should be free")
}

async fn is_free(warden: &Warden, name: &str) -> bool {
    match warden.lock(name).try_acquire().await.unwrap() {
        Some(guard) => guard.release().await.is_ok(),
        None => false,
    }
}

async fn wait_for_waiters(warden: &Warden, count: usize) {
    wait_until_async(&format!("{count} wait"), async || {
        warden
            .admin()
            .list_locks()
            .await
            .unwrap()
            .iter()
            .filter(|lock| lock.state == LockState::Waiting)
            .count()
            == count
    })
    .await;
}

/// On PostgreSQL a waiter is listed a moment before it is in the server's queue.
async fn wait_until_queued(warden: &Warden, db: &str, count: usize) {
    wait_for_waiters(warden, count).await;
    if batchwarden::setup::is_postgres(db) {
        let client = connect_client(db).await;
        let queued = "select count(*) from batchwarden.lock_part where not granted";
        wait_until_async("the server has queued them", async || {
            query_last_row(&client, queued).await == count.to_string()
        })
        .await;
    }
}

async fn wait_until_unlocked(warden: &Warden) {
    wait_until_async("nothing is locked", async || {
        warden.admin().list_locks().await.unwrap().is_empty()
    })
    .await;
}

fn spawn_wait(warden: &Warden, name: &str, mode: Mode) -> JoinHandle<Guard> {
    let lock = warden.lock(name).mode(mode);
    tokio::spawn(async { expect_granted(lock.acquire(Wait::Forever).await) })
}

#[track_caller]
fn expect_granted<G: std::fmt::Debug>(outcome: batchwarden::Result<Acquired<G>>) -> G {
    match outcome.unwrap() {
        Acquired::Granted(guard) => guard,
        refusal => panic!("not granted: {refusal:?}"),
    }
}

/// The last row of a script, with `|` between its columns.
async fn query_last_row(client: &Client, script: &str) -> String {
    let messages =
        client.simple_query(script).await.unwrap_or_else(|error| panic!("{script}: {error:?}"));
    let mut rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|i| row.get(i).unwrap_or("")).collect::<Vec<_>>())
        }
        _ => None,
    });
    rows.next_back().unwrap_or_default().join("|")
}

/// Runs a script that waits, and returns the session back with its result.
fn spawn_sql(client: Client, script: &str) -> JoinHandle<(Client, String)> {
    let script = script.to_owned();
    tokio::spawn(async move {
        let result = query_last_row(&client, &script).await;
        (client, result)
    })
}

/// Counts advisory locks, except the marker lock that each of our sessions holds.
const ADVISORY_LOCKS: &str = "select count(*) from pg_locks where locktype = 'advisory'
    and (classid, objid) <> (1651992676, 4294967295)
    and database = (select oid from pg_database where datname = current_database())";
