//! TLS by libpq's rules.
//!
//! rustls implements the protocol and ring the signatures. Certificate validation follows OpenSSL,
//! because Web PKI rules reject the certificates that PostgreSQL's manual generates.

mod certificate;
mod chain;
mod files;
mod handshake;
mod name;
mod revocation;
mod verifier;

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};

use crate::{Error, host::Address, settings::Settings};
use files::Files;
pub(crate) use handshake::{Negotiated, Tls};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The encryption that one connection attempt requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encryption {
    Off,
    IfOffered,
    Required,
}

#[derive(Clone)]
pub(crate) struct TlsOptions {
    mode: Mode,
    /// Start the handshake without an `SSLRequest`, which PostgreSQL 17 and later allow.
    direct: bool,
    send_sni: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    files: Files,
}

impl TlsOptions {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let files = Files::new(settings);
        let default = if files.system_roots { Mode::VerifyFull } else { Mode::Prefer };
        let mode = settings.get_choice("sslmode", &modes)?.unwrap_or(default);
        if files.system_roots && mode != Mode::VerifyFull {
            return Err(Error::bad_settings("sslrootcert=system needs sslmode=verify-full"));
        }
        let negotiations = [("postgres", false), ("direct", true)];
        let direct = settings.get_choice("sslnegotiation", &negotiations)?.unwrap_or(false);
        if direct && mode < Mode::Require {
            return Err(Error::bad_settings("sslnegotiation=direct needs sslmode=require or more"));
        }
        let send_sni = settings.get_positive_integer("sslsni", 1)?.is_some();
        Ok(Self { mode, direct, send_sni, versions: parse_versions(settings)?, files })
    }

    /// Returns the encryption of the first attempt on `address`, and of the fallback, if any.
    pub(crate) fn get_encryption_attempts(
        &self,
        address: &Address,
    ) -> (Encryption, Option<Encryption>) {
        match (address, self.mode) {
            (Address::Socket(_), _) | (_, Mode::Disable) => (Encryption::Off, None),
            (_, Mode::Allow) => (Encryption::Off, Some(Encryption::IfOffered)),
            (_, Mode::Prefer) => (Encryption::IfOffered, Some(Encryption::Off)),
            _ => (Encryption::Required, None),
        }
    }
}

fn parse_versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>, Error> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = settings.get_choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let max = settings.get_choice("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let versions: Vec<_> = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(|(minor, version)| (min..=max).contains(&minor).then_some(version))
        .collect();
    if versions.is_empty() {
        return Err(Error::bad_settings(
            "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3",
        ));
    }
    Ok(versions)
}
