//! Detection of connection poolers and their pooling mode.
//!
//! Behind a pooler in transaction mode, a session's locks and settings would leak to other clients.

use std::pin::pin;
use std::time::Duration;

use batchwarden_conninfo::ConnInfo;

use super::Connection;
use crate::{Error, ErrorKind, Result};

const PROBE_COUNT: usize = 4;

/// A query with no response after this timeout is assumed to be queued in the pooler.
const QUEUE_DETECTION_TIMEOUT: Duration = Duration::from_millis(200);

/// Fails if the unused `connection` has no dedicated backend. Returns whether it uses a pooler.
pub(super) async fn require_session(connection: &Connection, info: &ConnInfo) -> Result<bool> {
    let own_pid = query_backend_pid(connection).await?;
    let is_pooled = own_pid != connection.get_reported_pid();
    if !is_pooled || is_session_mode(connection, own_pid, info).await? {
        return Ok(is_pooled);
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("{info} is behind a pooler in transaction mode, which breaks session-level locks"),
    )
    .with_hint("connect to the server directly, or through a pool in session mode"))
}

/// Whether `connection` stays on the backend `own_pid`. A pooler in transaction mode either assigns
/// an idle client's backend to the next client, or rotates its backends round-robin.
async fn is_session_mode(connection: &Connection, own_pid: i32, info: &ConnInfo) -> Result<bool> {
    let other_connection = Connection::log_in(info).await?;
    for _ in 0..PROBE_COUNT {
        let mut other_pid = pin!(query_backend_pid(&other_connection));
        let Ok(other_pid) = tokio::time::timeout(QUEUE_DETECTION_TIMEOUT, &mut other_pid).await
        else {
            // The pool is full. Only a client with a dedicated backend bypasses the queue.
            tokio::select! {
                biased;
                other_pid = other_pid => if other_pid? == own_pid { return Ok(false) } else { continue },
                current_pid = query_backend_pid(connection) => return Ok(current_pid? == own_pid),
            }
        };
        if other_pid? == own_pid || query_backend_pid(connection).await? != own_pid {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn query_backend_pid(connection: &Connection) -> Result<i32> {
    let query = "select pg_catalog.pg_backend_pid()";
    Ok(connection.client().query_typed_one(query, &[]).await?.try_get(0)?)
}
