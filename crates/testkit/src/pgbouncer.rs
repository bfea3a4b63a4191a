//! A connection pooler in front of one database.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::sandbox::{Sandbox, is_listening};
use crate::{Database, programs::find_on_path};

/// A PgBouncer through which a database's owner can connect.
pub struct PgBouncer {
    sandbox: Sandbox,
    url: String,
}

impl PgBouncer {
    /// Starts a pooler in session mode.
    pub fn session(database: &Database, pool_size: u32) -> Self {
        Self::session_on(database.port(), database, pool_size)
    }

    /// Starts a session pooler for the server on `server_port`, such as a standby.
    pub fn session_on(server_port: u16, database: &Database, pool_size: u32) -> Self {
        Self::start(server_port, database, "session", pool_size)
    }

    /// Starts a pooler in transaction mode.
    pub fn transaction(database: &Database, pool_size: u32) -> Self {
        Self::start(database.port(), database, "transaction", pool_size)
    }

    fn start(server_port: u16, database: &Database, mode: &str, pool_size: u32) -> Self {
        let program = find_on_path("pgbouncer")
            .or_else(|| Some(PathBuf::from("/usr/sbin/pgbouncer")).filter(|path| path.is_file()))
            .expect("pgbouncer was not found: run scripts/test, which installs it");
        let sandbox = Sandbox::new();
        let (port, owner) = (sandbox.port(), database.owner());
        let settings = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={server_port}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = trust\n\
             auth_file = users\n\
             server_login_retry = 1\n\
             pool_mode = {mode}\n\
             default_pool_size = {pool_size}\n"
        );
        sandbox.write("pgbouncer.ini", settings.as_bytes());
        sandbox.write("users", format!("{:?} {:?}\n", owner.name(), owner.password()).as_bytes());
        sandbox.start(sandbox.build_command(&program).arg("pgbouncer.ini"), |_| is_listening(port));
        Self { sandbox, url: database.url_via(&[port]) }
    }

    /// The owner's URL, through the pooler.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The pooler's port, on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.sandbox.port()
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.sandbox.stop(Signal::KILL);
    }
}
