//! Linux-specific code, and all the `unsafe` code.

#![allow(unsafe_code)]

pub mod alarm;
pub mod descriptors;
pub mod heap;
pub mod processes;
pub mod signals;
pub mod users;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::{net::SocketAddr, process::CommandExt};
use std::{ffi::CStr, fs::File, io, process::Command, time::Duration};

use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use rustix::time::{ClockId, clock_gettime};

/// The running executable, even if an upgrade has replaced its file.
pub const CURRENT_EXECUTABLE: &str = "/proc/self/exe";

/// A monotonic clock that all processes on the host share, and that counts time spent suspended.
pub fn get_uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Makes the kernel send SIGKILL to `command`'s process if this process dies.
pub fn set_parent_death_signal(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

/// Forks this process, which must be single-threaded. Returns the child's pid only in the parent.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with no other thread, the child inherits no held lock and no partially updated state.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

pub fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}

/// The address of a Unix socket in the abstract namespace, which creates no file.
pub fn socket_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// Returns 128 random bits in hexadecimal.
pub fn generate_secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Overwrites with `x` each of this process's arguments that `is_secret`, as `ps` sees them.
pub fn hide_arguments(is_secret: impl Fn(&str) -> bool) {
    rewrite_arguments(|argument_bytes| {
        for argument in argument_bytes.split_mut(|byte| *byte == 0) {
            if is_secret(&String::from_utf8_lossy(argument)) {
                argument.fill(b'x');
            }
        }
    });
}

/// Replaces the command line that `ps` shows with `title`.
pub fn set_process_title(title: &CStr) {
    rewrite_arguments(|argument_bytes| {
        let length = title.count_bytes().min(argument_bytes.len() - 1);
        argument_bytes.fill(0);
        argument_bytes[..length].copy_from_slice(&title.to_bytes()[..length]);
    });
}

/// Calls `rewrite` with the arguments, each followed by a NUL. There must be one thread.
fn rewrite_arguments(rewrite: impl FnOnce(&mut [u8])) {
    unsafe extern "C" {
        /// The C library's pointer to the first argument.
        static program_invocation_name: *mut u8;
    }
    let length = std::env::args_os().map(|argument| argument.len() + 1).sum();
    // SAFETY: the kernel lays the arguments end to end on the stack, which is writable. Nothing
    // keeps a reference to them, and no other thread reads them.
    rewrite(unsafe { std::slice::from_raw_parts_mut(program_invocation_name, length) });
}
