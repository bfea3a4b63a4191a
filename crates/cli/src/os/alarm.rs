//! A timer that resumes this process if it is stopped, and that counts time spent suspended.

use std::{io, time::Duration};

/// The repeat interval, in case the process is stopped again.
const REPEAT_INTERVAL: Duration = Duration::from_millis(50);

/// A kernel timer that sends CONT. It lasts as long as the process.
pub struct Alarm(libc::timer_t);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let mut timer = std::ptr::null_mut();
        // SAFETY: zero is a valid `sigevent`, and both pointers are valid.
        let failed = unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            libc::timer_create(libc::CLOCK_BOOTTIME, &raw mut event, &raw mut timer) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(Self(timer)) }
    }

    /// Arms the timer to fire repeatedly once [`get_uptime`](super::get_uptime) reaches `deadline`.
    pub fn set(&self, deadline: Duration) {
        let to_timespec = |time: Duration| libc::timespec {
            tv_sec: time.as_secs() as _,
            tv_nsec: time.subsec_nanos() as _,
        };
        // Zero would disarm the timer.
        let remaining = deadline.saturating_sub(super::get_uptime()).max(Duration::from_nanos(1));
        let (it_value, it_interval) = (to_timespec(remaining), to_timespec(REPEAT_INTERVAL));
        let timer_spec = libc::itimerspec { it_value, it_interval };
        // SAFETY: the timer is never deleted, and the pointers are valid or null.
        unsafe { libc::timer_settime(self.0, 0, &raw const timer_spec, std::ptr::null_mut()) };
    }
}
