//! The queries with which a script tests whether a job, program or schedule exists.

use super::Result;
use super::converter::{Converter, Variable};
use super::cursor::Cursor;
use super::lexer::{TokenKind, truncate_text};
use super::value::{SESSION_USER, Type, Value};

/// For each view: its name after `USER_`, `ALL_` or `DBA_`, its replacement, and its supported columns.
const VIEWS: [(&str, &str, &[&str]); 4] = [
    ("SCHEDULER_JOBS", "dbms_scheduler.user_scheduler_jobs", &["job_name", "enabled", "state"]),
    ("SCHEDULER_PROGRAMS", "dbms_scheduler.user_scheduler_programs", &["program_name"]),
    ("SCHEDULER_SCHEDULES", "dbms_scheduler.user_scheduler_schedules", &["schedule_name"]),
    ("JOBS", "dbms_job.user_jobs", &["job", "what", "broken"]),
];

/// Returns the value of a column of `VIEWS[view_index]`, whose name in SQL begins with `prefix`.
pub fn resolve_column(view_index: usize, prefix: &str, name: &str) -> Option<Value> {
    if matches!(name, "OWNER" | "SCHEMA_USER") {
        return Some(Value::Runtime(Type::Text, SESSION_USER.into()));
    }
    let column = VIEWS[view_index].2.iter().find(|column| column.eq_ignore_ascii_case(name))?;
    let column_type = if *column == "job" { Type::Number } else { Type::Text };
    Some(Value::Runtime(column_type, format!("{prefix}{column}")))
}

impl Converter {
    /// Converts the text after `SELECT`.
    pub fn convert_select_into(&mut self, mut cursor: Cursor) -> Result<()> {
        let mut selection = cursor.read_until("INTO");
        cursor.expect_tokens("INTO")?;
        let variable_name = cursor.read_qualified_name()?;
        if cursor.accept_tokens("FROM DUAL") {
            cursor.expect_end()?;
            let value = self.evaluate_all(selection)?;
            return self.assign_variable(variable_name, value);
        }
        if !selection.accept_tokens("COUNT") {
            return self.convert_column_lookup(selection, variable_name, cursor);
        }
        let counted_column = selection.read_parenthesized()?.tokens.last();
        selection.expect_end()?;
        // These columns are never null.
        if !counted_column.is_some_and(|token| token.text == "1" || token.is_any("* JOB JOB_NAME"))
        {
            return Err("expected `COUNT(*)`".into());
        }
        let (_, from_clause) = self.convert_from_clause(cursor)?;
        let sql_name = self.bind_output_variable(variable_name, Type::Number)?;
        self.emit_sql(format!("select count(*) into {sql_name} {from_clause};"));
        Ok(())
    }

    /// Converts `SELECT INTO` of a column, its `MIN` or `MAX`, or 1. `cursor` is at `FROM`.
    fn convert_column_lookup(
        &mut self,
        mut selection: Cursor,
        variable_name: String,
        cursor: Cursor,
    ) -> Result<()> {
        let (view_index, from_clause) = self.convert_from_clause(cursor)?;
        let aggregate = ["min", "max"].into_iter().find(|name| selection.accept_tokens(name));
        if aggregate.is_some() {
            let argument = selection.read_parenthesized()?;
            selection.expect_end()?;
            selection = argument;
        }
        let value = if matches!(selection.tokens, [token] if token.kind == TokenKind::Number && token.text == "1")
        {
            Some(Value::Runtime(Type::Number, "1".into()))
        } else {
            let name = selection.read_qualified_name()?;
            selection.expect_end()?;
            resolve_column(view_index, "", name.rsplit('.').next().unwrap_or(&name))
        };
        let Some(Value::Runtime(column_type, column)) = value else {
            let columns = VIEWS[view_index].2.join(", ");
            return Err(format!("`SELECT INTO` supports only the columns {columns}"));
        };
        let sql_name = self.bind_output_variable(variable_name, column_type)?;
        if let Some(function) = aggregate {
            self.emit_sql(format!("select {function}({column}) into {sql_name} {from_clause};"));
        } else {
            self.block.lookup_index = Some(self.block.output.statements.len());
            self.emit_sql(format!("select {column} into strict {sql_name} {from_clause};"));
        }
        Ok(())
    }

    /// Converts the text after `FOR`.
    pub fn convert_for(&mut self, cursor: &mut Cursor) -> Result<()> {
        let record_name = cursor.read_identifier()?;
        cursor.expect_tokens("IN")?;
        let query = cursor.read_parenthesized();
        let mut query = query.map_err(|_| "`FOR` is supported only over a query of jobs")?;
        query.expect_tokens("SELECT")?;
        let selection = query.read_until("FROM");
        // The whole row is selected, so an alias or expression would change what a field means.
        let has_alias = selection
            .tokens
            .array_windows()
            .any(|pair: &[_; 2]| pair.iter().all(|token| token.kind != TokenKind::Symbol));
        if has_alias || selection.tokens.iter().any(|token| token.is_any("( ||")) {
            return Err("the query of `FOR` may select only columns, without aliases".into());
        }
        let (view_index, from_clause) = self.convert_from_clause(query)?;
        cursor.expect_tokens("LOOP")?;
        let sql_name = self.declare_sql_variable("record");
        let mut shadowed_variables = Vec::new();
        for column in VIEWS[view_index].2.iter().chain(&["owner"]) {
            let column = column.to_ascii_uppercase();
            let value = resolve_column(view_index, &format!("{sql_name}."), &column);
            let variable = Variable { value: value.unwrap_or(Value::Null), declared_type: None };
            let name = format!("{record_name}.{column}");
            shadowed_variables.push((name.clone(), self.block.variables.insert(name, variable)));
        }
        self.block.loop_depth += 1;
        self.convert_branch(cursor, format!("for {sql_name} in select * {from_clause} loop"))?;
        self.block.loop_depth -= 1;
        self.restore_variables(shadowed_variables);
        self.emit_sql("end loop;".into());
        cursor.expect_tokens("END LOOP ;")
    }

    /// Converts `FROM view [alias] [WHERE condition]`, and returns the view's index too.
    fn convert_from_clause(&mut self, mut cursor: Cursor) -> Result<(usize, String)> {
        cursor.expect_tokens("FROM")?;
        let name = cursor.read_qualified_name()?;
        let suffix = ["USER_", "ALL_", "DBA_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        let view_index = VIEWS.iter().position(|view| Some(view.0) == suffix).ok_or_else(|| {
            format!("{} is not a view of jobs, programs or schedules", truncate_text(&name))
        })?;
        let mut sql = format!("from {}", VIEWS[view_index].1);
        if !cursor.is_at_any("WHERE") {
            // The alias is optional.
            cursor.read_identifier().ok();
        }
        if cursor.accept_tokens("WHERE") {
            self.block.view_index = Some(view_index);
            let condition = self.evaluate_all(cursor);
            self.block.view_index = None;
            sql += &format!(" where {}", condition?.convert_to(Type::Boolean)?.to_sql()?);
        } else {
            cursor.expect_end()?;
        }
        Ok((view_index, sql))
    }
}
