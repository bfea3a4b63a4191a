//! The form `host=db dbname='my jobs'`.

use super::Settings;
use crate::Error;

pub(super) fn matches_syntax(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, _)| {
        let name = name.trim();
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
    })
}

pub(super) fn read(text: &str, settings: &mut Settings) -> Result<(), Error> {
    let mut remainder = text.trim_ascii_start();
    while !remainder.is_empty() {
        let pair = remainder.split_once('=').map(|(name, tail)| (name.trim_ascii_end(), tail));
        let Some((name, after_name)) = pair.filter(|(name, _)| !name.contains(' ')) else {
            return Err(Error::bad_settings(
                "a word has no \"=\" after it; put a value that has spaces in single quotes",
            ));
        };
        let (value, after_value) = parse_value(after_name.trim_ascii_start())?;
        settings.set(name, &value)?;
        remainder = after_value.trim_ascii_start();
    }
    Ok(())
}

/// Parses the value at the start of `text`, and returns it with the remaining input.
fn parse_value(text: &str) -> Result<(String, &str), Error> {
    let quoted = text.starts_with('\'');
    let mut characters = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            Some('\\') => value.extend(characters.next()),
            Some('\'') if quoted => break,
            Some(space) if !quoted && space.is_ascii_whitespace() => break,
            Some(character) => value.push(character),
            None if quoted => return Err(Error::bad_settings("unterminated single quote")),
            None => break,
        }
    }
    Ok((value, characters.as_str()))
}
