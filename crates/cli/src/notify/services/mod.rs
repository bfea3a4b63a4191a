//! Notification services.

mod chat;
mod email;
mod healthchecks;
mod http;
mod smtp;

use std::time::Duration;

use batchwarden::alert::{Delivery, Message};
use batchwarden::secrets;
use serde_json::{Value, json};

use super::render::RenderedMessage;

pub use email::Mailer;
pub use http::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A receiver that times out may have taken the message, so each timeout can cause a duplicate.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct PostResult {
    /// `Done` if any recipient got the post.
    pub delivery: Delivery,
    /// The rejected recipients of a partially delivered post, each with its result.
    pub rejections: Vec<(String, Delivery)>,
}

impl From<Delivery> for PostResult {
    fn from(delivery: Delivery) -> Self {
        Self { delivery, rejections: Vec::new() }
    }
}

impl PostResult {
    /// The post's result, followed by those of its rejected recipients.
    pub fn list_deliveries(&self) -> impl Iterator<Item = &Delivery> {
        std::iter::once(&self.delivery).chain(self.rejections.iter().map(|(_, failure)| failure))
    }
}

#[derive(Clone)]
pub enum Service {
    Slack(Endpoint),
    Teams(Endpoint),
    Webhook(Endpoint),
    Healthchecks(Endpoint),
    Email(Box<Mailer>),
}

impl Service {
    pub async fn send(&self, messages: &[Message]) -> PostResult {
        let render = || RenderedMessage::new(messages);
        let delivery = match self {
            Self::Slack(url) => url.post_json(&chat::build_slack_payload(&render())).await,
            Self::Teams(url) => url.post_json(&chat::build_teams_payload(&render())).await,
            Self::Webhook(endpoint) => {
                let RenderedMessage { title, output, .. } = render();
                let with_sanitized_output =
                    |message: &Message| Message { output: output.clone(), ..message.clone() };
                let messages: Vec<_> = messages.iter().map(with_sanitized_output).collect();
                let mut body = json!({ "title": title, "messages": messages });
                mask_free_text(&mut body);
                endpoint.post_json(&body).await
            }
            Self::Healthchecks(endpoint) => healthchecks::ping(endpoint, messages).await,
            Self::Email(mailer) => return mailer.send(&render(), &messages[0]).await,
        };
        delivery.into()
    }
}

fn describe_timeout(limit: Duration) -> Delivery {
    Delivery::Failed(format!("no answer in {} seconds", limit.as_secs()), None)
}

/// Masks secrets in the job-supplied fields of `body`, which the recording process may not have known.
fn mask_free_text(body: &mut Value) {
    for message in body["messages"].as_array_mut().into_iter().flatten() {
        for key in ["message", "phase"] {
            if let Some(Value::String(text)) = message.get_mut(key) {
                *text = secrets::mask(text).into_owned();
            }
        }
    }
}

/// Installs the process-wide crypto provider, which the HTTP and SMTP clients both use.
fn install_crypto_provider() {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
