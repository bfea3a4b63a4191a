//! A job's shell command and standard input.

use super::{Cron, lines::split_first_word, percent};

pub const DEFAULT_SHELL: &str = "/bin/sh";

/// Shell builtins and keywords, which need no `PATH` lookup.
const SHELL_BUILTINS: &str = "case cd command echo eval exec exit export for if printf set source test \
                        time trap true ulimit umask unset until while";

pub struct Command {
    pub text: String,
    pub input: String,
}

impl Command {
    pub fn parse(field: &str, cron: Option<Cron>) -> Result<Self, String> {
        let (mut text, input) = match cron {
            Some(Cron::Busybox) => (field.to_owned(), String::new()),
            _ => split_input(field, cron)?,
        };
        // Trailing whitespace is significant after a backslash.
        if !text.trim_end().ends_with('\\') {
            text.truncate(text.trim_end_matches([' ', '\t']).len());
        }
        if text.is_empty() {
            return Err("the line has no command; add one, or remove the line".into());
        }
        if ends_in_background(&text) {
            return Err(
                "the command runs in the background, so its exit status would be lost and it would \
                 hold the job's lock; remove the last `&`, and start a daemon with `setsid -f`"
                    .into(),
            );
        }
        Ok(Self { text, input })
    }

    /// Returns the first word if it is a program that is not found in `path`.
    pub fn find_unknown_program(&self, path: &str) -> Option<&str> {
        let (word, _) = split_first_word(&self.text);
        let is_program_name = word.starts_with(char::is_alphabetic)
            && word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let is_found = || {
            SHELL_BUILTINS.split(' ').any(|builtin| builtin == word)
                || std::env::split_paths(path).any(|directory| directory.join(word).is_file())
        };
        (is_program_name && !is_found()).then_some(word)
    }

    /// Whether the command starts a process with `&`, and neither waits for it nor detaches it.
    pub fn has_background_process(&self) -> bool {
        let text = self.text.as_str();
        let is_operator = |index: usize| {
            let (before, after) = (&text[..index], &text[index + 1..]);
            !before.ends_with(['&', '>', '<', '|', '\\'])
                && !after.starts_with(['&', '>'])
                && !percent::is_unterminated(&before.replace(['(', ')'], ""))
        };
        let mut words = text.split(|c: char| !c.is_alphanumeric());
        text.match_indices('&').any(|(index, _)| is_operator(index))
            && !words.any(|word| matches!(word, "wait" | "setsid"))
    }

    /// The value of `command` in a jobs file.
    pub fn to_toml(&self, shell: &str) -> toml::Value {
        let text = self.text.as_str();
        if !self.input.is_empty() {
            let pipe_script = r#"printf %s "$2" | "$SHELL" -c "$1""#;
            vec![DEFAULT_SHELL, "-c", pipe_script, "sh", text, &self.input].into()
        } else if shell == DEFAULT_SHELL {
            text.into()
        } else {
            vec![shell, "-c", text].into()
        }
    }
}

/// Splits `field` into command and standard input at the first unescaped `%`, as Vixie cron does.
fn split_input(mut field: &str, cron: Option<Cron>) -> Result<(String, String), String> {
    // These cronie and BSD options are our defaults: no mail on success, no syslog, no overlap.
    while let ("-n" | "-q" | "-s", remainder) = split_first_word(field) {
        field = remainder;
    }
    let (mut text, mut chars) = (String::new(), field.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' if percent::is_unterminated(&text)
                || cron.is_none() && percent::looks_literal(&text, chars.as_str()) =>
            {
                return Err("most crons end its command at an unescaped `%`; write `\\%`, \
                            or add --cron busybox if BusyBox read this, which keeps the `%`"
                    .into());
            }
            '%' => break,
            '\\' => match (chars.next(), cron) {
                (Some('%'), _) => text.push('%'),
                (Some('\\'), Some(Cron::Debian)) => text.push('\\'),
                (Some('\\'), None) => {
                    return Err("crons differ on two backslashes in a row; select one \
                                with --cron debian, --cron cronie or --cron busybox"
                        .into());
                }
                (other, _) => text.extend(std::iter::once('\\').chain(other)),
            },
            _ => text.push(c),
        }
    }
    Ok((text, decode_input(chars.as_str())))
}

fn ends_in_background(text: &str) -> bool {
    let code = text.split_once(" #").map_or(text, |(code, _)| code);
    let before = code.trim_end_matches([' ', '\t', ')']).strip_suffix('&');
    before.is_some_and(|before| !before.ends_with(['&', '\\']))
}

/// Decodes the text after the first `%`. Unlike in a command, a backslash after another escapes.
fn decode_input(field: &str) -> String {
    let lines: Vec<_> = field.split("\\%").map(|part| part.replace('%', "\n")).collect();
    let input = lines.join("%");
    if input.is_empty() || input.ends_with('\n') { input } else { input + "\n" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_command(field: &str, cron: Option<Cron>) -> (String, String) {
        let command = Command::parse(field, cron).unwrap();
        (command.text, command.input)
    }

    #[test]
    fn percent_signs_and_backslashes_are_read_as_cron_reads_them() {
        for (field, text, input) in [
            (r"date +\%F", "date +%F", ""),
            (r"grep 'a\.b' x\ ", r"grep 'a\.b' x\ ", ""),
            ("cat%", "cat", ""),
            ("cat%one%", "cat", "one\n"),
            ("-n cat %%two", "cat", "\ntwo\n"),
            (r"cat%one%two \% \x", "cat", "one\ntwo % \\x\n"),
        ] {
            assert_eq!(parse_command(field, None), (text.into(), input.into()), "{field}");
        }
        for (cron, text) in [(Cron::Debian, r"echo a\"), (Cron::Cronie, r"echo a\\")] {
            assert_eq!(parse_command(r"echo a\\%b", Some(cron)), (text.into(), "b\n".into()));
        }
    }

    #[test]
    fn only_a_trailing_ampersand_backgrounds_a_command() {
        for text in ["a &", "nohup a >log 2>&1 & # keep it up", "(a &)"] {
            assert!(ends_in_background(text), "{text}");
        }
        for text in ["a 2>&1", "a & b & wait", r"echo \&", "curl 'x?a&'"] {
            assert!(!ends_in_background(text), "{text}");
        }
    }
}
