//! Generated certificates, and a server that presents them.

use batchwarden_testkit::{Cluster, ClusterBuilder};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType, IsCa, Issuer,
    KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber, date_time_ymd,
};

pub const HOST: &str = "db.example.test";

pub struct Identity {
    pub certificate: String,
    pub key: String,
    params: CertificateParams,
}

/// A certificate's contents, with a common name and alternative names.
pub fn build_params(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let alternatives: Vec<_> = alternatives.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(alternatives).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from(fastrand::u64(1..)));
    params
}

pub fn build_server_params() -> CertificateParams {
    build_params("server", &[HOST])
}

pub fn build_authority_params(name: &str) -> CertificateParams {
    apply_change(build_params(name, &[]), |target| {
        target.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)
    })
}

pub fn apply_change<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

impl Identity {
    pub fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        Self { certificate, key: key.serialize_pem(), params }
    }

    pub fn issue(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer()).unwrap().pem();
        Self { certificate, key: key.serialize_pem(), params }
    }

    /// Issues a certificate whose file is followed by this issuer's own.
    pub fn issue_chained(&self, params: CertificateParams) -> Self {
        apply_change(self.issue(params), |issued| issued.certificate += &self.certificate)
    }

    pub fn build_revocation_list(&self, revoked: &[&Self], until_year: i32) -> String {
        let entry = |identity: &&Self| RevokedCertParams {
            serial_number: identity.params.serial_number.clone().unwrap(),
            revocation_time: date_time_ymd(2000, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2000, 1, 1),
            next_update: date_time_ymd(until_year, 1, 1),
            crl_number: SerialNumber::from(1),
            issuing_distribution_point: None,
            revoked_certs: revoked.iter().map(entry).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.issuer()).unwrap().pem().unwrap()
    }

    fn issuer(&self) -> Issuer<'_, KeyPair> {
        Issuer::from_params(&self.params, KeyPair::from_pem(&self.key).unwrap())
    }
}

pub fn build_tls_server(certificate: &str, key: &str) -> ClusterBuilder {
    Cluster::builder().setting("ssl", "on").file("server.crt", certificate).file("server.key", key)
}

pub fn install_certificate(cluster: &Cluster, certificate: &str, key: &str) {
    std::fs::write(cluster.dir().join("data/server.crt"), certificate).unwrap();
    std::fs::write(cluster.dir().join("data/server.key"), key).unwrap();
    cluster.restart();
}

/// Reaches the server on loopback, under the name [`HOST`]. Later settings override these.
pub fn build_named_conninfo(cluster: &Cluster) -> String {
    format!("host={HOST} hostaddr=127.0.0.1 port={} dbname=postgres user=postgres", cluster.port())
}
