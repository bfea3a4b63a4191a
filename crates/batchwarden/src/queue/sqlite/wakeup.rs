//! Waking one idle worker when a queue has new tasks.
//!
//! A worker that is idle keeps a FIFO open in the lock directory, named after its queue. A producer
//! unlinks one of those FIFOs and writes to it. A worker that stops being idle wakes the next, so a
//! large enqueue reaches as many workers as it can occupy. The kernel limits inotify to 128
//! instances for each user by default, and would wake every watcher.
//!
//! Workers also poll, for lost wake-ups and for transactions that commit long after their enqueue.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use crate::Result;
use crate::db::{Dialect, sqlite::Sqlite};
use crate::lock::sqlite::directory::LockDirectory;

const FIFO_PREFIX: &str = "idle-";
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(10);

impl Sqlite {
    /// Calls `wake` each time the worker has registered as idle, which it does again after a wake-up.
    pub(crate) async fn watch_queue(
        &self,
        queue: &str,
        mut is_idle: watch::Receiver<bool>,
        wake: impl Fn(),
    ) {
        let directory = LockDirectory::of(self.path.clone());
        while is_idle.wait_for(|is_idle| *is_idle).await.is_ok() {
            let mut registration = match Registration::create(&directory, queue) {
                Ok(registration) => registration,
                Err(error) => {
                    tracing::debug!(%error, "new tasks are found by polling alone");
                    tokio::time::sleep(MAX_POLL_INTERVAL).await;
                    continue;
                }
            };
            wake();
            tokio::select! {
                _ = registration.fifo.read_u8() => {}
                () = async { drop(is_idle.wait_for(|is_idle| !is_idle).await) } => {}
            }
            drop(registration);
            if !*is_idle.borrow() {
                self.wake_worker(queue);
            }
        }
    }

    pub(crate) fn wake_worker(&self, queue: &str) {
        wake_idle_worker(&LockDirectory::of(self.path.clone()), queue);
    }

    /// Grows with the number of idle workers, so that all together poll as often as one would.
    pub(crate) fn get_poll_interval(&self) -> Duration {
        let directory = LockDirectory::of(self.path.clone());
        let mut names = directory.list(FIFO_PREFIX);
        // A sample is enough to notice that many workers were killed.
        if fastrand::choice(&names).is_some_and(|name| remove_if_stale(&directory, name)) {
            names.retain(|name| !remove_if_stale(&directory, name));
        }
        (Dialect::Sqlite.get_min_poll_interval() * names.len().max(1) as u32).min(MAX_POLL_INTERVAL)
    }
}

/// Wakes a worker of `queue` in the database of the caller's own connection.
pub(super) fn wake_worker_on(connection: &rusqlite::Connection, queue: &str) {
    if let Some(path) = connection.path() {
        wake_idle_worker(&LockDirectory::of(Arc::new(path.into())), queue);
    }
}

fn wake_idle_worker(directory: &LockDirectory, queue: &str) {
    let mut names = directory.list(&build_prefix(queue));
    fastrand::shuffle(&mut names);
    for name in names {
        // Opened for reading too, so that the write cannot raise SIGPIPE. Of producers that pick
        // the same FIFO, only one unlinks it.
        if !remove_if_stale(directory, &name)
            && let Ok(Some(mut fifo)) = directory.open(&name, OFlags::RDWR)
            && directory.remove(&name)
            && fifo.write_all(&[0]).is_ok()
        {
            return;
        }
    }
}

/// Removes the FIFO `name` if it has no reader, and returns whether it was stale.
fn remove_if_stale(directory: &LockDirectory, name: &str) -> bool {
    let is_stale = directory.is_unread_fifo(name);
    if is_stale {
        directory.remove(name);
    }
    is_stale
}

fn build_prefix(queue: &str) -> String {
    let hash = Sha256::digest(queue)[..8].try_into().expect("a digest has 32 bytes");
    format!("{FIFO_PREFIX}{:016x}-", u64::from_be_bytes(hash))
}

/// An idle worker's FIFO, removed when dropped.
struct Registration {
    directory: LockDirectory,
    name: String,
    fifo: Receiver,
}

impl Registration {
    fn create(directory: &LockDirectory, queue: &str) -> Result<Self> {
        directory.prepare()?;
        // Renamed only after it is open, so that it is never removed as stale.
        let id = fastrand::u64(..);
        let (temp_name, name) = (format!("draft-{id:x}"), format!("{}{id:x}", build_prefix(queue)));
        let fifo = Receiver::from_file_unchecked(directory.create(&temp_name, FileType::Fifo)?)?;
        directory.rename(&temp_name, &name)?;
        Ok(Self { directory: directory.clone(), name, fifo })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.directory.remove(&self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::Upgrade;
    use crate::lock::sqlite::register_is_alive;

    /// A store with one idle worker for each name in `queues`.
    async fn register_workers(queues: &[&str]) -> (tempfile::TempDir, Sqlite, Vec<Registration>) {
        let temp_dir = tempfile::tempdir().unwrap();
        let db = temp_dir.path().join("state.db").display().to_string();
        let store = Sqlite::open(&db, Upgrade::Compatible, register_is_alive).await.unwrap();
        let directory = LockDirectory::of(store.path.clone());
        let workers = queues.iter().map(|queue| Registration::create(&directory, queue).unwrap());
        let workers = workers.collect();
        (temp_dir, store, workers)
    }

    fn take_woken(workers: &[Registration]) -> Vec<usize> {
        let is_woken = |index: &usize| rustix::io::read(&workers[*index].fifo, &mut [0]).is_ok();
        (0..workers.len()).filter(is_woken).collect()
    }

    #[tokio::test]
    async fn an_enqueue_wakes_one_worker_of_its_own_queue() {
        let queues = [vec!["mail"; 75], vec!["other"; 75]].concat();
        let (_temp_dir, store, workers) = register_workers(&queues).await;
        let queue = crate::Warden::connect(store.to_string()).await.unwrap().queue("mail");
        queue.enqueue(&1).await.unwrap();
        assert!(matches!(take_woken(&workers)[..], [0..75]));
        queue.enqueue_in_sqlite(&store.connect().unwrap(), &2).unwrap();
        assert!(matches!(take_woken(&workers)[..], [0..75]));
    }

    #[tokio::test]
    async fn live_idle_workers_share_one_poll_rate() {
        let (_temp_dir, store, workers) = register_workers(&["mail"; 150]).await;
        assert_eq!(store.get_poll_interval(), Dialect::Sqlite.get_min_poll_interval() * 150);
        let names: Vec<_> = workers.into_iter().map(|worker| worker.name.clone()).collect();
        let directory = LockDirectory::of(store.path.clone());
        for name in names {
            drop(directory.create(&name, FileType::Fifo).unwrap());
        }
        assert_eq!(store.get_poll_interval(), Dialect::Sqlite.get_min_poll_interval());
        assert!(directory.list(FIFO_PREFIX).is_empty());
    }
}
