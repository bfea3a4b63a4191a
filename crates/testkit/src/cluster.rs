//! A scratch PostgreSQL server.

use std::path::{Path, PathBuf};
use std::{fs, sync::Mutex};

use rustix::process::Signal;

use crate::programs::{psql_or_panic, run};
use crate::{Clock, Database, Profile, pg_bin, sandbox::Sandbox, wait_until};

const TRUST_ALL_HBA_RULES: &str = "
local all all trust
host all all 127.0.0.1/32 trust
host replication all 127.0.0.1/32 trust
";

/// A PostgreSQL server dedicated to one test, on loopback and on a socket in [`dir`](Self::dir).
///
/// The server is stopped and its files are deleted on drop, or when the test process exits or dies.
pub struct Cluster {
    sandbox: Sandbox,
    admin_url: String,
    variables: Mutex<Vec<(&'static str, String)>>,
}

/// Settings for a [`Cluster`].
#[derive(Default)]
#[must_use]
pub struct ClusterBuilder {
    settings: String,
    hba: String,
    files: Vec<(String, Vec<u8>)>,
    parent: Option<PathBuf>,
}

impl ClusterBuilder {
    /// Adds a line to `postgresql.conf`.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = '{}'\n", value.replace('\'', "''"));
        self
    }

    /// Adds `lines` to `pg_hba.conf`, before the `trust` rules. They must still allow the role
    /// `postgres` to connect over TCP without a password.
    pub fn hba(mut self, lines: &str) -> Self {
        self.hba += &format!("{lines}\n");
        self
    }

    /// Writes a file with mode 0600, such as `server.key`, to the data directory.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Stores the files of the server, and of its standbys, under `directory`.
    pub fn within(self, directory: &Path) -> Self {
        Self { parent: Some(directory.to_owned()), ..self }
    }

    /// Creates the server and waits until it accepts connections.
    pub fn start(self) -> Cluster {
        let sandbox = self.parent.as_deref().map_or_else(Sandbox::new, Sandbox::within);
        let mut initdb = sandbox.build_command(&pg_bin("initdb"));
        initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
        run(initdb.args(["--encoding=UTF8", "--no-locale", "--no-sync"]));
        sandbox.write("data/pg_hba.conf", (self.hba + TRUST_ALL_HBA_RULES).as_bytes());
        for (name, contents) in &self.files {
            sandbox.write(&format!("data/{name}"), contents);
        }
        let default_settings = fs::read_to_string(sandbox.dir().join("data/postgresql.conf"));
        let settings = default_settings.expect("cannot read postgresql.conf") + &self.settings;
        sandbox.write("data/postgresql.conf", settings.as_bytes());
        Cluster::launch(sandbox)
    }
}

impl Cluster {
    /// Starts a server tuned for tests: no fsync, and 400 connections.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Starts a server with default settings, for benchmarks.
    pub fn durable() -> Self {
        ClusterBuilder::default().start()
    }

    /// Returns a builder with the settings of [`start`](Self::start).
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default().setting("fsync", "off").setting("max_connections", "400")
    }

    fn launch(sandbox: Sandbox) -> Self {
        let admin_url = format!("postgres://postgres@127.0.0.1:{}/postgres", sandbox.port());
        let cluster = Self { sandbox, admin_url, variables: Mutex::default() };
        cluster.start_again();
        cluster
    }

    /// Shuts down cleanly, ending all sessions.
    pub fn stop(&self) {
        self.sandbox.stop(Signal::INT);
    }

    /// Shuts down immediately without a checkpoint, so that the next start runs crash recovery.
    pub fn crash(&self) {
        self.sandbox.stop(Signal::QUIT);
    }

    /// Starts a stopped server, on the same port.
    pub fn start_again(&self) {
        let mut postgres = self.sandbox.build_command(&pg_bin("postgres"));
        postgres.envs(self.variables.lock().expect("the mutex is poisoned").clone());
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port().to_string()]);
        self.sandbox.start(postgres.arg("-k").arg(self.dir()), |pid| {
            let state = fs::read_to_string(self.dir().join("data/postmaster.pid"));
            state.is_ok_and(|state| {
                state.starts_with(&format!("{pid}\n")) && state.trim_end().ends_with("\nready")
            })
        });
    }

    /// Restarts the server.
    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    /// Restarts with `clock` instead of the system clock.
    pub fn restart_with(&self, clock: &Clock) {
        *self.variables.lock().expect("the mutex is poisoned") = clock.variables();
        self.restart();
    }

    /// Starts a streaming standby, which has this server's databases and roles as they are now.
    pub fn standby(&self) -> Cluster {
        let sandbox = Sandbox::within(self.dir().parent().expect("no parent directory"));
        self.copy_to(&sandbox);
        Self::launch(sandbox)
    }

    /// Reinitializes a stopped server as a standby of `primary`, and starts it on the same port.
    pub fn follow(&self, primary: &Cluster) {
        fs::remove_dir_all(self.dir().join("data")).expect("cannot remove the old data");
        primary.copy_to(&self.sandbox);
        self.start_again();
    }

    fn copy_to(&self, sandbox: &Sandbox) {
        run(sandbox
            .build_command(&pg_bin("pg_basebackup"))
            .args(["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
            .args(["--dbname", &self.admin_url]));
    }

    /// Starts a standby that must have applied each of this server's commits before it returns.
    pub fn synchronous_standby(&self) -> Cluster {
        let standby = self.standby();
        self.admin_sql(
            "alter system set synchronous_standby_names = '*';
             alter system set synchronous_commit = remote_apply;
             select pg_reload_conf()",
        );
        wait_until("the standby to be synchronous", || {
            self.admin_sql("select bool_or(sync_state = 'sync') from pg_stat_replication") == "t"
        });
        standby
    }

    /// Makes a standby a primary, and waits until it accepts writes.
    pub fn promote(&self) {
        assert_eq!(self.admin_sql("select pg_promote()"), "t", "the standby was not promoted");
    }

    /// Creates a database on this server.
    pub fn database(&self) -> Database {
        self.create_database(Profile::from_environment())
    }

    /// Creates a database on this server, with `profile`.
    pub fn create_database(&self, profile: Profile) -> Database {
        Database::create(&self.admin_url, profile)
    }

    /// The TCP port, on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.sandbox.port()
    }

    /// The directory of the server's Unix socket.
    pub fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    /// The superuser's URL for the database `postgres`.
    pub fn admin_url(&self) -> &str {
        &self.admin_url
    }

    /// Runs SQL as the superuser, in the database `postgres`.
    #[track_caller]
    pub fn admin_sql(&self, script: &str) -> String {
        psql_or_panic(&self.admin_url, script)
    }

    /// The path of a program of the server's version, such as `pg_dump`.
    pub fn bin(&self, program: &str) -> PathBuf {
        pg_bin(program)
    }

    /// Returns the server log.
    pub fn log(&self) -> String {
        self.sandbox.read_log()
    }
}
