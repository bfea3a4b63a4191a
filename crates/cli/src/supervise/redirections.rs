//! Standard output and inherited descriptors, across a command's attempts.
//!
//! A retry must not succeed on an input that the failed attempt consumed, nor silently add its
//! output to that attempt's. Standard input is handled in [`input`](super::input).

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{ffi::OsString, io};

use batchwarden::internal::format_quantity;
use rustix::fs::{FileType, OFlags, SeekFrom, fcntl_getfl, fstat, ftruncate, seek, tell};
use rustix::stdio::{stderr, stdout};

use super::pipes::InheritedPipe;
use crate::os::descriptors;

/// The state of this process's descriptors before the first attempt.
#[derive(Default)]
pub struct Redirections {
    output: OutputKind,
    /// The bytes that earlier attempts wrote to standard output, and that are still there.
    stale_byte_count: u64,
    latest_byte_count: u64,
    files: Vec<FileState>,
    resized_descriptors: Vec<i32>,
    pipes: Vec<InheritedPipe>,
}

#[derive(Clone, Copy, Default)]
enum OutputKind {
    /// A terminal or `/dev/null`.
    Device,
    /// The same file as standard error, and so a log.
    SharedWithStderr,
    Rewindable(FileState),
    /// A pipe, a socket, or a file opened for append.
    #[default]
    AppendOnly,
}

#[derive(Clone, Copy)]
struct FileState {
    descriptor: BorrowedFd<'static>,
    offset: u64,
    size: u64,
}

pub struct StaleOutput {
    pub message: String,
    /// The output is a log, into which the message is not printed.
    pub is_log: bool,
}

impl FileState {
    fn read(descriptor: BorrowedFd<'static>) -> io::Result<Self> {
        Ok(Self { descriptor, offset: tell(descriptor)?, size: fstat(descriptor)?.st_size as u64 })
    }

    fn restore_offset(&self) -> io::Result<()> {
        Ok(seek(self.descriptor, SeekFrom::Start(self.offset)).map(drop)?)
    }
}

impl Redirections {
    pub fn capture(argv: &[OsString]) -> io::Result<Self> {
        let (mut files, mut pipes) = (Vec::new(), Vec::new());
        for descriptor in descriptors::list_inherited() {
            let flags = fcntl_getfl(descriptor)?;
            // The descriptor duplicates stdout or stderr, as after `exec 3>&1`.
            let is_output_alias =
                is_same_file(descriptor, stdout()) || is_same_file(descriptor, stderr());
            match get_file_type(descriptor)? {
                _ if is_output_alias || flags.intersects(OFlags::PATH) => {}
                FileType::Fifo => pipes.push(InheritedPipe::watch(descriptor, argv)?),
                FileType::RegularFile => files.extend(FileState::read(descriptor).ok()),
                _ => {}
            }
        }
        let output = match get_file_type(stdout())? {
            FileType::CharacterDevice => OutputKind::Device,
            _ if is_same_file(stdout(), stderr()) => OutputKind::SharedWithStderr,
            FileType::RegularFile if !fcntl_getfl(stdout())?.contains(OFlags::APPEND) => {
                FileState::read(stdout()).map_or(OutputKind::AppendOnly, OutputKind::Rewindable)
            }
            _ => OutputKind::AppendOnly,
        };
        Ok(Self { output, files, pipes, ..Self::default() })
    }

    /// The descriptor of an inherited pipe that the command has used, which rules out a retry.
    pub fn find_used_pipe(&self) -> Option<i32> {
        self.pipes.iter().find(|pipe| pipe.was_used()).map(InheritedPipe::get_number)
    }

    pub fn record_output(&mut self, byte_count: u64) {
        self.latest_byte_count = byte_count;
    }

    /// Undoes the failed attempt's reads and writes, where that is possible. If `is_resuming` from a
    /// checkpoint, standard output is kept, since the next attempt does not write it again.
    pub fn rewind(&mut self, is_resuming: bool) -> io::Result<()> {
        self.stale_byte_count += std::mem::take(&mut self.latest_byte_count);
        if !is_resuming && let OutputKind::Rewindable(initial) = self.output {
            let current = FileState::read(initial.descriptor)?;
            let expected_offset = initial.offset + self.stale_byte_count;
            // Otherwise another process has written to the file too, and its bytes must stay.
            if current.offset == expected_offset
                && current.size == expected_offset.max(initial.size)
            {
                ftruncate(initial.descriptor, initial.size)?;
                initial.restore_offset()?;
                self.stale_byte_count = 0;
            }
        }
        // These files are not truncated, as nothing shows which process wrote to them.
        self.resized_descriptors.clear();
        for initial in &self.files {
            let is_writable = fcntl_getfl(initial.descriptor)? & OFlags::ACCMODE != OFlags::RDONLY;
            if is_writable && FileState::read(initial.descriptor)?.size != initial.size {
                self.resized_descriptors.push(initial.descriptor.as_raw_fd());
            } else {
                initial.restore_offset()?;
            }
        }
        Ok(())
    }

    /// Describes each output that still holds bytes of a failed attempt.
    pub fn list_stale_outputs(&self) -> Vec<StaleOutput> {
        const SUFFIX: &str = "cannot be rewound, so it also holds what failed attempts wrote";
        let mut outputs = Vec::new();
        if self.stale_byte_count > 0 && !matches!(self.output, OutputKind::Device) {
            let size = format_quantity(self.stale_byte_count, "byte");
            let message = format!("standard output {SUFFIX}: {size}");
            let is_log = matches!(self.output, OutputKind::SharedWithStderr);
            outputs.push(StaleOutput { message, is_log });
        }
        outputs.extend(self.resized_descriptors.iter().map(|number| StaleOutput {
            message: format!("descriptor {number} {SUFFIX}"),
            is_log: false,
        }));
        outputs
    }
}

pub fn is_same_file(first: BorrowedFd<'_>, second: BorrowedFd<'_>) -> bool {
    let get_identity = |descriptor| fstat(descriptor).map(|stat| (stat.st_dev, stat.st_ino));
    get_identity(first) == get_identity(second)
}

fn get_file_type(descriptor: BorrowedFd<'_>) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(descriptor)?.st_mode))
}
