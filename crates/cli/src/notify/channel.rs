//! One address that messages are posted to.

use batchwarden::alert::{Alert, Event, Message, Receiver};
use jiff::Timestamp;

use super::services::{PostResult, Service};

#[derive(Clone)]
pub struct Channel {
    /// The table's name and the service's, as in `ops/slack`.
    pub name: String,
    /// `None` for a liveness ping, which subscribes to no events.
    pub(super) receiver: Option<Receiver>,
    pub(super) service: Service,
}

impl Channel {
    /// The name under which the outbox keeps the messages that only `recipient` did not get.
    pub(super) fn format_recipient_name(&self, recipient: &str) -> String {
        format!("{}/{recipient}", self.name)
    }

    /// Returns this channel plus, for several recipients, one each to retry rejections independently.
    pub(super) fn expand_recipients(&self) -> Vec<Self> {
        let mut channels = vec![self.clone()];
        if let (Service::Email(mailer), Some(receiver)) = (&self.service, &self.receiver) {
            channels.extend(mailer.split_by_recipient().into_iter().map(|(recipient, mailer)| {
                let name = self.format_recipient_name(&recipient);
                let receiver = Some(Receiver { name: name.clone(), ..receiver.clone() });
                Self { name, receiver, service: Service::Email(Box::new(mailer)) }
            }));
        }
        channels
    }

    /// Posts `messages` in one request. An empty slice sends a liveness ping.
    pub(super) async fn post(&self, messages: &[Message]) -> PostResult {
        self.service.send(messages).await
    }

    /// Posts a test message, bypassing the outbox.
    pub async fn test(&self) -> PostResult {
        let text = format!("This is a test of {}. Nothing is wrong.", self.name);
        let event = Event::Test(Alert::example(text));
        self.post(&[Message { message_id: 0, created_at: Timestamp::now(), event, output: None }])
            .await
    }
}
