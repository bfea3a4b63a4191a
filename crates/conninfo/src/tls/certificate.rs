//! X.509 certificate parsing and signature verification.

use std::fmt::{self, Display};
use std::time::Duration;

use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_cert::TbsCertificate;
use x509_cert::der::asn1::{AnyRef, BitStringRef};
use x509_cert::der::{self, Decode, Encode, Reader};
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName,
    SubjectKeyIdentifier,
};
use x509_cert::name::Name;

pub(super) type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

/// The envelope that certificates and revocation lists share.
#[derive(Debug, PartialEq)]
pub(super) struct SignedData {
    /// The original signed bytes, which re-encoding might not reproduce.
    pub(super) content: Vec<u8>,
    algorithm: Vec<u8>,
    signature: Vec<u8>,
}

impl SignedData {
    pub(super) fn parse(der: &[u8]) -> der::Result<Self> {
        AnyRef::from_der(der)?.sequence(|reader| {
            Ok(Self {
                content: reader.tlv_bytes()?.to_vec(),
                algorithm: reader.decode::<AnyRef>()?.value().to_vec(),
                signature: reader.decode::<BitStringRef>()?.raw_bytes().to_vec(),
            })
        })
    }
}

#[derive(Debug)]
pub(super) struct Certificate {
    pub(super) der: Vec<u8>,
    pub(super) signed: SignedData,
    pub(super) fields: TbsCertificate,
    pub(super) constraints: Option<BasicConstraints>,
    pub(super) usage: Option<KeyUsage>,
    pub(super) purposes: Option<ExtendedKeyUsage>,
    pub(super) alternative_names: Option<SubjectAltName>,
    key_id: Option<SubjectKeyIdentifier>,
    authority: Option<AuthorityKeyIdentifier>,
    key_algorithm: Vec<u8>,
}

impl Certificate {
    /// An extension that is malformed or repeated is an error.
    pub(super) fn parse(der: &[u8]) -> der::Result<Self> {
        let signed = SignedData::parse(der)?;
        let fields = TbsCertificate::from_der(&signed.content)?;
        let key_algorithm = fields.subject_public_key_info().algorithm.to_der()?;
        Ok(Self {
            der: der.to_vec(),
            constraints: fields.get_extension()?.map(|(_, value)| value),
            usage: fields.get_extension()?.map(|(_, value)| value),
            purposes: fields.get_extension()?.map(|(_, value)| value),
            alternative_names: fields.get_extension()?.map(|(_, value)| value),
            key_id: fields.get_extension()?.map(|(_, value)| value),
            authority: fields.get_extension()?.map(|(_, value)| value),
            key_algorithm: AnyRef::from_der(&key_algorithm)?.value().to_vec(),
            signed,
            fields,
        })
    }

    /// Whether this certificate matches the issuer fields of `child`. Ignores the signature.
    pub(super) fn matches_issuer_of(&self, child: &Self) -> bool {
        let authority = child.authority.as_ref();
        let key_id = authority.and_then(|authority| authority.key_identifier.as_ref());
        let serial = authority.and_then(|id| id.authority_cert_serial_number.as_ref());
        key_id.zip(self.key_id.as_ref()).is_none_or(|(expected, actual)| *expected == actual.0)
            && serial.is_none_or(|serial| serial == self.fields.serial_number())
            && self.has_subject(child.fields.issuer())
    }

    /// Names compare without regard to case or to the type of their strings.
    pub(super) fn has_subject(&self, name: &Name) -> bool {
        self.fields.subject().to_string().eq_ignore_ascii_case(&name.to_string())
    }

    pub(super) fn has_public_key(&self, der: &[u8]) -> bool {
        self.fields.subject_public_key_info().to_der().is_ok_and(|actual| actual == der)
    }

    pub(super) fn is_current(&self, now: Duration) -> bool {
        let validity = self.fields.validity();
        (validity.not_before.to_unix_duration()..validity.not_after.to_unix_duration())
            .contains(&now)
    }

    pub(super) fn has_signed(&self, signed: &SignedData, algorithms: Algorithms) -> bool {
        (algorithms.iter())
            .filter(|algorithm| *algorithm.signature_alg_id() == *signed.algorithm)
            .any(|&algorithm| self.verify_signature(algorithm, &signed.content, &signed.signature))
    }

    pub(super) fn verify_signature(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = self.fields.subject_public_key_info().subject_public_key.raw_bytes();
        *algorithm.public_key_alg_id() == *self.key_algorithm
            && algorithm.verify_signature(key, message, signature).is_ok()
    }
}

impl Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.fields.subject().to_string())
    }
}
