//! Root certificates, revocation lists, and the client's certificate and key.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{Mode, certificate::Certificate, chain::TrustStore, revocation::RevocationList};
use crate::Error;
use crate::settings::{Settings, read_text_file};

const ROOTS_LABEL: &str = "root certificate file";
const CRL_LABEL: &str = "revocation list";
const CERTIFICATE_LABEL: &str = "client certificate";
const KEY_LABEL: &str = "client key";

/// As in libpq, a file that does not exist is treated as unset.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) system_roots: bool,
    roots: Option<PathBuf>,
    crl: Option<PathBuf>,
    crl_directory: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Files {
    pub(super) fn new(settings: &Settings) -> Self {
        let crl_directory = settings.get("sslcrldir").map(PathBuf::from);
        let crl = settings.get_path_or_home_default("sslcrl", ".postgresql/root.crl");
        let certificate =
            settings.get_path_or_home_default("sslcert", ".postgresql/postgresql.crt");
        Self {
            system_roots: settings.get("sslrootcert") == Some("system"),
            roots: settings.get_path_or_home_default("sslrootcert", ".postgresql/root.crt"),
            crl: crl.filter(|_| crl_directory.is_none() || settings.get("sslcrl").is_some()),
            crl_directory,
            certificate: certificate.filter(|_| settings.get("sslcertmode") != Some("disable")),
            key: settings.get_path_or_home_default("sslkey", ".postgresql/postgresql.key"),
        }
    }

    /// Loads the trust store. If root certificates exist, every `mode` verifies the server.
    pub(super) fn load_trust_store(&self, mode: Mode) -> Result<Option<TrustStore>, Error> {
        if self.system_roots {
            let roots = rustls_native_certs::load_native_certs().certs;
            return Ok(Some(TrustStore::new(&roots, None)));
        }
        match &self.roots {
            Some(path) if path.exists() => {
                let roots = read_pem(ROOTS_LABEL, path)?;
                Ok(Some(TrustStore::new(&roots, self.load_revocation_lists()?)))
            }
            _ if mode < Mode::VerifyCa => Ok(None),
            path => Err(Error::bad_file(
                ROOTS_LABEL,
                path.as_deref().unwrap_or(Path::new("~/.postgresql/root.crt")),
                "it does not exist; set sslrootcert to your authority's certificate, \
                 or to \"system\"",
            )),
        }
    }

    fn load_revocation_lists(&self) -> Result<Option<Vec<RevocationList>>, Error> {
        let mut paths: Vec<_> = self.crl.iter().filter(|path| path.exists()).cloned().collect();
        match &self.crl_directory {
            Some(directory) => {
                let entries =
                    directory.read_dir().map_err(|e| Error::bad_file("directory", directory, e))?;
                paths.extend(entries.flatten().map(|entry| entry.path()).filter(|p| is_hashed(p)));
            }
            None if paths.is_empty() => return Ok(None),
            None => {}
        }
        let mut lists = Vec::new();
        for path in &paths {
            for der in read_pem::<CertificateRevocationListDer>(CRL_LABEL, path)? {
                let list = RevocationList::parse(&der);
                lists.push(list.map_err(|error| Error::bad_file(CRL_LABEL, path, error))?);
            }
        }
        Ok(Some(lists))
    }

    pub(super) fn load_key(&self, crypto: &CryptoProvider) -> Result<Option<CertifiedKey>, Error> {
        let Some(path) = self.certificate.as_ref().filter(|path| path.exists()) else {
            return Ok(None);
        };
        let bad_certificate = |cause: &str| Error::bad_file(CERTIFICATE_LABEL, path, cause);
        let chain: Vec<CertificateDer> = read_pem(CERTIFICATE_LABEL, path)?;
        let leaf = Certificate::parse(&chain[0]).map_err(|e| bad_certificate(&e.to_string()))?;
        let key_path = self.key.as_ref().ok_or_else(|| bad_certificate("set sslkey to its key"))?;
        let key = (crypto.key_provider.load_private_key(read_key(key_path)?))
            .map_err(|error| Error::bad_file(KEY_LABEL, key_path, error))?;
        // rustls's own comparison refuses version 1 certificates.
        if key.public_key().is_some_and(|public| !leaf.has_public_key(&public)) {
            return Err(Error::bad_file(KEY_LABEL, key_path, "it is not the certificate's key"));
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

/// Whether this is a name that `openssl rehash` gives a revocation list, such as `5d30f3c5.r0`.
fn is_hashed(path: &Path) -> bool {
    let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Never returns an empty list.
fn read_pem<T: PemObject>(label: &str, path: &Path) -> Result<Vec<T>, Error> {
    let text = read_text_file(path).map_err(|error| Error::bad_file(label, path, error))?;
    let items = T::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>();
    (items.ok().filter(|items| !items.is_empty()))
        .ok_or_else(|| Error::bad_file(label, path, "it is damaged, or not in PEM form"))
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let to_error = |cause: &str| Error::bad_file(KEY_LABEL, path, cause);
    let metadata = path.metadata().map_err(|error| to_error(&error.to_string()))?;
    // Root may share its key with a group.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if !metadata.is_file() || metadata.mode() & forbidden != 0 {
        return Err(to_error(
            "it must be a plain file that others have no access to; chmod 600 it",
        ));
    }
    let bytes = read_text_file(path).map_err(|error| to_error(&error.to_string()))?;
    let mut lines = bytes.split(|&byte| byte == b'\n');
    if lines.any(|line| line.starts_with(b"-----BEGIN ENCRYPTED") || line.starts_with(b"DEK-Info"))
    {
        return Err(to_error(
            "encrypted keys (sslpassword) are not supported; decrypt it with openssl pkey",
        ));
    }
    (PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| bytes.try_into().ok()))
        .ok_or_else(|| to_error("it contains no key in PEM or DER form"))
}
