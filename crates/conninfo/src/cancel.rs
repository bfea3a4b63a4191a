//! Query cancellation, which uses a separate connection.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Error, host::Address, login::build_untagged_message, socket::SocketOptions, tls::Tls};

const CANCEL_REQUEST: u32 = 80_877_102;

/// Cancels a connection's running query, using the same address and TLS settings.
#[derive(Clone)]
pub struct Canceller {
    pub(crate) address: Address,
    pub(crate) socket: SocketOptions,
    pub(crate) tls: Option<Tls>,
    pub(crate) key: [u8; 8],
}

impl Canceller {
    /// Returns once the server has processed the request, so it cannot cancel a later query. The
    /// server does not report whether a query was running.
    pub async fn cancel(&self) -> Result<(), Error> {
        let outcome = self.socket.with_timeout(self.send_request()).await;
        outcome.map_err(|error| error.context("cannot cancel the query"))
    }

    async fn send_request(&self) -> Result<(), Error> {
        let mut socket = self.socket.open(&self.address).await?;
        if let Some(tls) = &self.tls {
            socket = tls.secure_connection(socket).await?;
        }
        let request = build_untagged_message(&[&CANCEL_REQUEST.to_be_bytes(), &self.key]);
        socket.write_all(&request).await.map_err(Error::unavailable)?;
        socket.flush().await.map_err(Error::unavailable)?;
        // The server responds only by closing the connection, possibly uncleanly.
        socket.read_u8().await.ok();
        Ok(())
    }
}

impl std::fmt::Debug for Canceller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Canceller").field("address", &self.address).finish_non_exhaustive()
    }
}
