//! Someone with a home directory and an environment, who connects with us and with `psql`.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use batchwarden_conninfo::{ConnInfo, Error};
use batchwarden_testkit::pg_bin;
use tempfile::TempDir;

/// The query's value, or a substring of our error.
pub type Expected<'a> = Result<&'a str, &'a str>;

/// Answers `tls` or `plain`.
pub const TRANSPORT: &str = "select case when ssl then 'tls' else 'plain' end from pg_stat_ssl where pid = pg_backend_pid()";

static PSQL_VERSION: LazyLock<u32> = LazyLock::new(|| {
    let output = Command::new(pg_bin("psql")).arg("--version").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    text.split(|c: char| !c.is_ascii_digit()).find_map(|number| number.parse().ok()).unwrap()
});

pub struct User {
    home: TempDir,
    env: BTreeMap<String, String>,
    oldest_psql: u32,
}

impl User {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().display().to_string();
        let user = Self { home, env: BTreeMap::new(), oldest_psql: 0 };
        user.env("HOME", &path).env("PGSYSCONFDIR", &format!("{path}/etc"))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    /// An older `psql` lacks the feature, so it is not compared. We are still held to the outcome.
    pub fn since_psql(self, oldest_psql: u32) -> Self {
        Self { oldest_psql, ..self }
    }

    /// Before version 15, `psql` took no notice of `HOME`.
    pub fn with_dotfile(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write_file(name, contents);
        self.since_psql(15)
    }

    /// Writes a private file and returns its path.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.home().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        chmod(&path, 0o600);
        path.display().to_string()
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn parse(&self, text: &str) -> Result<ConnInfo, Error> {
        ConnInfo::parse_with(text, |name| self.env.get(name).cloned())
    }

    pub fn query_with_library(&self, text: &str, query: &str) -> Result<String, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let session = self.parse(text)?.connect().await?;
            tokio::spawn(session.connection);
            let rows = session.client.query_typed(&format!("select ({query})::text"), &[]).await;
            Ok(rows.unwrap()[0].get(0))
        })
    }

    fn query_with_psql(&self, text: &str, query: &str) -> Result<String, String> {
        let mut psql = Command::new(pg_bin("psql"));
        psql.env_clear().envs(&self.env).args(["-XAtw", "-d", text, "-c", query]);
        let output = psql.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Asserts that both the library and `psql` reach `expected`.
    #[track_caller]
    pub fn expect(&self, text: &str, query: &str, expected: Expected) {
        if *PSQL_VERSION >= self.oldest_psql {
            let psql = self.query_with_psql(text, query);
            assert_eq!(psql.as_deref().ok(), expected.ok(), "psql with {text}: {psql:?}");
        }
        self.expect_from_library(text, query, expected);
    }

    /// Checks only the library, for intended differences from `psql`.
    #[track_caller]
    pub fn expect_from_library(&self, text: &str, query: &str, expected: Expected) {
        match (self.query_with_library(text, query), expected) {
            (Ok(value), Ok(expected)) if value == expected => {}
            (Err(error), Err(fragment)) if error.to_string().contains(fragment) => {}
            (outcome, _) => panic!("with {text}\nexpected {expected:?}\nbut got {outcome:?}"),
        }
    }
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
