//! Row locks for SQLite, which end with their holder's process.
//!
//! A worker keeps one file locked in the directory `STORE-drain`, and claims a row by making a
//! symbolic link to that file, named after the row. So descriptors do not grow with the number of
//! claims. Claims are made only under the store's write lock, which is why a dead worker's can
//! safely be removed.
//!
//! The directory has the owner, group and permissions of the store's file. Root may work in it while
//! another user can write to it, so no symbolic link is followed.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Dir, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::row::{Key, encode_claim_name};
use crate::lock::sqlite::directory::{add_permission_hint, copy_permissions};
use crate::{Error, Result};

const LINK_PREFIX: &str = "row-";
const WORKER_PREFIX: &str = "worker-";
const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub(super) struct Claims {
    store: PathBuf,
    directory: PathBuf,
    table: String,
    holder: RefCell<Option<Holder>>,
}

struct Holder {
    directory: OwnedFd,
    _locked: File,
    name: String,
    links: Vec<String>,
}

impl Claims {
    pub(super) fn new(store: &Path, table: &str) -> Self {
        let mut directory = store.as_os_str().to_owned();
        directory.push("-drain");
        let (store, table) = (store.into(), table.into());
        Self { store, directory: directory.into(), table, holder: RefCell::default() }
    }

    pub(super) fn is_free(&self, key: &Key) -> Result<bool> {
        let link = self.directory.join(self.compute_link_name(key));
        let is_free = match rustix::fs::statat(CWD, &link, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(true),
            // An empty directory of another user holds no claim, and `create_holder` replaces it.
            Err(Errno::ACCESS) if rustix::fs::rmdir(&self.directory).is_ok() => Ok(true),
            Err(errno) => Err(errno),
            Ok(_) => self.open_directory().and_then(|directory| {
                is_abandoned(&directory, link.file_name().unwrap_or_default())
            }),
        };
        is_free.map_err(|errno| self.add_error_context(errno))
    }

    /// Claims a row that [`is_free`](Self::is_free).
    pub(super) fn claim_row(&self, key: &Key) -> Result<()> {
        let claim_row = || {
            let holder = &mut *self.holder.borrow_mut();
            let holder = match holder {
                Some(holder) => holder,
                None => holder.insert(self.create_holder()?),
            };
            let link = self.compute_link_name(key);
            remove_entry(&holder.directory, link.as_ref())?;
            rustix::fs::symlinkat(&holder.name, &holder.directory, &link)?;
            holder.links.push(link);
            Ok(())
        };
        claim_row().map_err(|errno| self.add_error_context(errno))
    }

    pub(super) fn release(&mut self) -> Result<()> {
        let release_result = self.holder.get_mut().as_mut().map_or(Ok(()), Holder::release);
        release_result.map_err(|errno| self.add_error_context(errno))
    }

    fn open_directory(&self) -> rustix::io::Result<OwnedFd> {
        rustix::fs::open(&self.directory, OFlags::DIRECTORY | NO_FOLLOW, Mode::empty())
    }

    /// Creates the directory and this worker's file, and removes the entries of dead workers.
    fn create_holder(&self) -> rustix::io::Result<Holder> {
        let store = rustix::fs::stat(&self.store)?;
        if rustix::fs::access(&self.directory, Access::WRITE_OK) == Err(Errno::ACCESS) {
            let _ = rustix::fs::rmdir(&self.directory);
        }
        match rustix::fs::mkdir(&self.directory, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno),
        }
        let directory = self.open_directory()?;
        // Only its owner or root can change the directory. Anyone else uses it as it is.
        let _ = copy_permissions(&directory, &store);
        for entry in Dir::read_from(&directory)? {
            let entry = entry?;
            let name = entry.file_name().to_str().unwrap_or_default();
            if (name.starts_with(LINK_PREFIX) || name.starts_with(WORKER_PREFIX))
                && is_abandoned(&directory, name.as_ref())?
            {
                remove_entry(&directory, name.as_ref())?;
            }
        }
        let name = format!("{WORKER_PREFIX}{:016x}", fastrand::u64(..));
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | NO_FOLLOW;
        let file = rustix::fs::openat(&directory, &name, flags, Mode::RUSR | Mode::WUSR)?;
        copy_permissions(&file, &store)?;
        rustix::fs::flock(&file, FlockOperation::LockExclusive)?;
        Ok(Holder { directory, _locked: file.into(), name, links: Vec::new() })
    }

    fn compute_link_name(&self, key: &Key) -> String {
        let digest = Sha256::digest(encode_claim_name(&self.table, key));
        let digest_prefix = digest[..16].try_into().expect("a digest has 32 bytes");
        format!("{LINK_PREFIX}{:032x}", u128::from_be_bytes(digest_prefix))
    }

    fn add_error_context(&self, errno: Errno) -> Error {
        let path = self.directory.display();
        add_permission_hint(Error::from(errno).context(format_args!("cannot claim rows in {path}")))
    }
}

impl Holder {
    fn release(&mut self) -> rustix::io::Result<()> {
        self.links.drain(..).try_for_each(|link| remove_entry(&self.directory, link.as_ref()))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.release().and(remove_entry(&self.directory, self.name.as_ref()));
    }
}

/// Whether no live worker has locked the file `name`, or the file in `directory` that it links to.
fn is_abandoned(directory: &OwnedFd, name: &OsStr) -> rustix::io::Result<bool> {
    let target = rustix::fs::readlinkat(directory, name, Vec::new());
    let target = target.as_ref().map(|target| Path::new(OsStr::from_bytes(target.as_bytes())));
    let name = target.ok().and_then(Path::file_name).unwrap_or(name);
    let locked = rustix::fs::openat(directory, name, OFlags::RDONLY | NO_FOLLOW, Mode::empty())
        .and_then(|file| rustix::fs::flock(file, FlockOperation::NonBlockingLockShared));
    match locked {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::WOULDBLOCK) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn remove_entry(directory: &OwnedFd, name: &OsStr) -> rustix::io::Result<()> {
    match rustix::fs::unlinkat(directory, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        result => result,
    }
}
