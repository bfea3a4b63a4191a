//! TLS negotiation and handshake. No file is read until the server accepts the TLS request.

use std::{io, sync::Arc};

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{AlertDescription, CertificateError, ClientConfig, client::Resumption};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Encryption, Mode, TlsOptions, verifier::Verifier};
use crate::login::{build_not_postgres_error, build_untagged_message};
use crate::{Error, host::Host, socket::Socket};

const SSL_REQUEST: u32 = 80_877_103;

/// rustls needs a well-formed name even when none is to be sent. It never sends an address.
const NO_NAME: &str = "0.0.0.0";

pub(crate) struct Negotiated {
    pub(crate) socket: Socket,
    pub(crate) tls: Option<Tls>,
    pub(crate) channel_binding: Option<ChannelBinding>,
}

/// The TLS configuration for one server.
#[derive(Clone)]
pub(crate) struct Tls {
    connector: MakeRustlsConnect,
    name: String,
    direct: bool,
}

impl TlsOptions {
    pub(crate) async fn negotiate(
        &self,
        mut socket: Socket,
        host: &Host,
        encryption: Encryption,
    ) -> Result<Negotiated, Error> {
        if encryption == Encryption::Off
            || !(self.direct || request_tls(&mut socket, encryption).await?)
        {
            return Ok(Negotiated { socket, tls: None, channel_binding: None });
        }
        let tls = self.build_tls_config(host)?;
        let (socket, channel_binding) = tls.perform_handshake(socket).await?;
        Ok(Negotiated { socket, tls: Some(tls), channel_binding: Some(channel_binding) })
    }

    fn build_tls_config(&self, host: &Host) -> Result<Tls, Error> {
        if self.mode == Mode::VerifyFull && !host.is_named {
            return Err(Error::bad_settings("sslmode=verify-full needs host as well as hostaddr"));
        }
        #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            trust: self.files.load_trust_store(self.mode)?,
            name: (self.mode == Mode::VerifyFull).then(|| host.name.clone()),
            algorithms: provider.signature_verification_algorithms,
        };
        let identity = self.files.load_key(&provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(Error::bad_settings)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.resumption = Resumption::disabled();
        let send_sni = self.send_sni && ServerName::try_from(host.name.as_str()).is_ok();
        let name = if send_sni { &host.name } else { NO_NAME }.to_owned();
        Ok(Tls { connector: MakeRustlsConnect::new(config), name, direct: self.direct })
    }
}

impl Tls {
    /// Secures another connection to the same server.
    pub(crate) async fn secure_connection(&self, mut socket: Socket) -> Result<Socket, Error> {
        if !self.direct {
            request_tls(&mut socket, Encryption::Required).await?;
        }
        Ok(self.perform_handshake(socket).await?.0)
    }

    async fn perform_handshake(&self, socket: Socket) -> Result<(Socket, ChannelBinding), Error> {
        let mut connector = self.connector.clone();
        let Ok(connect) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &self.name);
        let stream = connect.connect(socket).await.map_err(map_handshake_error)?;
        let channel_binding = stream.channel_binding();
        Ok((Box::new(stream), channel_binding))
    }
}

/// Returns whether the server accepts TLS. Reads exactly one byte, so that no plaintext is treated
/// as part of the encrypted session.
async fn request_tls(socket: &mut Socket, encryption: Encryption) -> Result<bool, Error> {
    let request = build_untagged_message(&[&SSL_REQUEST.to_be_bytes()]);
    socket.write_all(&request).await.map_err(Error::unavailable)?;
    match socket.read_u8().await {
        Ok(b'S') => Ok(true),
        Ok(b'N') if encryption != Encryption::Required => Ok(false),
        Ok(b'N') => Err(Error::refused("the server does not offer TLS, which sslmode requires")),
        Ok(b'E') => Err(Error::unavailable("the server cannot start a session; see its log")),
        Ok(_) => Err(build_not_postgres_error()),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(Error::unavailable("connection closed"))
        }
        Err(error) => Err(Error::unavailable(error)),
    }
}

fn map_handshake_error(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(reason))) => {
            Error::refused(reason).context("the server's certificate is refused")
        }
        Some(
            rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)
            | rustls::Error::InvalidCertificate(_),
        ) => Error::bad_settings(format!(
            "the TLS handshake failed ({error}); the server needs a key that is RSA of 2048 bits \
             or more, P-256, P-384 or Ed25519, and a modern cipher"
        )),
        _ => Error::refused(error).context("the TLS handshake failed"),
    }
}
