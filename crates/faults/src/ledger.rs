//! An ordered log of events.
//!
//! The ledger is a FIFO. Each entry is one atomic write, which the kernel orders across all
//! processes, so no check depends on a clock. Rollbacks and a full disk cannot affect it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use batchwarden_testkit::wait_for;
use jiff::Timestamp;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde::{Deserialize, Serialize};

/// The environment variable that holds the ledger's path.
pub const VARIABLE: &str = "FAULTS_LEDGER";

/// A heartbeat of the work, with the lock that it assumes to hold.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Step {
    pub lock: String,
    /// Identifies one execution of the work.
    pub worker: String,
    pub shared: bool,
    pub fence: Option<i64>,
    pub run: Option<i64>,
    pub slot: Option<Timestamp>,
    /// The work has completed.
    pub last: bool,
    /// The work runs in the holder's process, which may be stopped between checking the loss signal
    /// and writing this line. A step counts only once the next one confirms that the lock was held.
    #[serde(default)]
    pub unguarded: bool,
    /// The work also assumes to hold a permit of the pool.
    #[serde(default)]
    pub pooled: bool,
}

/// A run, as `batchwarden runs --json` prints it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Run {
    pub run_id: i64,
    pub job_name: String,
    pub status: String,
    pub scheduled_at: Option<Timestamp>,
    pub slots: i64,
}

/// A job's due work: for one business date, or for the whole job if `date` is `None`.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Obligation {
    pub job: String,
    pub date: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum ObligationEvent {
    /// The work has started.
    Started,
    /// The work has completed.
    Completed,
    /// The `run` that started the work has exited, with 0 if `is_success`.
    Exited { is_success: bool },
    /// Calls or slots have been rejected for longer than the job's `grace`.
    Starved,
    /// An operator ended the run with `stop`.
    Stopped,
}

/// A ledger entry. Items are tasks and rows, each with a unique name.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Entry {
    Step(Step),
    /// The store acknowledged this item to the producer.
    Accepted(String),
    /// A command processed this item.
    Handled(String),
    /// A transaction processed this item, and committed.
    Effect(String),
    /// This item failed permanently, with a reason.
    Dead(String),
    /// An event of a job's due work.
    Obligation(Obligation, ObligationEvent),
    Fault {
        kind: String,
        detail: String,
    },
    Note(String),
    /// The harness itself was stalled for this duration.
    Stall(Duration),
    /// A failure that the harness observed, such as a panic or a timeout.
    Failure(String),
}

#[derive(Clone, Debug)]
pub struct Line {
    /// The time at which the line was read, for reports and measurements only.
    pub at: Duration,
    pub entry: Entry,
}

pub struct Ledger {
    path: PathBuf,
    fifo: File,
    lines: Arc<Mutex<Vec<Line>>>,
}

/// Opens the ledger whose path is in the environment.
pub fn open() -> File {
    let path = std::env::var_os(VARIABLE).expect("FAULTS_LEDGER is not set");
    File::options().read(true).write(true).open(path).expect("cannot open the ledger")
}

pub fn append(mut fifo: &File, entry: &Entry) {
    let line = serde_json::to_string(entry).expect("cannot serialize the entry") + "\n";
    fifo.write_all(line.as_bytes()).expect("the harness has exited");
}

impl Ledger {
    pub fn create(dir: &Path) -> Self {
        let path = dir.join("ledger");
        mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0).expect("cannot create the ledger");
        // The server writes to it as another user.
        fs::set_permissions(&path, PermissionsExt::from_mode(0o666))
            .expect("cannot set the ledger's mode");
        let fifo =
            File::options().read(true).write(true).open(&path).expect("cannot open the ledger");
        let reader = BufReader::new(File::open(&path).expect("cannot open the ledger"));
        let (lines, started_at) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let shared_lines = Arc::clone(&lines);
        std::thread::spawn(move || {
            for text in reader.lines().map_while(Result::ok) {
                let entry = serde_json::from_str(&text)
                    .unwrap_or_else(|_| Entry::Failure(format!("invalid ledger line: {text:?}")));
                let mut lines = shared_lines.lock().expect("the mutex is poisoned");
                lines.push(Line { at: started_at.elapsed(), entry });
            }
        });
        Self { path, fifo, lines }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn add(&self, entry: Entry) {
        append(&self.fifo, &entry);
    }

    /// Appends `note`, and returns its index once all earlier entries have been read.
    pub fn mark(&self, note: &str) -> usize {
        let start_index = self.read(<[Line]>::len);
        self.add(Entry::Note(note.to_owned()));
        let is_note = |line: &Line| matches!(&line.entry, Entry::Note(text) if text == note);
        let find_offset = || self.read(|lines| lines[start_index..].iter().position(is_note));
        start_index + wait_for("the ledger to be read", find_offset)
    }

    pub fn read<T>(&self, read_lines: impl FnOnce(&[Line]) -> T) -> T {
        read_lines(&self.lines.lock().expect("the mutex is poisoned"))
    }
}

/// Iterates over the steps, with their indexes in `lines`.
pub fn iter_steps(lines: &[Line]) -> impl Iterator<Item = (usize, &Step)> {
    lines.iter().enumerate().filter_map(|(line_index, line)| match &line.entry {
        Entry::Step(step) => Some((line_index, step)),
        _ => None,
    })
}
