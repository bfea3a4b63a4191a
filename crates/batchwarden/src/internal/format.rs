//! Formatting that the library, the command line and the dashboard share.

use std::fmt::Display;
use std::time::Duration;

/// Formats the integer `number` with thousands separators.
///
/// ```
/// let counts = [0, 999, -100, -1_234_567].map(batchwarden::internal::format_count);
/// assert_eq!(counts, ["0", "999", "-100", "-1,234,567"]);
/// ```
pub fn format_count(number: impl Display) -> String {
    let text = number.to_string();
    let digits = text.trim_start_matches('-');
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{}{}", &text[..text.len() - digits.len()], Vec::from_iter(groups).join(","))
}

/// Formats `number` with `noun` in singular or plural: `1 job`, `1,200 jobs`.
pub fn format_quantity(number: impl Display, noun: &str) -> String {
    let number = format_count(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Formats `duration` with its two largest units.
///
/// ```
/// # use {batchwarden::internal::format_duration, std::time::Duration};
/// assert_eq!(format_duration(Duration::from_secs(5405)), "1h 30m");
/// assert_eq!(format_duration(Duration::from_millis(2500)), "2.5s");
/// ```
pub fn format_duration(duration: Duration) -> String {
    let format_units = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        s @ 1..10 if duration.subsec_millis() >= 100 => {
            format!("{s}.{}s", duration.subsec_millis() / 100)
        }
        s @ 1..60 => format!("{s}s"),
        s @ 60..3600 => format_units(s / 60, "m", s % 60, "s"),
        s @ 3600..86_400 => format_units(s / 3600, "h", s % 3600 / 60, "m"),
        s => format_units(s / 86_400, "d", s % 86_400 / 3600, "h"),
    }
}

/// Like [`format_duration`], for a duration in `seconds`. A negative value is formatted as zero.
pub fn format_seconds(seconds: f64) -> String {
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Formats a time that is `elapsed_seconds` in the past: `5m ago`, `in 2h 10m`.
pub fn format_age(elapsed_seconds: i64) -> String {
    let duration = format_duration(Duration::from_secs(elapsed_seconds.unsigned_abs()));
    match elapsed_seconds {
        0 => "just now".to_owned(),
        1.. => format!("{duration} ago"),
        _ => format!("in {duration}"),
    }
}

/// Formats `1,200 rows`, or `1,200 of 5,000 rows` if `total` is known.
pub fn format_row_progress(done: i64, total: Option<i64>) -> String {
    match total {
        Some(total) => format!("{} of {}", format_count(done), format_quantity(total, "row")),
        None => format_quantity(done, "row"),
    }
}

/// Truncates `text` to `max_chars` characters, followed by an ellipsis.
pub fn truncate_text(text: String, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Returns the entry of `candidates` most similar to `word`, if `word` is a likely misspelling.
///
/// ```
/// # use batchwarden::internal::find_similar;
/// assert_eq!(find_similar("Biling", ["export", "billing"]), Some("billing"));
/// assert_eq!(find_similar("backup", ["export", "billing"]), None);
/// ```
pub fn find_similar<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(256).collect();
    let add_score = |name: &'a str| (strsim::jaro(&word, &name.to_lowercase()), name);
    let similar = candidates.into_iter().map(add_score).filter(|(score, _)| *score > 0.8);
    similar.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1))).map(|(_, name)| name)
}
