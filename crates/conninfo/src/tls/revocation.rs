//! Certificate revocation lists.

use std::time::Duration;

use x509_cert::crl::TbsCertList;
use x509_cert::der::{self, Decode, Tag, asn1::AnyRef};

use super::certificate::{Algorithms, Certificate, SignedData};

/// The version field of a version 2 list: the integer 1.
const VERSION_2: [u8; 3] = [0x02, 0x01, 0x01];

#[derive(Debug)]
pub(super) struct RevocationList {
    signed: SignedData,
    fields: TbsCertList,
}

impl RevocationList {
    pub(super) fn parse(der: &[u8]) -> der::Result<Self> {
        let signed = SignedData::parse(der)?;
        // `openssl ca -gencrl` may write version 1, which lacks the field that the parser expects.
        let body = AnyRef::from_der(&signed.content)?.value();
        let body = [&VERSION_2, body.trim_prefix(&VERSION_2)].concat();
        Ok(Self { fields: AnyRef::new(Tag::Sequence, &body)?.decode_as()?, signed })
    }

    /// A critical extension narrows a list's scope, so such a list cannot prove non-revocation.
    fn is_complete_and_current(&self, now: Duration) -> bool {
        self.fields.this_update.to_unix_duration() <= now
            && self.fields.next_update.is_none_or(|next| now < next.to_unix_duration())
            && !self.fields.crl_extensions.iter().flatten().any(|extension| extension.critical)
    }

    fn revokes(&self, certificate: &Certificate) -> bool {
        let mut revoked = self.fields.revoked_certificates.iter().flatten();
        revoked.any(|entry| entry.serial_number == *certificate.fields.serial_number())
    }
}

/// If revocation lists are configured, every issuer in the chain must have a current one.
pub(super) fn check(
    certificate: &Certificate,
    issuer: &Certificate,
    lists: &[RevocationList],
    now: Duration,
    algorithms: Algorithms,
) -> Result<(), String> {
    let issued: Vec<_> = (lists.iter())
        .filter(|list| issuer.has_subject(&list.fields.issuer))
        .filter(|list| issuer.has_signed(&list.signed, algorithms))
        .collect();
    if issued.iter().any(|list| list.revokes(certificate)) {
        return Err(format!("{certificate} is revoked"));
    }
    let may_sign = issuer.usage.is_none_or(|usage| usage.crl_sign());
    if may_sign && issued.iter().any(|list| list.is_complete_and_current(now)) {
        return Ok(());
    }
    Err(format!("there is no current, complete revocation list from {issuer}; update sslcrl"))
}
