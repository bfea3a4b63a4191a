//! The parts of login that tokio-postgres does not expose: the startup parameters, the requested
//! authentication method and the cancellation key.

use crate::{ConnInfo, Error, settings::Settings};

const PROTOCOL_3_0: [u8; 4] = [0, 3, 0, 0];
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// A message's tag and length.
const HEADER_BYTES: usize = 5;
/// Exceeds any valid login message. A longer message means that the server is not PostgreSQL.
const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// The authentication methods that `require_auth` allows.
#[derive(Clone, Default)]
pub(crate) struct AllowedMethods(Vec<&'static str>);

impl AllowedMethods {
    pub(crate) fn new(settings: &Settings) -> Result<Self, Error> {
        let entries = settings.get_list("require_auth");
        let excluded: Option<Vec<_>> = entries.iter().map(|name| name.strip_prefix('!')).collect();
        let (names, is_allowlist) = excluded.map_or((entries, true), |names| (names, false));
        if !names.iter().all(|name| METHODS.contains(name)) {
            return Err(Error::bad_settings(format!(
                "require_auth must list some of {}, with \"!\" before all or none of them",
                METHODS.join(", ")
            )));
        }
        let is_allowed = |method: &&'static str| names.contains(method) == is_allowlist;
        Ok(Self(METHODS.into_iter().filter(is_allowed).collect()))
    }
}

pub(crate) fn build_startup_message(info: &ConnInfo) -> Vec<u8> {
    let required = [("user", &*info.user), ("database", &info.dbname), ("client_encoding", "UTF8")];
    let optional = info.parameters.iter().map(|(name, value)| (*name, value.as_str()));
    let pairs = required.into_iter().chain(optional);
    let body: String = pairs.flat_map(|(name, value)| [name, "\0", value, "\0"]).collect();
    build_untagged_message(&[&PROTOCOL_3_0, body.as_bytes(), b"\0"])
}

/// Builds a startup-phase message: a length that includes itself, then the body.
pub(crate) fn build_untagged_message(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = u32::try_from(body.len() + 4).unwrap_or(u32::MAX);
    [&length.to_be_bytes()[..], &body].concat()
}

/// Inspects the server's login messages before tokio-postgres responds to them.
#[derive(Default)]
pub(crate) struct Login {
    allowed: AllowedMethods,
    missing_password_reason: Option<String>,
    buffer: Vec<u8>,
    challenged: bool,
    pub(crate) authenticated: bool,
    /// The backend's process id, then its secret.
    pub(crate) key: [u8; 8],
    pub(crate) abort_error: Option<Error>,
}

impl Login {
    pub(crate) fn new(allowed: AllowedMethods, missing_password_reason: Option<String>) -> Self {
        Self { allowed, missing_password_reason, ..Self::default() }
    }

    /// Processes `bytes` from the server. Returns true once the session is ready.
    pub(crate) fn observe(&mut self, bytes: &[u8]) -> Result<bool, Error> {
        self.buffer.extend_from_slice(bytes);
        while let Some(&[tag, length @ ..]) = self.buffer.first_chunk::<HEADER_BYTES>() {
            let end = (u32::from_be_bytes(length) as usize).saturating_add(1);
            if !(HEADER_BYTES..=MAX_MESSAGE_BYTES).contains(&end) {
                return Err(build_not_postgres_error());
            }
            if self.buffer.len() < end {
                break;
            }
            let body: Vec<_> = self.buffer.drain(..end).skip(HEADER_BYTES).collect();
            match tag {
                b'R' => self.handle_authentication_request(&body)?,
                b'K' => self.key = body.try_into().map_err(|_| build_not_postgres_error())?,
                b'Z' => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    fn handle_authentication_request(&mut self, body: &[u8]) -> Result<(), Error> {
        let (code, mechanisms) = body.split_first_chunk().ok_or_else(build_not_postgres_error)?;
        let unsupported = |method| {
            Err(Error::refused(format!(
                "the server asks for {method}, which is not supported; \
                 allow this role a password or a certificate in pg_hba.conf"
            )))
        };
        match u32::from_be_bytes(*code) {
            0 => {
                self.authenticated = true;
                if self.challenged { Ok(()) } else { self.check_method_allowed("none") }
            }
            3 => self.handle_challenge("password"),
            5 => self.handle_challenge("md5"),
            7 => unsupported("GSSAPI"),
            9 => unsupported("SSPI"),
            10 if mechanisms.starts_with(b"OAUTHBEARER") => unsupported("OAuth"),
            10 => self.handle_challenge("scram-sha-256"),
            _ => Ok(()),
        }
    }

    fn handle_challenge(&mut self, method: &str) -> Result<(), Error> {
        self.challenged = true;
        self.check_method_allowed(method)?;
        self.missing_password_reason.as_ref().map_or(Ok(()), |reason| {
            Err(Error::refused(format!(
                "the server asks for a password, but neither the settings nor PGPASSWORD \
                 give one, and {reason}"
            )))
        })
    }

    fn check_method_allowed(&self, method: &str) -> Result<(), Error> {
        if self.allowed.0.contains(&method) {
            return Ok(());
        }
        Err(Error::refused(format!(
            "require_auth does not allow the server's method, \"{method}\""
        )))
    }
}

pub(crate) fn build_not_postgres_error() -> Error {
    Error::unavailable("the response is not PostgreSQL's; check the port")
}
