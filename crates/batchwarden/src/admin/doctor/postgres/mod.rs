//! The `doctor` checks for a PostgreSQL server.

mod schema;

use serde::Deserialize;

use super::{Finding, Health};
use crate::db::postgres::{Postgres, encoding::TextCodec};
use crate::internal::{api_name::RUNTIME_ROLE, format_seconds};
use crate::{Result, db::sql};

#[derive(Deserialize)]
struct Server {
    version: String,
    role: String,
    encoding: String,
    standby: bool,
    durable: bool,
    connection_count: i64,
    max_connections: i64,
    lock_count: i64,
    max_locks: i64,
}

impl Postgres {
    pub(crate) async fn run_checks(&self) -> Result<Vec<Finding>> {
        let (mut findings, role) = self.check_server().await?;
        findings.push(self.check_privileges(&role).await?);
        findings.extend(self.check_grants().await?);
        Ok(findings)
    }

    /// Checks a database that does not have the schema yet.
    pub(crate) async fn run_checks_without_schema(&self) -> Result<Vec<Finding>> {
        let (mut findings, role) = self.check_server().await?;
        findings.push(self.check_create_privilege(&role).await?);
        Ok(findings)
    }

    /// Returns the findings and the session's role.
    async fn check_server(&self) -> Result<(Vec<Finding>, String)> {
        let settings_query = self.query(sql!(
            "select current_setting('server_version') as version, current_user::text as role,
                    getdatabaseencoding()::text as encoding,
                    pg_is_in_recovery() as standby, current_setting('fsync')::boolean as durable,
                    (select sum(numbackends) from pg_catalog.pg_stat_database) as connection_count,
                    current_setting('max_connections')::bigint as max_connections,
                    (select count(*) from pg_catalog.pg_locks where not fastpath) as lock_count,
                    current_setting('max_locks_per_transaction')::bigint * (current_setting('max_connections')::bigint
                        + current_setting('max_prepared_transactions')::bigint) as max_locks"
        ));
        let server: Server = settings_query.await?.decode_one()?;
        let mut findings = vec![
            server.check_durability(),
            server.describe_encoding(),
            server.check_connection_usage(),
            server.check_lock_table(),
        ];
        findings.extend(self.check_snapshots().await?);
        Ok((findings, server.role))
    }

    async fn check_privileges(&self, role: &str) -> Result<Finding> {
        let missing = self.query(sql!(
            "select string_agg(required, ', ') || ' on batchwarden.' || name
             from unnest(array['job', 'run', 'attempt', 'beat', 'output', 'done_key', 'lock_holder']) name,
                  unnest(array['select', 'insert', 'update', 'delete']) required
             where not has_table_privilege('batchwarden.' || name, required) group by name order by name"
        ));
        let missing: Vec<String> = missing.await?.rows()?;
        if missing.is_empty() {
            return Ok(Finding::new("rights", Health::Ok, format_args!("{role} can run jobs")));
        }
        let message = format!(
            "{role} lacks {}; the schema's owner grants them with {}",
            missing.join("; "),
            RUNTIME_ROLE.with_argument(role)
        );
        Ok(Finding::new("rights", Health::Bad, message))
    }

    /// An old snapshot prevents vacuum from removing dead rows, which slows queues. Another role's
    /// `xact_start` is hidden, so the age is also measured in transactions.
    async fn check_snapshots(&self) -> Result<Vec<Finding>> {
        let sessions = self.query(sql!(
            "select pid, usename::text, application_name, date_part('epoch', now() - xact_start), behind
             from pg_catalog.pg_stat_activity, greatest(age(backend_xmin), age(backend_xid)) behind
             where datname = current_database() and usename is not null and pid <> pg_backend_pid()
               and (behind > 1000 or (behind is not null and xact_start < now() - interval '1 minute'))
             order by behind desc limit 5"
        ));
        let sessions: Vec<(i64, String, String, Option<f64>, i64)> = sessions.await?.rows()?;
        if sessions.is_empty() {
            return Ok(vec![Finding::new("snapshots", Health::Ok, "no old snapshot is held")]);
        }
        let warn = |(pid, role, application, seconds, behind): (_, _, String, Option<f64>, _)| {
            let open = seconds.map_or_default(|s| format!(" for {}", format_seconds(s)));
            let message = format!(
                "session {pid} of {role} ({application}) has held a snapshot{open}, over {behind} transactions, so dead rows cannot be vacuumed; end its transaction"
            );
            Finding::new("snapshots", Health::Warn, message)
        };
        Ok(sessions.into_iter().map(warn).collect())
    }
}

impl Server {
    fn check_durability(&self) -> Finding {
        let (health, problem) = match self {
            Self { standby: true, .. } => (Health::Bad, " is a standby; connect to the primary"),
            Self { durable: false, .. } => {
                (Health::Warn, " has fsync off, so a power failure can lose leases and history")
            }
            _ => (Health::Ok, ""),
        };
        Finding::new("server", health, format_args!("PostgreSQL {}{problem}", self.version))
    }

    fn describe_encoding(&self) -> Finding {
        let note = match TextCodec::for_encoding(&self.encoding) {
            Some(_) => "; characters outside it are stored as escapes, such as {U+1F600}",
            None => "",
        };
        Finding::new("encoding", Health::Ok, format_args!("{}{note}", self.encoding))
    }

    /// The lock table can slightly exceed its nominal size, but once it is full every login fails.
    fn check_lock_table(&self) -> Finding {
        let remedy = "; raise max_locks_per_transaction, as a full table refuses every login";
        let is_almost_full = self.lock_count * 4 >= self.max_locks * 3;
        let (health, remedy) =
            if is_almost_full { (Health::Warn, remedy) } else { (Health::Ok, "") };
        let message = format!("{} of {} entries in use{remedy}", self.lock_count, self.max_locks);
        Finding::new("lock table", health, message)
    }

    fn check_connection_usage(&self) -> Finding {
        let (used, maximum) = (self.connection_count, self.max_connections);
        let health = if used * 10 >= maximum * 9 { Health::Warn } else { Health::Ok };
        Finding::new("connections", health, format_args!("{used} of {maximum} in use"))
    }
}
