//! The substitution variables of SQL*Plus, such as `&schema`.

use std::collections::HashMap;

use super::Result;
use super::converter::Converter;
use super::lexer::{Token, measure_prefix, truncate_text};

#[derive(Default)]
pub struct Substitution {
    is_disabled: bool,
    /// By uppercase name. The value is `None` if it comes from a prompt, a query or another variable.
    definitions: HashMap<String, Option<String>>,
}

impl Substitution {
    /// Applies the SQL*Plus `command`, whose arguments are `line`.
    pub fn apply_command(&mut self, command: Token, line: &str) {
        let uppercase_line = line.to_uppercase();
        let words = uppercase_line.split([' ', '\t', ';', '=']).filter(|word| !word.is_empty());
        let words: Vec<_> = words.collect();
        if let Some(name) = words.first().filter(|_| command.is_any("ACC ACCEPT DEF DEFINE")) {
            let value = line.split_once('=').filter(|_| command.is_any("DEF DEFINE"));
            self.definitions.insert(name.to_string(), value.and_then(|pair| parse_value(pair.1)));
        }
        for &[option, value] in words.array_windows() {
            if option == "NEW_VALUE" {
                self.definitions.insert(value.to_owned(), None);
            } else if command.is("SET") && matches!(option, "DEF" | "DEFINE" | "SCAN") {
                self.is_disabled = value == "OFF";
            }
        }
    }
}

/// Returns `None` for a value that has another variable, or a quote that could end a literal.
fn parse_value(text: &str) -> Option<String> {
    let text = text.trim().trim_end_matches(';');
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let value =
        unquote('\'').or_else(|| unquote('"')).or_else(|| text.split_whitespace().next())?;
    (!value.contains(['&', '\'', '"'])).then(|| value.to_owned())
}

impl Converter {
    /// Replaces each defined variable in the string `text`.
    pub fn substitute_variables(&mut self, text: String) -> Result<String> {
        if self.substitution.is_disabled {
            return Ok(text);
        }
        let (mut output, mut remainder) = (String::new(), text.as_str());
        while let Some(index) = remainder.find('&') {
            let (prefix, reference) = remainder.split_at(index);
            let name = reference.strip_prefix("&&").unwrap_or(&reference[1..]);
            let (name, suffix) =
                name.split_at(measure_prefix(name, |c| c.is_alphanumeric() || c == '_'));
            output += prefix;
            remainder = suffix;
            let uppercase_name = name.to_uppercase();
            match self.substitution.definitions.get(&uppercase_name) {
                Some(Some(value)) => {
                    self.count_expanded_bytes(value.len())?;
                    output.extend(self.substitution.definitions[&uppercase_name].as_deref());
                    remainder = suffix.strip_prefix('.').unwrap_or(suffix);
                }
                Some(None) => {
                    return Err(format!(
                        "&{} is not a constant; write its value",
                        truncate_text(name)
                    ));
                }
                None => {
                    output += &reference[..reference.len() - suffix.len()];
                    if !name.is_empty() {
                        self.report_note(
                            "`&` is imported as text, because no `DEFINE` sets its variable",
                        );
                    }
                }
            }
        }
        Ok(output + remainder)
    }
}
