//! Server certificate verification, as a rustls `ServerCertVerifier`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use x509_cert::der::Encode;

use super::{certificate::Certificate, chain::TrustStore, name};

/// Even if `trust` is `None`, the server must prove possession of its certificate's private key,
/// because channel binding depends on it.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) trust: Option<TrustStore>,
    pub(super) name: Option<String>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let server = Certificate::parse(server).map_err(to_certificate_error)?;
        if let Some(trust) = &self.trust {
            let result = trust.check(&server, intermediates, now, self.algorithms.all);
            result.map_err(to_certificate_error)?;
        }
        if let Some(host) = &self.name {
            name::check(&server, host).map_err(to_certificate_error)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(server).map_err(to_certificate_error)?;
        (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|&algorithm| server.verify_signature(algorithm, message, signed.signature()))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(server).map_err(to_certificate_error)?;
        let key = server.fields.subject_public_key_info().to_der().map_err(to_certificate_error)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn to_certificate_error(reason: impl std::fmt::Display) -> Error {
    CertificateError::Other(OtherError(Arc::new(crate::Error::refused(reason)))).into()
}
