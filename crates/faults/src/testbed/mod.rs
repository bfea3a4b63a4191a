//! The test environment: the store, the simulated hosts and the ledger.

mod disk;
mod servers;

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use batchwarden_testkit::{Clock, Link, psql};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::TempDir;

pub use self::disk::Disk;
pub use self::servers::Servers;
use crate::Setup;
use crate::ledger::{self, Ledger};

/// The application tables: rows to drain, and the effects of transactional work.
const TABLES: &str = "
create table effects (item text not null);
create table sql_rows (item text primary key, state text not null default 'new');
create table command_rows (item text primary key, state text not null default 'new');
create index sql_rows_new on sql_rows (item) where state = 'new';
create index command_rows_new on command_rows (item) where state = 'new';";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StoreKind {
    Postgres,
    Sqlite,
}

pub struct Host {
    pub name: &'static str,
    pub db: String,
    /// On SQLite the hosts are one machine, and share a clock.
    pub clock: Arc<Clock>,
    /// The host's proxy to each server.
    pub links: Vec<Link>,
}

#[derive(Deserialize)]
pub struct Waiter {
    pub host: String,
    pub pid: u32,
}

/// Fields drop in declaration order, so `disk` outlives the servers that use it.
pub struct Testbed {
    pub hosts: Vec<Host>,
    /// None on SQLite.
    pub servers: Option<Servers>,
    pub disk: Disk,
    pub ledger: Ledger,
    pub lease: Duration,
    /// The direct URL or path of the store, bypassing proxies and poolers.
    pub db: String,
    binary: PathBuf,
    pub dir: TempDir,
}

pub fn get_current_executable() -> PathBuf {
    std::env::current_exe().expect("cannot get the path of the current executable")
}

impl Testbed {
    pub fn new(setup: &Setup, kind: StoreKind) -> Self {
        let default_binary = get_current_executable().with_file_name("batchwarden");
        let binary = setup.binary.as_ref().unwrap_or(&default_binary).canonicalize();
        let binary = binary.expect("build batchwarden first: cargo build --workspace");
        let dir = tempfile::Builder::new().prefix("batchwarden-faults-").tempdir_in("/tmp");
        let dir = dir.expect("cannot create a directory in /tmp");
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755))
            .expect("cannot set the directory's mode");
        let ledger = Ledger::create(dir.path());
        let disk = Disk::mount(dir.path(), if kind == StoreKind::Postgres { 512 } else { 64 });
        let servers =
            (kind == StoreKind::Postgres).then(|| Servers::start(disk.path(), ledger.path()));
        let db = match &servers {
            Some(servers) => servers.database.url_via(&servers.ports()),
            None => disk.path().join("state.db").display().to_string(),
        };
        let shared_clock = Arc::new(Clock::with_offset_seconds(0));
        let host = |(name, offset_seconds, pooled)| {
            let Some(servers) = &servers else {
                let (db, clock) = (db.clone(), shared_clock.clone());
                return Host { name, db, clock, links: Vec::new() };
            };
            let links = if pooled { servers.pooler_ports() } else { servers.ports() }.map(Link::to);
            let db = servers.database.url_via(&links.each_ref().map(Link::port));
            let clock = Arc::new(Clock::with_offset_seconds(offset_seconds));
            Host { name, db, clock, links: links.into() }
        };
        let hosts =
            [("ash", 180, false), ("birch", -180, false), ("cedar", 0, true)].map(host).into();
        let lease = Duration::from_secs(setup.lease);
        let testbed = Self { hosts, servers, disk, ledger, lease, db, binary, dir };
        assert!(testbed.try_run(&["migrate"]), "cannot create the store");
        testbed.sql(TABLES).expect("cannot create the tables");
        testbed
    }

    pub fn open_log(&self, name: &str) -> File {
        let path = self.dir.path().join(format!("{name}.log"));
        File::options().create(true).append(true).open(path).expect("cannot open the log file")
    }

    pub fn get_servers(&self) -> &Servers {
        self.servers.as_ref().expect("the store is not PostgreSQL")
    }

    /// Builds a command for `program` that inherits only `PATH`.
    pub fn build_isolated_command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("BATCHWARDEN_TZ", "UTC");
        command.env("HOME", self.dir.path()).env("TZ", "UTC").env("BATCHWARDEN_DB", &self.db);
        command.env(ledger::VARIABLE, self.ledger.path());
        command.current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    /// Builds a batchwarden command that host faults do not affect.
    pub fn build_command(&self) -> Command {
        self.build_isolated_command(&self.binary)
    }

    pub fn build_host_command(&self, host: &Host) -> Command {
        self.build_program_command(host, &self.binary)
    }

    pub fn build_program_command(&self, host: &Host, program: &Path) -> Command {
        let mut command = self.build_isolated_command(program);
        command.env("BATCHWARDEN_DB", &host.db).env("BATCHWARDEN_HOST", host.name);
        command.envs(host.clock.variables());
        command
    }

    /// Lists the batchwarden processes that `locks` reports as waiting. Empty if the store is down.
    pub fn list_waiters(&self) -> Vec<Waiter> {
        let claims: Vec<Value> = self.read_json(&["locks"]).unwrap_or_default();
        let is_process_waiter =
            |claim: &Value| claim["state"] == "waiting" && claim["sql_session"] == false;
        claims.into_iter().filter(is_process_waiter).flat_map(serde_json::from_value).collect()
    }

    pub fn try_run(&self, args: &[&str]) -> bool {
        self.build_command().args(args).output().is_ok_and(|output| output.status.success())
    }

    pub fn read_json<T: DeserializeOwned>(&self, args: &[&str]) -> Result<T, String> {
        let output =
            self.build_command().args(args).arg("--json").output().expect("cannot run batchwarden");
        serde_json::from_slice(&output.stdout).map_err(|error| {
            format!("{args:?}: {error}: {}", String::from_utf8_lossy(&output.stderr))
        })
    }

    /// Runs `sql` as the user, and returns a query's first column, which must be text.
    pub fn sql(&self, sql: &str) -> Result<Vec<String>, String> {
        if self.servers.is_some() {
            return Ok(psql(&build_psql_url(&self.db), sql)?.lines().map(str::to_owned).collect());
        }
        let (connection, sql) = (self.open_sqlite(), sql.replace("batchwarden.", "batchwarden_"));
        let rows = match sql.starts_with("select") {
            true => (connection.prepare(&sql))
                .and_then(|mut query| query.query_map([], |row| row.get(0))?.collect()),
            false => connection.execute_batch(&sql).map(|()| Vec::new()),
        };
        rows.map_err(|error| error.to_string())
    }

    pub fn open_sqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(&self.db).expect("cannot open the store");
        connection.busy_timeout(Duration::from_secs(30)).expect("cannot set busy_timeout");
        connection
    }
}

/// Adds `target_session_attrs`, without which psql would connect to a standby.
pub fn build_psql_url(db: &str) -> String {
    format!("{db}?target_session_attrs=read-write&connect_timeout=10")
}
