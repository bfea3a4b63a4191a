//! The names of jobs, programs and schedules.

use super::Result;
use super::converter::Converter;
use super::cursor::Cursor;
use super::lexer::{Lexer, Token, is_identifier_character, truncate_text};
use super::value::Value;

const MAX_NAME_BYTES: usize = 128;

struct ObjectName {
    owner: Option<String>,
    name: String,
}

impl Converter {
    /// Removes the owner prefixes from a comma list of names, and appends each name to `names`.
    pub fn convert_names(&mut self, value: Value, names: &mut Vec<String>) -> Result<Value> {
        let Value::Text(text) = &value else { return Ok(value) };
        let mut items = Vec::new();
        for ObjectName { owner, name } in parse_names(text)? {
            names.push(name.clone());
            if let Some(owner) = owner {
                let first_owner = self.object_owners.entry(name.clone()).or_insert(owner.clone());
                if *first_owner != owner {
                    return Err(format!(
                        "{first_owner}.{name} and {owner}.{name} would have the same name"
                    ));
                }
                self.report_note_once(format!(
                    "the owner {owner} is removed from names: the objects belong to the login of psql"
                ));
            }
            let is_plain =
                |c: char| c.is_ascii() && is_identifier_character(c) && !c.is_lowercase();
            items.push(if name.chars().all(is_plain) { name } else { format!("\"{name}\"") });
        }
        Ok(Value::Text(items.join(",")))
    }
}

fn parse_names(text: &str) -> Result<Vec<ObjectName>> {
    let build_error =
        || format!("{:?} is not a name of 1 to {MAX_NAME_BYTES} bytes", truncate_text(text));
    let tokens: Vec<_> = Lexer::new(text).collect();
    let mut cursor = Cursor { tokens: &tokens };
    let read_name = |cursor: &mut Cursor| {
        let name = cursor.read_identifier().ok();
        name.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).ok_or_else(build_error)
    };
    let mut names = Vec::new();
    loop {
        let first = read_name(&mut cursor)?;
        names.push(match cursor.accept_tokens(".") {
            true => ObjectName { owner: Some(first), name: read_name(&mut cursor)? },
            false => ObjectName { owner: None, name: first },
        });
        if !cursor.accept_tokens(",") {
            let is_valid = cursor.peek().is_none() && !text.contains("--") && !text.contains("/*");
            return if is_valid { Ok(names) } else { Err(build_error()) };
        }
    }
}

/// Returns the literal names in a call's `name` or `job_name` argument, or else in its first argument.
/// `cursor` is at the arguments, which need not be valid.
pub fn find_call_targets(mut cursor: Cursor) -> Vec<String> {
    let tokens = cursor.read_statement().tokens;
    let named_target = tokens.array_windows().find_map(|[parameter, arrow, value]| {
        (parameter.is_any("NAME JOB_NAME") && arrow.is("=>")).then_some(value)
    });
    let first_argument =
        tokens.get(if tokens.get(2).is_some_and(|token| token.is("=>")) { 3 } else { 1 });
    let literal = named_target.or(first_argument).filter(|token| token.is_string());
    let names = literal.and_then(|token| parse_names(token.text).ok()).unwrap_or_default();
    names.into_iter().map(|object| object.name).collect()
}

/// Returns the literal targets of every `dbms_scheduler` call in a block that could not be parsed.
pub fn find_block_targets(tokens: &[Token]) -> Vec<String> {
    let calls = tokens.split(|token| token.is("DBMS_SCHEDULER")).skip(1);
    // Each begins with a dot and the procedure's name.
    let argument_lists = calls.filter_map(|tokens| tokens.get(2..));
    argument_lists.flat_map(|tokens| find_call_targets(Cursor { tokens })).collect()
}
