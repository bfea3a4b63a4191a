//! Text formatting.

use batchwarden::internal::format_age;
use jiff::{Timestamp, tz::TimeZone};

/// Escapes control characters in `text`, so that job output cannot inject terminal commands.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        let is_bidi_control = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\n' && c != '\t') || is_bidi_control {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Like [`escape_control_characters`], on one line.
pub fn format_single_line(text: &str) -> String {
    escape_control_characters(text.trim_end()).replace(['\n', '\t'], " ")
}

pub fn format_local_time(instant: Timestamp) -> String {
    TimeZone::system().to_datetime(instant).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Formats `instant` relative to `now`: `5m ago`, `in 2h 10m`.
pub fn format_relative_time(instant: Timestamp, now: Timestamp) -> String {
    format_age(now.duration_since(instant).as_secs())
}
