//! Reliable detection of dead holder processes on this host. It works only on Linux; elsewhere no
//! process is reported dead, and leases expire.

use std::{fs, sync::LazyLock};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// The kernel's flag for a process that has begun to exit. It is set before any socket closes.
const PF_EXITING: u32 = 0x4;

/// The boot id and namespaces that scope pids and start times, and this process's start time.
static PROCESS_CONTEXT: LazyLock<Option<(String, u64)>> = LazyLock::new(|| {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let pids = fs::read_link("/proc/self/ns/pid").ok()?;
    let clock = fs::read_link("/proc/self/ns/time").unwrap_or_default();
    // /proc may be mounted for another pid namespace, whose pids it then shows.
    let (.., started) = read_stat("self").filter(|(pid, ..)| *pid == std::process::id())?;
    Some((format!("{} {} {}", boot.trim(), pids.display(), clock.display()), started))
});

/// Returns the pid, flags and start time in `/proc/{process}/stat`.
#[cfg(target_os = "linux")]
fn read_stat(process: &str) -> Option<(u32, u32, u64)> {
    use procfs::{FromRead, process::Stat};
    let stat = Stat::from_file(format!("/proc/{process}/stat")).ok()?;
    Some((stat.pid.cast_unsigned(), stat.flags, stat.starttime))
}

#[cfg(not(target_os = "linux"))]
fn read_stat(_process: &str) -> Option<(u32, u32, u64)> {
    None
}

/// Returns a string that, with the pid, uniquely identifies this process.
pub(super) fn get_identity() -> Option<String> {
    PROCESS_CONTEXT.as_ref().map(|(namespace, started)| format!("{namespace} {started}"))
}

pub(super) fn is_dead(pid: i32, identity: &str) -> bool {
    let Some((own_namespace, _)) = &*PROCESS_CONTEXT else { return false };
    let Some((namespace, started)) = identity.rsplit_once(' ') else { return false };
    // /proc may hide other users' processes, so only signal 0 proves that a pid does not exist.
    let is_missing =
        || Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
    let has_ended = |(_, flags, start_time): (u32, u32, u64)| {
        flags & PF_EXITING != 0 || start_time.to_string() != started
    };
    namespace == own_namespace && read_stat(&pid.to_string()).map_or_else(is_missing, has_ended)
}
