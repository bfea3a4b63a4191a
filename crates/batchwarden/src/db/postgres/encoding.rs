//! Storing any text in a database whose encoding lacks some characters.
//!
//! Such a character is stored as `{U+20AC}`, and read back as itself, so names still compare equal.
//! The escape has no backslash or quote, and so needs no escaping in JSON or `COPY` data.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::sync::Mutex;

use tokio_postgres::Client;
use tokio_postgres::types::{FromSql, Type};

use crate::db::{Reply, Statement, Value};
use crate::runtime::sync::lock_mutex;
use crate::{BoxError, Result};

const ESCAPE_PREFIX: &str = "{U+";

/// Escapes and unescapes one connection's text.
#[derive(Default)]
pub(crate) struct TextCodec {
    /// Whether the database can store each non-ASCII character used so far, as the server reports.
    is_storable: Mutex<HashMap<char, bool>>,
}

impl TextCodec {
    /// Returns `None` if a database with `server_encoding` stores any UTF-8 text as it is.
    pub(crate) fn for_encoding(server_encoding: &str) -> Option<Self> {
        (!matches!(server_encoding, "UTF8" | "SQL_ASCII")).then(Self::default)
    }

    /// Costs a round trip only if `text` has a non-ASCII character that is new to this connection.
    pub(super) async fn encode_text(&self, client: &Client, text: &str) -> Result<String> {
        let unknown: BTreeSet<char> = {
            let known = lock_mutex(&self.is_storable);
            text.chars().filter(|c| !c.is_ascii() && !known.contains_key(c)).collect()
        };
        if !unknown.is_empty() {
            let list = unknown.iter().map(char::to_string).collect::<Vec<_>>().join(" ");
            let query = "select batchwarden.list_unstorable_characters($1)";
            let row = client.query_typed_one(query, &[(&list.as_bytes(), Type::BYTEA)]).await?;
            let unstorable = String::from_utf8_lossy(row.try_get(0)?);
            let known = &mut *lock_mutex(&self.is_storable);
            known.extend(unknown.into_iter().map(|character| (character, true)));
            known.extend(unstorable.chars().map(|character| (character, false)));
        }
        let known = lock_mutex(&self.is_storable);
        Ok(escape_text(text, |character| known[&character]))
    }

    pub(super) async fn encode_statements(
        &self,
        client: &Client,
        statements: &[Statement],
    ) -> Result<Vec<Statement>> {
        let mut statements = statements.to_vec();
        for statement in &mut statements {
            for param in &mut statement.params {
                if let Value::Text(Some(text)) = param {
                    *text = self.encode_text(client, text).await?;
                }
            }
        }
        Ok(statements)
    }
}

pub(super) fn decode_replies(replies: &mut [Reply]) {
    for cell in replies.iter_mut().flat_map(|reply| &mut reply.cells).flatten() {
        if let Value::Text(Some(text)) = cell
            && text.contains(ESCAPE_PREFIX)
        {
            *text = unescape_text(text);
        }
    }
}

/// `is_storable` is called only for non-ASCII characters.
fn escape_text(text: &str, is_storable: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let needs_escape = match character.is_ascii() {
            true => text[index..].starts_with(ESCAPE_PREFIX),
            false => !is_storable(character),
        };
        if needs_escape {
            let _ = write!(escaped, "{ESCAPE_PREFIX}{:04X}}}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Text that SQL callers wrote is not escaped, so only what `escape_text` can produce is decoded.
fn unescape_text(text: &str) -> String {
    fn parse_escape(part: &str) -> Option<(char, &str)> {
        let (digits, remainder) = part.split_once('}')?;
        let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
        let is_canonical = format!("{:04X}", u32::from(character)) == digits;
        (is_canonical && (character == '{' || !character.is_ascii()))
            .then_some((character, remainder))
    }
    let mut parts = text.split(ESCAPE_PREFIX);
    let mut unescaped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let _ = match parse_escape(part) {
            Some((character, remainder)) => write!(unescaped, "{character}{remainder}"),
            None => write!(unescaped, "{ESCAPE_PREFIX}{part}"),
        };
    }
    unescaped
}

/// Text with U+FFFD for each invalid byte sequence. A SQL_ASCII database stores any bytes, and its
/// `substr` can split a UTF-8 character.
pub(super) struct LossyText<'a>(pub(super) Cow<'a, str>);

impl<'a> FromSql<'a> for LossyText<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(
            <&str>::from_sql(kind, raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::from),
        ))
    }

    fn accepts(kind: &Type) -> bool {
        <&str>::accepts(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_is_read_back_unchanged() {
        for (text, expected) in [
            ("café 5€ 😀", "café 5{U+20AC} {U+1F600}"),
            ("{U+20AC}{€", "{U+007B}U+20AC}{{U+20AC}"),
            (r#"{"U+": "{U+"}"#, r#"{"U+": "{U+007B}U+"}"#),
        ] {
            assert_eq!(escape_text(text, |character| character <= 'ÿ'), expected);
            assert_eq!(unescape_text(expected), text);
        }
    }

    #[test]
    fn text_that_only_resembles_an_escape_is_kept() {
        let text = "{U+0022} {U+20ac} {U+D800} {U+} {U+0020AC} {U+20AC";
        assert_eq!(unescape_text(text), text);
    }
}
