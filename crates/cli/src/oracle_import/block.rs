//! The statements of a PL/SQL block.

use super::Result;
use super::converter::{Converter, Variable};
use super::cursor::Cursor;
use super::lexer::{Token, truncate_text};
use super::output::Statement;
use super::value::{Type, Value};

impl Converter {
    /// Converts one statement. It returns an error only if the block's structure is unknown after it.
    pub fn convert_statement(&mut self, cursor: &mut Cursor) -> Result<()> {
        self.update_line(cursor);
        if cursor.is_at_any("BEGIN DECLARE") {
            self.run_nested(|converter| converter.convert_block(cursor))
        } else if cursor.accept_tokens("IF") {
            self.run_nested(|converter| converter.convert_if(cursor))
        } else if cursor.accept_tokens("FOR") {
            self.run_nested(|converter| converter.convert_for(cursor))
        } else if let Some(token) = cursor.peek().filter(|token| token.is_any("WHILE LOOP CASE")) {
            Err(format!("{} is not supported", token.describe()))
        } else {
            if let Err(message) = self.convert_simple_statement(cursor.read_statement()) {
                self.report_error(message);
                self.block.is_refused = true;
            }
            Ok(())
        }
    }

    pub fn update_line(&mut self, cursor: &Cursor) {
        self.line = cursor.peek().map_or(self.line, |token| token.line);
    }

    pub fn convert_statements(&mut self, cursor: &mut Cursor) -> Result<()> {
        while cursor.peek().is_some() && !cursor.is_at_any("END EXCEPTION ELSE ELSIF WHEN") {
            self.convert_statement(cursor)?;
        }
        self.update_line(cursor);
        Ok(())
    }

    fn convert_block(&mut self, cursor: &mut Cursor) -> Result<()> {
        let mut shadowed_variables = Vec::new();
        cursor.accept_tokens("DECLARE");
        while !cursor.accept_tokens("BEGIN") {
            self.update_line(cursor);
            if let Some((name, variable)) = self.convert_declaration(cursor.read_statement())? {
                let shadowed = self.block.variables.insert(name.clone(), variable);
                shadowed_variables.push((name, shadowed));
            }
        }
        let first_index = self.block.output.statements.len();
        let outer_lookup_index = self.block.lookup_index;
        self.convert_statements(cursor)?;
        if cursor.accept_tokens("EXCEPTION") {
            self.convert_handlers(cursor, first_index, outer_lookup_index)?;
        }
        cursor.expect_tokens("END")?;
        // The label is optional.
        cursor.read_identifier().ok();
        if cursor.peek().is_some() {
            cursor.expect_tokens(";")?;
        }
        self.restore_variables(shadowed_variables);
        Ok(())
    }

    pub fn restore_variables(&mut self, shadowed_variables: Vec<(String, Option<Variable>)>) {
        for (name, shadowed) in shadowed_variables.into_iter().rev() {
            match shadowed {
                Some(variable) => self.block.variables.insert(name, variable),
                None => self.block.variables.remove(&name),
            };
        }
    }

    fn convert_declaration(&mut self, mut cursor: Cursor) -> Result<Option<(String, Variable)>> {
        if cursor.is_at_any("PROCEDURE FUNCTION CURSOR TYPE SUBTYPE") {
            return Err(cursor.build_error("the declaration of a variable"));
        }
        let name = cursor.read_identifier()?;
        if name == "PRAGMA" || cursor.accept_tokens("EXCEPTION") {
            return Ok(None);
        }
        cursor.accept_tokens("CONSTANT");
        let declared_type = Type::from_declaration(cursor.read_until(":= DEFAULT"));
        let value = match cursor.read_token() {
            Some(_) => self.evaluate_all(cursor)?,
            None => Value::Null,
        };
        Ok(Some((name, self.build_variable(value, declared_type)?)))
    }

    /// A value that is known only at run time is stored in a PL/pgSQL variable, to be evaluated once.
    fn build_variable(&mut self, value: Value, declared_type: Option<Type>) -> Result<Variable> {
        let value = match declared_type {
            Some(declared_type) => value.convert_to(declared_type)?,
            None => value,
        };
        let Value::Runtime(value_type, sql) = value else {
            return Ok(Variable { value, declared_type });
        };
        let name = self.declare_sql_variable(value_type.get_sql_name());
        self.emit_sql(format!("{name} := {sql};"));
        Ok(Variable { value: Value::Runtime(value_type, name), declared_type })
    }

    fn get_variable(&self, name: &str) -> Result<&Variable> {
        let variable = self.block.variables.get(name);
        variable.ok_or_else(|| format!("the variable {} is not declared", truncate_text(name)))
    }

    pub fn assign_variable(&mut self, name: String, value: Value) -> Result<()> {
        if self.block.branch_depth > 0 || self.block.lookup_index.is_some() {
            return self.assign_at_run_time(name, value);
        }
        let declared_type = self.get_variable(&name)?.declared_type;
        let variable = self.build_variable(value, declared_type)?;
        self.block.variables.insert(name, variable);
        Ok(())
    }

    /// Converts an assignment that a condition or an exception may skip.
    fn assign_at_run_time(&mut self, name: String, value: Value) -> Result<()> {
        let variable = self.get_variable(&name)?;
        let value_type = variable.declared_type.or(variable.value.get_type()).or(value.get_type());
        let value_type = value_type.unwrap_or(Type::Number);
        let value = value.convert_to(value_type)?;
        match (&value, value_type) {
            (Value::Number(number), _) if number.fract() == 0.0 => {}
            (Value::Null, Type::Number | Type::Text) | (_, Type::Boolean) => {}
            _ => {
                return Err(
                    "a conditional assignment supports only an integer, a boolean or NULL".into()
                );
            }
        }
        let sql_name = self.bind_output_variable(name, value_type)?;
        self.emit_sql(format!("{sql_name} := {};", value.to_sql()?));
        Ok(())
    }

    /// Returns the PL/pgSQL variable that receives a value of `value_type` for the variable `name`.
    pub fn bind_output_variable(&mut self, name: String, value_type: Type) -> Result<String> {
        if self.block.loop_depth > 0 {
            return Err("an assignment inside `FOR` is not supported".into());
        }
        // A bind variable is declared outside the block, if at all.
        let initial_value = match self.get_variable(&name) {
            Ok(Variable { value: Value::Runtime(current_type, sql), .. })
                if *current_type == value_type =>
            {
                return Ok(sql.clone());
            }
            Ok(variable) => variable.value.clone().convert_to(value_type)?,
            Err(_) if name.starts_with(':') => Value::Null,
            Err(message) => return Err(message),
        };
        let sql_type =
            if value_type == Type::Number { "bigint" } else { value_type.get_sql_name() };
        let sql_name =
            self.declare_sql_variable(&format!("{sql_type} := {}", initial_value.to_sql()?));
        let value = Value::Runtime(value_type, sql_name.clone());
        self.block.variables.insert(name, Variable { value, declared_type: Some(value_type) });
        Ok(sql_name)
    }

    fn convert_if(&mut self, cursor: &mut Cursor) -> Result<()> {
        let mut keyword = "if";
        loop {
            let condition = self.evaluate_all(cursor.read_until("THEN"))?;
            cursor.expect_tokens("THEN")?;
            let condition = condition.convert_to(Type::Boolean)?.to_sql()?;
            self.convert_branch(cursor, format!("{keyword} {condition} then"))?;
            if !cursor.accept_tokens("ELSIF") {
                break;
            }
            keyword = "elsif";
        }
        if cursor.accept_tokens("ELSE") {
            self.convert_branch(cursor, "else".into())?;
        }
        self.emit_sql("end if;".into());
        cursor.expect_tokens("END IF ;")
    }

    pub fn convert_branch(&mut self, cursor: &mut Cursor, header: String) -> Result<()> {
        self.emit_sql(header);
        self.block.branch_depth += 1;
        self.convert_statements(cursor)?;
        self.block.branch_depth -= 1;
        Ok(())
    }

    /// Begins a `no_data_found` handler for the statements from `first_index`.
    fn begin_lookup_handler(&mut self, first_index: usize) {
        let begin = Statement { sql: "begin".into(), depth: self.block.branch_depth, call: None };
        let statements = &mut self.block.output.statements;
        statements[first_index..].iter_mut().for_each(|statement| statement.depth += 1);
        statements.insert(first_index, begin);
        self.emit_sql("exception when no_data_found then".into());
        let line = self.block.output.line;
        self.emit_sql(format!(
            "    raise notice 'a SELECT INTO in the block on line {line} found no row';"
        ));
    }

    /// Whether a call is between `first_index` and the last lookup. A handler would roll it back.
    fn has_call_before_lookup(&self, first_index: usize) -> bool {
        let end_index = self.block.lookup_index.unwrap_or(first_index);
        self.block.output.statements[first_index..end_index]
            .iter()
            .any(|statement| statement.call.is_some())
    }

    /// A top-level block that only looks up an object to remove it does nothing if there is none.
    pub fn ignore_failed_removal_lookup(&mut self) {
        if self.block.lookup_index.is_some()
            && !self.has_call_before_lookup(0)
            && self.block.output.iter_calls().all(|call| call.ignores_missing_target)
        {
            self.begin_lookup_handler(0);
            self.emit_sql("end;".into());
        }
    }

    /// Converts the handler for a `SELECT INTO` that finds no row. Skips handlers that only print,
    /// ignore or raise another error, so that a failed call stops the script. A stop or disable in
    /// the block, which begins at `first_index`, may find no target.
    fn convert_handlers(
        &mut self,
        cursor: &mut Cursor,
        first_index: usize,
        outer_lookup_index: Option<usize>,
    ) -> Result<()> {
        let mut has_lookup = self.block.lookup_index != outer_lookup_index;
        let statements = self.block.output.statements[first_index..].iter_mut();
        let mut has_unhandled_call = false;
        for call in statements.filter_map(|statement| statement.call.as_mut()) {
            call.ignores_missing_target |= call.is_deactivation;
            has_unhandled_call |= !call.ignores_missing_target;
        }
        if has_unhandled_call {
            self.report_note(
                "the exception handler is omitted for calls, so an error stops the script",
            );
        }
        loop {
            self.update_line(cursor);
            if has_lookup
                && (cursor.accept_tokens("WHEN NO_DATA_FOUND THEN")
                    || (!has_unhandled_call && cursor.accept_tokens("WHEN OTHERS THEN")))
            {
                if self.has_call_before_lookup(first_index) {
                    return Err("the handler would roll back a call before `SELECT INTO`; put the query in its own block".into());
                }
                has_lookup = false;
                self.block.lookup_index = outer_lookup_index;
                self.begin_lookup_handler(first_index);
                self.block.branch_depth += 1;
                self.convert_statements(cursor)?;
                self.block.branch_depth -= 1;
                self.emit_sql("end;".into());
            } else if cursor.is_at_any("WHEN IF ELSIF") {
                cursor.read_until("THEN");
                cursor.expect_tokens("THEN")?;
            } else if cursor.accept_tokens("ELSE") || cursor.accept_tokens("END IF ;") {
                continue;
            } else if cursor.peek().is_none_or(|token| token.is("END")) {
                return Ok(());
            } else {
                let statement = cursor.read_statement();
                if !statement.is_at_any("RAISE RAISE_APPLICATION_ERROR ROLLBACK")
                    && !self.omit_statement(statement)?
                {
                    return Err(
                        "an exception handler may only print, ignore or raise the error".into()
                    );
                }
            }
        }
    }

    /// Returns whether the statement has no effect on jobs.
    fn omit_statement(&mut self, mut cursor: Cursor) -> Result<bool> {
        if cursor.accept_tokens("EXECUTE IMMEDIATE") {
            // The value of the setting is often known only at run time.
            let is_literal = cursor.peek().is_some_and(Token::is_string);
            let prefix = if is_literal { cursor.read_until("||") } else { cursor };
            let text = self.evaluate_all(prefix)?.into_text().unwrap_or_default();
            let words: Vec<_> = text.split_whitespace().take(4).collect();
            return match words.join(" ").to_ascii_uppercase().strip_prefix("ALTER SESSION SET ") {
                Some(setting) => self.check_session_setting(setting).map(|()| true),
                None => Err("`EXECUTE IMMEDIATE` is supported only for `ALTER SESSION SET`".into()),
            };
        }
        let name = cursor.read_qualified_name()?;
        if name.starts_with("DBMS_OUTPUT.") {
            cursor.read_arguments()?;
        } else if name == "COMMIT" {
            cursor.accept_tokens("WORK");
        } else if name != "NULL" {
            return Ok(false);
        }
        cursor.expect_end().map(|()| true)
    }

    fn convert_simple_statement(&mut self, mut cursor: Cursor) -> Result<()> {
        if self.omit_statement(cursor)? {
            return Ok(());
        } else if cursor.accept_tokens("SELECT") {
            return self.convert_select_into(cursor);
        }
        let name = cursor.read_qualified_name()?;
        if cursor.accept_tokens(":=") {
            let value = self.evaluate_all(cursor)?;
            self.assign_variable(name, value)
        } else if name == "RETURN" {
            self.emit_sql("return;".into());
            cursor.expect_end()
        } else {
            self.convert_call(&name, cursor)
        }
    }
}
