//! FIFOs for liveness detection and wake-up notifications.
//!
//! The owner keeps a FIFO open for writing. A reader gets EOF once the last write descriptor is
//! closed, regardless of how its process exited or in which container it ran.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe::Receiver;

use super::LockDirectory;
use crate::Result;

/// How often a waiter checks that its own FIFO has not been deleted.
const DELETION_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How often a waiter checks on a holder whose FIFO has been deleted.
pub(super) const ORPHAN_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FifoId(u64);

/// A FIFO owned by this process, removed on drop.
pub(super) struct Fifo {
    directory: LockDirectory,
    pub(super) id: FifoId,
    file: File,
}

impl Fifo {
    pub(super) fn create(directory: &LockDirectory) -> Result<Self> {
        // `RandomState` is seeded by the OS, so two containers do not generate the same id.
        let id = FifoId(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        let file = directory.create(&id.to_file_name(), FileType::Fifo)?;
        Ok(Self { directory: directory.clone(), id, file })
    }

    pub(super) fn duplicate(&self) -> Result<OwnedFd> {
        Ok(self.file.try_clone()?.into())
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    pub(super) async fn wait_until_deleted(&self) {
        while !self.is_deleted() {
            tokio::time::sleep(DELETION_CHECK_INTERVAL).await;
        }
    }

    pub(super) fn listen(&self) -> Result<Receiver> {
        Ok(Receiver::from_owned_fd_unchecked(self.duplicate()?)?)
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        self.id.remove(&self.directory);
    }
}

impl FifoId {
    fn to_file_name(self) -> String {
        format!("fifo-{:016x}", self.0)
    }

    /// Opens the read end if the owner is alive. Nothing is ever written to a liveness FIFO.
    fn open_if_alive(self, directory: &LockDirectory) -> Result<Option<File>> {
        let file = directory.open(&self.to_file_name(), OFlags::RDONLY)?;
        Ok(file.filter(|file| rustix::io::read(file, &mut [0]) != Ok(0)))
    }

    pub(super) fn is_alive(self, directory: &LockDirectory) -> Result<bool> {
        Ok(self.open_if_alive(directory)?.is_some())
    }

    pub(super) fn exists(self, directory: &LockDirectory) -> Result<bool> {
        Ok(directory.open(&self.to_file_name(), OFlags::RDONLY)?.is_some())
    }

    /// Completes when the owner has exited or, if the FIFO is missing, after a poll interval.
    pub(super) async fn wait_for_exit(self, directory: &LockDirectory) -> Result<()> {
        if let Some(file) = self.open_if_alive(directory)? {
            Receiver::from_file_unchecked(file)?.readable().await?;
        } else if !self.exists(directory)? {
            tokio::time::sleep(ORPHAN_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Wakes the waiter. Opening read-write prevents SIGPIPE. `EAGAIN` is ignored: a full FIFO
    /// already has a pending wake-up.
    pub(super) fn notify_waiter(self, directory: &LockDirectory) {
        if let Ok(Some(mut fifo)) = directory.open(&self.to_file_name(), OFlags::RDWR) {
            let _ = fifo.write(&[0]);
        }
    }

    pub(super) fn remove(self, directory: &LockDirectory) {
        directory.remove(&self.to_file_name());
    }
}
