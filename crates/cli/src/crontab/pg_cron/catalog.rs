//! Reading pg_cron's jobs and settings. Nothing is installed in the database.

use batchwarden::{Error, Result};
use batchwarden_conninfo::{ConnInfo, Connected};
use serde::Deserialize;

const MAX_JOBS: usize = 10_000;

/// `to_json` accepts every version's columns. `$1` is the maximum row count.
const CATALOG_QUERY: &str = "select json_build_object(
    'database', current_database(),
    'role', current_user,
    'port', current_setting('port')::int,
    'has_row_security', row_security_active('cron.job'),
    'jobs', (select coalesce(json_agg(to_json(j) order by j.jobid), '[]')
             from (select * from cron.job order by jobid limit $1) j))::text";

/// A row of `cron.job`.
#[derive(Deserialize)]
pub struct JobRow {
    pub jobid: i64,
    pub jobname: Option<String>,
    pub schedule: String,
    pub command: String,
    pub nodename: Option<String>,
    pub nodeport: Option<u16>,
    pub database: Option<String>,
    pub username: Option<String>,
    pub active: Option<bool>,
}

#[derive(Deserialize)]
pub struct Catalog {
    pub database: String,
    pub role: String,
    /// The port on which the server listens.
    pub port: u16,
    /// Whether the role sees only its own jobs.
    pub has_row_security: bool,
    pub jobs: Vec<JobRow>,
    /// The server as this connection addresses it, in the syntax of a URL.
    #[serde(skip)]
    pub address: String,
    /// `cron.timezone`, or `None` if the role may not read it.
    #[serde(skip)]
    pub zone: Option<String>,
    /// `cron.match_dom_and_dow`, or `None` if the role may not read it.
    #[serde(skip)]
    pub requires_both_days: Option<bool>,
}

impl Catalog {
    pub async fn read(url: &str) -> Result<Self> {
        if !ConnInfo::is_postgres(url) {
            return Err(Error::invalid("pg_cron's database must be a PostgreSQL URL")
                .with_hint("specify the database that has the table `cron.job`"));
        }
        let info = ConnInfo::parse(url)?.application_name_or("batchwarden");
        let Connected { client, connection, .. } = info.connect().await?;
        tokio::spawn(connection);
        let row = client.query_one(CATALOG_QUERY, &[&(MAX_JOBS as i64 + 1)]).await;
        let text: String = row.and_then(|row| row.try_get(0)).map_err(|error| {
            let reason = error.as_db_error().map_or(error.to_string(), |db| db.message().into());
            Error::invalid(format!("cannot read `cron.job` in {info}: {reason}")).with_hint(
                "specify the database that `cron.database_name` names, and a role that may read it",
            )
        })?;
        let mut catalog: Self = serde_json::from_str(&text).map_err(|error| {
            Error::invalid(format!("`cron.job` has unexpected columns: {error}"))
        })?;
        if catalog.jobs.len() > MAX_JOBS {
            return Err(Error::invalid(format!("`cron.job` has more than {MAX_JOBS} rows")));
        }
        // A version of pg_cron that lacks a setting behaves as with `default_value`.
        let read_setting = async |name: &str, default_value: &str| {
            let query = "select coalesce(current_setting($1, true), $2)";
            let row = client.query_one(query, &[&name, &default_value]).await.ok()?;
            row.try_get::<_, String>(0).ok()
        };
        catalog.zone = read_setting("cron.timezone", "GMT").await;
        catalog.requires_both_days =
            read_setting("cron.match_dom_and_dow", "off").await.map(|value| value == "on");
        // `ConnInfo` displays as `postgres://USER@ADDRESS/DATABASE`, with the names escaped.
        let url = info.to_string();
        let address = url.rsplit_once('@').and_then(|(_, suffix)| suffix.split('/').next());
        catalog.address = address.unwrap_or_default().to_owned();
        Ok(catalog)
    }
}
