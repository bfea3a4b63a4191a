//! Parsing crontab lines into comments, settings and jobs.

const FIELD_SEPARATORS: [char; 2] = [' ', '\t'];

pub enum Line<'a> {
    Blank,
    Comment(&'a str),
    Setting { name: &'a str, value: &'a str },
    Job { schedule: String, remainder: &'a str },
}

/// Returns the lines of `text` with their numbers, for any line ending.
pub fn enumerate_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')))
}

pub fn parse_line(line: &str) -> Result<Line<'_>, String> {
    let line = line.trim_start();
    if line.is_empty() {
        return Ok(Line::Blank);
    }
    if let Some(comment) = line.strip_prefix('#') {
        return Ok(Line::Comment(comment));
    }
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the line is not UTF-8; convert the file, for example with iconv".into());
    }
    // A leading dash only keeps the job out of cronie's log.
    let job_line = line.trim_prefix('-');
    let is_job = job_line.starts_with(|c: char| c.is_ascii_digit() || "*@~".contains(c));
    // `H` is Jenkins's hashed minute, unless it is the name of a variable.
    let (first_word, remainder) = split_first_word(job_line);
    let is_hashed = first_word == "H" && !remainder.starts_with('=')
        || ["H/", "H(", "H,"].iter().any(|prefix| first_word.starts_with(prefix));
    if is_job || is_hashed { parse_job(job_line) } else { parse_setting(line) }
}

/// The first word of `text`, and what follows the blanks after it.
pub fn split_first_word(text: &str) -> (&str, &str) {
    let (word, remainder) = text.split_once(FIELD_SEPARATORS).unwrap_or((text, ""));
    (word, remainder.trim_start_matches(FIELD_SEPARATORS))
}

fn parse_job(line: &str) -> Result<Line<'_>, String> {
    let (mut fields, mut remainder) = (Vec::new(), line);
    for _ in 0..if line.starts_with('@') { 1 } else { 5 } {
        let field;
        (field, remainder) = split_first_word(remainder);
        fields.push(field);
    }
    if remainder.is_empty() {
        return Err("too few fields; a job has five time fields and then a command".into());
    }
    if split_first_word(remainder).0.chars().all(|c| c.is_ascii_digit() || "*?/,-".contains(c)) {
        return Err("unexpected sixth time field, which is ambiguous; write this job in the jobs file, with `quartz:`, `spring:` or `supercronic:` before its schedule".into());
    }
    Ok(Line::Job { schedule: fields.join(" "), remainder })
}

/// Cron expands nothing in a value, and `#` is part of it.
fn parse_setting(line: &str) -> Result<Line<'_>, String> {
    let build_syntax_error =
        || "the line is neither NAME=VALUE nor a job with five time fields".to_owned();
    let (name, value) = line.split_once('=').ok_or_else(build_syntax_error)?;
    let name = strip_quotes(name).filter(|name| !name.is_empty()).ok_or_else(build_syntax_error)?;
    if name.contains(char::is_whitespace) {
        return Err(match split_first_word(name).0 {
            "export" => "cron has no `export`; remove that word".to_owned(),
            _ => build_syntax_error(),
        });
    }
    let value = strip_quotes(value)
        .ok_or("its value begins with a quote, so it must end at the next one; put any comment on its own line")?;
    Ok(Line::Setting { name, value })
}

fn strip_quotes(text: &str) -> Option<&str> {
    let text = text.trim_matches(FIELD_SEPARATORS);
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].strip_suffix(quote).filter(|t| !t.contains(quote)),
        _ => Some(text),
    }
}
