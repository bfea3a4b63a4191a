//! Validated connection parameters, with defaults applied.

use std::fmt::{self, Debug, Display};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio_postgres::config::ChannelBinding;

use crate::settings::{self, Settings};
use crate::socket::SocketOptions;
use crate::tls::TlsOptions;
use crate::{Error, host::Host, login::AllowedMethods, passfile, session_kind::SessionKind};

const APPLICATION_NAME: &str = "application_name";
const RESERVED_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/').add(b'?').add(b'@');

/// Connection parameters. Displayed as `postgres://user@host:5432/db`, never with a password.
///
/// The password file and the TLS files are read at each connection, so they may be rotated.
#[derive(Clone)]
pub struct ConnInfo {
    pub(crate) hosts: Vec<Host>,
    pub(crate) shuffles_hosts: bool,
    pub(crate) session_kinds: &'static [SessionKind],
    pub(crate) user: String,
    pub(crate) dbname: String,
    password: Option<String>,
    passfile: Option<PathBuf>,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) allowed_methods: AllowedMethods,
    /// Parameters for the session.
    pub(crate) parameters: Vec<(&'static str, String)>,
    pub(crate) socket: SocketOptions,
    pub(crate) tls: TlsOptions,
}

impl ConnInfo {
    /// Whether `text` is meant as a PostgreSQL URL or `key=value` string, and not a file's path.
    ///
    /// ```
    /// # use batchwarden_conninfo::ConnInfo;
    /// assert!(ConnInfo::is_postgres("service=ops"));
    /// assert!(!ConnInfo::is_postgres("./env=prod/state.db"));
    /// ```
    pub fn is_postgres(text: &str) -> bool {
        settings::is_postgres(text)
    }

    /// Parses a URL or `key=value` string. Omitted settings come from its service, then the `PG*`
    /// variables, then the defaults.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, |name| match name {
            "HOME" => std::env::home_dir()?.into_os_string().into_string().ok(),
            _ => std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
        })
    }

    /// Like [`parse`](Self::parse), but reads `HOME` and the `PG*` variables from `env`.
    ///
    /// ```
    /// # use batchwarden_conninfo::ConnInfo;
    /// let env = |name: &str| (name == "PGPORT").then(|| "6432".to_owned());
    /// let info = ConnInfo::parse_with("postgres://batch:secret@db/ops", env).unwrap();
    /// assert_eq!(info.to_string(), "postgres://batch@db:6432/ops");
    /// ```
    pub fn parse_with(text: &str, env: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let settings = Settings::load(text, &env)?;
        let text = |keyword| settings.get(keyword).map(str::to_owned);
        let hosts = Host::parse_list(&settings)?;
        let user = text("user").or_else(|| whoami::username().ok()).ok_or_else(|| {
            Error::bad_settings("the system user has no name to log in with; set user or PGUSER")
        })?;
        let application_name = text(APPLICATION_NAME).or_else(|| text("fallback_application_name"));
        let parameters = [(APPLICATION_NAME, application_name), ("options", text("options"))];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let orders = [("disable", false), ("random", true)];
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        Ok(Self {
            shuffles_hosts: settings.get_choice("load_balance_hosts", &orders)?.unwrap_or(false),
            session_kinds: SessionKind::parse_target_attrs(&settings, hosts.len())?,
            hosts,
            dbname: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: text("password"),
            passfile: settings.get_path_or_home_default("passfile", ".pgpass"),
            channel_binding: (settings.get_choice("channel_binding", &bindings)?)
                .unwrap_or(ChannelBinding::Prefer),
            allowed_methods: AllowedMethods::new(&settings)?,
            parameters: parameters.chain(settings::read_parameters(&env)).collect(),
            socket: SocketOptions::new(&settings)?,
            tls: TlsOptions::new(&settings)?,
        })
    }

    /// Sets the `application_name` that `pg_stat_activity` shows, unless it is already set.
    #[must_use]
    pub fn application_name_or(mut self, name: &str) -> Self {
        if !self.parameters.iter().any(|(parameter, _)| *parameter == APPLICATION_NAME) {
            self.parameters.push((APPLICATION_NAME, name.to_owned()));
        }
        self
    }

    /// Adds `name=value`, with no space in it, to the start-up options. It is then the session's
    /// default, to which `RESET` returns.
    pub fn with_setting(mut self, setting: &str) -> Self {
        match self.parameters.iter_mut().find(|(parameter, _)| *parameter == "options") {
            Some((_, options)) => *options += &format!(" -c {setting}"),
            None => self.parameters.push(("options", format!("-c {setting}"))),
        }
        self
    }

    /// Returns the hosts' passwords, for masking in other text. Reads the password file.
    pub fn reveal_passwords(&self) -> Vec<String> {
        let passwords = self.hosts.iter().filter_map(|host| self.find_password(host).ok());
        passwords.map(String::from_utf8_lossy_owned).collect()
    }

    /// Returns the password for `host`, or the reason that the password file has none.
    pub(crate) fn find_password(&self, host: &Host) -> Result<Vec<u8>, String> {
        if let Some(password) = &self.password {
            return Ok(password.clone().into_bytes());
        }
        let path =
            self.passfile.as_ref().ok_or("there is no home directory to search for .pgpass")?;
        let port = host.port.to_string();
        passfile::find_password(path, [host.get_passfile_name(), &port, &self.dbname, &self.user])
    }
}

impl Display for ConnInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |text: &str| utf8_percent_encode(text, RESERVED_IN_URL).to_string();
        let host = |host: &Host| match escape(&host.name) {
            name if name.contains(':') => format!("[{name}]:{}", host.port),
            name => format!("{name}:{}", host.port),
        };
        let hosts = self.hosts.iter().map(host).collect::<Vec<_>>().join(",");
        let user = escape(&self.user).replace(':', "%3A");
        write!(f, "postgres://{user}@{hosts}/{}", escape(&self.dbname))
    }
}

impl Debug for ConnInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConnInfo({self})")
    }
}
