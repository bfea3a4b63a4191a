//! The byte stream passed to tokio-postgres, after TLS negotiation.

use std::future::{Ready, ready};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::{convert::Infallible, io, pin::Pin};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use crate::login::Login;
use crate::socket::Socket;

/// A connection's bytes: over TCP or a socket, with or without TLS.
pub struct Stream {
    socket: Socket,
    channel_binding: Mutex<Option<ChannelBinding>>,
    login: Option<Arc<Mutex<Login>>>,
    drop_next_write: bool,
}

impl Stream {
    /// Wraps a socket on which our own startup message has been sent. The one that tokio-postgres
    /// writes is dropped: it cannot carry `PGTZ` and the like in a form that poolers accept.
    pub(crate) fn new(
        socket: Socket,
        channel_binding: Option<ChannelBinding>,
        login: Arc<Mutex<Login>>,
    ) -> Self {
        let channel_binding = Mutex::new(channel_binding);
        Self { socket, channel_binding, login: Some(login), drop_next_write: true }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        if let Some(login) = self.login.take() {
            let observed = lock(&login).observe(&buffer.filled()[start..]);
            match observed {
                Ok(true) => {}
                Ok(false) => self.login = Some(login),
                Err(abort_error) => {
                    lock(&login).abort_error = Some(abort_error);
                    return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if std::mem::take(&mut self.drop_next_write) {
            return Poll::Ready(Ok(bytes.len()));
        }
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl TlsStream for Stream {
    /// The value cannot be cloned, and a login asks for it once.
    fn channel_binding(&self) -> ChannelBinding {
        lock(&self.channel_binding).take().unwrap_or_else(ChannelBinding::none)
    }
}

/// A no-op handshake. tokio-postgres reads the channel binding only from a handshake's result.
pub(crate) struct NoopHandshake;

impl TlsConnect<Stream> for NoopHandshake {
    type Stream = Stream;
    type Error = Infallible;
    type Future = Ready<Result<Stream, Infallible>>;

    fn connect(self, stream: Stream) -> Self::Future {
        ready(Ok(stream))
    }
}
