//! Locates and runs PostgreSQL's executables.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io::Write, sync::LazyLock};

static BIN_DIRECTORY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let has_server = |directory: &PathBuf| directory.join("initdb").is_file();
    match env::var_os("BATCHWARDEN_TEST_PG_BIN") {
        Some(directory) => Some(directory.into()).filter(has_server),
        None => find_on_path("initdb")
            .and_then(|initdb| Some(initdb.canonicalize().ok()?.parent()?.to_owned()))
            .or_else(|| query_pg_config_bindir().filter(has_server))
            .or_else(|| list_debian_directories().into_iter().rfind(has_server)),
    }
});

/// The path of one of PostgreSQL's programs, such as `pg_dump`.
pub fn pg_bin(program: &str) -> PathBuf {
    let directory = BIN_DIRECTORY.as_ref().expect(
        "PostgreSQL's initdb was not found: run scripts/test, which installs it, \
         or set BATCHWARDEN_TEST_PG_BIN to the directory that contains it",
    );
    directory.join(program)
}

pub(crate) fn find_on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|directory| directory.join(program)).find(|file| file.is_file())
}

fn query_pg_config_bindir() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

/// Lists Debian's PostgreSQL `bin` directories, oldest version first.
fn list_debian_directories() -> Vec<PathBuf> {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let mut directories: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    directories.sort();
    directories
}

/// Builds a command that does not inherit the `PG*` variables.
pub(crate) fn build_isolated_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command
}

/// Runs a command that must succeed.
pub(crate) fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {stderr}");
}

/// Runs a script in one `psql` session, statement by statement, up to the first error.
///
/// Returns the rows, one per line with `|` between columns, or the error with its SQLSTATE.
pub fn psql(url: &str, script: &str) -> Result<String, String> {
    let mut child = build_isolated_command(&pg_bin("psql"))
        .args(["-XAtqw", "-v", "ON_ERROR_STOP=1", "-v", "VERBOSITY=verbose", "-d", url])
        .env("PGCLIENTENCODING", "UTF8")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("cannot run psql");
    let mut input = child.stdin.take().expect("psql's input is piped");
    let output = std::thread::scope(|scope| {
        // psql stops reading at an error, which its exit status then reports.
        scope.spawn(move || input.write_all(script.as_bytes()).ok());
        child.wait_with_output().expect("cannot wait for psql")
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[track_caller]
pub(crate) fn psql_or_panic(url: &str, script: &str) -> String {
    match psql(url, script) {
        Ok(rows) => rows,
        Err(error) => panic!("SQL failed: {error}\nin: {script}"),
    }
}
