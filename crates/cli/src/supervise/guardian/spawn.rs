//! Spawning a guardian. It has its own process group, so signals to the supervisor's group miss it.

use std::os::fd::OwnedFd;
use std::os::unix::{ffi::OsStrExt, net::UnixStream};
use std::{fs::File, io, process::Stdio, sync::Mutex};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use tokio::process::{Child, Command};

use super::NAME;
use crate::{os, sync::lock_mutex};

/// The guardian from [`prefork`], until a command needs it.
static PREFORKED: Mutex<Option<(Process, UnixStream)>> = Mutex::new(None);

pub struct Process {
    pub pid: Pid,
    /// Lets the runtime reap an executed guardian. A forked one is not reaped before our exit.
    child: Option<Child>,
}

/// Forks the first guardian, which is faster than exec. The process must be single-threaded.
pub fn prefork() -> io::Result<()> {
    let (supervisor_socket, guardian_socket) = UnixStream::pair()?;
    if let Some(pid) = os::fork()? {
        *lock_mutex(&PREFORKED) = Some((Process { pid, child: None }, supervisor_socket));
        return Ok(());
    }
    drop(supervisor_socket);
    if initialize_forked(guardian_socket).is_ok() {
        super::main();
    }
    std::process::exit(0)
}

/// Puts a forked guardian in the state in which [`start`] executes one.
fn initialize_forked(socket: UnixStream) -> io::Result<()> {
    rustix::process::setpgid(None, None)?;
    let null_device = File::options().write(true).open("/dev/null")?;
    dup2_stdin(socket)?;
    dup2_stdout(&null_device)?;
    dup2_stderr(&null_device)?;
    os::set_process_title(NAME);
    Ok(())
}

pub fn start() -> io::Result<(Process, UnixStream)> {
    set_child_subreaper(Some(getpid()))?;
    if let Some(guardian) = lock_mutex(&PREFORKED).take() {
        return Ok(guardian);
    }
    let (supervisor_socket, guardian_socket) = UnixStream::pair()?;
    let mut command = Command::new(os::CURRENT_EXECUTABLE);
    command.arg0(std::ffi::OsStr::from_bytes(NAME.to_bytes())).process_group(0);
    command.stdin(OwnedFd::from(guardian_socket)).stdout(Stdio::null()).stderr(Stdio::null());
    let child = command.spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
    Ok((Process { pid, child: Some(child) }, supervisor_socket))
}

impl Process {
    pub async fn kill(&mut self) {
        let pid = self.pid;
        match &mut self.child {
            Some(child) => drop(child.kill().await),
            None => {
                let _ = kill_process(pid, Signal::KILL);
                let reap = move || rustix::process::waitpid(Some(pid), WaitOptions::empty());
                let _ = tokio::task::spawn_blocking(reap).await;
            }
        }
    }
}
