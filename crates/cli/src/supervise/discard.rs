//! The process that reads and discards the output of a daemon that outlives its command.
//!
//! With no reader, the daemon's next write to its inherited output pipe would kill it with SIGPIPE.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::process::{Command, Stdio};

use rustix::process::Pid;

use super::children::lock_children;
use crate::os::{self, descriptors, processes::Process};

pub const NAME: &CStr = c"bw-discard";

/// Starts a process that reads the blocking `pipe` until its last writer closes it.
pub fn spawn_reader(pipe: OwnedFd) -> io::Result<()> {
    let mut command = Command::new(os::CURRENT_EXECUTABLE);
    command.arg0(OsStr::from_bytes(NAME.to_bytes())).env_clear().current_dir("/");
    command.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null());
    descriptors::detach_child(&mut command);
    let mut children = lock_children();
    let pid = Pid::from_child(&command.spawn()?);
    children.add_detached(Process::read(pid));
    Ok(())
}

pub fn main() {
    let _ = rustix::thread::set_name(NAME);
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
}
