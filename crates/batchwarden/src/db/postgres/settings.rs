//! Session settings for internal statements and for the user's SQL.

use super::Connection;
use crate::Result;
use crate::runtime::constants::MARKER_LOCK_CLASS;

/// Required in a session that holds locks, regardless of the role's defaults. Keepalives detect a
/// lost client only on an idle connection; with unacknowledged data, `tcp_user_timeout` does.
pub(super) const LOCK_SESSION_SETTINGS: [&str; 6] = [
    "idle_session_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "tcp_keepalives_idle=15",
    "tcp_keepalives_interval=5",
    "tcp_keepalives_count=3",
    "tcp_user_timeout=30000",
];

/// `transaction_timeout` terminates the session, releasing every lock and claim. It exists only
/// from PostgreSQL 17, so it cannot be a start-up option like `LOCK_SESSION_SETTINGS`.
pub(crate) const DISABLE_TRANSACTION_TIMEOUT: &str = "\
    select pg_catalog.set_config('transaction_timeout', '0', false) \
    where pg_catalog.current_setting('transaction_timeout', true) <> '0'";

/// Additional settings for internal statements. A SQL_ASCII database converts no text, but would
/// reject a whole result for one byte that is not valid UTF-8.
const INTERNAL_SETTINGS: &str = "\
    set statement_timeout = 0; set lock_timeout = '30s'; set jit = off; \
    set default_transaction_isolation = 'read committed'; \
    select pg_catalog.set_config('synchronous_commit', 'on', false) \
    where pg_catalog.current_setting('synchronous_commit') in ('off', 'local'); \
    select pg_catalog.set_config('client_encoding', 'SQL_ASCII', false) \
    where pg_catalog.getdatabaseencoding() = 'SQL_ASCII'";

const ROLE_SETTINGS: &str = "\
    reset statement_timeout; reset lock_timeout; reset jit; reset default_transaction_isolation";

/// Marks a session as running only internal statements. `lock_claims.sql` checks this lock.
const MARK_INTERNAL: &str = "select pg_catalog.pg_try_advisory_lock_shared";
const UNMARK_INTERNAL: &str = "select pg_catalog.pg_advisory_unlock_shared";

impl Connection {
    pub(super) async fn with_internal_settings(self) -> Result<Self> {
        let settings = build_lock_session_script() + INTERNAL_SETTINGS;
        self.execute_script(&format!("{settings}; {MARK_INTERNAL}({MARKER_LOCK_CLASS}, -1)"))
            .await?;
        Ok(self)
    }

    pub(crate) async fn use_internal_settings(&self) -> Result<()> {
        self.execute_script(&format!("{DISABLE_TRANSACTION_TIMEOUT}; {INTERNAL_SETTINGS}; {MARK_INTERNAL}({MARKER_LOCK_CLASS}, -1)"))
            .await
    }

    /// Restores the role's default timeouts and isolation level, before running the user's SQL.
    pub(crate) async fn use_role_settings(&self) -> Result<()> {
        self.execute_script(&format!("{ROLE_SETTINGS}; {UNMARK_INTERNAL}({MARKER_LOCK_CLASS}, -1)"))
            .await
    }

    /// Clears the internal-session marker, to run the user's SQL with the internal settings.
    pub(crate) async fn allow_user_sql(&self) -> Result<()> {
        self.execute_script(&format!("{UNMARK_INTERNAL}({MARKER_LOCK_CLASS}, -1)")).await
    }
}

/// Returns SQL that applies `LOCK_SESSION_SETTINGS`, which poolers reject as start-up options.
pub(super) fn build_lock_session_script() -> String {
    let settings = LOCK_SESSION_SETTINGS.map(|setting| format!("set {setting}; ")).concat();
    format!("{DISABLE_TRANSACTION_TIMEOUT}; {settings}")
}
