//! The error type, and helpers that format its messages.

use std::{fmt, ops::Range};

pub(crate) type Span = Range<usize>;

/// An error in a schedule, a named calendar or a time zone name.
///
/// `Display` prints the calendar, the message and the hint on one line. To show the location,
/// underline [`span`](Self::span) in [`text`](Self::text).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    hint: String,
    span: Span,
    text: Option<String>,
    calendar: Option<String>,
}

impl Error {
    pub(crate) fn new(span: Span, message: impl Into<String>, hint: impl Into<String>) -> Self {
        let (message, hint) = (message.into(), hint.into());
        Self(Box::new(Details { message, hint, span, text: None, calendar: None }))
    }

    /// Sets the text that the span refers to. Only the first call, the innermost, takes effect.
    pub(crate) fn with_source(mut self, text: &str, calendar: Option<&str>) -> Self {
        if self.0.text.is_none() {
            self.0.text = Some(text.to_owned());
            self.0.calendar = calendar.map(str::to_owned);
        }
        self
    }

    /// The description of the error.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The suggested fix.
    pub fn hint(&self) -> &str {
        &self.0.hint
    }

    /// The erroneous text: a name, or the expression of the schedule or of a calendar that it uses.
    pub fn text(&self) -> &str {
        self.0.text.as_deref().unwrap_or_default()
    }

    /// The invalid byte range of [`text`](Self::text); empty if a token is missing.
    pub fn span(&self) -> Range<usize> {
        self.0.span.clone()
    }

    /// The named calendar that contains the error, spelled as it was defined.
    pub fn calendar(&self) -> Option<&str> {
        self.0.calendar.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.calendar() {
            write!(f, "in calendar {}: ", quote(name))?;
        }
        write!(f, "{}; {}", self.message(), self.hint())
    }
}

impl std::error::Error for Error {}

/// Quotes `text` for a message, truncated and without control characters.
pub(crate) fn quote(text: &str) -> String {
    const MAX_QUOTED_CHARS: usize = 48;
    let prefix: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let ellipsis = if prefix.len() < text.len() { "..." } else { "" };
    format!("`{}{ellipsis}`", prefix.escape_debug())
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn find_closest<T: AsRef<str>>(
    word: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let word = word.to_lowercase();
    let tolerance = (word.chars().count() / 3).clamp(1, 3);
    let get_distance = |name: &T| strsim::osa_distance(&word, &name.as_ref().to_lowercase());
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(word.len()) <= 4 * tolerance)
        .map(|candidate| (get_distance(&candidate), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

pub(crate) fn suggest<T: AsRef<str>>(
    word: &str,
    candidates: impl IntoIterator<Item = T>,
    fallback: &str,
) -> String {
    match find_closest(word, candidates) {
        Some(candidate) => format!("did you mean {}?", quote(candidate.as_ref())),
        None => fallback.to_owned(),
    }
}
