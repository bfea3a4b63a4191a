//! Evaluation of PL/SQL expressions.

use super::converter::Converter;
use super::cursor::Cursor;
use super::lexer::{Token, TokenKind};
use super::time::{Interval, SECONDS_PER_DAY, Time, Zone};
use super::value::{Type, Value};
use super::{Result, date_format, functions, query};

/// The binary operators, from the lowest precedence to the highest.
const OPERATORS: [&str; 5] = ["OR", "AND", "= <> != < <= > >=", "+ - ||", "* /"];
const COMPARISON_LEVEL: usize = 2;
const OWNER_COMPARISON_ERROR: &str = "an owner or user may be compared only with `=`, in `WHERE`";

impl Converter {
    /// Evaluates an expression that must extend to the end of `cursor`.
    pub fn evaluate_all(&mut self, mut cursor: Cursor) -> Result<Value> {
        let value = self.run_nested(|converter| converter.evaluate_binary(&mut cursor, 0))?;
        cursor.expect_end().map(|()| value)
    }

    fn evaluate_binary(&mut self, cursor: &mut Cursor, level: usize) -> Result<Value> {
        let Some(operators) = OPERATORS.get(level) else { return self.evaluate_unary(cursor) };
        if level == COMPARISON_LEVEL && cursor.accept_tokens("NOT") {
            let operand = self.run_nested(|converter| converter.evaluate_binary(cursor, level))?;
            let sql = operand.convert_to(Type::Boolean)?.to_sql()?;
            return Ok(Value::Runtime(Type::Boolean, format!("(not {sql})")));
        }
        let mut value = self.evaluate_binary(cursor, level + 1)?;
        while let Some(operator) = operators.split(' ').find(|text| cursor.accept_tokens(text)) {
            let operand = self.evaluate_binary(cursor, level + 1)?;
            value = match level == COMPARISON_LEVEL && (value.is_owner() || operand.is_owner()) {
                // Every owner becomes the login, so a filter by owner selects all of its objects.
                true if operator == "=" && self.block.view_index.is_some() => Value::Boolean(true),
                true => return Err(OWNER_COMPARISON_ERROR.into()),
                false => apply_operator(value, operator, operand)?.check_size()?,
            };
        }
        if level == COMPARISON_LEVEL && cursor.is_at_any("IS NOT IN LIKE") {
            value = self.evaluate_predicate(cursor, value)?.check_size()?;
        }
        Ok(value)
    }

    /// Evaluates `IS NULL`, `IN`, `LIKE` or the negation of one.
    fn evaluate_predicate(&mut self, cursor: &mut Cursor, value: Value) -> Result<Value> {
        if value.is_owner() {
            return Err(OWNER_COMPARISON_ERROR.into());
        }
        let is_null_test = cursor.accept_tokens("IS");
        let negation = if cursor.accept_tokens("NOT") { "not " } else { "" };
        let operand_type = value.get_type().unwrap_or(Type::Text);
        let predicate = if is_null_test {
            cursor.expect_tokens("NULL")?;
            format!("is {negation}null")
        } else if cursor.accept_tokens("IN") {
            let mut items = Vec::new();
            for item in cursor.read_arguments()? {
                items.push(self.evaluate_all(item)?.convert_to(operand_type)?.to_sql()?);
            }
            if items.is_empty() {
                return Err("`IN` needs a list of values".into());
            }
            format!("{negation}in ({})", items.join(", "))
        } else {
            cursor.expect_tokens("LIKE")?;
            let pattern = self.evaluate_binary(cursor, COMPARISON_LEVEL + 1)?;
            // Oracle has no default escape character.
            let escape = match cursor.accept_tokens("ESCAPE") {
                true => self.evaluate_primary(cursor)?.to_sql()?,
                false => "''".into(),
            };
            format!("{negation}like {} escape {escape}", pattern.convert_to(Type::Text)?.to_sql()?)
        };
        Ok(Value::Runtime(Type::Boolean, format!("({} {predicate})", value.to_sql()?)))
    }

    fn evaluate_unary(&mut self, cursor: &mut Cursor) -> Result<Value> {
        if cursor.accept_tokens("-") {
            return apply_operator(self.evaluate_primary(cursor)?, "*", Value::Number(-1.0));
        }
        cursor.accept_tokens("+");
        let mut value = self.evaluate_primary(cursor)?.check_size()?;
        while cursor.accept_tokens("AT TIME ZONE") {
            let zone = Zone::parse(&self.evaluate_primary(cursor)?.into_text()?)?;
            value = Value::Time(value.into_time()?.convert_to_zone(zone)).check_size()?;
        }
        Ok(value)
    }

    fn evaluate_primary(&mut self, cursor: &mut Cursor) -> Result<Value> {
        match cursor.peek() {
            Some(token) if token.is("(") => return self.evaluate_all(cursor.read_parenthesized()?),
            Some(token) if token.is_string() || token.kind == TokenKind::Number => {
                cursor.read_token();
                return self.evaluate_literal(token);
            }
            _ => {}
        }
        let name = cursor.read_qualified_name().map_err(|_| cursor.build_error("an expression"))?;
        if matches!(name.as_str(), "DATE" | "TIMESTAMP" | "INTERVAL")
            && let Some(token) = cursor.peek().filter(|token| token.is_string())
        {
            cursor.read_token();
            if name != "INTERVAL" {
                return date_format::parse_without_format(token.text).map(Value::Time);
            }
            let first_field = read_interval_field(cursor)?;
            let last_field = match cursor.accept_tokens("TO") {
                true => read_interval_field(cursor)?,
                false => first_field.clone(),
            };
            return Interval::parse(token.text, &first_field, &last_field).map(Value::Interval);
        } else if name == "CAST" {
            let mut content = cursor.read_parenthesized()?;
            let value = self.evaluate_all(content.read_until("AS"))?;
            content.expect_tokens("AS")?;
            let target_type = Type::from_declaration(content);
            return value.convert_to(target_type.ok_or("the type in `CAST` is not supported")?);
        } else if let Some(view_index) = self.block.view_index
            && let Some(value) =
                query::resolve_column(view_index, "", name.rsplit('.').next().unwrap_or(&name))
            && !(name.contains('.') && self.block.variables.contains_key(&name))
        {
            return Ok(value);
        } else if let Some(value) = self.read_variable(&name)? {
            return Ok(value);
        }
        let arguments = cursor.read_arguments()?.into_iter();
        let arguments = arguments.map(|argument| self.evaluate_all(argument));
        functions::call_function(&name, &arguments.collect::<Result<Vec<_>>>()?)
    }

    fn evaluate_literal(&mut self, token: &Token) -> Result<Value> {
        if token.kind == TokenKind::Number {
            return Value::parse_number(token.text);
        }
        let text = match token.kind {
            TokenKind::String => token.text.replace("''", "'"),
            _ => token.text.to_owned(),
        };
        self.substitute_variables(text).map(Value::from_text)
    }
}

/// Reads a field such as `DAY`, and its optional precision.
fn read_interval_field(cursor: &mut Cursor) -> Result<String> {
    let field = cursor.read_identifier()?;
    cursor.read_arguments().map(|_| field)
}

fn apply_operator(left: Value, operator: &str, right: Value) -> Result<Value> {
    use Value::{Null, Number};
    let sign = if operator == "-" { -1.0 } else { 1.0 };
    // Adding a number converts to `DATE`, which has no zone.
    let add_days = |time: Time, day_count: f64| -> Result<Value> {
        let interval = Interval::Seconds(SECONDS_PER_DAY).multiply(sign * day_count)?;
        Ok(Value::Time(time.with_zone(None).add_interval(interval)))
    };
    match (left, operator, right) {
        (left, "||", right) => concatenate_values(left, right),
        (Number(left), "+" | "-", Number(right)) => Ok(Number(left + sign * right)),
        (Number(left), "*", Number(right)) => Ok(Number(left * right)),
        (Number(left), "/", Number(right)) => Ok(Number(left / right)),
        (Value::Time(time), "+" | "-", Number(count)) | (Number(count), "+", Value::Time(time)) => {
            add_days(time, count)
        }
        (Value::Time(time), "+" | "-", Value::Interval(interval)) => {
            Ok(Value::Time(time.add_interval(interval.multiply(sign)?)))
        }
        (Value::Interval(interval), "*", Number(factor))
        | (Number(factor), "*", Value::Interval(interval)) => {
            interval.multiply(factor).map(Value::Interval)
        }
        (Null, "+" | "-" | "*" | "/", _) | (_, "+" | "-" | "*" | "/", Null) => Ok(Null),
        (left, "+" | "-" | "*" | "/", right) => Err(format!(
            "`{operator}` is not supported for this {} and {}",
            left.get_type_name(),
            right.get_type_name()
        )),
        (left, _, right) => build_condition(left, operator, right),
    }
}

fn concatenate_values(left: Value, right: Value) -> Result<Value> {
    Ok(match (left.convert_to(Type::Text)?, right.convert_to(Type::Text)?) {
        (Value::Null, value) | (value, Value::Null) => value,
        (Value::Text(left), Value::Text(right)) => Value::Text(left + &right),
        (left, right) => {
            Value::Runtime(Type::Text, format!("concat({}, {})", left.to_sql()?, right.to_sql()?))
        }
    })
}

fn build_condition(left: Value, operator: &str, right: Value) -> Result<Value> {
    let operand_type = match operator {
        "AND" | "OR" => Type::Boolean,
        _ => left.get_type().or(right.get_type()).unwrap_or(Type::Text),
    };
    let (left, right) = (left.convert_to(operand_type)?, right.convert_to(operand_type)?);
    let (left, right) = (left.to_sql()?, right.to_sql()?);
    Ok(Value::Runtime(Type::Boolean, format!("({left} {} {right})", operator.to_ascii_lowercase())))
}
