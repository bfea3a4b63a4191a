//! Standard input, across a command's attempts.
//!
//! A retry whose input was already consumed could succeed without doing any work. So a file is
//! rewound, and a pipe or socket is proxied through a pipe, with the consumed bytes buffered.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, seek, tell};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{PIPE_BUF, SpliceFlags, fcntl_setpipe_size, tee};
use rustix::stdio::stdin;
use tokio::task::{JoinHandle, spawn_blocking};

pub const MAX_REPLAY_MIB: usize = 16;

pub enum Input {
    Nothing,
    /// This process's standard input, unchanged.
    Inherited,
    /// A seekable file, with its initial offset.
    File(u64),
    Stream(Stream),
    /// A stream that overflowed the replay buffer.
    Exhausted,
}

pub struct Stream {
    is_socket: bool,
    /// The bytes that earlier attempts consumed.
    replay_buffer: Vec<u8>,
}

pub struct AttemptInput {
    pub fd: OwnedFd,
    /// The thread that fills `fd`, which stops when this pipe is closed.
    writer_thread: Option<(PipeWriter, JoinHandle<io::Result<Input>>)>,
}

impl Input {
    /// This process's standard input, replayed identically for every attempt.
    pub fn make_repeatable() -> io::Result<Self> {
        let stream = |is_socket| Self::Stream(Stream { is_socket, replay_buffer: Vec::new() });
        Ok(match FileType::from_raw_mode(fstat(stdin())?.st_mode) {
            FileType::Fifo => stream(false),
            FileType::Socket => stream(true),
            _ => tell(stdin()).map_or(Self::Inherited, Self::File),
        })
    }

    /// Begins an attempt. A stream is `Exhausted` until [`close`](Self::close) restores it.
    pub fn open(&mut self) -> io::Result<AttemptInput> {
        let build_direct_input = |fd| Ok(AttemptInput { fd, writer_thread: None });
        match self {
            Self::Nothing => build_direct_input(File::open("/dev/null")?.into()),
            Self::Inherited | Self::Exhausted => build_direct_input(stdin().try_clone_to_owned()?),
            Self::File(position) => {
                seek(stdin(), SeekFrom::Start(*position))?;
                build_direct_input(stdin().try_clone_to_owned()?)
            }
            Self::Stream(Stream { is_socket, replay_buffer }) => {
                let ((reader, writer), (stop, stop_writer)) = (io::pipe()?, io::pipe()?);
                // With a capacity of one chunk, the pipe is writable only when it is empty.
                fcntl_setpipe_size(&writer, PIPE_BUF)?;
                let stream =
                    Stream { is_socket: *is_socket, replay_buffer: std::mem::take(replay_buffer) };
                *self = Self::Exhausted;
                let writer_thread = spawn_blocking(move || stream.forward_stream(writer, &stop));
                let writer_thread = Some((stop_writer, writer_thread));
                Ok(AttemptInput { fd: reader.into(), writer_thread })
            }
        }
    }

    /// Ends an attempt. After an error, the command may have read a premature end of file.
    pub async fn close(&mut self, input: AttemptInput) -> io::Result<()> {
        if let Some((stop_writer, writer_thread)) = input.writer_thread {
            drop(stop_writer);
            *self = writer_thread.await??;
        }
        Ok(())
    }
}

impl Stream {
    /// Writes the replay buffer and then the stream to `writer`. Standard input is consumed only as
    /// the command reads it, so an enclosing shell loop keeps the remainder.
    fn forward_stream(mut self, mut writer: PipeWriter, stop: &PipeReader) -> io::Result<Input> {
        for chunk in self.replay_buffer.chunks(PIPE_BUF) {
            writer.write_all(chunk)?;
            if !wait_until_ready(&writer, PollFlags::OUT, stop)? {
                return Ok(Input::Stream(self));
            }
        }
        let mut source = File::from(stdin().try_clone_to_owned()?);
        let (mut chunk, mut is_fully_buffered) = ([0; PIPE_BUF], true);
        while wait_until_ready(&source, PollFlags::IN, stop)? {
            let peeked_count = if self.is_socket {
                let (length, _) = recv(&source, &mut chunk, RecvFlags::PEEK)?;
                writer.write_all(&chunk[..length])?;
                length
            } else {
                tee(&source, &writer, PIPE_BUF, SpliceFlags::NONBLOCK)?
            };
            if peeked_count == 0 {
                break;
            }
            wait_until_ready(&writer, PollFlags::OUT, stop)?;
            let consumed = &mut chunk[..peeked_count - ioctl_fionread(&writer)? as usize];
            source.read_exact(consumed)?;
            is_fully_buffered &= self.replay_buffer.len() + consumed.len() <= MAX_REPLAY_MIB << 20;
            if is_fully_buffered {
                self.replay_buffer.extend_from_slice(consumed);
            }
        }
        Ok(if is_fully_buffered { Input::Stream(self) } else { Input::Exhausted })
    }
}

/// Waits until `fd` is ready. False if `stop` has been closed.
fn wait_until_ready(fd: impl AsFd, events: PollFlags, stop: &PipeReader) -> io::Result<bool> {
    let mut fds = [PollFd::new(&fd, events), PollFd::new(stop, PollFlags::IN)];
    retry_on_intr(|| poll(&mut fds, None))?;
    Ok(fds[1].revents().is_empty())
}
