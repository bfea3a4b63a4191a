//! A directory, a port and one server process, none of which outlives the test process.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::{programs, wait_until};

/// Servers refuse to run as root.
const NOBODY: u32 = 65534;

/// Reads the server's current pid until EOF on stdin, which occurs even after `kill -9` of the test
/// process.
const WATCHDOG: &str = r#"
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -QUIT "$pid"; then
    kill -CONT "$pid"
    for _ in $(seq 50); do kill -0 "$pid" || break; sleep 0.1; done
fi
rm -rf "$1"
"#;

pub(crate) struct Sandbox {
    dir: PathBuf,
    /// Holding the UDP port tells other test processes that the TCP port of that number is taken,
    /// even while the server is down.
    reservation: UdpSocket,
    watchdog: Child,
    server: Mutex<Option<Child>>,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self::within(Path::new("/tmp"))
    }

    pub(crate) fn within(parent: &Path) -> Self {
        let dir = tempfile::tempdir_in(parent).expect("cannot create a server's directory").keep();
        chown_to_server_user(&dir);
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog"])
            .arg(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot start the watchdog");
        Self { dir, reservation: reserve_port(), watchdog, server: Mutex::new(None) }
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn port(&self) -> u16 {
        self.reservation.local_addr().expect("cannot get the local address").port()
    }

    /// Writes a file that only the server's user can read.
    pub(crate) fn write(&self, name: &str, contents: &[u8]) {
        let path = self.dir.join(name);
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(contents))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        chown_to_server_user(&path);
    }

    /// Builds a command that runs in the sandbox directory, as the server's user.
    pub(crate) fn build_command(&self, program: &Path) -> Command {
        let mut command = programs::build_isolated_command(program);
        command.current_dir(&self.dir).stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Starts the server and waits until `is_ready` returns true.
    pub(crate) fn start(&self, command: &mut Command, mut is_ready: impl FnMut(u32) -> bool) {
        let mut server = self.lock_server();
        assert!(server.is_none(), "the server is running already");
        let log = File::options().create(true).append(true).open(self.dir.join("log"));
        command.stdout(Stdio::null()).stderr(log.expect("cannot open the log")).process_group(0);
        let child = command.spawn().unwrap_or_else(|e| panic!("cannot run {command:?}: {e}"));
        let child = server.insert(child);
        self.send_pid_to_watchdog(&child.id().to_string());
        wait_until("the server to start", || {
            if let Ok(Some(status)) = child.try_wait() {
                panic!("{command:?} ended with {status}:\n{}", self.read_log());
            }
            is_ready(child.id())
        });
    }

    /// Sends `signal` to the server, if it is running, and waits for it to exit.
    pub(crate) fn stop(&self, signal: Signal) {
        let Some(mut child) = self.lock_server().take() else { return };
        if matches!(child.try_wait(), Ok(None)) {
            for signal in [signal, Signal::CONT] {
                kill_process(Pid::from_child(&child), signal).expect("cannot signal the server");
            }
            child.wait().expect("cannot wait for the server");
        }
        self.send_pid_to_watchdog("");
    }

    pub(crate) fn read_log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(self.dir.join("log")).unwrap_or_default())
    }

    fn lock_server(&self) -> MutexGuard<'_, Option<Child>> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send_pid_to_watchdog(&self, pid: &str) {
        let mut pipe = self.watchdog.stdin.as_ref().expect("the watchdog's input is piped");
        writeln!(pipe, "{pid}").expect("the watchdog has exited");
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.stop(Signal::QUIT);
        // `wait` closes the watchdog's stdin, which makes it remove the directory.
        self.watchdog.wait().ok();
    }
}

fn chown_to_server_user(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("cannot chown to the server's user");
    }
}

pub(crate) fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Picks a port below the ephemeral range, which no outgoing connection takes during a restart.
fn reserve_port() -> UdpSocket {
    let reserve = |port| {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        (!is_listening(port)).then_some(reservation)
    };
    (0..1000).find_map(|_| reserve(fastrand::u16(20000..32000))).expect("no free port on loopback")
}
