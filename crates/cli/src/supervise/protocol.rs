//! The protocol between a supervisor and its guardian.
//!
//! A request is a length prefix, with any descriptors attached, then JSON. A report is a JSON line.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use batchwarden::run::PendingResult;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::OwnedWriteHalf;

use crate::os::users::Credentials;

const CONTROL_BUFFER_BYTES: usize = rustix::cmsg_space!(ScmRights(4));
const SEND_RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Deserialize, Serialize)]
pub enum GuardianRequest {
    /// Hold these locks, whose descriptors are attached, and release them if the supervisor dies.
    Keep(CleanupInfo),
    /// Kill the tree when the host's uptime reaches this value, unless it is extended first.
    Deadline(Duration),
    /// Start a command. Its standard input, output and error are attached.
    Start(Start),
    /// Send this signal to the tree, or only to those outside the command's process group.
    Signal {
        number: i32,
        whole_tree: bool,
    },
    /// The supervisor's write failed. On `Dismiss`, write this result and release the locks.
    Delegate(Option<PendingResult>),
    Dismiss,
}

/// The locks and the run to clean up if the supervisor dies.
#[derive(Deserialize, Serialize)]
pub struct CleanupInfo {
    pub db: String,
    pub run_id: Option<i64>,
    /// Empty until the start is recorded. Until then the locks are found by `guardian_id`.
    pub tokens: Vec<String>,
    pub guardian_id: String,
}

#[derive(Deserialize, Serialize)]
pub struct Start {
    pub argv: Vec<OsString>,
    pub cwd: Option<OsString>,
    /// Variables to set, or to remove if the value is `None`.
    pub env: Vec<(String, Option<String>)>,
    /// The process group to join. With none, the command leads a new one.
    pub group: Option<i32>,
    pub kill_orphans: bool,
    /// The command's soft limit on open files, if it differs from the supervisor's.
    pub descriptor_limit: Option<u64>,
    /// The user to run as, if it differs from the supervisor's.
    pub credentials: Option<Credentials>,
}

/// What a guardian sends about its command. Every report but `Waiting` is the last.
#[derive(Debug, Deserialize, Serialize)]
pub enum Report {
    /// The command has exited, and the processes described still run in its session.
    Waiting(String),
    Exited {
        code: i32,
        signal: Option<i32>,
        orphan_count: usize,
        /// The last nonzero exit code of a process that outlived the command.
        orphan_code: Option<i32>,
        /// Describes the processes that left the session and still run.
        detached: Option<String>,
    },
    NotStarted {
        code: i32,
        reason: String,
    },
    Expired,
}

pub async fn send(
    socket: &mut OwnedWriteHalf,
    request: &GuardianRequest,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = serde_json::to_vec(request)?;
    let bytes = [&(body.len() as u32).to_le_bytes(), &body[..]].concat();
    let stream = socket.as_ref();
    // One call sends a small request atomically, so a stopped supervisor leaves no partial request.
    let send_with_fds = || {
        let mut control_buffer = [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut control_buffer);
        ancillary.push(SendAncillaryMessage::ScmRights(fds));
        Ok(sendmsg(stream, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL)?)
    };
    let sent_byte_count = loop {
        match stream.async_io(Interest::WRITABLE, send_with_fds).await {
            // The descriptors in transit between all of a user's processes count against one limit.
            Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                tokio::time::sleep(SEND_RETRY_DELAY).await;
            }
            result => break result?,
        }
    };
    socket.write_all(&bytes[sent_byte_count..]).await
}

/// Reads the next request. An error means that the supervisor has disconnected.
pub fn receive(
    mut socket: &std::os::unix::net::UnixStream,
) -> io::Result<(GuardianRequest, Vec<OwnedFd>)> {
    let (mut length, mut control_buffer) = ([0; 4], [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES]);
    let mut ancillary = RecvAncillaryBuffer::new(&mut control_buffer);
    let mut buffers = [IoSliceMut::new(&mut length)];
    let received = recvmsg(socket, &mut buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
    socket.read_exact(&mut length[received.bytes..])?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut body)?;
    let fds = ancillary.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(fds) => Some(fds),
        _ => None,
    });
    Ok((serde_json::from_slice(&body)?, fds.flatten().collect()))
}
