//! Delivering alerts to Slack, Teams, e-mail, webhooks and healthchecks.

mod channel;
mod deliver;
mod file;
mod render;
mod services;
mod target;

pub use channel::Channel;
pub use deliver::{evaluate_and_deliver, follow};
pub use file::read_channels;
pub use target::{Target, add_secret_variable, list_secret_variables};

/// Masks each URL in `text`, except its scheme. Byte offsets are preserved.
pub fn mask_urls(text: &str) -> String {
    let mut parts = text.split("://");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| {
        let end =
            part.find(|c: char| c.is_whitespace() || c == '"' || c == '\'').unwrap_or(part.len());
        format!("{text}://{}{}", "*".repeat(end), &part[end..])
    })
}
