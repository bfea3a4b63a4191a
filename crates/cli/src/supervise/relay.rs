//! Forwarding a command's output unchanged, while capturing a copy.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, sync::Mutex, time::Duration};

use batchwarden::secrets::{StreamMasker, TraceMasker};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use rustix::stdio::{stderr, stdout};
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;

use super::{CommandExit, discard, redirections::is_same_file};
use crate::sync::lock_mutex;

const CHUNK_BYTES: usize = 64 * 1024;

const STDERR_TAIL_BYTES: usize = 2048;

/// The timeout for draining output after a stop request.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The command's output pipes, each with its destination.
pub struct Relay {
    readers: Vec<(OwnedFd, Option<BorrowedFd<'static>>)>,
}

pub struct Relayed {
    pub command_exit: CommandExit,
    pub stderr_tail: String,
    /// The error from forwarding output. `BrokenPipe` is left for the command to handle.
    pub failure: Option<io::Error>,
    /// False if the flush timed out on a stalled reader.
    pub is_flushed: bool,
    /// The number of bytes read from the standard output pipe.
    pub output_byte_count: u64,
}

impl Relay {
    /// Returns the relay and the command's stdout and stderr. Forwards only if `should_forward`.
    pub fn new(should_forward: bool) -> io::Result<(Self, [OwnedFd; 2])> {
        // If both are the same file, a single pipe preserves the write order.
        let sinks = match should_forward {
            false => vec![None],
            true if is_same_file(stdout(), stderr()) => vec![Some(stdout())],
            true => vec![Some(stdout()), Some(stderr())],
        };
        let (mut readers, mut writers) = (Vec::new(), Vec::<OwnedFd>::new());
        for sink in sinks {
            let (reader, writer) = io::pipe()?;
            readers.push((reader.into(), sink));
            writers.push(writer.into());
        }
        let output = writers.remove(0);
        let error = writers.pop().map_or_else(|| output.try_clone(), Ok)?;
        Ok((Self { readers }, [output, error]))
    }

    /// Awaits `command` and drains its output, which `copy` receives with secrets masked.
    /// After `stopping` completes, the drain is limited to `FLUSH_TIMEOUT`.
    pub async fn run_with_command(
        self,
        command: impl Future<Output = CommandExit>,
        copy: impl Fn(&[u8]),
        stopping: impl Future,
    ) -> Relayed {
        let exit_token = CancellationToken::new();
        let (stderr_tail, failure) = (Mutex::new(Vec::new()), Mutex::new(None));
        let output_byte_count = AtomicU64::new(0);
        let stderr_index = self.readers.len() - 1;
        let relay = async |index: usize, pipe: OwnedFd, sink: Option<BorrowedFd<'static>>| {
            let capture_masked = |bytes: &[u8]| {
                copy(bytes);
                if index == stderr_index {
                    let mut tail = lock_mutex(&stderr_tail);
                    tail.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
                    let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
                    tail.drain(..excess);
                }
            };
            // A shell writes its trace to standard error.
            let mut trace_masker = TraceMasker::default();
            let mut mask_trace = |bytes: &[u8]| match index == stderr_index {
                true => trace_masker.push(bytes, capture_masked),
                false => capture_masked(bytes),
            };
            // One masker per pipe, since the other pipe's output may be interleaved with a secret.
            let mut masker = StreamMasker::default();
            let on_chunk = |bytes: &[u8]| {
                if index == 0 {
                    output_byte_count.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                }
                masker.push(bytes, &mut mask_trace);
            };
            // Returning closes the pipe, so the command gets SIGPIPE as it would without the relay.
            let result = copy_pipe(pipe, sink, on_chunk, &exit_token).await;
            masker.flush(&mut mask_trace);
            trace_masker.finish(capture_masked);
            result.unwrap_or_else(|error| {
                if error.kind() != io::ErrorKind::BrokenPipe {
                    *lock_mutex(&failure) = Some(error);
                }
                None
            })
        };
        let mut copy_futures = Vec::new();
        for (index, (pipe, sink)) in self.readers.into_iter().enumerate() {
            copy_futures.push(relay(index, pipe, sink));
        }
        let flush_timeout = async {
            exit_token.cancelled().await;
            stopping.await;
            tokio::time::sleep(FLUSH_TIMEOUT).await;
        };
        let copy_future = async {
            tokio::select! {
                open_pipes = futures_util::future::join_all(copy_futures) => (open_pipes, true),
                () = flush_timeout => (Vec::new(), false),
            }
        };
        let command_future = async {
            let command_exit = command.await;
            exit_token.cancel();
            command_exit
        };
        let (command_exit, (open_pipes, is_flushed)) = tokio::join!(command_future, copy_future);
        for pipe in open_pipes.into_iter().flatten().filter(|_| command_exit.detached.is_some()) {
            if let Err(error) = pipe.into_blocking_fd().and_then(discard::spawn_reader) {
                tracing::warn!("cannot discard the output of a process left running: {error}");
            }
        }
        let stderr_tail = String::from_utf8_lossy(&lock_mutex(&stderr_tail)).into_owned();
        let failure = lock_mutex(&failure).take();
        let output_byte_count = output_byte_count.into_inner();
        Relayed { command_exit, stderr_tail, failure, is_flushed, output_byte_count }
    }
}

/// Copies until end of file or, once `exit_token` is cancelled, until the bytes then buffered are
/// read. Returns the pipe if a process outside the session may still write to it.
async fn copy_pipe(
    pipe: OwnedFd,
    sink: Option<BorrowedFd<'static>>,
    mut on_chunk: impl FnMut(&[u8]),
    exit_token: &CancellationToken,
) -> io::Result<Option<Receiver>> {
    let (pipe, mut chunk) = (Receiver::from_owned_fd(pipe)?, Vec::with_capacity(CHUNK_BYTES));
    let mut remaining_count: Option<u64> = None;
    loop {
        let readiness = exit_token.run_until_cancelled(pipe.readable()).await.transpose()?;
        if readiness.is_none() && remaining_count.is_none() {
            remaining_count = Some(ioctl_fionread(&pipe)?);
        }
        chunk.clear();
        let mut read = || Ok(rustix::io::read(&pipe, spare_capacity(&mut chunk))?);
        // After the exit, read directly, since the readiness event may still be pending.
        match if readiness.is_some() { pipe.try_io(read) } else { read() } {
            Ok(0) => return Ok(None),
            Ok(_) if remaining_count == Some(0) => break,
            Ok(count) => remaining_count = remaining_count.map(|n| n.saturating_sub(count as u64)),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if readiness.is_none() => break,
            Err(_) => continue,
        }
        on_chunk(&chunk);
        match sink {
            // A blocking thread keeps a stalled reader from delaying lease renewal or the timeout.
            Some(sink) => {
                chunk = tokio::task::spawn_blocking(move || write_all(sink, &chunk).map(|()| chunk))
                    .await??
            }
            None => tokio::task::yield_now().await,
        }
    }
    Ok(Some(pipe))
}

/// Unlike `Write::write_all`, this also handles a non-blocking descriptor.
fn write_all(sink: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(sink, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = poll(&mut [PollFd::new(&sink, PollFlags::OUT)], None)
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
