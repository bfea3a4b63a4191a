//! An error in a jobs file, with its source span.

use std::fmt::Display;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use batchwarden::{Error, internal::find_similar};

use super::sources::{SourceFile, Sources};
use crate::{notify, toml_file};

/// The number of bytes shown on each side of the start of the span.
const CONTEXT_BYTES: usize = 200;

#[derive(Debug)]
pub struct Diagnostic {
    span: Range<usize>,
    message: String,
    /// Whether the text in `span` is known to contain no secret.
    is_span_visible: bool,
}

impl Diagnostic {
    pub fn new(span: Range<usize>, message: impl Display) -> Self {
        Self { span, message: message.to_string(), is_span_visible: true }
    }

    /// Also masks the value in `span`, since it may be a secret.
    pub fn hide_value(self) -> Self {
        Self { is_span_visible: false, ..self }
    }

    /// Converts a span within a file to the offsets of [`Sources`].
    pub fn shift_span(self, base_offset: usize) -> Self {
        Self { span: self.span.start + base_offset..self.span.end + base_offset, ..self }
    }

    pub fn into_error(self, sources: &Sources) -> Error {
        let SourceFile { path, text, base_offset, .. } = sources.find_file(self.span.start);
        let span = self.span.start - base_offset..self.span.end.saturating_sub(*base_offset);
        let start = text.floor_char_boundary(span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |end| end + 1);
        let line_number = toml_file::get_line_number(text.as_bytes(), start);
        let line = text[line_start..].lines().next().unwrap_or_default();
        let to_line_offset = |offset: usize| line.floor_char_boundary(offset - line_start);
        let highlight =
            to_line_offset(start)..to_line_offset(span.end.clamp(start, start + CONTEXT_BYTES));

        let line = mask_values(line, if self.is_span_visible { highlight.clone() } else { 0..0 });
        let from = line.floor_char_boundary(highlight.start.saturating_sub(CONTEXT_BYTES));
        let excerpt = &line[from..line.ceil_char_boundary(highlight.start + CONTEXT_BYTES)];
        let highlight = AnnotationKind::Primary.span(highlight.start - from..highlight.end - from);
        let confusable =
            toml_file::describe_confusable(text, start).filter(|_| !self.is_span_visible);
        let reason = confusable.unwrap_or_else(|| notify::mask_urls(&self.message));
        let title = format!("{}:{line_number}: {reason}", path.display());
        let snippet = Snippet::source(excerpt).line_start(line_number).annotation(highlight);
        let report = Level::ERROR.no_name().primary_title(title).element(snippet);
        Error::invalid(Renderer::plain().render(&[report]))
    }
}

/// Masks the values in `line`, except in `visible_range`, since logs are less protected than the
/// file. Byte offsets are preserved.
fn mask_values(line: &str, visible_range: Range<usize>) -> String {
    let is_header = line.trim_start().starts_with('[') && !line.contains(['=', ',']);
    let after_key = line.trim_start_matches(|c: char| c.is_alphanumeric() || "_-. \t".contains(c));
    let key_end = if after_key.starts_with('=') { line.len() - after_key.len() } else { 0 };
    let mut masked = String::with_capacity(line.len());
    for (offset, c) in line.char_indices() {
        let is_visible = is_header || offset < key_end || visible_range.contains(&offset);
        match is_visible || " \t=[]{},'\"#".contains(c) {
            true => masked.push(c),
            false => masked.extend(std::iter::repeat_n('*', c.len_utf8())),
        }
    }
    masked
}

impl From<toml::de::Error> for Diagnostic {
    fn from(error: toml::de::Error) -> Self {
        let message = toml_file::format_parse_error(&error);
        Self { span: error.span().unwrap_or_default(), message, is_span_visible: false }
    }
}

/// Suggests the entry of `names` that is closest to `name`, if any is close.
pub fn suggest_name<'a>(name: &str, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    find_similar(name, names).map(|similar| format!("did you mean `{similar}`?"))
}
