//! The `FILE-locks` directory next to the database file, with the same permissions as that file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::marker::MarkerFile;
use crate::{Error, ErrorKind, Result};

const README_TEXT: &str =
    "batchwarden keeps its locks here. Do not remove this directory while a job runs.\n";

#[derive(Clone)]
pub(crate) struct LockDirectory {
    database: Arc<PathBuf>,
}

impl LockDirectory {
    pub(crate) fn of(database: Arc<PathBuf>) -> Self {
        Self { database }
    }

    fn build_path(&self, suffix: &str) -> PathBuf {
        let mut path = self.database.as_os_str().to_owned();
        path.push("-locks");
        path.push(suffix);
        path.into()
    }

    /// Symlinks are not followed, since root may use a directory that other users can write.
    fn open_directory(&self) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::open(self.build_path(""), flags, Mode::empty())
    }

    /// Opens the file `name`. Returns `None` if it or the directory does not exist.
    pub(crate) fn open(&self, name: &str, access: OFlags) -> Result<Option<File>> {
        match self.open_directory().and_then(|directory| open_in(&directory, name, access)) {
            Ok(fd) => Ok(Some(fd.into())),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(self.add_error_context(errno)),
        }
    }

    /// Creates and opens a regular file or a FIFO. `name` must not be known to other processes yet.
    pub(crate) fn create(&self, name: &str, kind: FileType) -> Result<File> {
        let create = || {
            let directory = self.open_directory()?;
            rustix::fs::mknodat(&directory, name, kind, Mode::RUSR | Mode::WUSR, 0)?;
            let fd = open_in(&directory, name, OFlags::RDWR)?;
            copy_permissions(&fd, &rustix::fs::stat(&**self.database)?).map(|()| fd.into())
        };
        create().map_err(|errno| self.add_error_context(errno))
    }

    /// Creates the file `name` if it is missing. It is linked only after its permissions are set.
    pub(crate) fn ensure_file(&self, name: &str) -> Result<()> {
        let temporary_name = format!("draft-{:x}", fastrand::u64(..));
        self.create(&temporary_name, FileType::RegularFile)?;
        let linked = self.open_directory().and_then(|dir| {
            rustix::fs::linkat(&dir, &temporary_name, &dir, name, AtFlags::empty())
        });
        self.remove(&temporary_name);
        match linked {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(errno) => Err(self.add_error_context(errno)),
        }
    }

    /// Returns whether this call removed the file.
    pub(crate) fn remove(&self, name: &str) -> bool {
        let unlink = |directory| rustix::fs::unlinkat(directory, name, AtFlags::empty());
        self.open_directory().and_then(unlink).is_ok()
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let renamed =
            self.open_directory().and_then(|dir| rustix::fs::renameat(&dir, from, &dir, to));
        renamed.map_err(|errno| self.add_error_context(errno))
    }

    /// The file names that begin with `prefix`; none if the directory cannot be read.
    pub(crate) fn list(&self, prefix: &str) -> Vec<String> {
        let entries = self.open_directory().and_then(Dir::new).into_iter().flatten();
        let names = entries.map_while(Result::ok).filter_map(|entry| {
            let name = entry.file_name().to_str().ok()?;
            name.starts_with(prefix).then(|| name.to_owned())
        });
        names.collect()
    }

    /// Whether `name` is a FIFO that no process has open for reading.
    pub(crate) fn is_unread_fifo(&self, name: &str) -> bool {
        let opened = self.open_directory().and_then(|dir| open_in(&dir, name, OFlags::WRONLY));
        matches!(opened, Err(Errno::NXIO))
    }

    pub(super) fn open_marker_file(&self) -> Option<MarkerFile> {
        MarkerFile::open(&self.database)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        Ok(self.open_directory().and_then(rustix::fs::fsync)?)
    }

    /// Creates the directory, or updates its permissions to match the database file's.
    pub(crate) fn prepare(&self) -> Result<()> {
        let database =
            rustix::fs::stat(&**self.database).map_err(|errno| self.add_error_context(errno))?;
        let directory = match self.open_directory() {
            Err(Errno::NOENT) => {
                let created = self.create_directory(&database);
                return created.map_err(|error| self.add_error_context(error));
            }
            other => other.map_err(|errno| self.add_error_context(errno))?,
        };
        let get_permissions = |stat: &Stat| (stat.st_mode & 0o066, stat.st_gid, stat.st_uid);
        let before = get_permissions(&rustix::fs::fstat(&directory)?);
        // Only the owner can change permissions; other users get an error when they open a file.
        if before != get_permissions(&database)
            && copy_permissions(&directory, &database).is_ok()
            && before != get_permissions(&rustix::fs::fstat(&directory)?)
        {
            for entry in Dir::read_from(&directory)?.flatten() {
                let name = entry.file_name().to_string_lossy();
                if !name.starts_with('.') {
                    let _ = open_in(&directory, &name, OFlags::RDONLY)
                        .and_then(|fd| copy_permissions(fd, &database));
                }
            }
        }
        Ok(())
    }

    /// The README keeps the directory non-empty, so that a concurrent rename cannot replace it.
    fn create_directory(&self, database: &Stat) -> io::Result<()> {
        let temporary_name = self.build_path(&format!(".{:x}", fastrand::u64(..)));
        rustix::fs::mkdir(&temporary_name, Mode::RWXU)?;
        let mut readme = File::create_new(temporary_name.join("README"))?;
        readme.write_all(README_TEXT.as_bytes())?;
        copy_permissions(readme, database)?;
        copy_permissions(File::open(&temporary_name)?, database)?;
        if fs::rename(&temporary_name, self.build_path("")).is_err() {
            fs::remove_dir_all(temporary_name)?;
        }
        Ok(self.open_directory().map(drop)?)
    }

    fn add_error_context(&self, cause: impl Into<Error>) -> Error {
        let path = self.build_path("");
        add_permission_hint(cause.into().context(format_args!("cannot use {}", path.display())))
    }
}

/// Adds a hint to an `error` of kind `Denied` from a directory next to the store's file.
pub(crate) fn add_permission_hint(error: Error) -> Error {
    let hint = "set the owner, group and mode of that directory and its files to the store file's";
    if error.kind() == ErrorKind::Denied { error.with_hint(hint) } else { error }
}

fn open_in(directory: &OwnedFd, name: &str, access: OFlags) -> rustix::io::Result<OwnedFd> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::openat(directory, name, flags, Mode::empty())
}

/// Copies the permissions of `database` to `fd` and, where permitted, its group and owner.
pub(crate) fn copy_permissions(fd: impl AsFd, database: &Stat) -> rustix::io::Result<()> {
    let _ = rustix::fs::fchown(&fd, None, Some(Gid::from_raw(database.st_gid)));
    let _ = rustix::fs::fchown(&fd, Some(Uid::from_raw(database.st_uid)), None);
    let mut mode = database.st_mode & 0o666 | 0o600;
    if FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode) == FileType::Directory {
        mode |= (mode & 0o444) >> 2;
    }
    rustix::fs::fchmod(fd, Mode::from_raw_mode(mode))
}
