//! Reading TOML files, and formatting their parse errors.

use std::io::{self, Read};
use std::path::Path;

use batchwarden::{Error, Result};
use serde::de::DeserializeOwned;

use crate::notify::mask_urls;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The file's text, with no byte order mark and with LF for every line end.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is larger than {limit} MiB; split it")));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = get_line_number(error.as_bytes(), error.utf8_error().valid_up_to());
        io::Error::other(format!("line {line} is not UTF-8; save the file in that encoding"))
    })?;
    Ok(text.trim_prefix('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The error names the line and does not quote it, since it may hold a password.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let reason =
            describe_confusable(text, offset).unwrap_or_else(|| format_parse_error(&error));
        Error::invalid(format!("line {}: {reason}", get_line_number(text.as_bytes(), offset)))
    })
}

/// Returns the 1-based number of the line that contains `offset`.
pub fn get_line_number(text: &[u8], offset: usize) -> usize {
    text[..offset].split(|byte| *byte == b'\n').count()
}

/// Returns the parser's message, without the value that serde would quote.
pub fn format_parse_error(error: &toml::de::Error) -> String {
    let wrong_type = error.message().strip_prefix("invalid type: ");
    match wrong_type.and_then(|detail| detail.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("this takes {}", expected.replace("a map", "a table")),
        None => mask_urls(error.message()),
    }
}

/// Describes the character at `offset` if it is confusable with TOML syntax, as in pasted text.
pub fn describe_confusable(text: &str, offset: usize) -> Option<String> {
    let line_start = text.get(..offset)?.rfind('\n').map_or(0, |index| index + 1);
    if text[line_start..].starts_with("```") {
        return Some("this is a Markdown code fence; delete the line".to_owned());
    }
    let character = text.get(offset..)?.chars().next()?;
    let (description, hint) = match character {
        '“' | '”' | '‘' | '’' => ("a typographic quote", "use an ASCII quote"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "delete it")
        }
        _ if character.is_whitespace() && !character.is_ascii() => {
            ("a special space", "use an ASCII space")
        }
        _ => return None,
    };
    Some(format!("there is {description} here, U+{:04X}; {hint}", u32::from(character)))
}
