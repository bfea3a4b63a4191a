//! Formatting of numbers and job output.

pub use batchwarden::internal::{format_count as count, format_quantity as counted};
use batchwarden::internal::{format_seconds, truncate_text};

pub fn format_duration(seconds: &f64) -> String {
    format_seconds(*seconds)
}

/// Sanitizes `text` and truncates it for display in a list.
pub fn format_preview(text: &str) -> String {
    truncate_text(sanitize_text(text), 240)
}

/// Renders `text` like a terminal: strips colour codes, and keeps only the last state of
/// a redrawn line. Other control and bidirectional formatting characters become U+FFFD.
pub fn sanitize_text(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut line_start = 0;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
                chars.next_if(|c| ('@'..='~').contains(c));
            }
            '\r' if matches!(chars.peek(), Some('\n' | '\r') | None) => {}
            '\r' => output.truncate(line_start),
            '\n' => {
                output.push(c);
                line_start = output.len();
            }
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => output.push('\u{fffd}'),
            _ if c.is_control() && c != '\t' => output.push('\u{fffd}'),
            _ => output.push(c),
        }
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_are_applied_or_replaced() {
        assert_eq!(
            sanitize_text("\x1b[1;31mred\x1b[0m\r\n10%\r50%\r100%\nend\r"),
            "red\n100%\nend"
        );
        assert_eq!(sanitize_text("a\x07\u{202e}b\tc\x1b["), "a\u{fffd}\u{fffd}b\tc");
    }
}
