//! A fresh database, and ordinary roles to use it.

use std::sync::{LazyLock, Mutex};

use crate::Cluster;
use crate::profile::{PUBLISH_ALL_TABLES, Profile};
use crate::programs::{psql, psql_or_panic};

static SHARED_CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);

/// An empty database that an ordinary role owns. Dropping it drops the database and its roles.
pub struct Database {
    server_url: String,
    admin_url: String,
    owner: Role,
    profile: Profile,
    other_roles: Mutex<Vec<String>>,
}

/// An unprivileged login role.
#[derive(Clone)]
pub struct Role {
    name: String,
    password: String,
    url: String,
}

impl Database {
    /// Creates a database on the server that all tests of this process share.
    #[expect(clippy::new_without_default, reason = "a default should not start a server")]
    pub fn new() -> Self {
        Self::with_profile(Profile::from_environment())
    }

    /// Like [`new`](Self::new), with `profile` in place of the one that the environment selects.
    pub fn with_profile(profile: Profile) -> Self {
        match std::env::var("BATCHWARDEN_TEST_PG") {
            Ok(url) => Self::create(&url, profile),
            Err(_) => Self::create(SHARED_CLUSTER.admin_url(), profile),
        }
    }

    pub(crate) fn create(server_url: &str, profile: Profile) -> Self {
        let name = format!("test_{}", generate_random_suffix());
        let admin_url = Url { database: &name, ..Url::split(server_url) }.join();
        let owner = Role::new(name.clone(), &admin_url);
        let script = format!(
            "{}; {} create database {name} owner {name} template template0 {}",
            owner.build_create_statement(),
            profile.build_role_script(&name),
            profile.build_database_options()
        );
        psql_or_panic(server_url, &script);
        if profile == Profile::Unusual {
            psql_or_panic(&admin_url, PUBLISH_ALL_TABLES);
        }
        let server_url = server_url.to_owned();
        Self { server_url, admin_url, owner, profile, other_roles: Mutex::default() }
    }

    /// The name of the database, and of its owner.
    pub fn name(&self) -> &str {
        self.owner.name()
    }

    /// The role that owns the database.
    pub fn owner(&self) -> &Role {
        &self.owner
    }

    /// The owner's URL.
    pub fn url(&self) -> &str {
        self.owner.url()
    }

    /// Returns the owner's URL through `ports` on loopback: a proxy, a pooler, or multiple servers.
    pub fn url_via(&self, ports: &[u16]) -> String {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        Url { hosts: &hosts.join(","), ..Url::split(self.url()) }.join()
    }

    /// The server's port.
    pub fn port(&self) -> u16 {
        let port = Url::split(self.url()).hosts.rsplit_once(':');
        port.and_then(|(_, port)| port.parse().ok()).unwrap_or(5432)
    }

    /// The superuser's URL for this database.
    pub fn admin_url(&self) -> &str {
        &self.admin_url
    }

    /// Runs `script` as the owner and returns its rows, as [`psql`] does. Panics on an error.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.owner.sql(script)
    }

    /// Runs `script` as the owner and returns its rows or its error.
    pub fn try_sql(&self, script: &str) -> Result<String, String> {
        self.owner.try_sql(script)
    }

    /// Runs SQL as the superuser, in this database. Panics on an error.
    #[track_caller]
    pub fn admin_sql(&self, script: &str) -> String {
        psql_or_panic(&self.admin_url, script)
    }

    /// Creates another role. All databases share roles, so its name is `name` with a suffix.
    pub fn role(&self, name: &str) -> Role {
        let role = Role::new(format!("{name}_{}", generate_random_suffix()), &self.admin_url);
        let settings = self.profile.build_role_script(&role.name);
        self.admin_sql(&format!("{}; {settings}", role.build_create_statement()));
        self.other_roles.lock().expect("the mutex is poisoned").push(role.name.clone());
        role
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let name = self.owner.name();
        let role_names = self.other_roles.get_mut().expect("the mutex is poisoned");
        let role_names: String = role_names.iter().map(|role| format!(", \"{role}\"")).collect();
        let script = format!("drop database {name} with (force); drop role {name}{role_names}");
        // The test may have stopped the server.
        psql(&self.server_url, &script).ok();
    }
}

impl Role {
    fn new(name: String, database_url: &str) -> Self {
        let password = format!("secret{}", generate_random_suffix());
        let url = Url { login: &format!("{name}:{password}"), ..Url::split(database_url) }.join();
        Self { name, password, url }
    }

    fn build_create_statement(&self) -> String {
        format!("create role \"{}\" login password '{}'", self.name, self.password)
    }

    /// The role's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The password. A scratch server requires it only with custom `pg_hba.conf` rules.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The role's URL for the database, with its password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Runs `script` as this role and returns its rows, as [`psql`] does. Panics on an error.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        psql_or_panic(&self.url, script)
    }

    /// Runs `script` as this role and returns its rows or its error.
    pub fn try_sql(&self, script: &str) -> Result<String, String> {
        psql(&self.url, script)
    }
}

fn generate_random_suffix() -> String {
    std::iter::repeat_with(fastrand::lowercase).take(10).collect()
}

struct Url<'a> {
    login: &'a str,
    hosts: &'a str,
    database: &'a str,
    query: &'a str,
}

impl<'a> Url<'a> {
    fn split(url: &'a str) -> Self {
        let (_, remainder) = url.split_once("://").expect("BATCHWARDEN_TEST_PG must be a URL");
        let (remainder, query) = remainder.split_at(remainder.find('?').unwrap_or(remainder.len()));
        let (remainder, database) = remainder.split_once('/').unwrap_or((remainder, ""));
        let (login, hosts) = remainder.split_once('@').unwrap_or(("", remainder));
        Self { login, hosts, database, query }
    }

    fn join(&self) -> String {
        format!("postgres://{}@{}/{}{}", self.login, self.hosts, self.database, self.query)
    }
}
