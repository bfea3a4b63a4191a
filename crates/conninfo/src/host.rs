//! The servers that the settings list, and their addresses.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use crate::{Error, settings::Settings};

const DEFAULT_PORT: u16 = 5432;

/// Linux distributions build libpq to look for sockets here. Other builds look in `/tmp`.
const PACKAGED_SOCKET_DIRECTORY: &str = "/var/run/postgresql";

#[derive(Clone)]
pub(crate) struct Host {
    /// A host name, an IP address, a socket directory, or `@` and an abstract socket name.
    pub(crate) name: String,
    pub(crate) port: u16,
    hostaddr: Option<IpAddr>,
    /// False if only `hostaddr` was set, so there is no name to verify a certificate against.
    pub(crate) is_named: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Socket(PathBuf),
}

impl Host {
    pub(crate) fn parse_list(settings: &Settings) -> Result<Vec<Self>, Error> {
        let [names, addresses, ports] =
            ["host", "hostaddr", "port"].map(|key| settings.get_list(key));
        let count = names.len().max(addresses.len()).max(1);
        if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
            return Err(Error::bad_settings(
                "host and hostaddr must list as many entries as each other",
            ));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(Error::bad_settings("port must have one entry, or one for each host"));
        }
        let entry = |list: &[&str], index: usize| {
            list.get(index).or(list.first()).map_or("", |entry| entry.trim()).to_owned()
        };
        let parse_host = |i| Self::new(entry(&names, i), &entry(&addresses, i), &entry(&ports, i));
        (0..count).map(parse_host).collect()
    }

    fn new(name: String, hostaddr: &str, port: &str) -> Result<Self, Error> {
        let port = if port.is_empty() { Some(DEFAULT_PORT) } else { port.parse().ok() };
        let port = (port.filter(|&port| port != 0))
            .ok_or_else(|| Error::bad_settings("the port must be a number from 1 to 65535"))?;
        let hostaddr = (!hostaddr.is_empty()).then(|| hostaddr.parse::<IpAddr>()).transpose();
        let message = "hostaddr must be an IP address; specify host names in `host`";
        let hostaddr = hostaddr.map_err(|_| Error::bad_settings(message))?;
        let is_named = !name.is_empty();
        let name = match hostaddr {
            _ if is_named => name,
            Some(address) => address.to_string(),
            None => get_default_socket_directory().to_owned(),
        };
        Ok(Self { name, port, hostaddr, is_named })
    }

    fn is_socket(&self) -> bool {
        self.hostaddr.is_none() && self.name.starts_with(['/', '@'])
    }

    pub(crate) fn get_passfile_name(&self) -> &str {
        let is_default = self.is_socket() && self.name == get_default_socket_directory();
        if is_default { "localhost" } else { &self.name }
    }

    pub(crate) async fn resolve_addresses(&self) -> Result<Vec<Address>, Error> {
        if self.is_socket() {
            let directory = self.name.strip_prefix('@').map(|name| format!("\0{name}"));
            let path =
                format!("{}/.s.PGSQL.{}", directory.as_ref().unwrap_or(&self.name), self.port);
            return Ok(vec![Address::Socket(path.into())]);
        }
        let target = (self.name.as_str(), self.port);
        let resolved = match self.hostaddr {
            Some(address) => Ok(vec![SocketAddr::new(address, self.port)]),
            // Resolving from the hosts file is faster than spawning a resolver thread.
            None if self.name == "localhost" => target.to_socket_addrs().map(Vec::from_iter),
            None => tokio::net::lookup_host(target).await.map(Vec::from_iter),
        };
        Ok(resolved.map_err(Error::unavailable)?.into_iter().map(Address::Tcp).collect())
    }
}

/// Ignores which sockets exist: while the server is down, any user could create one in `/tmp`.
fn get_default_socket_directory() -> &'static str {
    if Path::new(PACKAGED_SOCKET_DIRECTORY).is_dir() { PACKAGED_SOCKET_DIRECTORY } else { "/tmp" }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        if self.is_socket() {
            write!(f, "{name}/.s.PGSQL.{port}")
        } else if name.contains(':') {
            write!(f, "[{name}]:{port}")
        } else {
            write!(f, "{name}:{port}")
        }
    }
}
