//! Oracle's built-in functions and constants.

use super::lexer::truncate_text;
use super::time::{Interval, Time, Zone};
use super::value::{SESSION_USER, Type, Value};
use super::{Result, date_format};

pub fn call_function(name: &str, arguments: &[Value]) -> Result<Value> {
    let get_time = |index: usize| arguments[index].clone().into_time();
    let get_text = |index: usize| arguments[index].clone().into_text();
    let get_number = |index: usize| arguments[index].clone().into_number();
    Ok(match (name, arguments) {
        ("NULL", []) => Value::Null,
        ("TRUE" | "FALSE", []) => Value::Boolean(name == "TRUE"),
        ("USER", []) => Value::Runtime(Type::Text, SESSION_USER.into()),
        ("SYS_CONTEXT", [Value::Text(namespace), Value::Text(parameter)])
            if namespace.eq_ignore_ascii_case("USERENV")
                && parameter.eq_ignore_ascii_case("CURRENT_SCHEMA") =>
        {
            Value::Runtime(Type::Text, SESSION_USER.into())
        }
        ("DBMS_SCHEDULER.LOGGING_OFF", []) => Value::Number(32.0),
        ("DBMS_SCHEDULER.LOGGING_RUNS", []) => Value::Number(64.0),
        ("DBMS_SCHEDULER.LOGGING_FAILED_RUNS", []) => Value::Number(128.0),
        ("DBMS_SCHEDULER.LOGGING_FULL", []) => Value::Number(256.0),
        ("DBMS_JOB.ANY_INSTANCE", []) => Value::Number(0.0),
        ("DBMS_SCHEDULER.GENERATE_JOB_NAME", [] | [_]) => {
            let prefix = arguments.first().map(Value::to_sql).transpose()?.unwrap_or_default();
            Value::Runtime(Type::Text, format!("dbms_scheduler.generate_job_name({prefix})"))
        }
        ("SYSDATE" | "CURRENT_DATE", [])
        | ("SYSTIMESTAMP" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP", [] | [Value::Number(_)]) => {
            Value::Time(Time::from_sql("date_trunc('second', localtimestamp)"))
        }
        ("TO_DATE" | "TO_TIMESTAMP" | "TO_TIMESTAMP_TZ", [value, options @ ..])
            if options.len() <= 2 =>
        {
            let time_type = if name.ends_with("_TZ") { Type::Time } else { Type::LocalTime };
            convert_to_time(value, options.first())?.convert_to(time_type)?
        }
        ("FROM_TZ", [_, _]) => {
            Value::Time(get_time(0)?.with_zone(Some(Zone::parse(&get_text(1)?)?)))
        }
        ("TRUNC", [Value::Number(number)]) => Value::Number(number.trunc()),
        ("TRUNC", [_]) => Value::Time(get_time(0)?.truncate_to("DD")?),
        ("TRUNC", [_, _]) => Value::Time(get_time(0)?.truncate_to(&get_text(1)?)?),
        ("ADD_MONTHS", [_, _]) => Value::Time(get_time(0)?.add_months(get_number(1)?)?),
        ("LAST_DAY", [_]) => Value::Time(get_time(0)?.get_last_day()),
        ("NEXT_DAY", [_, _]) => Value::Time(get_time(0)?.get_next_day(&get_text(1)?)?),
        ("NUMTODSINTERVAL" | "NUMTOYMINTERVAL", [_, _]) => {
            let field = get_text(1)?.trim().to_ascii_uppercase();
            Value::Interval(Interval::parse("1", &field, &field)?.multiply(get_number(0)?)?)
        }
        ("TO_DSINTERVAL", [value]) => value.clone().convert_to(Type::Interval)?,
        ("TO_NUMBER", [value]) => value.clone().convert_to(Type::Number)?,
        ("TO_CHAR", [value]) => value.clone().convert_to(Type::Text)?,
        ("TO_CHAR", [Value::Time(time), format]) => {
            date_format::check_portable_format(&get_text(1)?)?;
            Value::Runtime(
                Type::Text,
                format!("to_char({}, upper({}))", time.local_sql, format.to_sql()?),
            )
        }
        ("CHR", [Value::Number(code @ 1.0..128.0)]) => Value::Text(char::from(*code as u8).into()),
        ("UPPER", [Value::Text(text)]) => Value::Text(text.to_uppercase()),
        ("LOWER", [Value::Text(text)]) => Value::Text(text.to_lowercase()),
        ("UPPER" | "LOWER", [value]) if value.is_owner() => value.clone(),
        ("UPPER" | "LOWER", [Value::Runtime(Type::Text, sql)]) => {
            Value::Runtime(Type::Text, format!("{}({sql})", name.to_ascii_lowercase()))
        }
        (_, []) => {
            return Err(format!(
                "{} is not a declared variable or a supported constant",
                truncate_text(name)
            ));
        }
        _ => {
            return Err(format!(
                "the function {} is not supported with these arguments",
                truncate_text(name)
            ));
        }
    })
}

fn convert_to_time(value: &Value, format: Option<&Value>) -> Result<Value> {
    if matches!(value, Value::Time(_)) {
        return Err("converting a time to a time depends on NLS settings; use TRUNC or CAST".into());
    }
    let Some(format) = format else { return value.clone().convert_to(Type::Time) };
    let format_text = format.clone().into_text()?;
    match value {
        Value::Null => Ok(Value::Null),
        Value::Runtime(Type::Text, sql) => {
            date_format::check_portable_format(&format_text)?;
            let sql = format!("to_timestamp({sql}, upper({}))::timestamp", format.to_sql()?);
            Ok(Value::Time(Time::from_sql(sql)))
        }
        _ => date_format::parse_with_format(&value.clone().into_text()?, &format_text)
            .map(Value::Time),
    }
}
