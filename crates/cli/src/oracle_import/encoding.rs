//! Decoding of a script's bytes.

use super::Result;

/// Replaces each invalid byte sequence. It is allowed in a comment, and refused in a value.
pub const INVALID_CHARACTER: char = '\0';

/// Decodes UTF-8, or UTF-16 with a byte order mark, and converts line ends to LF.
pub fn decode_script(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, data @ ..] => decode_utf16(data, u16::from_le_bytes),
        [0xfe, 0xff, data @ ..] => decode_utf16(data, u16::from_be_bytes),
        _ if bytes.contains(&0) => return Err("the script has NUL bytes; save it as UTF-8".into()),
        _ => decode_utf8(bytes),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], read_unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks().0.iter().map(|&pair| read_unit(pair));
    char::decode_utf16(units).map(|result| result.unwrap_or(INVALID_CHARACTER)).collect()
}

fn decode_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        if !chunk.invalid().is_empty() {
            text.push(INVALID_CHARACTER);
        }
    }
    text
}
