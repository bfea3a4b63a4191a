//! Rendering messages as plain text, for every service.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anstream::adapter::strip_str;
use batchwarden::alert::{Alert, Event, Message};
use batchwarden::{internal::format_quantity, secrets};

use crate::terminal::{escape_control_characters, format_single_line};

const MAX_DIGEST_NAMES: usize = 30;

/// One post. It holds no control character but newlines and tabs.
pub struct RenderedMessage {
    pub title: String,
    pub body: String,
    pub output: Option<String>,
}

impl RenderedMessage {
    pub fn new(messages: &[Message]) -> Self {
        let (title, body, output) = match messages {
            [first] => (first.event.title(), render_body(&first.event), first.output.as_deref()),
            messages => (render_digest_title(messages), render_digest_body(messages), None),
        };
        Self {
            title: truncate_end(&format_single_line(&title), 300),
            body: sanitize_text(&body),
            output: output.map(sanitize_text),
        }
    }
}

/// Strips terminal codes and then masks secrets, since stripping can join the parts of a secret.
pub fn sanitize_text(text: &str) -> String {
    let text = strip_str(text).to_string().replace("\r\n", "\n").replace('\r', "\n");
    secrets::mask(&escape_control_characters(text.trim())).into_owned()
}

/// Truncates `text` to at most `max_bytes`, keeping the start.
pub fn truncate_end(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes - '…'.len_utf8())])
}

/// Truncates `text` to at most `max_bytes`, keeping the end.
pub fn truncate_start(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("…{}", &text[text.ceil_char_boundary(text.len() - max_bytes + '…'.len_utf8())..])
}

fn render_body(event: &Event) -> String {
    match event {
        Event::Opened(alert) | Event::Reminder(alert) => {
            let team = alert.owner_team.as_ref().map_or_default(|team| format!("\nTeam: {team}"));
            let message = truncate_end(&sanitize_text(&alert.message), 2000);
            format!("{message}\nNext: {}{team}", alert.command)
        }
        Event::Cleared(alert) => format!("This is over. It was: {}", alert.message),
        Event::Test(alert) => alert.message.clone(),
        Event::Run(run) => run.error_message.clone().unwrap_or_default(),
    }
}

/// The latest state of each alert, with whether it is cleared.
fn get_latest_states(messages: &[Message]) -> Vec<(bool, &Alert)> {
    let states = messages.iter().filter_map(|message| {
        let alert = message.event.alert()?;
        Some((alert.key(), (matches!(message.event, Event::Cleared(_)), alert)))
    });
    BTreeMap::from_iter(states).into_values().collect()
}

fn render_digest_title(messages: &[Message]) -> String {
    let (cleared, open): (Vec<_>, Vec<_>) =
        get_latest_states(messages).into_iter().partition(|(cleared, _)| *cleared);
    let count_alerts = |n: usize| format_quantity(n, "alert");
    match (open.iter().map(|(_, alert)| alert.level).max(), cleared.len()) {
        (None, cleared) => format!("[cleared] digest: {} over", count_alerts(cleared)),
        (Some(level), 0) => format!("[{level}] digest: {} open", count_alerts(open.len())),
        (Some(level), cleared) => {
            format!("[{level}] digest: {} open, {cleared} over", count_alerts(open.len()))
        }
    }
}

/// Renders a paragraph for each alert kind, in descending severity.
fn render_digest_body(messages: &[Message]) -> String {
    let mut groups = BTreeMap::<_, Vec<&Alert>>::new();
    for (cleared, alert) in get_latest_states(messages) {
        groups.entry((cleared, Reverse(alert.level), alert.kind.as_str())).or_default().push(alert);
    }
    let mut body = String::new();
    for ((cleared, Reverse(level), _), alerts) in groups {
        let format_name = |alert: &&Alert| truncate_end(&format_single_line(&alert.subject()), 60);
        let names: Vec<_> = alerts.iter().take(MAX_DIGEST_NAMES).map(format_name).collect();
        let state = if cleared { "cleared" } else { level.as_str() };
        body += &format!("[{state}] {} ({}): {}", alerts[0].kind, alerts.len(), names.join(", "));
        if alerts.len() > names.len() {
            body += &format!(" and {} more", alerts.len() - names.len());
        }
        let example = format_single_line(&sanitize_text(&alerts[0].message));
        body += &format!("\n{}: {}\n\n", names[0], truncate_end(&example, 200));
    }
    body + "Next: batchwarden check"
}
