//! Catalog lookup of the user's table and its key.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::key_column::KeyColumn;
use crate::db::{postgres::Connection, sql};
use crate::drain::backend::{build_not_a_table_error, build_table_not_found_error};
use crate::internal::api_name::SET;
use crate::{Error, ErrorKind, Result};

/// Resolves `$1` as an SQL identifier and as a literal name, since a shell unquotes "Orders".
const FIND_TABLE: &str = "
    select c.oid::int8 as oid, c.oid::regclass::text as name, quote_ident(c.relname) as alias,
           c.relkind in ('r', 'p') as is_table, greatest(c.reltuples, 0)::int8 as rows,
           c.reltype::regtype::text as row_type, getdatabaseencoding() = 'UTF8' as is_utf8,
           current_setting('extra_float_digits')::int > 0 and current_setting('bytea_output') = 'hex'
               and starts_with(current_setting('datestyle'), 'ISO') as has_default_formats,
           exists (select from pg_rewrite where ev_class = c.oid and ev_type = '2') as has_update_rules,
           (select min(quote_ident(rulename)) from pg_rewrite
            where ev_class = c.oid and ev_type = '2' and is_instead and ev_enabled in ('O', 'A')) as instead_rule
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.oid::int8 = $2
       or (c.relname = $1 and pg_table_is_visible(c.oid))
       or n.nspname || '.' || c.relname = $1";

const VISIBLE_TABLES: &str = "
    select oid::regclass::text from pg_class
    where relkind in ('r', 'p') and relnamespace::regnamespace::text
          not in ('pg_catalog', 'information_schema', 'batchwarden')";

/// The primary key or an equivalent unique index. Neither covers non-partition child tables.
const FIND_KEY: &str = "
    with chosen as (
        select i.indrelid, (i.indkey::int2[])[0:i.indnkeyatts - 1] as columns
        from pg_index i join pg_class c on c.oid = i.indrelid
        where i.indrelid = $1::oid and i.indisunique and i.indisvalid
          and i.indpred is null and i.indexprs is null
          and (c.relkind = 'p' or not c.relhassubclass)
          and not exists (
              select from pg_attribute a
              where a.attrelid = i.indrelid and not a.attnotnull
                and a.attnum = any ((i.indkey::int2[])[0:i.indnkeyatts - 1]))
        order by i.indisprimary desc, i.indnkeyatts, i.indexrelid
        limit 1)
    select quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
           coalesce(nullif(t.typbasetype, 0), t.oid)::int8, t.typcategory in ('S', 'E')
    from chosen join pg_attribute a on a.attrelid = indrelid and a.attnum = any (columns)
    join pg_type t on t.oid = a.atttypid
    order by array_position(columns, a.attnum)";

/// A table. Every name is quoted as SQL needs it.
#[derive(Deserialize)]
pub(super) struct TableSchema {
    pub(super) oid: i64,
    is_table: bool,
    pub(super) name: String,
    /// The name without its schema.
    pub(super) alias: String,
    /// The planner's estimate.
    pub(super) rows: u64,
    /// The name of the table's composite type, qualified if a built-in type hides it.
    pub(super) row_type: String,
    /// Whether the database's encoding is UTF8.
    pub(super) is_utf8: bool,
    /// Whether the session's settings let `to_jsonb` keep every value exact.
    pub(super) has_default_formats: bool,
    pub(super) has_update_rules: bool,
    instead_rule: Option<String>,
    /// The names of `key_columns`.
    #[serde(skip)]
    pub(super) key: Vec<String>,
    #[serde(skip)]
    pub(super) key_columns: Vec<KeyColumn>,
}

impl TableSchema {
    /// Whether rows are identified only by their physical address, which any update changes.
    pub(super) fn is_keyless(&self) -> bool {
        self.key[0] == "tableoid"
    }

    pub(super) fn index_columns(&self) -> String {
        if self.is_keyless() { "(true)".to_owned() } else { self.key.join(", ") }
    }
}

pub(super) async fn describe_table(connection: &Connection, name: &str) -> Result<TableSchema> {
    let resolved_oid = match connection.run(sql!("select to_regclass($1)::oid::int8", name)).await {
        Ok(reply) => reply.first::<Option<i64>>()?.flatten(),
        Err(error) if error.kind() == ErrorKind::Store => None,
        Err(error) => return Err(error),
    };
    let mut candidates: Vec<TableSchema> =
        connection.run(sql!(FIND_TABLE, name, resolved_oid)).await?.rows()?;
    let Some(mut schema) = candidates.pop() else {
        let tables = connection.run(sql!(VISIBLE_TABLES)).await?.rows()?;
        return Err(build_table_not_found_error(name, &tables));
    };
    if let Some(other) = candidates.pop() {
        return Err(Error::invalid(format!(
            "{name} could mean the table {} or {}; specify one of these names in single quotes",
            schema.name, other.name
        )));
    }
    if !schema.is_table {
        return Err(build_not_a_table_error(&schema.name));
    }
    if let Some(rule) = &schema.instead_rule {
        return Err(Error::invalid(format!(
            "{} has the DO INSTEAD rule {rule} on UPDATE, so {SET} could not mark its rows; \
             replace the rule with a trigger",
            schema.name
        )));
    }
    let mut key: Vec<(String, String, u32, bool)> =
        connection.run(sql!(FIND_KEY, schema.oid)).await?.rows()?;
    if key.is_empty() {
        key = [("tableoid", Type::OID), ("ctid", Type::TID)]
            .map(|(name, kind)| (name.into(), kind.name().into(), kind.oid(), false))
            .into();
    }
    for (name, type_name, base_type_oid, is_string) in key {
        let column = KeyColumn::new(&schema, &name, type_name, base_type_oid, is_string);
        schema.key_columns.push(column);
        schema.key.push(name);
    }
    Ok(schema)
}
