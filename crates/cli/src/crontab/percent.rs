//! Recognising a `%` that was meant as part of a command, where Vixie cron starts its input.

/// Whether `command` ends inside quotes or a substitution, so that no shell could run it.
pub fn is_unterminated(command: &str) -> bool {
    let (mut closing_delimiters, mut chars) = (Vec::new(), command.chars().peekable());
    let mut is_word_start = true;
    while let Some(c) = chars.next() {
        match (closing_delimiters.last().copied(), c) {
            (Some(closer), c) if c == closer => drop(closing_delimiters.pop()),
            (Some('\''), _) => {}
            (_, '\\') => drop(chars.next()),
            (None, '#') if is_word_start => break,
            (_, '$') if chars.next_if_eq(&'(').is_some() => closing_delimiters.push(')'),
            (_, '$') if chars.next_if_eq(&'{').is_some() => closing_delimiters.push('}'),
            (_, '`') => closing_delimiters.push('`'),
            (Some('"'), _) => {}
            (_, '"' | '\'') => closing_delimiters.push(c),
            (_, '(') => closing_delimiters.push(')'),
            _ => {}
        }
        is_word_start = c.is_whitespace();
    }
    !closing_delimiters.is_empty()
}

/// Whether the `%` between `command` and `remainder` looks like part of a format, a URL or a percentage.
pub fn looks_literal(command: &str, remainder: &str) -> bool {
    let last_word = command.rsplit([' ', '\t']).next().unwrap_or_default();
    let letter_count = remainder.chars().take_while(char::is_ascii_alphabetic).count();
    let is_directive = letter_count == 1 && !last_word.ends_with(char::is_alphanumeric);
    let is_percentage = last_word.parse::<f64>().is_ok()
        && remainder.chars().next().is_none_or(char::is_whitespace);
    let is_format_or_url = last_word.starts_with('+') || last_word.contains("://");
    is_format_or_url || last_word.contains('=') || is_directive || is_percentage
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_quotes_and_substitutions_are_unterminated() {
        for command in
            ["tar cf $(date +", "echo \"$(date '+", "echo `date +", "echo ${f", "printf '"]
        {
            assert!(is_unterminated(command), "{command}");
        }
        for command in [r#"mail -s "it's (late" joe"#, r"echo \' $(ls) ${x}", "cat # it's"] {
            assert!(!is_unterminated(command), "{command}");
        }
    }
}
