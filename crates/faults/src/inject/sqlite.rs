//! Faults of a SQLite file.

use std::fs::File;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};

use super::{Fault, Injector, processes::FaultTarget};
use crate::ledger::Entry;

pub const FAULTS: &[Fault] =
    &[hold_write_lock, fill_disk, kill_writer, kill_writer, kill_migration];

/// The byte of the `-shm` file that a writer locks.
const WRITE_LOCK: u64 = 120;

const POLL_INTERVAL: Duration = Duration::from_micros(100);

fn hold_write_lock(injector: &mut Injector<'_>) {
    let connection = injector.testbed.open_sqlite();
    if connection.execute_batch("begin immediate").is_ok() {
        injector.record_and_wait("a long write transaction", "the store");
    }
}

fn fill_disk(injector: &mut Injector<'_>) {
    if injector.testbed.disk.can_be_filled() {
        // Otherwise writes would continue in the space already allocated to the WAL.
        injector.testbed.sql("pragma wal_checkpoint(truncate)").ok();
        let _filler_file = injector.testbed.disk.fill();
        injector.record_and_wait("a full disk", "the store's");
    }
}

/// Closing the file releases this process's SQLite locks, so this fault shares an injector with all
/// faults that acquire them.
fn kill_writer(injector: &mut Injector<'_>) {
    let Ok(shm_file) = File::open(format!("{}-shm", injector.testbed.db)) else { return };
    let write_lock = Flock {
        start: WRITE_LOCK,
        length: 1,
        pid: None,
        typ: FlockType::WriteLock,
        offset_type: FlockOffsetType::Set,
    };
    let get_writer_pid =
        || Some(fcntl_getlk(&shm_file, &write_lock).ok()??.pid?.as_raw_pid() as u32);
    let started_at = Instant::now();
    while started_at.elapsed() < injector.testbed.lease {
        sleep(POLL_INTERVAL);
        let Some(pid) = get_writer_pid() else { continue };
        let Some(target) = FaultTarget::reserve_by_pid(injector.fleet, pid) else { continue };
        if get_writer_pid() == Some(pid) && target.kill() {
            return injector.record("kill -9 during a write", target.name);
        }
    }
}

/// Kills the first migration of a new store, and verifies that the store is still usable.
fn kill_migration(injector: &mut Injector<'_>) {
    let dir = tempfile::tempdir_in(injector.testbed.dir.path()).expect("cannot create a directory");
    let db = dir.path().join("new.db").display().to_string();
    let mut migrate = injector.testbed.build_command();
    migrate.args(["--db", &db, "migrate"]).stdout(Stdio::null());
    let mut child = migrate.spawn().expect("cannot run batchwarden");
    let mut is_running = || child.try_wait().is_ok_and(|status| status.is_none());
    while is_running() && !dir.path().join("new.db-wal").exists() {
        sleep(POLL_INTERVAL);
    }
    sleep(POLL_INTERVAL * injector.rng.u32(..60));
    child.kill().ok();
    if child.wait().is_ok_and(|status| status.code().is_none()) {
        injector.record("kill -9 during a migration", &db);
    }
    if !injector.testbed.try_run(&["--db", &db, "run", "first", "--", "true"]) {
        let message = format!("a killed migration corrupted the store in {}", dir.keep().display());
        injector.testbed.ledger.add(Entry::Failure(message));
    }
}
