//! Catalog lookup of the user's table and its key.

use rusqlite::Connection;

use crate::drain::backend::{build_not_a_table_error, build_table_not_found_error};
use crate::{Error, Result};

pub(super) struct TableSchema {
    pub(super) name: String,
    pub(super) quoted: String,
    pub(super) key_names: Vec<String>,
    /// Whether the key is the rowid, because there is no usable primary key.
    pub(super) is_keyless: bool,
}

pub(super) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn describe_table(connection: &Connection, requested_name: &str) -> Result<TableSchema> {
    let mut tables =
        connection.prepare("select name, type from pragma_table_list where schema = 'main'")?;
    let tables: Vec<(String, String)> =
        tables.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let unqualified = requested_name.trim_prefix("main.");
    let matches = |name: &str| name.eq_ignore_ascii_case(unqualified);
    let is_requested = |name: &str| matches(name) || matches(&quote_identifier(name));
    let Some((name, kind)) = tables.iter().find(|(name, _)| is_requested(name)) else {
        let is_user_table =
            |name: &String| !name.starts_with("batchwarden_") && !name.starts_with("sqlite_");
        let names: Vec<_> =
            tables.into_iter().map(|(name, _)| name).filter(is_user_table).collect();
        return Err(build_table_not_found_error(requested_name, &names));
    };
    if kind != "table" {
        return Err(build_not_a_table_error(name));
    }
    let mut columns =
        connection.prepare("select name, pk > 0 from pragma_table_info(?) order by pk")?;
    let columns: Vec<(String, bool)> =
        columns.query_map([name], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let key_columns = columns.iter().filter(|(_, is_key)| *is_key);
    let mut key_names: Vec<_> = key_columns.map(|(name, _)| name.clone()).collect();
    // SQLite allows nulls in a primary key, which then does not identify rows uniquely.
    let build_null_test = |column: &String| format!(" or {} is null", quote_identifier(column));
    let null_tests: String = key_names.iter().map(build_null_test).collect();
    let quoted = quote_identifier(name);
    let has_nulls = format!("select exists (select 1 from {quoted} where 0{null_tests})");
    let is_keyless =
        key_names.is_empty() || connection.query_row(&has_nulls, [], |row| row.get(0))?;
    if is_keyless {
        let is_free =
            |alias: &&str| !columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(alias));
        let rowid = ["rowid", "_rowid_", "oid"].into_iter().find(is_free);
        let build_hidden_rowid_error =
            || Error::invalid(format!("the columns of {name} hide its rowid; add a primary key"));
        key_names = vec![rowid.ok_or_else(build_hidden_rowid_error)?.to_owned()];
    }
    Ok(TableSchema { name: name.clone(), quoted, key_names, is_keyless })
}
