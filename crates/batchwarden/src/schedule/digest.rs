//! The digests by which schedulers detect that a stored job differs from their own.
//!
//! The digested text is a stored format. If two versions encode one job differently, each redefines
//! the job whenever it loads it, so neither the fields nor their encoding may change. Fields of
//! [`Definition`] that are not listed here are compared with the stored row instead.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::queries::timings::Timing;
use crate::run::{Definition, Settings};

pub(super) fn compute_digest(text: &str) -> String {
    Sha256::digest(text).iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

/// A row of `timing`, whose `digest` also covers `encoded_definition`.
pub(super) fn build_timing(
    origin: Option<&str>,
    rule: Option<String>,
    settings: &Settings,
    encoded_definition: &str,
) -> Timing {
    let (per_host, date_offset) = (settings.per_host, settings.date_offset.to_string());
    let slots_digest = compute_digest(&format!("{} {per_host}", encode_text(&rule)));
    let digest = compute_digest(&format!("{slots_digest} {date_offset} {encoded_definition}"));
    Timing { origin: origin.map(str::to_owned), rule, per_host, date_offset, slots_digest, digest }
}

pub(super) fn encode_definition(definition: &Definition, parents: &[String]) -> String {
    let alert_level = definition.alert_level.map(|level| capitalize(level.as_str()));
    let fields = [
        ("source", capitalize(definition.source.as_str())),
        ("group", encode_text(&definition.group)),
        ("display_name", encode_text(&definition.display_name)),
        ("owner_team", encode_text(&definition.owner_team)),
        ("schedule", encode_text(&definition.schedule)),
        ("tz", encode_text(&definition.tz)),
        ("expected", encode_duration(definition.expected)),
        ("sla", encode_duration(definition.sla)),
        ("stall", encode_duration(definition.stall)),
        ("grace", encode_duration(definition.grace)),
        ("alert_after", encode_option(definition.alert_after.map(|count| count.to_string()))),
        ("alert_level", encode_option(alert_level)),
        ("keep", encode_duration(definition.keep)),
        ("keep_failed", encode_duration(definition.keep_failed)),
    ];
    let fields = fields.map(|(name, value)| format!("{name}: {value}")).join(", ");
    let parents: Vec<_> = parents.iter().map(|parent| quote_text(parent)).collect();
    format!("Definition {{ {fields} }} [{}]", parents.join(", "))
}

fn encode_option(value: Option<String>) -> String {
    value.map_or_else(|| "None".to_owned(), |value| format!("Some({value})"))
}

fn encode_text(text: &Option<String>) -> String {
    encode_option(text.as_deref().map(quote_text))
}

fn quote_text(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => r"\n".to_owned(),
        '\r' => r"\r".to_owned(),
        '\t' => r"\t".to_owned(),
        _ => character.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// A decimal number of the largest unit, up to seconds, of which the duration has at least one.
fn encode_duration(duration: Option<Duration>) -> String {
    encode_option(duration.map(|duration| {
        let nanoseconds = duration.as_nanos();
        let (unit, digit_count) = [("s", 9), ("ms", 6), ("µs", 3)]
            .into_iter()
            .find(|(_, digit_count)| nanoseconds >= 10_u128.pow(*digit_count))
            .unwrap_or(("ns", 0));
        let (scale, width) = (10_u128.pow(digit_count), digit_count as usize);
        let number = format!("{}.{:0width$}", nanoseconds / scale, nanoseconds % scale);
        format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
    }))
}

fn capitalize(name: &str) -> String {
    name[..1].to_ascii_uppercase() + &name[1..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Level, Source};

    #[test]
    fn the_digested_text_is_frozen() {
        let definition = Definition {
            source: Source::File,
            display_name: Some("月次 \"close\"\\\n".to_owned()),
            tz: Some("UTC".to_owned()),
            sla: Some(Duration::from_mins(45)),
            stall: Some(Duration::from_millis(1_050)),
            grace: Some(Duration::from_millis(100)),
            alert_after: Some(3),
            alert_level: Some(Level::Critical),
            keep: Some(Duration::ZERO),
            ..Definition::default()
        };
        let expected = concat!(
            r#"Definition { source: File, group: None, display_name: Some("月次 \"close\"\\\n"), "#,
            r#"owner_team: None, schedule: None, tz: Some("UTC"), expected: None, sla: Some(2700s), "#,
            "stall: Some(1.05s), grace: Some(100ms), alert_after: Some(3), ",
            r#"alert_level: Some(Critical), keep: Some(0ns), keep_failed: None } ["a", "b"]"#
        );
        assert_eq!(encode_definition(&definition, &["a".to_owned(), "b".to_owned()]), expected);
    }
}
