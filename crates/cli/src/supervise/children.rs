//! This process's children. As a subreaper, and as PID 1, it also gets children that it did not start.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, getpid, waitid, waitpid};
use tokio::sync::Notify;

use crate::os::processes::{self, Process};
use crate::sync::lock_mutex;

const REAP_INTERVAL: Duration = Duration::from_millis(500);

static CHILDREN: Mutex<Children> =
    Mutex::new(Children { guardians: Vec::new(), detached: Vec::new() });

/// Wakes the reaper, which does not poll while there is no child.
static MAY_HAVE_SPAWNED: Notify = Notify::const_new();

/// The tracked child processes. Any other new child is an orphan of a killed guardian.
pub struct Children {
    /// The guardians in use. They are not reaped here, so their pids stay safe to signal.
    pub guardians: Vec<Pid>,
    /// Processes that finished commands left running, each outside its command's session.
    detached: Vec<Process>,
}

/// Hold the guard while spawning, so that the child is not reaped or classified as an orphan.
pub fn lock_children() -> MutexGuard<'static, Children> {
    let children = lock_mutex(&CHILDREN);
    MAY_HAVE_SPAWNED.notify_one();
    children
}

impl Children {
    /// Excludes the sessions of `processes` from [`list_orphans`](Self::list_orphans).
    pub fn add_detached(&mut self, processes: impl IntoIterator<Item = Process>) {
        self.detached.retain(|known| {
            Process::read(known.pid).is_some_and(|current| current.started == known.started)
        });
        self.detached.extend(processes);
    }

    /// The processes that a killed guardian left, given its start time in clock ticks.
    pub fn list_orphans(&self, guardian_start_time: u64) -> Vec<Process> {
        processes::scan_descendants(getpid(), |child| {
            child.started >= guardian_start_time
                && !self.guardians.contains(&child.pid)
                && !self.detached.iter().any(|detached| detached.session == child.session)
        })
    }
}

pub async fn reap_periodically() {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    loop {
        tokio::time::sleep(REAP_INTERVAL).await;
        let status = {
            // Waits for a spawn in progress.
            let _children = lock_mutex(&CHILDREN);
            waitid(WaitId::All, peek).map(|status| status.is_some())
        };
        // Only PID 1 adopts processes that are not its descendants.
        if status == Err(Errno::CHILD) && !getpid().is_init() {
            MAY_HAVE_SPAWNED.notified().await;
        }
        if status != Ok(true) {
            continue;
        }
        let candidates = processes::list_children(getpid());
        let children = lock_children();
        for child in candidates {
            if child.is_zombie && !children.guardians.contains(&child.pid) {
                let _ = waitpid(Some(child.pid), WaitOptions::NOHANG);
            }
        }
    }
}
