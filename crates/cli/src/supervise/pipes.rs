//! Detecting that a command has used an inherited pipe, which no retry can use again.
//!
//! Callers often leak pipes that the command never touches, and those must not prevent a retry.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::{ffi::OsString, io};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::ioctl_fionread;

pub struct InheritedPipe {
    descriptor: BorrowedFd<'static>,
    /// An inotify instance that gets an event at the first use. Without one, use is assumed.
    watch: Option<OwnedFd>,
    /// The bytes in a readable pipe. Before Linux 6.5, `splice` reads them without an event.
    buffered_count: Option<u64>,
}

impl InheritedPipe {
    pub fn watch(descriptor: BorrowedFd<'static>, argv: &[OsString]) -> io::Result<Self> {
        let access_mode = fcntl_getfl(descriptor)? & OFlags::ACCMODE;
        let (events, buffered_count) = match access_mode {
            OFlags::WRONLY => (WatchFlags::MODIFY, None),
            OFlags::RDONLY => (WatchFlags::ACCESS, Some(ioctl_fionread(descriptor)?)),
            _ => (WatchFlags::ACCESS | WatchFlags::MODIFY, Some(ioctl_fionread(descriptor)?)),
        };
        let suffix = format!("/fd/{}", descriptor.as_raw_fd());
        let create_watch = || {
            let instance = inotify::init(CreateFlags::CLOEXEC).ok()?;
            let path = format!("/proc/self{suffix}");
            inotify::add_watch(&instance, path.as_str(), events | WatchFlags::ONESHOT).ok()?;
            Some(instance)
        };
        let is_argument =
            argv.iter().any(|argument| argument.as_encoded_bytes().ends_with(suffix.as_bytes()));
        let watch = if is_argument { None } else { create_watch() };
        Ok(Self { descriptor, watch, buffered_count })
    }

    pub fn get_number(&self) -> i32 {
        self.descriptor.as_raw_fd()
    }

    pub fn was_used(&self) -> bool {
        let has_event = self.watch.as_ref().is_none_or(|watch| ioctl_fionread(watch) != Ok(0));
        let current_count = ioctl_fionread(self.descriptor).unwrap_or(0);
        has_event || self.buffered_count.is_some_and(|initial_count| current_count < initial_count)
    }
}
