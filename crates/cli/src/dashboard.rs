//! The dashboard's flags, which `serve` and `demo` share.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use batchwarden::{Error, Result, Warden, secrets};
use batchwarden_dashboard::{Dashboard, Token, serve_unavailable};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tracing::{info, warn};

use crate::{config, secrets::TOKEN_VARIABLE};

const DEFAULT_PORT: u16 = 8642;
/// Exceeds any token's size, and bounds the read if the wrong file is given.
const MAX_TOKEN_FILE_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Dashboard")]
#[group(skip)]
pub struct Flags {
    /// HOST:PORT, a port on loopback, or `off` [default: 127.0.0.1:8642, or a free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A file that holds the token [default: $BATCHWARDEN_TOKEN, or a new token at each start]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// An additional host name to accept, such as a proxy's; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_host_name)]
    allow_host: Vec<String>,
}

/// A dashboard with a bound port and a token. It responds with 503 until it is started.
pub struct BoundDashboard {
    address: SocketAddr,
    token: Token,
    /// Whether the token is new and is not in `link`, so that only a file can reveal it.
    needs_token_file: bool,
    hosts: Vec<String>,
    start_sender: oneshot::Sender<Dashboard>,
    pub link: String,
}

impl Flags {
    /// None with `--listen off`. The link has a new token only if standard error is a terminal,
    /// since logs are less protected than the dashboard.
    pub async fn bind(self) -> Result<Option<BoundDashboard>> {
        if self.listen.as_deref() == Some("off") {
            return Ok(None);
        }
        let configured_token = self.read_configured_token()?;
        let mut listener = self.bind_listener().await?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let needs_token_file = configured_token.is_none();
        let token = configured_token.map_or_else(Token::random, Ok)?;
        secrets::register(token.reveal());
        let (start_sender, start_receiver) = oneshot::channel::<Dashboard>();
        tokio::spawn(async move {
            let started = tokio::select! {
                started = start_receiver => started,
                never = serve_unavailable(&mut listener) => never,
            };
            if let Ok(dashboard) = started
                && let Err(error) = dashboard.serve(listener).await
            {
                warn!("cannot serve the dashboard: {error}");
            }
        });
        let link = format!("http://{address}/");
        let hosts = self.allow_host;
        let bound = BoundDashboard { address, token, needs_token_file, hosts, start_sender, link };
        Ok(Some(if io::stderr().is_terminal() { bound.add_token_to_link() } else { bound }))
    }

    fn read_configured_token(&self) -> Result<Option<Token>> {
        let (text, source) = match (&self.token_file, std::env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => {
                let (mut bytes, source) = (Vec::new(), path.display().to_string());
                std::fs::File::open(path)
                    .and_then(|file| file.take(MAX_TOKEN_FILE_BYTES).read_to_end(&mut bytes))
                    .map_err(|error| {
                        Error::invalid(format!("cannot read the token in {source}: {error}"))
                    })?;
                (String::from_utf8_lossy_owned(bytes), source)
            }
            (None, Some(text)) => (text.to_string_lossy().into_owned(), TOKEN_VARIABLE.to_owned()),
            (None, None) => return Ok(None),
        };
        let token = text.parse::<Token>();
        token.map(Some).map_err(|error| error.context(format_args!("invalid token in {source}")))
    }

    async fn bind_listener(&self) -> Result<TcpListener> {
        let bind_loopback = |port| TcpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let Some(address) = &self.listen else {
            // A second `serve` on the host must still run its jobs.
            return Ok(match bind_loopback(DEFAULT_PORT).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse => bind_loopback(0).await?,
                bound => bound?,
            });
        };
        let bound = match address.trim_start_matches(':').parse() {
            Ok(port) => bind_loopback(port).await,
            Err(_) => TcpListener::bind(address).await,
        };
        bound.map_err(|error| {
            Error::invalid(format!("cannot listen on {address:?}: {error}"))
                .with_hint("set --listen to an unused address such as 127.0.0.1:8642, or `off`")
        })
    }
}

impl BoundDashboard {
    /// Puts a new token in the link instead of a file. A token that the user set is never shown.
    pub fn add_token_to_link(mut self) -> Self {
        if std::mem::take(&mut self.needs_token_file) {
            self.link += &format!("?token={}", self.token.reveal());
        }
        self
    }

    /// Serves the dashboard until the process exits.
    pub fn start(self, warden: &Warden) {
        if self.needs_token_file {
            match self.write_token_file() {
                Ok(path) => info!("the dashboard's token is in {}", path.display()),
                Err(error) => warn!(
                    "cannot write the dashboard's token to a file: {error}; set one with --token-file"
                ),
            }
        }
        let dashboard = Dashboard::new(warden.clone(), self.token).allow_hosts(self.hosts);
        let _ = self.start_sender.send(dashboard);
    }

    /// Writes a file with mode 0600 in the user's state directory or, if that is not writable, in
    /// the temporary directory. The name is unique to this listener, also in a shared home.
    fn write_token_file(&self) -> Result<PathBuf> {
        let write_temporary_file = |directory: PathBuf| -> io::Result<_> {
            let mut file =
                tempfile::Builder::new().prefix("batchwarden-token-").tempfile_in(directory)?;
            writeln!(file, "{}", self.token.reveal())?;
            Ok(file)
        };
        let write_state_file = || -> Result<PathBuf> {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let name =
                format!("dashboard-{host}-{}-{}.token", self.address.ip(), self.address.port());
            let path = config::get_default_store()?.with_file_name(name);
            write_temporary_file(config::create_parent_directory(&path)?)?
                .persist(&path)
                .map_err(io::Error::from)?;
            Ok(path)
        };
        write_state_file().or_else(|_| {
            Ok(write_temporary_file(std::env::temp_dir())?.keep().map_err(io::Error::from)?.1)
        })
    }
}

fn parse_host_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    match !text.is_empty() && text.chars().all(is_allowed) {
        true => Ok(text.to_owned()),
        false => Err("expected a host name such as jobs.example.com, with no scheme or port"),
    }
}
