//! Certificate chain validation, by OpenSSL's rules.

use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{RootCertStore, client::verify_server_cert_signed_by_trust_anchor};
use x509_cert::Version;
use x509_cert::der::oid::db::rfc5280 as oid;
use x509_cert::der::{Decode, asn1::BitStringRef, oid::ObjectIdentifier};
use x509_cert::ext::{Extension, pkix::BasicConstraints};

use super::certificate::{Algorithms, Certificate};
use super::name;
use super::revocation::{self, RevocationList};

const MAX_CHAIN_LENGTH: usize = 10;

const NETSCAPE_TYPE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.113730.1.1");
const NETSCAPE_SERVER_BIT: usize = 1;

/// Extensions that may be critical. As in libpq, no policy is required, so policy extensions pass.
const SUPPORTED_EXTENSIONS: [ObjectIdentifier; 11] = [
    oid::ID_CE_BASIC_CONSTRAINTS,
    oid::ID_CE_CERTIFICATE_POLICIES,
    oid::ID_CE_CRL_DISTRIBUTION_POINTS,
    oid::ID_CE_EXT_KEY_USAGE,
    oid::ID_CE_INHIBIT_ANY_POLICY,
    oid::ID_CE_KEY_USAGE,
    oid::ID_CE_NAME_CONSTRAINTS,
    oid::ID_CE_POLICY_CONSTRAINTS,
    oid::ID_CE_POLICY_MAPPINGS,
    oid::ID_CE_SUBJECT_ALT_NAME,
    NETSCAPE_TYPE,
];

#[derive(Debug)]
pub(super) struct TrustStore {
    roots: Vec<Certificate>,
    revocation_lists: Option<Vec<RevocationList>>,
}

impl TrustStore {
    pub(super) fn new(roots: &[CertificateDer], lists: Option<Vec<RevocationList>>) -> Self {
        Self { roots: parse_certificates(roots), revocation_lists: lists }
    }

    pub(super) fn check(
        &self,
        server: &Certificate,
        presented: &[CertificateDer],
        time: UnixTime,
        algorithms: Algorithms,
    ) -> Result<(), String> {
        let (presented, now) = (parse_certificates(presented), Duration::from_secs(time.as_secs()));
        let chain = self.build_chain(server, &presented, now)?;
        check_server(server)?;
        for (depth, &certificate) in chain.iter().enumerate() {
            check_certificate(certificate, now)?;
            let issuer = chain.get(depth + 1).copied();
            if depth > 0 {
                check_authority(certificate, depth - 1, issuer.is_none())?;
            }
            if issuer.is_some_and(|issuer| !issuer.has_signed(&certificate.signed, algorithms)) {
                return Err(format!(
                    "the signature on {certificate} is wrong, or of a kind that is not supported"
                ));
            }
            if let Some(lists) = &self.revocation_lists {
                let issuer = issuer.unwrap_or(certificate);
                revocation::check(certificate, issuer, lists, now, algorithms)?;
            }
        }
        check_name_constraints(&chain, time, algorithms)
    }

    /// Follows issuers' names up to a self-signed certificate, which must be among the roots.
    fn build_chain<'a>(
        &'a self,
        server: &'a Certificate,
        mut presented: &'a [Certificate],
        now: Duration,
    ) -> Result<Vec<&'a Certificate>, String> {
        let mut chain = vec![server];
        let mut last = server;
        while !last.matches_issuer_of(last) && chain.len() < MAX_CHAIN_LENGTH {
            // If a CA has multiple certificates, prefer one that is currently valid.
            let find_issuer = |candidates: &'a [Certificate]| {
                let matching = candidates.iter().filter(|issuer| issuer.matches_issuer_of(last));
                matching.min_by_key(|issuer| !issuer.is_current(now))
            };
            let trusted = find_issuer(&self.roots);
            if trusted.is_some() {
                // Past this certificate, OpenSSL searches only the roots.
                presented = &[];
            }
            let Some(issuer) = trusted.or_else(|| find_issuer(presented)) else { break };
            chain.push(issuer);
            last = issuer;
        }
        if last.matches_issuer_of(last) && self.roots.iter().any(|root| root.der == last.der) {
            return Ok(chain);
        }
        let issuer = last.fields.issuer().to_string();
        Err(format!("its issuer {issuer:?} is not trusted; add that root to sslrootcert"))
    }
}

/// Skips certificates that cannot be parsed, so that the others remain usable.
fn parse_certificates(certificates: &[CertificateDer]) -> Vec<Certificate> {
    certificates.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}

fn iter_extensions(certificate: &Certificate) -> impl Iterator<Item = &Extension> {
    certificate.fields.extensions().into_iter().flatten()
}

fn check_certificate(certificate: &Certificate, now: Duration) -> Result<(), String> {
    if !certificate.is_current(now) {
        let validity = certificate.fields.validity();
        let (from, to) = (validity.not_before, validity.not_after);
        return Err(format!("{certificate} is valid only from {from} to {to}"));
    }
    let mut extensions = iter_extensions(certificate);
    if extensions.any(|entry| entry.critical && !SUPPORTED_EXTENSIONS.contains(&entry.extn_id)) {
        return Err(format!("{certificate} has an unknown critical extension"));
    }
    let purposes = certificate.purposes.as_ref();
    if purposes.is_some_and(|usage| !usage.0.contains(&oid::ID_KP_SERVER_AUTH)) {
        return Err(format!("{certificate} is not meant for servers"));
    }
    Ok(())
}

fn check_server(server: &Certificate) -> Result<(), String> {
    let has_server_usage = (server.usage).is_none_or(|usage| {
        usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
    });
    let has_server_bit = |extension: &Extension| {
        BitStringRef::from_der(extension.extn_value.as_bytes())
            .is_ok_and(|types| types.bits().nth(NETSCAPE_SERVER_BIT) == Some(true))
    };
    let mut types = iter_extensions(server).filter(|entry| entry.extn_id == NETSCAPE_TYPE);
    let is_valid = has_server_usage && types.all(has_server_bit);
    if is_valid { Ok(()) } else { Err(format!("{server} is not meant for servers")) }
}

fn check_authority(
    issuer: &Certificate,
    intermediate_count: usize,
    is_root: bool,
) -> Result<(), String> {
    let is_authority = match &issuer.constraints {
        Some(BasicConstraints { ca, path_len_constraint }) => {
            *ca && path_len_constraint.is_none_or(|max| intermediate_count <= max.into())
        }
        None => is_root && (issuer.fields.version() == Version::V1 || issuer.usage.is_some()),
    };
    if is_authority && issuer.usage.is_none_or(|usage| usage.key_cert_sign()) {
        return Ok(());
    }
    Err(format!("{issuer} is not authorized to issue it"))
}

/// Name constraints are complex, so a chain that has any must also pass rustls's validation. That
/// ignores the common name, so the server must have a DNS `subjectAltName`.
fn check_name_constraints(
    chain: &[&Certificate],
    time: UnixTime,
    algorithms: Algorithms,
) -> Result<(), String> {
    let [server, intermediates @ .., root] = chain else { return Ok(()) };
    let mut extensions = chain[1..].iter().flat_map(|issuer| iter_extensions(issuer));
    if !extensions.any(|extension| extension.extn_id == oid::ID_CE_NAME_CONSTRAINTS) {
        return Ok(());
    }
    if name::iter_dns_names(server).next().is_none() {
        return Err("its issuer has name constraints, so it needs a DNS subjectAltName".to_owned());
    }
    let verify = || {
        let mut roots = RootCertStore::empty();
        roots.add(root.der.as_slice().into())?;
        let intermediates: Vec<_> =
            intermediates.iter().map(|issuer| issuer.der.as_slice().into()).collect();
        let server = server.der.as_slice().into();
        let server = ParsedCertificate::try_from(&server)?;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, &intermediates, time, algorithms)
    };
    verify().map_err(|error| format!("it fails its issuer's name constraints ({error})"))
}
