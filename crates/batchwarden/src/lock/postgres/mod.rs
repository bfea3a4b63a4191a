//! Locks on PostgreSQL: advisory locks for ordering and prompt handoff, each with a lease row that
//! keeps the lock during a disconnect. The rules are in `routines/postgres/locks.sql`.
//!
//! A handle's locks share a few sessions. A wait blocks its session, so it uses a dedicated one,
//! which then keeps the granted lock or transfers it to another session.

mod acquire;
mod convert;
mod hold;
mod lease;
mod lease_renewer;
mod process;
mod runner;
mod session;
mod wait;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};

pub(crate) use hold::Hold;

use self::session::Session;
use super::Claim;
use crate::db::postgres::{Connection, Postgres, RESPONSE_TIMEOUT};
use crate::db::{Reply, Statement, sql};
use crate::{Error, ErrorKind, Result};

/// The lock state of one store handle.
#[derive(Default)]
struct HeldLocks {
    sessions: Mutex<Vec<Arc<Session>>>,
    /// Serializes adding, moving and removing leases. Never held during a lock wait.
    update_mutex: tokio::sync::Mutex<()>,
}

impl Postgres {
    fn get_held_locks(&self) -> &HeldLocks {
        self.locks.get_or_init(HeldLocks::default)
    }

    pub(crate) async fn release_holder(&self, holder: i64) -> Result<()> {
        self.query(sql!("select batchwarden.lease_release($1)", holder)).await.map(drop)
    }

    /// Lists the claims on `key`, or on all locks if it is `None`. Waiters are in FIFO order.
    pub(crate) async fn list_claims(&self, key: Option<i64>) -> Result<Vec<Claim>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten)]
            claim: Claim,
            within_text: String,
        }
        let query = "select key, name, mode, standing, holder, host, pid, sql_session, since,
                    pg_catalog.array_to_string(within, ' ') as within_text
             from batchwarden.lock_claim where $1 is null or key = $1 order by since, holder";
        let decode_claim = |Row { claim, within_text }| Claim {
            within: within_text.split(' ').flat_map(str::parse).collect(),
            ..claim
        };
        Ok(self.query(sql!(query, key)).await?.rows()?.into_iter().map(decode_claim).collect())
    }
}

/// Runs a non-blocking `statement` on `connection`, and returns its single row.
async fn call<T: DeserializeOwned>(connection: &Connection, statement: Statement) -> Result<T> {
    run_with_timeout(connection, statement, Duration::ZERO).await?.decode_one()
}

async fn run_with_timeout(
    connection: &Connection,
    statement: Statement,
    wait: Duration,
) -> Result<Reply> {
    let result = tokio::time::timeout(wait + RESPONSE_TIMEOUT, connection.run(statement)).await;
    result.unwrap_or_else(|_| {
        connection.abort();
        Err(Error::new(ErrorKind::Unreachable, "timed out waiting for the store's response"))
    })
}

/// Completes `work` even if the caller is dropped, so server and client state cannot diverge.
async fn run_uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let result = tokio::spawn(work).await;
    result.unwrap_or_else(|error| Err(Error::new(ErrorKind::Store, error.to_string())))
}

/// Formats `lease` as a value of `idle_session_timeout`.
fn format_idle_timeout(lease: Option<Duration>) -> String {
    lease.unwrap_or_default().as_millis().to_string()
}

/// Formats `holders` as a PostgreSQL array literal.
fn format_array(holders: impl IntoIterator<Item = i64>) -> String {
    let elements: Vec<_> = holders.into_iter().map(|holder| holder.to_string()).collect();
    format!("{{{}}}", elements.join(","))
}
