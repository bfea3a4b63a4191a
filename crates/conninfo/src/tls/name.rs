//! Host name verification for `verify-full`, by libpq's rules.

use std::net::IpAddr;

use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::name::GeneralName;

use super::certificate::Certificate;

pub(super) fn check(certificate: &Certificate, host: &str) -> Result<(), String> {
    let address = host.parse::<IpAddr>().ok();
    let addresses: Vec<_> = iter_addresses(certificate).collect();
    let mut names: Vec<_> = iter_dns_names(certificate).collect();
    // The common name is used only if no alternative name has the type of `host`.
    if if address.is_some() { addresses.is_empty() } else { names.is_empty() } {
        names.extend(get_common_name(certificate));
    }
    if address.is_some_and(|address| addresses.contains(&address))
        || names.iter().any(|name| matches_host(name, host))
    {
        return Ok(());
    }
    let addresses: Vec<_> = addresses.iter().map(IpAddr::to_string).collect();
    names.extend(addresses.iter().map(String::as_str));
    Err(format!("it is for {names:?}, not for {host:?}"))
}

/// A leading `*` matches exactly one label.
fn matches_host(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, host_domain))) => {
            !label.is_empty() && !domain.is_empty() && domain.eq_ignore_ascii_case(host_domain)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}

fn iter_alternative_names(certificate: &Certificate) -> impl Iterator<Item = &GeneralName> {
    certificate.alternative_names.iter().flat_map(|names| &names.0)
}

pub(super) fn iter_dns_names(certificate: &Certificate) -> impl Iterator<Item = &str> {
    iter_alternative_names(certificate).filter_map(|name| match name {
        GeneralName::DnsName(name) => Some(name.as_str()),
        _ => None,
    })
}

fn iter_addresses(certificate: &Certificate) -> impl Iterator<Item = IpAddr> {
    iter_alternative_names(certificate).filter_map(|name| {
        let GeneralName::IpAddress(octets) = name else { return None };
        let version_4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
        version_4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok()
    })
}

fn get_common_name(certificate: &Certificate) -> Option<&str> {
    let mut attributes = certificate.fields.subject().iter();
    str::from_utf8(attributes.find(|attribute| attribute.oid == COMMON_NAME)?.value.value()).ok()
}

#[cfg(test)]
mod tests {
    use super::matches_host;

    #[test]
    fn wildcard_matches_exactly_one_label() {
        assert!(matches_host("*.example.com", "DB.Example.com"));
        for host in ["example.com", ".example.com", "a.db.example.com", "db.example.com.test"] {
            assert!(!matches_host("*.example.com", host), "{host}");
        }
        assert!(!matches_host("d*.example.com", "db.example.com"));
        assert!(!matches_host("*", "db"));
    }
}
