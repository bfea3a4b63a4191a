//! Posting to a URL that is a secret.

use std::time::Duration;

use batchwarden::{Error, Result, alert::Delivery};
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Response, Url, redirect};
use serde_json::Value;

use super::{CONNECT_TIMEOUT, RESPONSE_TIMEOUT, describe_timeout};

#[derive(Clone)]
pub struct Endpoint(pub(super) Url);

impl Endpoint {
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let message = "the value is not a URL; expected one that begins with https://";
        url.map(Self).ok_or_else(|| Error::invalid(message))
    }

    /// The URL's path, if it is long enough to be a token and not a word such as `/alerts`.
    pub fn get_secret_path(&self) -> Option<&str> {
        const MIN_TOKEN_LENGTH: usize = 20;
        let path = self.0.path().trim_matches('/');
        (path.len() >= MIN_TOKEN_LENGTH && path.contains(|c: char| c.is_ascii_digit()))
            .then_some(path)
    }

    pub async fn post_json(&self, json: &Value) -> Delivery {
        self.post("application/json", json.to_string()).await.err().unwrap_or(Delivery::Done)
    }

    /// Posts `body`, and returns the first chunk of a 2xx response.
    pub async fn post(&self, content_type: &str, body: String) -> Result<String, Delivery> {
        let send_future = async {
            let request = self.build_client()?.post(self.0.clone());
            request.header(CONTENT_TYPE, content_type).body(body).send().await
        };
        let mut response =
            send_future.await.map_err(|error| match error.is_timeout() && !error.is_connect() {
                true => describe_timeout(RESPONSE_TIMEOUT),
                false => Delivery::Failed(format_root_cause(&error.without_url()), None),
            })?;
        let first_chunk = response.chunk().await.ok().flatten().unwrap_or_default();
        let (status, response_text) =
            (response.status(), String::from_utf8_lossy(&first_chunk).trim().to_owned());
        // Slack gives its reason in one word. Any longer response might repeat the URL.
        let is_word = (1..50).contains(&response_text.len())
            && response_text.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        let reason = match is_word && !self.0.as_str().contains(&response_text) {
            true => format!("HTTP {status} ({response_text})"),
            false => format!("HTTP {status}"),
        };
        match status.as_u16() {
            200..300 => Ok(response_text),
            408 | 429 | 500.. => Err(Delivery::Failed(reason, parse_retry_after(&response))),
            _ => Err(Delivery::Refused(reason)),
        }
    }

    /// Disables redirects, which would turn the POST into a GET or send it to another host.
    fn build_client(&self) -> reqwest::Result<Client> {
        super::install_crypto_provider();
        let builder =
            Client::builder().redirect(redirect::Policy::none()).timeout(RESPONSE_TIMEOUT);
        let builder = builder.connect_timeout(CONNECT_TIMEOUT).user_agent("batchwarden");
        // Plain HTTP must work on a host that has no certificates to load.
        if self.0.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()
    }
}

fn format_root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), format_root_cause)
}

fn parse_retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    batchwarden::duration::parse(text).ok().or_else(|| {
        let until = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
        until.duration_since(Timestamp::now()).try_into().ok()
    })
}
