//! Splits a date expression into tokens.

use crate::error::{Error, Span};

const MAX_BYTES: usize = 4_000;
const TWO_CHARACTER_SYMBOLS: [&str; 5] = ["::", "<=", ">=", "<>", "!="];

/// A word, a number, a symbol, or a string with its quotes. The last token is empty.
#[derive(Clone)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    pub span: Span,
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Returns the tokens of `text`, without white space and comments.
pub(super) fn split_tokens(text: &str) -> Result<Vec<Token<'_>>, Error> {
    if text.len() > MAX_BYTES {
        let message = format!("the date expression is longer than {MAX_BYTES} bytes");
        let excess = text.floor_char_boundary(MAX_BYTES)..text.len();
        return Err(Error::new(excess, message, "shorten it, or use a calendar expression"));
    }
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = text[start..].chars().next() {
        let remainder = &text[start..];
        let measure_prefix = |predicate: fn(char) -> bool| {
            remainder.len() - remainder.trim_start_matches(predicate).len()
        };
        let measure_delimited = |label: &str, terminator: &str| {
            let offset = remainder[terminator.len()..].find(terminator);
            offset.map(|offset| offset + 2 * terminator.len()).ok_or_else(|| {
                let message = format!("the {label} is not terminated");
                Error::new(start..text.len(), message, format!("add `{terminator}`"))
            })
        };
        let (length, is_token) = match first {
            _ if first.is_whitespace() || first == '\u{feff}' => (first.len_utf8(), false),
            _ if remainder.starts_with("--") => (measure_prefix(|c| c != '\n'), false),
            _ if remainder.starts_with("/*") => (measure_delimited("comment", "*/")?, false),
            _ if TWO_CHARACTER_SYMBOLS.iter().any(|s| remainder.starts_with(s)) => (2, true),
            '\'' => (measure_delimited("string", "'")?, true),
            '0'..='9' | '.' => (measure_prefix(|c| c.is_ascii_digit() || c == '.'), true),
            _ => (measure_prefix(is_word_char).max(first.len_utf8()), true),
        };
        if is_token {
            tokens.push(Token { text: &remainder[..length], span: start..start + length });
        }
        start += length;
    }
    tokens.push(Token { text: "", span: start..start });
    Ok(tokens)
}
