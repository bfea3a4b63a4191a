//! Looking up a user, and running a command with that user's credentials.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::descriptors;

const ENTRY_BUFFER_BYTES: usize = 64 << 10;

/// The kernel's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;

/// With `LC_*`, the variables that a command of another user inherits. Any other may be a secret.
const INHERITABLE_VARIABLES: [&str; 7] =
    ["PATH", "LANG", "LANGUAGE", "TZ", "BATCHWARDEN_DB", "BATCHWARDEN_HOST", "BATCHWARDEN_TZ"];

pub fn is_inheritable(variable: &OsStr) -> bool {
    variable
        .to_str()
        .is_some_and(|name| name.starts_with("LC_") || INHERITABLE_VARIABLES.contains(&name))
}

pub struct User {
    pub home: String,
    pub credentials: Credentials,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Credentials {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
}

/// Looks up `name` through the C library. It may block on a directory service.
pub fn find_user(name: &str) -> io::Result<Option<User>> {
    let name = CString::new(name)?;
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let (mut buffer, mut result) = (vec![0; ENTRY_BUFFER_BYTES], std::ptr::null_mut());
    // SAFETY: every pointer is valid for the call, and `buffer` has the length that is passed.
    let code = unsafe {
        let (entry, length) = (entry.as_mut_ptr(), buffer.len());
        libc::getpwnam_r(name.as_ptr(), entry, buffer.as_mut_ptr(), length, &raw mut result)
    };
    // SAFETY: `result` is null, or points to `entry`, which the call has then initialized.
    let Some(entry) = (unsafe { result.as_ref() }) else {
        return if code == 0 { Ok(None) } else { Err(io::Error::from_raw_os_error(code)) };
    };
    // SAFETY: `pw_dir` points to a NUL-terminated string in `buffer`.
    let home = unsafe { CStr::from_ptr(entry.pw_dir) }.to_string_lossy().into_owned();
    let (uid, gid) = (entry.pw_uid, entry.pw_gid);
    let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as libc::c_int);
    // SAFETY: `groups` has room for `count` ids.
    if unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &raw mut count) } < 0 {
        return Err(io::Error::other(format!("the user has more than {MAX_GROUPS} groups")));
    }
    let groups = groups[..count as usize].to_vec();
    Ok(Some(User { home, credentials: Credentials { uid, gid, groups } }))
}

impl Credentials {
    /// Makes `command` switch to these credentials before exec. The user also becomes the owner of
    /// `output_pipes`, since the command could not otherwise open `/dev/stdout`.
    ///
    /// The command gets neither this process's inherited descriptors nor its controlling terminal,
    /// through which it could send input to root's shell.
    pub fn apply_to(self, command: &mut Command, output_pipes: [&OwnedFd; 2]) -> io::Result<()> {
        for pipe in output_pipes {
            fchown(pipe, Some(self.uid), Some(self.gid))?;
        }
        let (inherited, terminal) = (descriptors::list_inherited(), File::open("/dev/tty").ok());
        // SAFETY: between fork and exec this makes only system calls, and allocates nothing. The child
        // does not use the descriptors that it closes.
        unsafe {
            command.pre_exec(move || {
                for descriptor in &inherited {
                    libc::close(descriptor.as_raw_fd());
                }
                // Unlike `setsid`, this keeps the session and the process group. It fails only if
                // `terminal` is no longer the controlling terminal.
                if let Some(terminal) = &terminal {
                    libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY);
                }
                let has_failed = libc::setgroups(self.groups.len(), self.groups.as_ptr()) != 0
                    || libc::setgid(self.gid) != 0
                    || libc::setuid(self.uid) != 0;
                if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        Ok(())
    }
}
