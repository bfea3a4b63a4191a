//! Detects whether a job's failed SQL had persistent effects, and so whether it can be retried.

use tokio_postgres::SimpleQueryMessage;

use super::Connection;
use crate::runtime::sql_text::get_first_keyword;
use crate::{Result, db::sql};

/// The possible transaction behavior of a SQL text, inferred from its first keyword and its
/// semicolons. Probes add significant latency to a short job, so only the necessary ones run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TransactionScope {
    /// A single transaction: the functions and triggers that it calls cannot commit.
    Single,
    /// May make intermediate commits, but leaves no transaction open.
    Commits,
    Unrestricted,
}

impl TransactionScope {
    pub(crate) fn of(sql: &str) -> Self {
        let statement = sql.trim().trim_end_matches(';');
        match get_first_keyword(statement).as_str() {
            _ if statement.contains(';') => Self::Unrestricted,
            "select" | "with" | "insert" | "update" | "delete" | "merge" | "refresh" => {
                Self::Single
            }
            "call" => Self::Commits,
            _ => Self::Unrestricted,
        }
    }
}

/// The session's transaction counter before the SQL ran.
pub(crate) enum TransactionCounter {
    NotRequired,
    /// The local transaction id of the probe. `None` if it is unknown, or if earlier SQL left a
    /// transaction open, which a retry of this SQL alone would not restore.
    At(Option<u32>),
}

impl TransactionCounter {
    pub(crate) async fn before(session: &Connection, sql: &str, is_first: bool) -> Self {
        match TransactionScope::of(sql) {
            TransactionScope::Single if is_first => Self::NotRequired,
            // In an open transaction, these must come before the snapshot that the probe takes.
            _ if !is_first && ["set", "lock"].contains(&get_first_keyword(sql).as_str()) => {
                Self::At(None)
            }
            _ => Self::At(query_local_transaction_id(session).await),
        }
    }

    /// Rolls back `text`, the failed SQL with its arguments. Returns whether no effect remains.
    ///
    /// Local transaction ids are sequential. If only one lies between two probes, it is the failed
    /// transaction, and none committed. Processing the cache invalidations from other sessions'
    /// bulk DDL also consumes an id, so false negatives are possible. False positives are not.
    pub(crate) async fn roll_back(self, session: &Connection, text: &str) -> bool {
        if let Self::At(before) = self {
            let mut after = query_local_transaction_id(session).await;
            // In an aborted transaction block the probe fails too, and consumes no id.
            if after.is_none() && session.execute_script("rollback").await.is_ok() {
                after = query_local_transaction_id(session).await;
            }
            if before.is_none_or(|id| after != Some(id.wrapping_add(2))) {
                return false;
            }
        }
        count_session_locks(session).await == Some(0)
            && session.can_have_external_effects(text).await.is_ok_and(|has_effects| !has_effects)
    }
}

impl Connection {
    /// Whether `text` may commit work that a rollback here does not undo, as through dblink.
    pub(crate) async fn can_have_external_effects(&self, text: &str) -> Result<bool> {
        self.run(sql!("select batchwarden.can_have_external_effects($1)", text)).await?.decode_one()
    }
}

async fn query_local_transaction_id(session: &Connection) -> Option<u32> {
    let probe = "select pg_catalog.split_part(virtualxid, '/', 2) from pg_catalog.pg_lock_status()
                 where virtualxid = virtualtransaction and pid = pg_catalog.pg_backend_pid()
                   and pg_catalog.now() = pg_catalog.statement_timestamp()";
    query_integer(session, probe).await
}

/// Counts session-level advisory locks. They survive a rollback, and retried SQL that already holds
/// one might skip its work. A nested run's lock is excluded, since requests for it succeed.
async fn count_session_locks(session: &Connection) -> Option<u32> {
    let probe = "select pg_catalog.count(*) from batchwarden.runner_strays()
                 where is_pair or (high::bigint << 32 | low::bigint) & -16 not in (
                     select key from batchwarden.lock_part where pid = pg_catalog.pg_backend_pid() and part = 5)";
    query_integer(session, probe).await
}

async fn query_integer(session: &Connection, probe: &str) -> Option<u32> {
    session.client().simple_query(probe).await.ok()?.iter().find_map(|reply| {
        let SimpleQueryMessage::Row(row) = reply else { return None };
        row.get(0)?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_statement_of_a_known_kind_has_bounded_transaction_behavior() {
        for (sql, expected) in [
            ("  SELECT\nclose_day();\n", TransactionScope::Single),
            ("call close_day()", TransactionScope::Commits),
            ("select 1; commit; select 2", TransactionScope::Unrestricted),
            ("call close_day(); begin", TransactionScope::Unrestricted),
            ("/* select */ begin", TransactionScope::Unrestricted),
            ("do 'begin commit end'", TransactionScope::Unrestricted),
            ("vacuum", TransactionScope::Unrestricted),
        ] {
            assert_eq!(TransactionScope::of(sql), expected, "{sql}");
        }
    }
}
