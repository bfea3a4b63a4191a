//! The values of PL/SQL expressions.

use super::Result;
use super::cursor::Cursor;
use super::date_format;
use super::encoding::INVALID_CHARACTER;
use super::output::quote_literal;
use super::time::{Interval, Time};

/// The replacement for `USER` and for an `OWNER` column.
pub const SESSION_USER: &str = "session_user::text";

const MAX_TEXT_BYTES: usize = 1 << 20;
/// The maximum size of the SQL for an expression that PostgreSQL evaluates.
const MAX_EXPRESSION_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Number,
    Text,
    /// A time without a zone: `DATE` or `TIMESTAMP`.
    LocalTime,
    /// A time that keeps its zone, if it has one.
    Time,
    Interval,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Boolean(bool),
    Number(f64),
    /// Never empty, because the empty string is null in Oracle.
    Text(String),
    Time(Time),
    Interval(Interval),
    /// The SQL of a boolean, number or text that is known only when the script runs.
    Runtime(Type, String),
}

impl Type {
    pub fn from_declaration(mut cursor: Cursor) -> Option<Self> {
        let has_zone = cursor.tokens.iter().any(|token| token.is("ZONE"));
        Some(match cursor.read_identifier().ok()?.as_str() {
            "BOOLEAN" => Self::Boolean,
            "NUMBER" | "INTEGER" | "INT" | "BINARY_INTEGER" | "PLS_INTEGER" => Self::Number,
            "VARCHAR2" | "VARCHAR" | "NVARCHAR2" | "CLOB" => Self::Text,
            "TIMESTAMP" if has_zone => Self::Time,
            "DATE" | "TIMESTAMP" => Self::LocalTime,
            "INTERVAL" => Self::Interval,
            _ => return None,
        })
    }

    pub fn get_sql_name(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Number => "numeric",
            Self::Text => "text",
            Self::LocalTime | Self::Time => "timestamp",
            Self::Interval => "interval",
        }
    }
}

impl Value {
    pub fn from_text(text: String) -> Self {
        if text.is_empty() { Self::Null } else { Self::Text(text) }
    }

    /// Parses a decimal number that `f64` represents without loss of digits.
    pub fn parse_number(text: &str) -> Result<Self> {
        let digit_count =
            text.trim_matches(['0', '.']).chars().filter(char::is_ascii_digit).count();
        match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() && digit_count <= 15 => Ok(Self::Number(number)),
            _ => Err("expected a decimal number with at most 15 significant digits".into()),
        }
    }

    pub fn get_type(&self) -> Option<Type> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(_) => Type::Boolean,
            Self::Number(_) => Type::Number,
            Self::Text(_) => Type::Text,
            Self::Time(_) => Type::Time,
            Self::Interval(_) => Type::Interval,
            Self::Runtime(value_type, _) => *value_type,
        })
    }

    pub fn is_owner(&self) -> bool {
        matches!(self, Self::Runtime(_, sql) if sql == SESSION_USER)
    }

    pub fn get_type_name(&self) -> &'static str {
        self.get_type().map_or("null", Type::get_sql_name)
    }

    /// Returns the size in bytes of the value's text or SQL.
    pub fn get_size(&self) -> usize {
        match self {
            Self::Text(text) | Self::Runtime(_, text) => text.len(),
            Self::Time(time) => time.local_sql.len(),
            _ => 0,
        }
    }

    pub fn check_size(self) -> Result<Self> {
        match self {
            Self::Text(text) if text.len() > MAX_TEXT_BYTES => {
                Err("a string may have at most 1 MiB".into())
            }
            Self::Runtime(..) | Self::Time(_) if self.get_size() > MAX_EXPRESSION_BYTES => {
                Err("the expression converts to more than 8 KiB of SQL".into())
            }
            Self::Number(number) if !number.is_finite() => {
                Err("the expression divides by zero or overflows".into())
            }
            value => Ok(value),
        }
    }

    /// Applies Oracle's implicit conversions, except those that depend on the session's NLS settings.
    pub fn convert_to(self, expected_type: Type) -> Result<Self> {
        match (self, expected_type) {
            (Self::Time(time), Type::LocalTime) => Ok(Self::Time(time.with_zone(None))),
            (Self::Number(number), Type::Text) if number.fract() == 0.0 => {
                Ok(Self::Text(number.to_string()))
            }
            (Self::Runtime(Type::Number, sql), Type::Text) => {
                Ok(Self::Runtime(Type::Text, format!("{sql}::text")))
            }
            (Self::Text(text), Type::Number) => Self::parse_number(&text),
            (Self::Text(text), Type::Interval) => {
                Interval::parse(&text, "DAY", "SECOND").map(Self::Interval)
            }
            (Self::Text(text), Type::LocalTime | Type::Time) => {
                Self::Time(date_format::parse_without_format(&text)?).convert_to(expected_type)
            }
            (value, _) if value.get_type().is_none_or(|actual| actual == expected_type) => {
                Ok(value)
            }
            (value, _) => Err(format!(
                "expected {}, got {}",
                expected_type.get_sql_name(),
                value.get_type_name()
            )),
        }
    }

    pub fn into_text(self) -> Result<String> {
        match self.convert_to(Type::Text)? {
            Self::Text(text) => Ok(text),
            _ => Err("expected a constant string".into()),
        }
    }

    pub fn into_number(self) -> Result<f64> {
        match self.convert_to(Type::Number)? {
            Self::Number(number) => Ok(number),
            _ => Err("expected a constant number".into()),
        }
    }

    pub fn into_time(self) -> Result<Time> {
        match self.convert_to(Type::Time)? {
            Self::Time(time) => Ok(time),
            _ => Err("expected a timestamp, got null".into()),
        }
    }

    /// Returns SQL that needs no parentheses as an operand.
    pub fn to_sql(&self) -> Result<String> {
        Ok(match self {
            Self::Null => "null".into(),
            Self::Boolean(boolean) => boolean.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) if text.contains(INVALID_CHARACTER) => {
                return Err("a string is not valid UTF-8; convert the file with iconv".into());
            }
            Self::Text(text) => quote_literal(text),
            Self::Time(time) => time.to_sql(),
            Self::Interval(interval) => interval.to_sql(),
            Self::Runtime(_, sql) => sql.clone(),
        })
    }
}
