//! A signal that the kernel sends when this process dies, however it dies.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::{io, process::Command};

use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, getpid};

const F_SETSIG: libc::c_int = 10;

/// Both ends of a pipe, in signal-driven mode. When the kernel closes either end, it signals the
/// owner of the other. Dropping this sends no signal.
pub struct ExitSignal([OwnedFd; 2]);

impl ExitSignal {
    pub fn new(signal: Signal) -> io::Result<Self> {
        let exit_signal = Self(pipe_with(PipeFlags::CLOEXEC)?.into());
        set_fcntl(exit_signal.ends(), F_SETSIG, signal.as_raw())?;
        set_fcntl(exit_signal.ends(), libc::F_SETFL, libc::O_ASYNC)?;
        Ok(exit_signal)
    }

    /// Sets the target. The kernel references the process itself, so pid reuse is harmless.
    pub fn set_target(&self, process: Option<Pid>) {
        // This fails only if the process has exited.
        let _ = set_fcntl(self.ends(), libc::F_SETOWN, Pid::as_raw(process));
    }

    /// Targets `command`'s process group, between fork and exec. `self` must outlive the spawn.
    pub fn set_target_group(&self, command: &mut Command) {
        let ends = self.ends();
        // SAFETY: between fork and exec this makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || set_fcntl(ends, libc::F_SETOWN, -getpid().as_raw_pid()))
        };
    }

    fn ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(AsRawFd::as_raw_fd)
    }
}

impl Drop for ExitSignal {
    fn drop(&mut self) {
        self.set_target(None);
    }
}

fn set_fcntl(ends: [RawFd; 2], setting: libc::c_int, value: libc::c_int) -> io::Result<()> {
    // SAFETY: each `fcntl` command used here takes an integer, and accesses no memory.
    let failed = ends.iter().any(|end| unsafe { libc::fcntl(*end, setting, value) } == -1);
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
