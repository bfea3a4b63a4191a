//! Calls of `dbms_scheduler` and `dbms_job`.

use super::converter::Converter;
use super::cursor::Cursor;
use super::encoding::INVALID_CHARACTER;
use super::lexer::{Lexer, truncate_text};
use super::output::{Call, Statement};
use super::signatures::{self, Conversion, Signature};
use super::value::{Type, Value};
use super::{Result, names, validation};

/// The converted arguments of a call, in the order of its parameters.
#[derive(Default)]
struct Arguments(Vec<Argument>);

struct Argument {
    parameter: &'static str,
    value: Value,
    sql: String,
}

impl Arguments {
    fn find_value(&self, parameter: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|argument| argument.parameter == parameter)
            .map(|argument| &argument.value)
    }

    fn find_text(&self, parameter: &str) -> Option<&str> {
        match self.find_value(parameter)? {
            Value::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    fn has_value(&self, parameter: &str) -> bool {
        self.find_value(parameter).is_some_and(|value| !matches!(value, Value::Null))
    }
}

impl Converter {
    /// Converts a call of the procedure `name`. `cursor` is at its arguments.
    pub fn convert_call(&mut self, name: &str, cursor: Cursor) -> Result<()> {
        let mut call = Call { line: self.line, ..Call::default() };
        let Err(message) = self.emit_call(name, cursor, &mut call) else { return Ok(()) };
        if call.targets.is_empty() && name.starts_with("DBMS_SCHEDULER.") {
            call.targets = names::find_call_targets(cursor);
        }
        // If the call's objects are known, the block's other objects can be imported.
        if call.targets.is_empty() {
            return Err(message);
        }
        self.refused_objects.extend(call.targets);
        self.report_error(message);
        Ok(())
    }

    fn emit_call(&mut self, name: &str, mut cursor: Cursor, call: &mut Call) -> Result<()> {
        let signature = signatures::find_signature(name).ok_or_else(|| {
            format!("{} is not a supported procedure or statement", truncate_text(name))
        })?;
        let expressions = cursor.read_arguments()?;
        cursor.expect_end()?;
        let mut arguments = Arguments::default();
        for (parameter, expression) in match_parameters(&signature, expressions)? {
            self.update_line(&expression);
            let argument =
                self.convert_argument(&signature, parameter, expression, &arguments, call);
            arguments.0.extend(argument.map_err(|message| format!("{parameter}: {message}"))?);
        }
        self.line = call.line;
        let (package, procedure) = signature.name.split_once('.').unwrap_or_default();
        let is_needed = match package {
            "dbms_job" => self.check_job_call(procedure, &arguments)?,
            _ => self.check_scheduler_call(procedure, &mut arguments, call)?,
        };
        if is_needed {
            call.is_deactivation = matches!(procedure, "stop_job" | "disable");
            // `run_job` is omitted, so `stop_job` may find no run.
            call.ignores_missing_target =
                procedure.starts_with("drop_") || matches!(procedure, "remove" | "stop_job");
            let depth = self.block.branch_depth;
            let sql = render_call(package, procedure, &arguments, depth);
            let call = Some(std::mem::take(call));
            self.block.output.statements.push(Statement { sql, depth, call });
        }
        Ok(())
    }

    /// Returns `None` for an argument that is omitted. `previous` has those of the preceding parameters.
    fn convert_argument(
        &mut self,
        signature: &Signature,
        mut parameter: &'static str,
        mut expression: Cursor,
        previous: &Arguments,
        call: &mut Call,
    ) -> Result<Option<Argument>> {
        if signature.name == "dbms_job.submit" && parameter == "job" {
            let sql = self.bind_output_variable(expression.read_qualified_name()?, Type::Number)?;
            expression.expect_end()?;
            return Ok(Some(Argument { parameter, value: Value::Null, sql }));
        }
        let mut value = self.evaluate_all(expression)?;
        if signature.name.ends_with("argument_value")
            && parameter == "argument_position"
            && matches!(&value, Value::Text(text) if Value::parse_number(text).is_err())
        {
            parameter = "argument_name";
        } else if parameter == "default_value" && matches!(value, Value::Boolean(_)) {
            // Oracle has an overload without `default_value`.
            parameter = "out_argument";
        } else if parameter == "attribute" {
            value = Value::Text(value.into_text()?.trim().to_ascii_lowercase());
        }
        let (name, conversion) = match previous.find_text("attribute") {
            Some(name) if parameter == "value" => {
                (name, signatures::get_attribute_conversion(name))
            }
            _ => (parameter, signatures::get_parameter_conversion(parameter)),
        };
        let value = match conversion {
            Conversion::Names if previous.0.is_empty() => {
                self.convert_names(value.convert_to(Type::Text)?, &mut call.targets)?
            }
            Conversion::Names => {
                self.convert_names(value.convert_to(Type::Text)?, &mut call.dependencies)?
            }
            Conversion::Typed(expected_type) => value.convert_to(expected_type)?,
            Conversion::Untyped => value,
            Conversion::Omitted => return Ok(None),
            Conversion::DisabledOnly => match value {
                Value::Null | Value::Boolean(false) | Value::Number(0.0) => return Ok(None),
                _ => return Err(format!("{} is not supported", truncate_text(name))),
            },
        };
        let sql = match &value {
            Value::Time(time) if name == "start_date" => time.to_start_date_sql(),
            Value::Text(text)
                if text.contains(INVALID_CHARACTER) && is_invalid_only_in_comments(name, text) =>
            {
                self.report_note("bytes that are not UTF-8 are replaced with U+FFFD in a comment");
                Value::Text(text.replace(INVALID_CHARACTER, "\u{fffd}")).to_sql()?
            }
            Value::Text(text) => validation::check_text(name, text, &self.schedule_names)
                .and_then(|()| value.to_sql())?,
            _ => value.to_sql()?,
        };
        Ok(Some(Argument { parameter, value, sql }))
    }

    /// Returns whether the call must be printed.
    fn check_job_call(&mut self, procedure: &str, arguments: &Arguments) -> Result<bool> {
        if procedure == "run" {
            self.report_note("dbms_job.run is omitted: the script defines jobs, and runs none");
            return Ok(false);
        }
        let Some(Value::Number(number)) = arguments.find_value("job") else { return Ok(true) };
        if procedure == "isubmit" {
            self.job_numbers.insert(number.to_string());
        } else if !self.job_numbers.contains(&number.to_string()) {
            let reason = format!("the number {number} may be another job's on PostgreSQL");
            if procedure != "remove" {
                return Err(format!(
                    "{reason}; create the job with dbms_job.isubmit in this script"
                ));
            }
            self.report_note(format!("dbms_job.remove is omitted: {reason}"));
            return Ok(false);
        }
        Ok(true)
    }

    /// Returns whether the call must be printed.
    fn check_scheduler_call(
        &mut self,
        procedure: &str,
        arguments: &mut Arguments,
        call: &Call,
    ) -> Result<bool> {
        let attribute = arguments.find_text("attribute").map(str::to_owned);
        match (procedure, attribute.as_deref()) {
            ("run_job", _) => {
                self.report_note("run_job is omitted: the script defines jobs, and runs none");
                return Ok(false);
            }
            ("create_schedule", _) => {
                self.schedule_names.extend(call.targets.iter().map(|name| name.to_uppercase()))
            }
            ("create_job" | "create_program", _) => check_action(arguments)?,
            ("set_job_argument_value", _) if arguments.0.len() != 3 => {
                return Err(
                    "expected job_name, argument_position or argument_name, and argument_value"
                        .into(),
                );
            }
            ("set_attribute", _) if arguments.find_value("value").is_none() => return Ok(false),
            ("set_attribute_null", Some(name)) => {
                let conversion = signatures::get_attribute_conversion(name);
                if matches!(conversion, Conversion::Omitted | Conversion::DisabledOnly) {
                    return Ok(false);
                }
            }
            _ => {}
        }
        let end_date_parameter = match (procedure, attribute.as_deref()) {
            ("create_job" | "create_schedule", _) => Some("end_date"),
            (_, Some("end_date")) => Some("value"),
            _ => None,
        };
        if let Some(parameter) = end_date_parameter {
            self.track_end_date(arguments, parameter, call)?;
        }
        Ok(self.prevent_enabling_expired_job(procedure, arguments, call))
    }

    /// Records whether the end date in `parameter`, or that of the job's schedule, has passed.
    fn track_end_date(
        &mut self,
        arguments: &Arguments,
        parameter: &str,
        call: &Call,
    ) -> Result<()> {
        check_date_order(arguments)?;
        let has_passed = matches!(arguments.find_value(parameter), Some(Value::Time(time))
            if time.get_latest_instant().is_some_and(|instant| instant < self.now));
        if has_passed
            && matches!(arguments.find_value("start_date"), Some(Value::Time(time)) if time.literal.is_none())
        {
            return Err(
                "end_date has passed, and start_date is relative to the current time".into()
            );
        }
        let is_expired =
            has_passed || call.dependencies.iter().any(|name| self.expired_objects.contains(name));
        for name in &call.targets {
            match is_expired {
                true => self.expired_objects.insert(name.clone()),
                false => self.expired_objects.remove(name),
            };
        }
        Ok(())
    }

    /// A job cannot be enabled after its end date. Returns whether the call must still be printed.
    fn prevent_enabling_expired_job(
        &mut self,
        procedure: &str,
        arguments: &mut Arguments,
        call: &Call,
    ) -> bool {
        let is_enabling = procedure == "enable"
            || matches!(arguments.find_value("enabled"), Some(Value::Boolean(true)));
        if !is_enabling
            || !matches!(&call.targets[..], [name] if self.expired_objects.contains(name))
        {
            return true;
        }
        self.report_note("the job remains disabled, because its end_date has passed");
        arguments.0.retain(|argument| argument.parameter != "enabled");
        procedure != "enable"
    }
}

/// Returns the arguments with their parameters, in the order of the parameters.
fn match_parameters<'a>(
    signature: &Signature,
    expressions: Vec<Cursor<'a>>,
) -> Result<Vec<(&'static str, Cursor<'a>)>> {
    let procedure = signature.name;
    let mut slots: Vec<_> = signature.parameters.split(' ').map(|name| (name, None)).collect();
    let mut has_named_argument = false;
    for (position, mut expression) in expressions.into_iter().enumerate() {
        let slot = if let [name, arrow, tokens @ ..] = expression.tokens
            && arrow.is("=>")
        {
            (expression.tokens, has_named_argument) = (tokens, true);
            let slot = slots.iter_mut().find(|slot| name.is(slot.0));
            slot.ok_or_else(|| {
                format!("{procedure} does not support the parameter {}", name.describe())
            })?
        } else if has_named_argument {
            return Err(format!(
                "argument {} of {procedure} has no name, but follows a named one",
                position + 1
            ));
        } else {
            slots.get_mut(position).ok_or_else(|| format!("{procedure} has too many arguments"))?
        };
        if slot.1.replace(expression).is_some() {
            return Err(format!("{procedure} has two arguments for {}", slot.0));
        }
    }
    if let Some((name, _)) = slots[..signature.required_count].iter().find(|slot| slot.1.is_none())
    {
        return Err(format!("{procedure} needs the argument {name}"));
    }
    Ok(slots.into_iter().filter_map(|(name, expression)| Some((name, expression?))).collect())
}

/// Whether the parameter `name` is a comment, or is PL/SQL whose tokens are all valid UTF-8.
fn is_invalid_only_in_comments(name: &str, text: &str) -> bool {
    name == "comments"
        || (matches!(name, "job_action" | "program_action" | "what")
            && Lexer::new(text).all(|token| !token.text.contains(INVALID_CHARACTER)))
}

/// Rejects a constant `end_date` that is not after a constant `start_date` in any session time zone.
fn check_date_order(arguments: &Arguments) -> Result<()> {
    if let Some(Value::Time(start)) = arguments.find_value("start_date")
        && let Some(Value::Time(end)) = arguments.find_value("end_date")
        && (start.zone.is_some() || end.zone.is_none())
        && let Some((start_instant, end_instant)) =
            start.get_latest_instant().zip(end.get_latest_instant())
        && end_instant <= start_instant
    {
        return Err(format!(
            "end_date ({}) must be after start_date ({})",
            end.local_sql, start.local_sql
        ));
    }
    Ok(())
}

fn check_action(arguments: &Arguments) -> Result<()> {
    let is_job = arguments.find_value("job_name").is_some();
    let (type_parameter, action_parameter) =
        if is_job { ("job_type", "job_action") } else { ("program_type", "program_action") };
    let has_program = is_job && arguments.has_value("program_name");
    if [type_parameter, action_parameter]
        .iter()
        .any(|name| arguments.has_value(name) == has_program)
    {
        let alternative = if is_job { ", or else program_name" } else { "" };
        return Err(format!("expected {type_parameter} and {action_parameter}{alternative}"));
    }
    match (arguments.find_text(type_parameter), arguments.find_text(action_parameter)) {
        (Some(action_type), Some(action))
            if action_type.eq_ignore_ascii_case("STORED_PROCEDURE") =>
        {
            validation::check_procedure_name(action)
        }
        _ => Ok(()),
    }
}

fn render_call(package: &str, procedure: &str, arguments: &Arguments, depth: usize) -> String {
    let quote_keyword = |name| if name == "interval" { "\"interval\"" } else { name };
    let items = arguments.0.iter();
    let items: Vec<_> = items
        .map(|argument| format!("{} => {}", quote_keyword(argument.parameter), argument.sql))
        .collect();
    let list = match items.len() {
        ..=3 => items.join(", "),
        _ => {
            let line_break = format!("\n{}", "    ".repeat(depth + 2));
            format!("{line_break}{}", items.join(&format!(",{line_break}")))
        }
    };
    format!("call {package}.{}({list});", quote_keyword(procedure))
}
