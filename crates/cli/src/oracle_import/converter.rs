//! The state of a conversion.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::output::{Block, Statement};
use super::substitution::Substitution;
use super::value::{Type, Value};
use super::{Diagnostic, MAX_NESTING_DEPTH, Result};

/// The maximum total size of the values read from variables, which bounds the size of the output.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Converter {
    pub now: Timestamp,
    /// The line of the statement or argument that is being converted.
    pub line: u32,
    pub diagnostics: Vec<Diagnostic>,
    pub blocks: Vec<Block>,
    /// The jobs, programs and schedules that a refused statement creates or changes.
    pub refused_objects: HashSet<String>,
    /// The jobs and schedules whose literal `end_date` has passed.
    pub expired_objects: HashSet<String>,
    /// The owner prefix of each object, to detect two objects that would get the same name.
    pub object_owners: HashMap<String, String>,
    /// The schedules that the script has created, in upper case.
    pub schedule_names: HashSet<String>,
    /// The job numbers that `dbms_job.isubmit` has assigned.
    pub job_numbers: HashSet<String>,
    /// The first and last line of each top-level statement that belongs to the schema migration.
    pub omitted_lines: Vec<(u32, u32)>,
    /// The stored procedures, functions and packages whose bodies have a scheduler call.
    pub job_unit_names: HashSet<String>,
    pub substitution: Substitution,
    pub block: BlockState,
    reported_notes: HashSet<String>,
    expanded_bytes: usize,
}

/// The state of the current top-level block.
#[derive(Default)]
pub struct BlockState {
    pub output: Block,
    pub variables: HashMap<String, Variable>,
    /// The view that the current `WHERE` clause reads, as an index of `query::VIEWS`.
    pub view_index: Option<usize>,
    /// The number of enclosing `IF` and `FOR` statements.
    pub branch_depth: usize,
    pub loop_depth: usize,
    /// The index of the last statement that may raise `no_data_found` and has no handler yet.
    pub lookup_index: Option<usize>,
    /// Whether an error prevents the conversion of the whole block, and not only of one object.
    pub is_refused: bool,
    nesting_depth: usize,
}

#[derive(Clone)]
pub struct Variable {
    pub value: Value,
    /// The declared type, unless it is an anchored or user-defined type.
    pub declared_type: Option<Type>,
}

impl Converter {
    pub fn new(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    pub fn report_error(&mut self, message: String) {
        self.diagnostics.push(Diagnostic { line: self.line, message, is_error: true });
    }

    pub fn report_note(&mut self, message: impl Into<String>) {
        let message = message.into();
        self.diagnostics.push(Diagnostic { line: self.line, message, is_error: false });
    }

    /// Reports `message` only at its first occurrence in the script.
    pub fn report_note_once(&mut self, message: impl Into<String>) {
        let message = message.into();
        if self.reported_notes.insert(message.clone()) {
            self.report_note(message);
        }
    }

    /// Appends a statement that is not a call, such as a part of an `IF`.
    pub fn emit_sql(&mut self, sql: String) {
        let depth = self.block.branch_depth;
        self.block.output.statements.push(Statement { sql, depth, call: None });
    }

    /// Declares a PL/pgSQL variable of `sql_type`, and returns its name.
    pub fn declare_sql_variable(&mut self, sql_type: &str) -> String {
        let declarations = &mut self.block.output.declarations;
        let name = format!("v{}", declarations.len() + 1);
        declarations.push(format!("{name} {sql_type};"));
        name
    }

    pub fn read_variable(&mut self, name: &str) -> Result<Option<Value>> {
        let Some(variable) = self.block.variables.get(name) else { return Ok(None) };
        self.count_expanded_bytes(variable.value.get_size())?;
        Ok(Some(self.block.variables[name].value.clone()))
    }

    pub fn count_expanded_bytes(&mut self, byte_count: usize) -> Result<()> {
        self.expanded_bytes += byte_count;
        match self.expanded_bytes > MAX_EXPANDED_BYTES {
            true => Err("the script's variables expand to more than 64 MiB".into()),
            false => Ok(()),
        }
    }

    /// Runs `convert` one nesting level deeper.
    pub fn run_nested<T>(&mut self, convert: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.block.nesting_depth == MAX_NESTING_DEPTH {
            return Err(format!("nesting is deeper than {MAX_NESTING_DEPTH} levels"));
        }
        self.block.nesting_depth += 1;
        let result = convert(self);
        self.block.nesting_depth -= 1;
        result
    }
}
