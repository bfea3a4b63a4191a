//! Signal handling that records whether a terminal sent the signal.

pub mod exit_signal;

use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicU8, Ordering};

use rustix::process::Signal;

const FROM_TERMINAL: u8 = 0x80;

static SIGNAL_PIPE_FD: AtomicI32 = AtomicI32::new(-1);
static LAST_SIGNAL: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy, Debug)]
pub struct Caught {
    pub signal: Signal,
    /// The terminal sent it, so the whole foreground process group received it.
    pub from_terminal: bool,
}

impl Caught {
    /// Decodes a byte of the stream that [`catch`] returns.
    pub fn decode(byte: u8) -> Option<Self> {
        let signal = Signal::from_named_raw((byte & !FROM_TERMINAL).into())?;
        Some(Self { signal, from_terminal: byte & FROM_TERMINAL != 0 })
    }

    /// The latest signal, even if it has not been read from the stream.
    pub fn last() -> Option<Self> {
        Self::decode(LAST_SIGNAL.load(Ordering::SeqCst))
    }
}

/// Returns a non-blocking stream with one byte per caught signal. An ignored HUP stays ignored.
pub fn catch(signals: &[Signal]) -> io::Result<UnixStream> {
    batchwarden::internal::register_interrupt_check(|| {
        Caught::last().is_some_and(|caught| caught.from_terminal)
    });
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    writer.set_nonblocking(true)?;
    SIGNAL_PIPE_FD.store(writer.into_raw_fd(), Ordering::SeqCst);
    for signal in signals {
        // SAFETY: zero is a valid `sigaction`, both pointers are valid or null, and the handler
        // does only what is safe in one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal.as_raw(), std::ptr::null(), &raw mut action);
            if *signal == Signal::HUP && action.sa_sigaction == libc::SIG_IGN {
                continue;
            }
            action.sa_sigaction = handle_signal as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            if libc::sigaction(signal.as_raw(), &raw const action, std::ptr::null_mut()) != 0 {
                return Err(io::Error::last_os_error());
            }
        }
    }
    Ok(reader)
}

extern "C" fn handle_signal(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: with SA_SIGINFO the kernel passes a valid `info`. `write` is async-signal-safe, its
    // descriptor is never closed, and the interrupted code gets its errno back.
    unsafe {
        let is_from_terminal = (*info).si_code == libc::SI_KERNEL && signal != libc::SIGHUP;
        let byte = signal as u8 | if is_from_terminal { FROM_TERMINAL } else { 0 };
        LAST_SIGNAL.store(byte, Ordering::SeqCst);
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_PIPE_FD.load(Ordering::SeqCst), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
    }
}
