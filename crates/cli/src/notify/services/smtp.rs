//! One SMTP transaction, with a result for each recipient and a timeout for each phase.

use std::net::IpAddr;
use std::time::Duration;

use batchwarden::{alert::Delivery, secrets};
use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailParameter};
use lettre::transport::smtp::{Error, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio::time::timeout;

use super::{CONNECT_TIMEOUT, RESPONSE_TIMEOUT};
use crate::terminal::format_single_line;

/// From RFC 5321, 4.5.3.2.6. A shorter timeout duplicates mail that the server has already queued.
const DATA_TIMEOUT: Duration = Duration::from_mins(10);
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum TlsMode {
    Disabled,
    Opportunistic,
    StartTls,
    Implicit,
}

#[derive(Clone)]
pub struct SmtpServer {
    host: String,
    port: u16,
    tls_mode: TlsMode,
    credentials: Option<Credentials>,
    /// The URL's path, which overrides the host's name in `EHLO`.
    client_name: Option<String>,
}

impl SmtpServer {
    /// Except on loopback, TLS is the default, since job output and the password are sensitive.
    pub fn parse(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| url.fragment().is_none())?;
        let host = url.host_str()?.trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let (tls_mode, default_port) = match (url.scheme(), url.query()) {
            ("smtps", None | Some("tls=required" | "tls=opportunistic" | "tls=none")) => {
                (TlsMode::Implicit, SUBMISSIONS_PORT)
            }
            ("smtp", None) if is_local => (TlsMode::Disabled, SMTP_PORT),
            ("smtp", Some("tls=none")) => (TlsMode::Disabled, SMTP_PORT),
            ("smtp", Some("tls=opportunistic")) => (TlsMode::Opportunistic, SUBMISSION_PORT),
            ("smtp", None | Some("tls=required")) => (TlsMode::StartTls, SUBMISSION_PORT),
            _ => return None,
        };
        let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
        let credentials = match url.password() {
            Some(password) => Some(Credentials::new(decode(url.username())?, decode(password)?)),
            None => None,
        };
        let client_name =
            Some(url.path().trim_matches('/').to_owned()).filter(|name| !name.is_empty());
        let port = url.port().unwrap_or(default_port);
        Some(Self { host: host.to_owned(), port, tls_mode, credentials, client_name })
    }

    /// Sends `content` to the recipients that the server accepts, and returns the others.
    pub async fn send(
        &self,
        sender: &Address,
        recipients: &[Address],
        content: &[u8],
    ) -> Result<Vec<(String, Delivery)>, Delivery> {
        let mut connection = await_reply(RESPONSE_TIMEOUT, self.connect()).await?;
        let transaction = async {
            let is_ascii =
                recipients.iter().chain([sender]).all(|address| address.to_string().is_ascii());
            let parameters = if is_ascii { Vec::new() } else { vec![MailParameter::SmtpUtfEight] };
            let mail = Mail::new(Some(sender.clone()), parameters);
            await_reply(RESPONSE_TIMEOUT, connection.command(mail)).await?;
            let mut rejections = Vec::new();
            for recipient in recipients {
                let command = connection.command(Rcpt::new(recipient.clone(), Vec::new()));
                // An error with no reply code leaves the connection unusable.
                let reply = async {
                    match command.await {
                        Err(error) if error.status().is_none() => Err(error),
                        reply => Ok(reply.err()),
                    }
                };
                if let Some(error) = await_reply(RESPONSE_TIMEOUT, reply).await? {
                    let failure = classify_error(&error, &format!("{recipient}: "));
                    rejections.push((recipient.to_string(), failure));
                }
            }
            if rejections.len() < recipients.len() {
                await_reply(RESPONSE_TIMEOUT, connection.command(Data)).await?;
                await_reply(DATA_TIMEOUT, connection.message(content)).await?;
            }
            Ok(rejections)
        };
        let result = transaction.await;
        let _ = timeout(QUIT_TIMEOUT, connection.abort()).await;
        result
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, Error> {
        super::install_crypto_provider();
        let client_id = ClientId::Domain(self.client_name.clone().unwrap_or_else(get_host_name));
        let build_tls = || TlsParameters::new(self.host.clone());
        let implicit_tls = (self.tls_mode == TlsMode::Implicit).then(build_tls).transpose()?;
        let address = (self.host.as_str(), self.port);
        let limit = Some(CONNECT_TIMEOUT);
        let mut connection =
            AsyncSmtpConnection::connect_tokio1(address, limit, &client_id, implicit_tls, None)
                .await?;
        if self.tls_mode == TlsMode::StartTls
            || self.tls_mode == TlsMode::Opportunistic && connection.can_starttls()
        {
            connection.starttls(build_tls()?, &client_id).await?;
        }
        if let Some(credentials) = &self.credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials).await?;
        }
        Ok(connection)
    }
}

async fn await_reply<T>(
    limit: Duration,
    reply: impl Future<Output = Result<T, Error>>,
) -> Result<T, Delivery> {
    match timeout(limit, reply).await {
        Ok(reply) => reply.map_err(|error| classify_error(&error, "")),
        Err(_) => Err(super::describe_timeout(limit)),
    }
}

fn classify_error(error: &Error, prefix: &str) -> Delivery {
    let reason = format!("{prefix}{}", format_single_line(&secrets::mask(&error.to_string())));
    if error.is_permanent() { Delivery::Refused(reason) } else { Delivery::Failed(reason, None) }
}

/// The host's name, fully qualified if `/etc/hosts` gives its domain.
fn get_host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap_or_default();
    find_qualified_name(&name, &hosts).unwrap_or(&name).to_owned()
}

fn find_qualified_name<'a>(name: &str, hosts: &'a str) -> Option<&'a str> {
    hosts.lines().find_map(|line| {
        let mut names = line.split('#').next()?.split_whitespace().skip(1);
        let canonical = names.next()?;
        let extends_name = canonical.strip_prefix(name)?.starts_with('.');
        (extends_name && names.any(|alias| alias == name)).then_some(canonical)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_name_is_qualified_from_its_own_entry_only() {
        let hosts = "127.0.0.1 localhost\n10.0.0.2 db.other.example\n127.0.1.1 db.example.com db\n";
        assert_eq!(find_qualified_name("db", hosts), Some("db.example.com"));
        assert_eq!(find_qualified_name("web", hosts), None);
    }

    #[test]
    fn tls_is_required_except_on_loopback_or_by_request() {
        for (url, tls_mode, port) in [
            ("smtp://localhost", TlsMode::Disabled, 25),
            ("smtp://[::1]:2525", TlsMode::Disabled, 2525),
            ("smtp://me:pw@mail.example", TlsMode::StartTls, 587),
            ("smtp://mail.example?tls=none", TlsMode::Disabled, 25),
            ("smtps://mail.example", TlsMode::Implicit, 465),
        ] {
            let server = SmtpServer::parse(url).unwrap();
            assert!(server.tls_mode == tls_mode && server.port == port, "{url}");
        }
        assert!(SmtpServer::parse("smtp://mail.example?tls=off").is_none());
    }
}
