//! The password file, `~/.pgpass`: lines of `host:port:database:user:password`.

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::settings::read_text_file;

/// Returns the password of the first matching line, or the reason that there is none.
pub(crate) fn find_password(path: &Path, expected_fields: [&str; 4]) -> Result<Vec<u8>, String> {
    let format_error = |reason: &dyn Display| format!("{} {reason}", path.display());
    let metadata = path.metadata().map_err(|_| format_error(&"was not found"))?;
    if !metadata.is_file() {
        return Err(format_error(&"is not a plain file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(format_error(&"is ignored because others have access to it (chmod 600 it)"));
    }
    let text = read_text_file(path)
        .map_err(|error| format_error(&format_args!("cannot be read ({})", error.kind())))?;
    if text.contains(&0) {
        return Err(format_error(&"is not saved as UTF-8"));
    }
    text.split(|byte| b"\r\n".contains(byte))
        .filter(|line| !line.starts_with(b"#"))
        .find_map(|line| match_password_line(line, expected_fields))
        .filter(|password| !password.is_empty())
        .ok_or_else(|| format_error(&format_args!("has no line for {}", expected_fields.join(":"))))
}

fn match_password_line(mut line: &[u8], expected_fields: [&str; 4]) -> Option<Vec<u8>> {
    for value in expected_fields {
        line = line.strip_prefix(b"*:").or_else(|| strip_field(line, value))?;
    }
    let mut password = Vec::new();
    loop {
        line = match line {
            [] | [b':', ..] => return Some(password),
            [b'\\', byte, remainder @ ..] | [byte, remainder @ ..] => {
                password.push(*byte);
                remainder
            }
        };
    }
}

/// Compares byte by byte, like libpq, so that the colons of an IPv6 address need no escapes.
fn strip_field<'a>(mut line: &'a [u8], value: &str) -> Option<&'a [u8]> {
    for byte in value.bytes() {
        line = line.trim_prefix(b"\\").strip_prefix(&[byte])?;
    }
    line.strip_prefix(b":")
}
