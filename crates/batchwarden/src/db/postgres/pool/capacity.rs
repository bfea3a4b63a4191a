//! The connection limits of the server, the database and the role, and how much of each is in use.

use serde::Deserialize;

use crate::db::{postgres::Connection, sql};
use crate::{Error, ErrorKind, Result};

/// Any role can read these columns of any session. Only the server's limit applies to a superuser.
const READ_LIMITS: &str = "
    with session as materialized (
        select datid, usesysid, application_name like 'batchwarden%' as is_batchwarden
        from pg_catalog.pg_stat_get_activity(null)
        where datid is not null and usesysid is not null and leader_pid is null)
    select l.scope, l.maximum, pg_catalog.count(s.datid) as used_count,
           pg_catalog.count(*) filter (where s.is_batchwarden) as batchwarden_count
    from pg_catalog.pg_roles r, pg_catalog.pg_database d, lateral (values
        ('server', pg_catalog.current_setting('max_connections')::integer
            - pg_catalog.current_setting('superuser_reserved_connections')::integer
            - coalesce(pg_catalog.current_setting('reserved_connections', true)::integer, 0),
            null::oid, null::oid),
        ('database', d.datconnlimit, d.oid, null),
        ('role', r.rolconnlimit, null, r.oid)) l (scope, maximum, datid, usesysid)
    left join session s on s.datid = coalesce(l.datid, s.datid) and s.usesysid = coalesce(l.usesysid, s.usesysid)
    where r.rolname = session_user and d.datname = pg_catalog.current_database()
      and l.maximum >= 0 and (l.scope = 'server' or not r.rolsuper)
    group by 1, 2";

#[derive(Deserialize)]
struct Limit {
    /// `server`, `database` or `role`.
    scope: String,
    maximum: i64,
    used_count: i64,
    /// The sessions of all batchwarden processes.
    batchwarden_count: i64,
}

impl Limit {
    /// The number of connections reserved for other clients.
    fn get_reserve(&self) -> i64 {
        ((self.maximum + 9) / 10).max(2)
    }

    fn is_dominated_by_batchwarden(&self) -> bool {
        self.batchwarden_count * 2 > self.maximum
    }
}

/// The limits that apply to this role in this database.
#[derive(Default)]
pub(crate) struct Capacity(Vec<Limit>);

impl Capacity {
    /// Returns no limits if the catalogs are unreadable; only rejected logins then limit the pool.
    pub(super) async fn read(connection: &Connection) -> Self {
        let limits = connection.run(sql!(READ_LIMITS)).await.and_then(|reply| reply.rows());
        limits
            .inspect_err(|error| tracing::debug!(%error, "cannot read the connection limits"))
            .map_or_default(Self)
    }

    /// How many more connections fit outside every reserve. Negative if a reserve is in use.
    pub(crate) fn get_headroom(&self) -> i64 {
        let get_headroom = |limit: &Limit| limit.maximum - limit.get_reserve() - limit.used_count;
        self.0.iter().map(get_headroom).min().unwrap_or(i64::MAX)
    }

    /// Whether a worker may open a second connection to listen on. Later workers need their first.
    pub(crate) fn allows_listener(&self) -> bool {
        self.get_headroom() > 0 && !self.0.iter().any(Limit::is_dominated_by_batchwarden)
    }

    /// Whether half of the server's reserve is in use, and batchwarden has most connections.
    pub(super) fn is_saturated(&self) -> bool {
        self.0.iter().any(|limit| {
            limit.scope == "server"
                && limit.is_dominated_by_batchwarden()
                && limit.maximum - limit.used_count < limit.get_reserve() / 2
        })
    }

    /// Fails if a limit is below the `required_count` connections that `operation` needs. A limit
    /// of 0 suspends logins temporarily, so it is not an error.
    pub(super) fn check_minimum(&self, operation: &str, required_count: usize) -> Result<()> {
        let is_too_low = |limit: &&Limit| (1..required_count as i64).contains(&limit.maximum);
        let Some(Limit { scope, maximum, .. }) = self.0.iter().find(is_too_low) else {
            return Ok(());
        };
        let message = format!(
            "{operation} needs {required_count} connections, but the {scope}'s connection limit is {maximum}"
        );
        Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint(format_args!("raise it to at least {required_count}")))
    }
}
