//! Conversion of an Oracle script with `dbms_scheduler` and `dbms_job` calls to a psql script.
//!
//! No input token is copied to the output. Values are evaluated and quoted again, and every
//! identifier in the output is a constant of this module or a generated variable name.

mod block;
mod call;
mod converter;
mod cursor;
mod date_format;
mod encoding;
mod expression;
mod functions;
mod lexer;
mod names;
mod omission;
mod output;
mod query;
mod script;
mod signatures;
mod substitution;
mod time;
mod validation;
mod value;

use std::fmt;

use jiff::Timestamp;

use converter::Converter;

/// The maximum depth of blocks, `IF`, `FOR` and expressions together.
const MAX_NESTING_DEPTH: usize = 32;

/// The error is a message for the line that is being converted.
type Result<T> = std::result::Result<T, String>;

pub struct Imported {
    /// The psql script, or `None` if no call was converted.
    pub sql: Option<String>,
    /// Sorted by line.
    pub diagnostics: Vec<Diagnostic>,
}

/// A diagnostic for a line. It never quotes an action or an argument, which may contain a password.
pub struct Diagnostic {
    line: u32,
    message: String,
    pub is_error: bool,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error { " is refused" } else { "" };
        write!(f, "line {}{severity}: {}", self.line, self.message)
    }
}

/// Converts `bytes`. `now` determines which literal end dates have passed. The error is for the whole file.
pub fn import(bytes: &[u8], now: Timestamp) -> Result<Imported> {
    let text = encoding::decode_script(bytes)?;
    let mut converter = Converter::new(now);
    converter.convert_script(&text);
    let Converter { blocks, refused_objects, omitted_lines, mut diagnostics, .. } = converter;
    let sql = output::render_script(blocks, refused_objects, &omitted_lines, &mut diagnostics);
    diagnostics.sort_by_key(|diagnostic| diagnostic.line);
    Ok(Imported { sql, diagnostics })
}
