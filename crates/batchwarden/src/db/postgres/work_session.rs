//! Sessions for jobs' SQL. They run no bookkeeping, as a reset discards prepared statements.

use std::sync::Arc;
use std::time::Duration;

use batchwarden_conninfo::ConnInfo;
use tokio::time::timeout;

use super::pool::{Priority, Profile, Request};
use super::settings::{LOCK_SESSION_SETTINGS, build_lock_session_script};
use super::{Connection, Postgres};
use crate::{Result, db::sql};

/// The timeout for session cleanup, after which the session is closed.
pub(crate) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the database has an extension whose session state survives `discard all`.
const HAS_STATEFUL_EXTENSION: &str = "\
    select exists (select from pg_catalog.pg_extension where extname in (
        'dblink', 'orafce', 'pg_variables', 'plperl', 'plperlu', 'plpython3u', 'pltcl', 'pltclu', 'plv8'))";

/// Like `discard all`, but retains the job's lock and the driver's prepared statements.
const RESET_SESSION: &str = "\
    close all; set session authorization default; reset all; unlisten *; \
    discard temp; discard sequences; select batchwarden.runner_start_over()";

impl Postgres {
    /// Acquires a session with the role's default settings and no state from previous jobs.
    pub(crate) async fn acquire_work_session(&self) -> Result<Arc<Connection>> {
        let request = Request::for_work(Profile::Job, Priority::Normal);
        self.wait_for_connection(request, "a SQL job").await.map(Arc::new)
    }

    /// Passes settings as start-up options where possible, because those survive a reset.
    pub(super) async fn open_work_session(&self) -> Result<Connection> {
        let mut info = self.pool.info.clone();
        if !self.behind_pooler {
            info = LOCK_SESSION_SETTINGS.into_iter().fold(info, ConnInfo::with_setting);
        }
        let session = Connection::log_in(&info).await?;
        self.apply_pooler_settings(&session).await?;
        if self.behind_pooler
            || session.run(sql!(HAS_STATEFUL_EXTENSION)).await?.first()? == Some(true)
        {
            session.mark_single_use();
        }
        Ok(session)
    }

    async fn apply_pooler_settings(&self, session: &Connection) -> Result<()> {
        let Some(tag) = self.get_session_tag(session) else { return Ok(()) };
        let settings = build_lock_session_script();
        session.execute_script(&format!("{settings}set application_name = '{tag}'")).await
    }

    /// Resets `session` after a failed attempt. Retried SQL that still held its own advisory lock
    /// might skip its work and succeed.
    pub(crate) async fn reset_work_session(&self, session: &Connection) {
        clean_up_session(session, async {
            session.execute_script(RESET_SESSION).await?;
            self.apply_pooler_settings(session).await
        })
        .await;
    }

    /// Releases `session` to the pool if it is reusable. It must be unused, reset or closed.
    pub(crate) fn release_work_session(&self, session: Arc<Connection>) {
        if let Some(session) = Arc::into_inner(session).filter(|session| !session.is_single_use()) {
            self.pool.release(session, Profile::Job);
        }
    }

    /// Returns the `application_name` that identifies `session` behind a pooler, where a backend
    /// process outlives its client.
    pub(crate) fn get_session_tag(&self, session: &Connection) -> Option<String> {
        self.behind_pooler.then(|| format!("batchwarden job {}", session.get_reported_pid()))
    }
}

/// Runs `cleanup`. Closes `session` if that fails or a request may still be running; the backend
/// holds its locks until it exits.
pub(crate) async fn clean_up_session(
    session: &Connection,
    cleanup: impl Future<Output = Result<()>>,
) {
    session.listen(|_| ());
    if !session.is_usable() || !matches!(timeout(CLEANUP_TIMEOUT, cleanup).await, Ok(Ok(()))) {
        session.abort();
    }
}
