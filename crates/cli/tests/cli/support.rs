//! Spawning the binary and capturing its output.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use batchwarden_testkit::{Scratch, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_batchwarden");

/// `program` with `home` as its home and working directory, the binary on its path, and no other
/// setting from the tests' own environment.
pub fn build_isolated_command(program: &str, home: &Path) -> Command {
    let directory = Path::new(BINARY).parent().unwrap().display();
    let mut command = Command::new(program);
    command.env_clear().env("PATH", format!("{directory}:{}", std::env::var("PATH").unwrap()));
    command.env("BATCHWARDEN_TZ", "UTC");
    command.env("HOME", home).env("TZ", "UTC").current_dir(home).stdin(Stdio::null());
    command
}

/// Test operations on a store. Commands run in the store's scratch directory.
pub trait Shell {
    fn build_command(&self, args: &[&str]) -> Command;
    fn path(&self, name: &str) -> PathBuf;

    /// Runs the binary and waits for it to exit.
    fn run_cli(&self, args: &[&str]) -> ProcessOutput {
        self.spawn(args).wait()
    }

    fn spawn(&self, args: &[&str]) -> Process {
        Process::start(&mut self.build_command(args))
    }

    /// Runs the binary with `--json`, expecting success. Waits for the store if a process that was
    /// just started has not created it yet.
    fn run_json(&self, args: &[&str]) -> Value {
        let args = [args, &["--json"]].concat();
        let found_store =
            |ended: &ProcessOutput| !ended.stderr.contains("or create the store with");
        wait_for("the store to exist", || Some(self.run_cli(&args)).filter(found_store))
            .assert_exit_code(0)
            .parse_json()
    }

    /// The statuses of a job's runs, oldest first.
    fn list_statuses(&self, job: &str) -> Vec<String> {
        let runs = self.run_json(&["runs", job, "--limit", "1000"]);
        runs.as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|run| run["status"].as_str().unwrap().into())
            .collect()
    }

    /// A file in the scratch directory; empty if it does not exist.
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn wait_for_file(&self, name: &str) {
        wait_until(&format!("the file {name}"), || self.path(name).exists());
    }

    /// Runs SQL as the store's owner. `batchwarden.x` is adapted to the dialect; columns are joined
    /// by `|`, rows by newlines.
    fn sql(&self, sql: &str) -> String;
}

impl Shell for Scratch {
    fn build_command(&self, args: &[&str]) -> Command {
        let mut command = build_isolated_command(BINARY, self.dir());
        command.env("BATCHWARDEN_DB", self.db()).args(args);
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    fn sql(&self, sql: &str) -> String {
        use rusqlite::fallible_iterator::FallibleIterator;
        use rusqlite::types::Value;
        if let Some(database) = self.database() {
            return database.sql(sql);
        }
        let connection = rusqlite::Connection::open(self.db()).unwrap();
        connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
        let sql = sql.replace("batchwarden.", "batchwarden_");
        let (mut batch, mut lines) = (rusqlite::Batch::new(&connection, &sql), Vec::new());
        while let Some(mut statement) = batch.next().unwrap() {
            let width = statement.column_count();
            let mut rows = statement.query([]).unwrap();
            while let Some(row) = rows.next().unwrap() {
                let cells = (0..width).map(|i| match row.get_unwrap(i) {
                    Value::Null => String::new(),
                    Value::Integer(n) => n.to_string(),
                    Value::Real(x) => x.to_string(),
                    Value::Text(text) => text,
                    Value::Blob(bytes) => String::from_utf8_lossy_owned(bytes),
                });
                lines.push(cells.collect::<Vec<_>>().join("|"));
            }
        }
        lines.join("\n")
    }
}

/// A process whose output goes to files, and which is killed if its test ends first.
pub struct Process {
    child: Child,
    output: tempfile::TempDir,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        Self { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), output }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }

    /// Returns the standard output captured so far.
    pub fn stdout(&self) -> String {
        std::fs::read_to_string(self.output.path().join("out")).unwrap()
    }

    /// Returns the standard error captured so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path().join("err")).unwrap())
            .into_owned()
    }

    pub fn wait(mut self) -> ProcessOutput {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        let bytes = std::fs::read(self.output.path().join("out")).unwrap();
        let stdout = String::from_utf8_lossy(&bytes).into_owned();
        ProcessOutput { code: status.code(), stdout, stderr: self.stderr(), bytes }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct ProcessOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The raw bytes of standard output.
    pub bytes: Vec<u8>,
}

impl ProcessOutput {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard error contains `expected_text`.
    #[track_caller]
    pub fn assert_stderr_contains(self, expected_text: &str) -> Self {
        assert!(
            self.stderr.contains(expected_text),
            "{expected_text:?} is not in: {}",
            self.stderr
        );
        self
    }

    /// Asserts that standard output contains `expected_text`.
    #[track_caller]
    pub fn assert_stdout_contains(self, expected_text: &str) -> Self {
        assert!(
            self.stdout.contains(expected_text),
            "{expected_text:?} is not in: {}",
            self.stdout
        );
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
