//! The psql script.

use std::collections::HashSet;

use super::Diagnostic;
use super::lexer::truncate_text;

/// The delimiter of each `DO` block. [`quote_literal`] keeps it out of the block's body.
const DOLLAR_QUOTE: &str = "$import$";

/// The encoding is set because in one such as SJIS a backslash could be read as part of a character.
const HEADER: &str = r"\set ON_ERROR_STOP on
set client_encoding = 'UTF8';
begin;
-- In a transaction that has an id, dbms_scheduler commits no call separately.
do 'begin perform pg_current_xact_id(); end';
set local batchwarden.has_warned = true;
-- Plans that are cached while the tables are small must use indexes.
set local enable_seqscan = off;
set local jit = off;
";

#[derive(Default)]
pub struct Block {
    pub line: u32,
    pub declarations: Vec<String>,
    pub statements: Vec<Statement>,
}

pub struct Statement {
    pub sql: String,
    /// The indentation level.
    pub depth: usize,
    pub call: Option<Call>,
}

#[derive(Default)]
pub struct Call {
    pub line: u32,
    /// The objects that the call creates or changes.
    pub targets: Vec<String>,
    /// The program and schedule that it assigns to a job.
    pub dependencies: Vec<String>,
    /// Whether it stops or disables a job, which fails if there is no such job or run.
    pub is_deactivation: bool,
    /// Whether it does nothing in that case.
    pub ignores_missing_target: bool,
}

/// Quotes `text` so that it is the same value for any `standard_conforming_strings`.
pub fn quote_literal(text: &str) -> String {
    let has_delimiter = text.contains(DOLLAR_QUOTE);
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\'' | '\\' => escaped.extend([c, c]),
            '$' if has_delimiter => escaped.push_str("\\x24"),
            '\n' | '\t' => escaped.push(c),
            _ if c.is_ascii_control() => escaped += &format!("\\x{:02x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    format!("{}'{escaped}'", if escaped.contains('\\') { "E" } else { "" })
}

/// Renders `blocks` without the calls for `refused_objects` and for the jobs that depend on them.
pub fn render_script(
    mut blocks: Vec<Block>,
    mut refused_objects: HashSet<String>,
    omitted_lines: &[(u32, u32)],
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<String> {
    for call in blocks.iter().flat_map(Block::iter_calls) {
        if call.dependencies.iter().any(|name| refused_objects.contains(name)) {
            refused_objects.extend(call.targets.iter().cloned());
        }
    }
    let mut script = String::new();
    for block in &mut blocks {
        block.statements.retain(|statement| {
            let Some(call) = &statement.call else { return true };
            let refused_name = call.targets.iter().find(|name| refused_objects.contains(*name));
            if let Some(name) = refused_name {
                let name = truncate_text(name);
                let message = format!("omitted, because a line that {name} needs is refused");
                diagnostics.push(Diagnostic { line: call.line, message, is_error: false });
            }
            refused_name.is_none()
        });
        if block.iter_calls().next().is_some() {
            block.render_into(&mut script);
        }
    }
    let mut comments = String::new();
    for (first, last) in omitted_lines {
        comments += &format!("-- Omitted, for the schema migration: lines {first} to {last}.\n");
    }
    (!script.is_empty()).then(|| format!("{HEADER}{comments}{script}\ncommit;"))
}

impl Block {
    pub fn iter_calls(&self) -> impl Iterator<Item = &Call> {
        self.statements.iter().filter_map(|statement| statement.call.as_ref())
    }

    fn render_into(&self, script: &mut String) {
        *script += &format!("\n-- line {}\ndo {DOLLAR_QUOTE}\n", self.line);
        if !self.declarations.is_empty() {
            *script += &format!("declare\n    {}\n", self.declarations.join("\n    "));
        }
        *script += "begin\n";
        for Statement { sql, depth, call } in &self.statements {
            let indent = "    ".repeat(depth + 1);
            let conditions = match call {
                Some(call) if call.ignores_missing_target && call.is_deactivation => {
                    "undefined_object or object_not_in_prerequisite_state"
                }
                Some(call) if call.ignores_missing_target => "undefined_object",
                _ => {
                    *script += &format!("{indent}{sql}\n");
                    continue;
                }
            };
            *script += &format!(
                "{indent}begin {sql}\n{indent}exception when {conditions} then null; end;\n"
            );
        }
        *script += &format!("end {DOLLAR_QUOTE};\n");
    }
}
