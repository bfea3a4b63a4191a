//! Opening the file, and running shared SQL on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OpenFlags, ToSql, functions::FunctionFlags, types::ValueRef};
use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use super::file_system::require_local;
use crate::db::{Reply, Statement, Value, dialect::translate_to_sqlite};
use crate::{Error, ErrorKind, Result};

/// How long a write waits for another process's write transaction.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// Creates the file with mode 0600 if it is missing, and returns its canonical path.
pub(super) fn prepare_file(input_path: &Path) -> Result<PathBuf> {
    if input_path == Path::new(":memory:") {
        return Err(Error::invalid("an in-memory store cannot be shared; specify a file path"));
    }
    // Checked first, so that no file is created on failure.
    let absolute_path = std::path::absolute(input_path)?;
    let parent = absolute_path.parent();
    if let Some(directory) = parent.filter(|path| path.exists() && !input_path.exists()) {
        require_local(directory)?;
    }
    // Avoids open and close: closing any descriptor of the file drops this process's SQLite locks.
    match rustix::fs::mknodat(CWD, input_path, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(Errno::NOENT) => {
            return Err(Error::new(ErrorKind::Unreachable, "the parent directory does not exist"));
        }
        Err(errno) => return Err(errno.into()),
    }
    let path = input_path.canonicalize()?;
    require_local(&path)?;
    Ok(path)
}

/// Rejects a system SQLite library that is older than rusqlite supports.
fn require_version(number: i32, text: &str) -> Result<()> {
    (number >= 3_045_003).ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, format!("SQLite {text} is older than 3.45.3"))
            .with_hint("build this program with batchwarden's `bundled` feature")
    })
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    require_version(rusqlite::version_number(), rusqlite::version())?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("pragma synchronous = full; pragma foreign_keys = on")?;
    connection.set_prepared_statement_cache_capacity(128);
    // Deterministic lets the planner use the time in an index search, and read it once a statement.
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("batchwarden_now", 0, flags, |_| {
        Ok(format_timestamp(Timestamp::now()))
    })?;
    connection.create_scalar_function("batchwarden_plus", 2, flags, |call| {
        let (Some(instant), Some(seconds)) = (call.get::<Option<String>>(0)?, call.get(1)?) else {
            return Ok(None);
        };
        let sum = SignedDuration::try_from_secs_f64(seconds)
            .and_then(|duration| instant.parse::<Timestamp>()?.checked_add(duration));
        sum.map(|t| Some(format_timestamp(t)))
            .map_err(|e| rusqlite::Error::UserFunctionError(e.into()))
    })?;
    Ok(connection)
}

/// Formats `instant` as text that sorts chronologically and compares with SQLite's `datetime()`.
pub(crate) fn format_timestamp(instant: Timestamp) -> String {
    instant.strftime("%Y-%m-%d %H:%M:%S.%6fZ").to_string()
}

/// Runs one statement of shared SQL.
pub(crate) fn run(connection: &Connection, statement: &Statement) -> Result<Reply> {
    let mut prepared = connection.prepare_cached(&translate_to_sqlite(&statement.text))?;
    let columns: Vec<String> = prepared.column_names().map(str::to_owned).collect();
    let params = rusqlite::params_from_iter(statement.params.iter().map(encode_parameter));
    let rows = prepared.query_map(params, |row| {
        (0..columns.len()).map(|index| row.get_ref(index).map(decode_column)).collect()
    })?;
    let cells = rows.collect::<Result<_, _>>()?;
    Ok(Reply { columns, cells, changed: connection.changes() })
}

fn encode_parameter(value: &Value) -> Box<dyn ToSql + '_> {
    match value {
        Value::Bool(v) => Box::new(v),
        Value::Int(v) => Box::new(v),
        Value::Float(v) => Box::new(v),
        Value::Text(v) => Box::new(v),
        Value::Bytes(v) => Box::new(v),
        Value::Time(v) => Box::new(v.map(format_timestamp)),
        Value::Date(v) => Box::new(v.map(|date| date.to_string())),
    }
}

fn decode_column(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Text(None),
        ValueRef::Integer(n) => Value::Int(Some(n)),
        ValueRef::Real(x) => Value::Float(Some(x)),
        ValueRef::Text(text) => Value::Text(Some(String::from_utf8_lossy(text).into_owned())),
        ValueRef::Blob(bytes) => Value::Bytes(Some(bytes.to_vec())),
    }
}

#[cfg(test)]
mod tests {
    use super::require_version;

    #[test]
    fn an_old_sqlite_is_refused_with_the_remedy() {
        let message = require_version(3_040_001, "3.40.1").unwrap_err().to_string();
        assert!(message.contains("3.40.1") && message.contains("`bundled`"), "{message}");
        require_version(3_045_003, "3.45.3").unwrap();
    }
}
