//! This process's file descriptors, and the limit on their number.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};

static ORIGINAL_SOFT_LIMIT: OnceLock<u64> = OnceLock::new();

pub fn raise_soft_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Some(soft_limit) = current.filter(|_| current != maximum)
        && setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
    {
        let _ = ORIGINAL_SOFT_LIMIT.set(soft_limit);
    }
}

pub fn get_soft_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The soft limit that this process started with, if it has been raised.
pub fn get_original_soft_limit() -> Option<u64> {
    ORIGINAL_SOFT_LIMIT.get().copied()
}

/// Sets `soft_limit` for `command`: a high one breaks `select` and slows loops that close all fds.
pub fn set_child_soft_limit(command: &mut Command, soft_limit: u64) {
    let limit = Rlimit { current: Some(soft_limit), ..getrlimit(Resource::Nofile) };
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
}

/// Makes `command` start in a new session, with only the three standard descriptors.
pub fn detach_child(command: &mut Command) {
    let inherited = list_inherited();
    // SAFETY: between fork and exec this makes only system calls, and allocates nothing. The child
    // does not use the descriptors that it closes.
    unsafe {
        command.pre_exec(move || {
            for descriptor in &inherited {
                libc::close(descriptor.as_raw_fd());
            }
            Ok(setsid().map(drop)?)
        })
    };
}

/// The descriptors above standard error that this process inherited, and that its commands inherit.
pub fn list_inherited() -> Vec<BorrowedFd<'static>> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
    // SAFETY: `F_GETFD` accepts any number. Every descriptor that this process opens is
    // close-on-exec, so one without that flag was inherited, has no owner, and is never closed.
    unsafe {
        numbers
            .filter(|number| *number > 2 && libc::fcntl(*number, libc::F_GETFD) == 0)
            .map(|number| BorrowedFd::borrow_raw(number))
            .collect()
    }
}
