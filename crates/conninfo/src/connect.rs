//! Connects by trying each host, each address and each encryption mode that `sslmode` allows.

use std::sync::{Arc, Mutex};

use tokio::io::AsyncWriteExt;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::{Client, Config};

use crate::host::{Address, Host};
use crate::login::{Login, build_startup_message};
use crate::stream::{NoopHandshake, Stream, lock};
use crate::tls::{Encryption, Negotiated};
use crate::{Canceller, ConnInfo, Error, session_kind::SessionKind};

/// The I/O half of a session. Spawn it, or drive its `poll_message`.
pub type Connection = tokio_postgres::Connection<Stream, Stream>;

/// An authenticated session.
pub struct Connected {
    /// Sends queries.
    pub client: Client,
    /// Must be polled for the client to make progress.
    pub connection: Connection,
    /// Cancels the running query. The client's own `cancel_token` does not work.
    pub canceller: Canceller,
    /// The process id announced at login. Behind a pooler it differs from `pg_backend_pid()`.
    pub backend_pid: i32,
}

struct Failure {
    error: Error,
    /// Whether a retry with TLS enabled, or disabled, might succeed.
    retry_other_encryption: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, retry_other_encryption: false }
    }
}

impl ConnInfo {
    /// Connects to the first host that responds and matches `target_session_attrs`.
    ///
    /// `connect_timeout` applies per address. As in `psql`, an authentication failure is final.
    pub async fn connect(&self) -> Result<Connected, Error> {
        let hosts = self.order_candidates(self.hosts.iter().collect());
        let mut last_error = None;
        for &kind in self.session_kinds {
            for host in &hosts {
                // Boxed, because the TLS and login states would enlarge every caller's future.
                let error = match Box::pin(self.try_host(host, kind)).await {
                    Ok(connected) => return Ok(connected),
                    Err(error) => error.context(format_args!("cannot connect to {host}")),
                };
                let error = error.chain(last_error);
                if !error.is_unavailable() {
                    return Err(error);
                }
                last_error = Some(error);
            }
        }
        Err(last_error.expect("the host list is never empty"))
    }

    fn order_candidates<T>(&self, mut candidates: Vec<T>) -> Vec<T> {
        if self.shuffles_hosts {
            fastrand::shuffle(&mut candidates);
        }
        candidates
    }

    async fn try_host(&self, host: &Host, kind: SessionKind) -> Result<Connected, Error> {
        let mut last_error = None;
        let addresses = self.socket.with_timeout(host.resolve_addresses()).await?;
        for address in self.order_candidates(addresses) {
            let attempt = async {
                let mut connected = self.try_address(host, &address).await?;
                kind.check(&mut connected).await?;
                Ok(connected)
            };
            match self.socket.with_timeout(attempt).await {
                Err(error) if error.is_unavailable() => last_error = Some(error.chain(last_error)),
                outcome => return outcome,
            }
        }
        Err(last_error
            .unwrap_or_else(|| Error::unavailable("the host name resolves to no address")))
    }

    async fn try_address(&self, host: &Host, address: &Address) -> Result<Connected, Error> {
        let (first, second) = self.tls.get_encryption_attempts(address);
        match (self.try_encryption(host, address, first).await, second) {
            (Err(Failure { error: previous, retry_other_encryption: true }), Some(second)) => {
                let outcome = self.try_encryption(host, address, second).await;
                outcome.map_err(|failure| failure.error.chain(Some(previous)))
            }
            (outcome, _) => outcome.map_err(|failure| failure.error),
        }
    }

    async fn try_encryption(
        &self,
        host: &Host,
        address: &Address,
        encryption: Encryption,
    ) -> Result<Connected, Failure> {
        let socket = self.socket.open(address).await?;
        let negotiated = self.tls.negotiate(socket, host, encryption).await;
        let Negotiated { mut socket, tls, channel_binding } = negotiated.map_err(|error| {
            // Never fall back to plaintext because of a file or feature that only libpq supports.
            let retry_other_encryption = !error.is_unavailable() && !error.is_bad_settings();
            Failure { error, retry_other_encryption }
        })?;
        socket.write_all(&build_startup_message(self)).await.map_err(Error::unavailable)?;

        let password = self.find_password(host);
        let mut config = Config::new();
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        config.user(&self.user).channel_binding(self.channel_binding);
        if let Ok(password) = &password {
            config.password(password);
        }
        let login = Arc::new(Mutex::new(Login::new(self.allowed_methods.clone(), password.err())));
        let stream = Stream::new(socket, channel_binding, Arc::clone(&login));
        let outcome = config.connect_raw(stream, NoopHandshake).await;

        let mut login = lock(&login);
        let (client, connection) = outcome.map_err(|error| {
            let error = login.abort_error.take().unwrap_or_else(|| Error::from_driver(error));
            let rejected = error.db_error().is_some() && !error.is_unavailable();
            let tls_declined = tls.is_none() && encryption != Encryption::Off;
            let retry_other_encryption = rejected && !login.authenticated && !tls_declined;
            Failure { error, retry_other_encryption }
        })?;
        let key @ [pid @ .., _, _, _, _] = login.key;
        let canceller = Canceller { address: address.clone(), socket: self.socket, tls, key };
        Ok(Connected { client, connection, canceller, backend_pid: i32::from_be_bytes(pid) })
    }
}
