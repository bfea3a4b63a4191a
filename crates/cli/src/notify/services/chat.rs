//! Slack and Teams payloads. All text goes in fields that are not parsed as markup.

use serde_json::{Value, json};

use crate::notify::render::{RenderedMessage, truncate_end, truncate_start};

/// Slack rejects the whole post if a section exceeds this length.
const MAX_SLACK_SECTION_BYTES: usize = 3000;

/// These limits keep the card under Teams' 20 KB, even if JSON escaping doubles every byte.
const MAX_TEAMS_BODY_BYTES: usize = 5000;
const MAX_TEAMS_OUTPUT_BYTES: usize = 2500;

pub fn build_slack_payload(rendered: &RenderedMessage) -> Value {
    let block = |kind, text| json!({ "type": kind, "text": { "type": "plain_text", "text": text, "emoji": false } });
    let mut blocks = vec![
        block("header", escape_for_slack(&rendered.title, 150, truncate_end)),
        block("section", escape_for_slack(&rendered.body, MAX_SLACK_SECTION_BYTES, truncate_end)),
    ];
    if let Some(output) = rendered.output.as_ref().filter(|output| !output.is_empty()) {
        let text = format!("Last output:\n{output}");
        let text = escape_for_slack(&text, MAX_SLACK_SECTION_BYTES, truncate_start);
        blocks.push(block("section", text));
    }
    let text = format!("{}\n{}", rendered.title, rendered.body);
    let text = escape_for_slack(&text, MAX_SLACK_SECTION_BYTES, truncate_end);
    json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false, "blocks": blocks })
}

/// Escapes `text` and truncates it to `max_bytes` without splitting an escape sequence.
fn escape_for_slack(text: &str, max_bytes: usize, trim: fn(&str, usize) -> String) -> String {
    let mut max_length = max_bytes;
    loop {
        let escaped =
            trim(text, max_length).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        if escaped.len() <= max_bytes {
            return escaped;
        }
        max_length -= (escaped.len() - max_bytes).div_ceil("&amp;".len());
    }
}

pub fn build_teams_payload(rendered: &RenderedMessage) -> Value {
    let block = |text: String, style: &str, value: &str| json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text, style: value }] });
    let mut body = vec![
        block(rendered.title.clone(), "weight", "Bolder"),
        block(truncate_end(&rendered.body, MAX_TEAMS_BODY_BYTES), "weight", "Default"),
    ];
    if let Some(output) = &rendered.output {
        body.push(block(truncate_start(output, MAX_TEAMS_OUTPUT_BYTES), "fontType", "Monospace"));
    }
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "content": { "type": "AdaptiveCard", "version": "1.4", "msteams": { "width": "Full" }, "body": body },
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worst_case_text_fits_both_payload_limits() {
        for unit in ["&", "\"", "\n", "\u{1f600}", "a<"] {
            let text = unit.repeat(10_000);
            let rendered = RenderedMessage {
                title: truncate_end(&text, 300),
                body: text.clone(),
                output: Some(text),
            };
            assert!(build_teams_payload(&rendered).to_string().len() < 20_000);
            let post = build_slack_payload(&rendered);
            for (block, limit) in post["blocks"].as_array().unwrap().iter().zip([150, 3000, 3000]) {
                let text = block["text"]["text"].as_str().unwrap();
                assert!((limit / 2..=limit).contains(&text.len()), "{unit:?}: {}", text.len());
                assert!(!text.replace("&amp;", "").replace("&lt;", "").contains(['&', '<']));
            }
        }
    }
}
