//! Opens sockets with a connect timeout and TCP keepalives.

use std::{io, time::Duration};

use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::{Error, host::Address, settings::Settings};

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

pub(crate) type Socket = Box<dyn Io>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SocketOptions {
    connect_timeout: Option<Duration>,
    keepalives: bool,
    keepalives_idle: Option<Duration>,
    keepalives_interval: Option<Duration>,
    keepalives_count: Option<u32>,
    user_timeout_ms: Option<u32>,
}

impl SocketOptions {
    /// By default a broken connection is detected within 30 seconds, whether idle or active.
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let seconds = |keyword, default| {
            let value = settings.get_positive_integer(keyword, default)?;
            Ok(value.map(|n| Duration::from_secs(n.into())))
        };
        Ok(Self {
            connect_timeout: seconds("connect_timeout", 10)?,
            keepalives: settings.get_positive_integer("keepalives", 1)?.is_some(),
            keepalives_idle: seconds("keepalives_idle", 15)?,
            keepalives_interval: seconds("keepalives_interval", 5)?,
            keepalives_count: settings.get_positive_integer("keepalives_count", 3)?,
            user_timeout_ms: settings.get_positive_integer("tcp_user_timeout", 30_000)?,
        })
    }

    /// Runs `future`, and fails if it exceeds `connect_timeout`.
    pub(crate) async fn with_timeout<T>(
        &self,
        future: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let Some(timeout) = self.connect_timeout else { return future.await };
        tokio::time::timeout(timeout, future).await.unwrap_or_else(|_| {
            Err(Error::unavailable(format!("no answer within {timeout:?} (connect_timeout)")))
        })
    }

    pub(crate) async fn open(&self, address: &Address) -> Result<Socket, Error> {
        Ok(match address {
            Address::Socket(path) => {
                Box::new(UnixStream::connect(path).await.map_err(Error::unavailable)?)
            }
            Address::Tcp(address) => {
                let socket = TcpStream::connect(address).await.map_err(Error::unavailable)?;
                self.apply_options(&socket).map_err(|error| {
                    Error::bad_settings(error).context("cannot apply the keepalive settings")
                })?;
                Box::new(socket)
            }
        })
    }

    fn apply_options(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        if !self.keepalives {
            return Ok(());
        }
        sockopt::set_socket_keepalive(socket, true)?;
        if let Some(idle) = self.keepalives_idle {
            sockopt::set_tcp_keepidle(socket, idle)?;
        }
        if let Some(interval) = self.keepalives_interval {
            sockopt::set_tcp_keepintvl(socket, interval)?;
        }
        if let Some(count) = self.keepalives_count {
            sockopt::set_tcp_keepcnt(socket, count)?;
        }
        #[cfg(target_os = "linux")]
        if let Some(milliseconds) = self.user_timeout_ms {
            sockopt::set_tcp_user_timeout(socket, milliseconds)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn broken_connection_is_detected_in_thirty_seconds_by_default() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        SocketOptions::new(&Settings::default()).unwrap().apply_options(&socket).unwrap();
        assert!(socket.nodelay().unwrap() && sockopt::socket_keepalive(&socket).unwrap());
        let probing =
            sockopt::tcp_keepintvl(&socket).unwrap() * sockopt::tcp_keepcnt(&socket).unwrap();
        assert_eq!(sockopt::tcp_keepidle(&socket).unwrap() + probing, Duration::from_secs(30));
        #[cfg(target_os = "linux")]
        assert_eq!(sockopt::tcp_user_timeout(&socket).unwrap(), 30_000);
    }
}
