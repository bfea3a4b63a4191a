//! Plain-text mail.

use batchwarden::alert::{Delivery, Message};
use batchwarden::{Error, Result};
use lettre::Address;
use lettre::message::{Mailbox, Mailboxes, MessageBuilder, header::ContentType};

use super::{PostResult, smtp::SmtpServer};
use crate::notify::render::RenderedMessage;

#[derive(Clone)]
pub struct Mailer {
    server: SmtpServer,
    headers: MessageBuilder,
    sender: Address,
    /// The envelope's recipients. The `To` header always lists all the table's addresses.
    recipients: Vec<Address>,
}

impl Mailer {
    /// `to` is a comma-separated list of addresses.
    pub fn new(server: &str, from: Option<&str>, to: &str) -> Result<Self> {
        let build_address_error = |key| {
            Error::invalid(format!(
                "{key} is not an address; expected a value such as ops@example.com"
            ))
        };
        let from: Mailbox = match from {
            Some(from) => from.parse().map_err(|_| build_address_error("from"))?,
            None => format!("batchwarden@{}", rustix::system::uname().nodename().to_string_lossy())
                .parse()
                .map_err(|_| {
                    Error::invalid("the host name is not a mail domain; add from = \"ADDRESS\"")
                })?,
        };
        let to = to.parse::<Mailboxes>().ok().filter(|to| to.iter().next().is_some());
        let to = to.ok_or_else(|| build_address_error("this"))?;
        let mut recipients = Vec::new();
        for mailbox in to.iter() {
            if !recipients.contains(&mailbox.email) {
                recipients.push(mailbox.email.clone());
            }
        }
        let sender = from.email.clone();
        let headers = to.into_iter().fold(MessageBuilder::new().from(from), MessageBuilder::to);
        let server = SmtpServer::parse(server).ok_or_else(|| {
            Error::invalid("smtp is not a server's URL; expected a value such as smtp://user:password@host:587, with ?tls=none if it has no TLS")
        })?;
        Ok(Self { server, headers, sender, recipients })
    }

    /// Returns a mailer for each recipient alone, with its address, if there are several.
    pub fn split_by_recipient(&self) -> Vec<(String, Self)> {
        let restrict = |recipient: &Address| {
            (recipient.to_string(), Self { recipients: vec![recipient.clone()], ..self.clone() })
        };
        self.recipients.iter().filter(|_| self.recipients.len() > 1).map(restrict).collect()
    }

    /// The `Message-ID` derives from `first_message`, so that a mailbox can drop a duplicate.
    pub async fn send(&self, rendered: &RenderedMessage, first_message: &Message) -> PostResult {
        let output = rendered.output.as_ref().map(|output| format!("\nLast output:\n{output}\n"));
        let (id, created_at) =
            (first_message.message_id, first_message.created_at.as_microsecond());
        let domain = self.sender.domain();
        let mail = (self.headers.clone())
            .message_id(Some(format!("<{created_at}.{id}.{}@{domain}>", rendered.body.len())))
            .subject(&rendered.title)
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{}\n{}", rendered.body, output.unwrap_or_default()));
        let content = match mail {
            Ok(mail) => mail.formatted(),
            Err(error) => return Delivery::Refused(error.to_string()).into(),
        };
        match self.server.send(&self.sender, &self.recipients, &content).await {
            Ok(rejections) if rejections.len() < self.recipients.len() => {
                PostResult { delivery: Delivery::Done, rejections }
            }
            Ok(rejections) => merge_rejections(&rejections).into(),
            Err(failure) => failure.into(),
        }
    }
}

/// The result of a mail that no recipient got. It is retried if any rejection is temporary.
fn merge_rejections(rejections: &[(String, Delivery)]) -> Delivery {
    let failures = || rejections.iter().map(|(_, failure)| failure);
    let reasons = failures().filter_map(Delivery::error).collect::<Vec<_>>().join("; ");
    match failures().all(|failure| matches!(failure, Delivery::Refused(_))) {
        true => Delivery::Refused(reasons),
        false => Delivery::Failed(reasons, None),
    }
}
