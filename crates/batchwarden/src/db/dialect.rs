//! The differences between the stores' SQL.
//!
//! Shared SQL is the subset of PostgreSQL's dialect that SQLite accepts after `translate_to_sqlite`.
//! Both have `batchwarden.now()` and `batchwarden.plus(instant, seconds)`. Any other fragment that
//! differs is selected by [`Dialect`]: here if it is generic, otherwise beside the feature's query.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Postgres,
    Sqlite,
}

/// PostgreSQL's statistics are unreliable for tables that fill and empty within seconds. The short
/// `lock_timeout` keeps a handler's open transaction from blocking the renewal of its lease.
pub(super) const FORCE_INDEX_SCANS: &str = "\
    select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
           set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
           set_config('enable_material', 'off', true), set_config('enable_sort', 'off', true),
           set_config('lock_timeout', '500ms', true)";

impl Dialect {
    pub(crate) fn choose<T>(self, postgres: T, sqlite: T) -> T {
        if self == Self::Postgres { postgres } else { sqlite }
    }

    /// Returns a table of the elements of the JSON array in `$1`, as the column `item.value`.
    pub(crate) fn format_items(self) -> &'static str {
        self.choose("json_array_elements($1::json) item", "json_each($1) item")
    }

    /// Returns a table of the elements of the JSON array `json`, as the column `value`.
    pub(crate) fn format_elements(self, json: &str) -> String {
        match self {
            Self::Postgres => format!("pg_catalog.jsonb_array_elements({json}::jsonb)"),
            Self::Sqlite => format!("json_each({json})"),
        }
    }

    /// Returns a test of membership in the result of `query`, which runs once.
    pub(crate) fn format_membership_test(self, query: &str) -> String {
        match self {
            Self::Postgres => format!("= any (array({query}))"),
            Self::Sqlite => format!("in ({query})"),
        }
    }

    /// Returns an outer join of `table` as `alias`, which looks up each row by all of `key`.
    pub(crate) fn format_lookup_join(self, table: &str, alias: &str, key: &str) -> String {
        match self {
            // With statistics from when the table was empty, a plain join would scan it for each row.
            Self::Postgres => format!(
                "left join lateral (select * from {table} {alias} where {key} offset 0) {alias} on true"
            ),
            Self::Sqlite => format!("left join {table} {alias} on {key}"),
        }
    }

    /// Returns `column = value`, for a search ordered by `column` and bounded by `run_id`. SQLite
    /// uses such a bound only after true equalities.
    pub(crate) fn format_ordered_equality(self, column: &str, value: &str) -> String {
        match self {
            Self::Postgres => format!("{column} between {value} and {value}"),
            Self::Sqlite => format!("{column} = {value}"),
        }
    }
}

/// Converts `batchwarden.x` to `batchwarden_x`, and `$1` to `?1`. `shared` must have no user input.
#[cfg(feature = "sqlite")]
pub(crate) fn translate_to_sqlite(shared: &str) -> String {
    shared.replace("batchwarden.", "batchwarden_").replace('$', "?")
}
