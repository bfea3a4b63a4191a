//! A row's key and its JSON.

use std::fmt::{self, Write};

use rusqlite::types::{Null, ValueRef};
use rusqlite::{Row, Rows, Statement};
use serde_json::Value;

pub(super) type Key = Vec<Cell>;

/// One column of a key, exactly as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    Null,
    Integer(i64),
    RealBits(u64),
    Text(Vec<u8>),
    Blob(Vec<u8>),
}

impl Cell {
    fn as_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(n) => ValueRef::Integer(*n),
            Self::RealBits(bits) => ValueRef::Real(f64::from_bits(*bits)),
            Self::Text(text) => ValueRef::Text(text),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match convert_to_json(self.as_ref()) {
            Value::String(text) => f.write_str(&text),
            other => other.fmt(f),
        }
    }
}

pub(super) fn decode_key(row: &Row<'_>) -> rusqlite::Result<Key> {
    let cell = |value| match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(n) => Cell::Integer(n),
        ValueRef::Real(x) => Cell::RealBits(x.to_bits()),
        ValueRef::Text(text) => Cell::Text(text.to_vec()),
        ValueRef::Blob(bytes) => Cell::Blob(bytes.to_vec()),
    };
    (0..row.as_ref().column_count()).map(|i| row.get_ref(i).map(cell)).collect()
}

/// Returns the text whose digest names the claim on a row, such as `"orders"[Integer(7), Null]`.
/// Every version that may share a store must produce the same bytes, or both claim the row.
pub(super) fn encode_claim_name(table: &str, key: &Key) -> String {
    let escape_character = |character: char| match character {
        '\'' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    let join_bytes = |bytes: &[u8]| bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(", ");
    let cells = key.iter().map(|cell| match cell {
        Cell::Null => "Null".to_owned(),
        Cell::Integer(integer) => format!("Integer({integer})"),
        Cell::RealBits(bits) => format!("RealBits({bits})"),
        Cell::Text(text) => format!("Text([{}])", join_bytes(text)),
        Cell::Blob(bytes) => format!("Blob([{}])", join_bytes(bytes)),
    });
    let table: String = table.chars().map(escape_character).collect();
    format!("\"{table}\"[{}]", cells.collect::<Vec<_>>().join(", "))
}

/// Runs `statement` on the row with `key`. Its last parameters are two for each column: the value,
/// or else the bytes of text that is not valid UTF-8. `reason` is bound to any parameter before them.
pub(super) fn query_by_key<'a>(
    statement: &'a mut Statement<'_>,
    reason: &str,
    key: &Key,
) -> rusqlite::Result<Rows<'a>> {
    let has_reason = statement.parameter_count() > 2 * key.len();
    if has_reason {
        statement.raw_bind_parameter(1, reason)?;
    }
    for (cell, index) in key.iter().zip((1 + usize::from(has_reason)..).step_by(2)) {
        statement.raw_bind_parameter(index + 1, Null)?;
        match cell {
            Cell::Null => statement.raw_bind_parameter(index, Null)?,
            Cell::Integer(integer) => statement.raw_bind_parameter(index, integer)?,
            Cell::RealBits(bits) => statement.raw_bind_parameter(index, f64::from_bits(*bits))?,
            Cell::Blob(bytes) => statement.raw_bind_parameter(index, bytes)?,
            Cell::Text(bytes) => {
                let text = str::from_utf8(bytes).ok();
                statement.raw_bind_parameter(index, text)?;
                statement.raw_bind_parameter(index + 1, text.is_none().then_some(bytes))?;
            }
        }
    }
    Ok(statement.raw_query())
}

pub(super) fn encode_json(row: &Row<'_>) -> rusqlite::Result<String> {
    let names = row.as_ref().column_names().enumerate();
    let fields = names.map(|(i, name)| Ok((name.to_owned(), convert_to_json(row.get_ref(i)?))));
    Ok(Value::Object(fields.collect::<rusqlite::Result<_>>()?).to_string())
}

/// Bytes and infinities are spelled as PostgreSQL's `to_jsonb` spells them.
fn convert_to_json(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(n) => n.into(),
        ValueRef::Real(f64::INFINITY) => "Infinity".into(),
        ValueRef::Real(f64::NEG_INFINITY) => "-Infinity".into(),
        ValueRef::Real(x) => x.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => {
            Value::String(bytes.iter().fold(r"\x".to_owned(), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claim_names_keep_their_released_encoding() {
        let key = vec![
            Cell::Integer(-7),
            Cell::Null,
            Cell::RealBits(1.5_f64.to_bits()),
            Cell::Text("aé".into()),
            Cell::Blob(Vec::new()),
        ];
        assert_eq!(
            encode_claim_name("o'r \"d\"\\\té\u{301}\u{7f}", &key),
            r#""o'r \"d\"\\\té\u{301}\u{7f}"[Integer(-7), Null, RealBits(4609434218613702656), Text([97, 195, 169]), Blob([])]"#
        );
    }
}
