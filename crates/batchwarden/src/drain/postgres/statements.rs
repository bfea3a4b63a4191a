//! The text of a drain's statements.
//!
//! Each takes the key's columns as text arrays from `$2` on, and a claim takes its limit after
//! them. `$1` is reserved for the user's SQL. Generated identifiers contain a space, so that they
//! shadow no column, and a newline follows each user fragment, in case it ends in a comment.

use tokio_postgres::types::Type;

use super::{Key, catalog::TableSchema, key_column::KeyColumn};
use crate::drain::backend::Spec;
use crate::internal::api_name::{CONDITION, ON_FAIL, ORDER_BY, SET, SQL};

pub(super) struct Statements {
    pub(super) schema: TableSchema,
    pub(super) spec: Spec,
}

/// Whether a statement that starts with `keyword` has a plan.
pub(super) fn is_query(keyword: &str) -> bool {
    matches!(keyword, "select" | "insert" | "update" | "delete" | "merge" | "with" | "values")
}

/// Returns an expression that grows when this session updates or deletes a row of `table_oid`,
/// provided that `track_counts` is on.
pub(super) fn build_write_count(table_oid: &str) -> String {
    format!(
        "(pg_stat_get_xact_tuples_updated({table_oid}) + pg_stat_get_xact_tuples_deleted({table_oid}))"
    )
}

impl Statements {
    /// Returns each user SQL fragment as a separate statement: its option, text and parameter type.
    pub(super) fn list_fragments(&self) -> Vec<(&'static str, String, Option<Type>)> {
        let (spec, table) = (&self.spec, &self.schema.name);
        let update =
            |set| format!("update {table} set {set}\nfrom (select) \"no key\" where false");
        let fragments = [
            Some((CONDITION.get_text(), self.build_select("*"), None)),
            Some((SET.get_text(), update(&spec.set), None)),
            spec.order_by.as_ref().map(|_| (ORDER_BY.get_text(), self.build_key_query(), None)),
            spec.on_fail.as_ref().map(|set| (ON_FAIL.get_text(), update(set), Some(Type::TEXT))),
            spec.statement.clone().map(|text| (SQL.get_text(), text, Some(Type::JSONB))),
        ];
        fragments.into_iter().flatten().collect()
    }

    pub(super) fn build_select(&self, columns: &str) -> String {
        format!("select {columns} from {} where ({}\n)", self.schema.name, self.spec.condition)
    }

    fn build_ordered_select(&self, columns: &str) -> String {
        let order = self.spec.order_by.as_ref().map(|order| format!(" order by {order}\n"));
        self.build_select(columns) + &order.unwrap_or_default()
    }

    pub(super) fn build_key_query(&self) -> String {
        self.build_ordered_select(&self.build_key_text())
    }

    pub(super) fn build_preview(&self, limit: usize) -> String {
        let json = format!("batchwarden.escape_unconvertible({}::text)", self.build_row_json());
        let json =
            if self.schema.is_utf8 { format!("{}::text", self.build_row_json()) } else { json };
        format!("{} limit {limit}", self.build_ordered_select(&json))
    }

    pub(super) fn build_row_json(&self) -> String {
        let TableSchema { alias, has_default_formats, .. } = &self.schema;
        let function =
            if *has_default_formats { "to_jsonb" } else { "batchwarden.drain_format_row" };
        format!("{function}({alias}.*)")
    }

    /// Returns the parameters from `$2` on: an array for each column of `keys`.
    pub(super) fn transpose_keys<'a>(&self, keys: &'a [Key]) -> Vec<Vec<&'a str>> {
        let column = |index: usize| keys.iter().map(|key| key[index].as_str()).collect();
        (0..self.schema.key.len()).map(column).collect()
    }

    /// The types of the parameters of a mark. A claim has one more.
    pub(super) fn list_parameter_types(&self) -> Vec<Type> {
        let key_types = self.schema.key.iter().map(|_| Type::TEXT_ARRAY);
        std::iter::once(Type::TEXT).chain(key_types).collect()
    }

    /// Selects each claimed row's 1-based position, jsonb, table and table write count when read.
    pub(super) fn build_server_claim(&self) -> String {
        let write_count = build_write_count(r#""the table""#);
        self.build_claim(&format!(r#""the json", "the table", {write_count}"#))
    }

    /// Returns the position of each claimed key, from 1, then its row as JSON text, its table, its
    /// tid and its `xmin`. The JSON is null if it has no UTF8 form. Only a table with no key has an
    /// `xmin`, which tells a row from an equal one that reuses its tid.
    pub(super) fn build_client_claim(&self) -> String {
        let json = match self.schema.is_utf8 {
            true => r#""the json"::text"#,
            false => {
                r#"case when batchwarden.try_convert_to_utf8("the json"::text) is not null then "the json"::text end"#
            }
        };
        self.build_claim(&format!(r#"{json}, "the table", "the tid"::text, "the xmin"::text"#))
    }

    /// The lateral lookup by key leaves the planner no choice that depends on stale statistics, and
    /// locks no row past the limit. `for no key update` lets the work insert rows that reference
    /// the claimed one.
    fn build_claim(&self, columns: &str) -> String {
        let TableSchema { name, alias, key, .. } = &self.schema;
        format!(
            r#"select "key position", {columns} from {offered} cross join lateral (
                 select {json} as "the json", {alias}.tableoid as "the table", {alias}.ctid as "the tid", {xmin} as "the xmin"
                 from {name} where {key_filter} and {matches}
                 for no key update of {alias} skip locked) "the row"
               limit (select ${limit})"#,
            json = self.build_row_json(),
            xmin = if self.schema.is_keyless() { format!("{alias}.xmin") } else { "0".to_owned() },
            offered = self.build_key_source(),
            key_filter = self.build_key_filter(),
            matches = self.build_match_test(),
            limit = key.len() + 2,
        )
    }

    /// Returns the `RowState` of each key, in order.
    ///
    /// A locking query applies the UPDATE policies of row security, evaluates its select list, and
    /// then locks. So a row that reaches `set_config` and is not returned was skipped as locked.
    pub(super) fn build_probe(&self) -> String {
        let TableSchema { oid, name, alias, .. } = &self.schema;
        format!(
            r#"select case
                 when (select set_config('batchwarden.drain_probe', "key position"::text, true)
                       {row} and {matches} for no key update of {alias} skip locked) is not null then 'free'
                 when current_setting('batchwarden.drain_probe', true) = "key position"::text then 'held'
                 when row_security_active({oid}::oid) and (select true {row} and {matches} limit 1) then 'restricted'
                 when (select true {row} limit 1) then 'unmatched'
                 else 'missing' end
               from {offered}"#,
            row = format!("from {name} where {}", self.build_key_filter()),
            matches = self.build_match_test(),
            offered = self.build_key_source(),
        )
    }

    /// Counts the rows that still exist, under any key, of those that were in the tables `$1` at the
    /// tids `$2`. `currtid2` follows a row through its updates.
    pub(super) fn build_remaining_count(&self) -> String {
        format!(
            "with latest as materialized (
                 select part, currtid2(part::regclass::text, place::tid) as place
                 from unnest($1, $2) claimed (part, place))
             select count(*) from latest cross join lateral (
                 select from {} r where r.ctid = latest.place and r.tableoid = latest.part limit 1) found",
            self.schema.name
        )
    }

    /// Builds an update that returns whether each row still matches, then its key.
    pub(super) fn build_mark(&self, set: &str) -> String {
        let update = self.build_update(set);
        format!("{update} returning {}, {}", self.build_match_test(), self.build_key_text())
    }

    pub(super) fn build_update(&self, set: &str) -> String {
        let (keys, key_filter) = (self.build_key_source(), self.build_key_filter());
        format!("update {} set {set}\nfrom {keys} where {key_filter}", self.schema.name)
    }

    /// The subqueries hide the arrays' sizes, so that the server keeps one plan for every call.
    fn build_key_source(&self) -> String {
        let arrays = self.join_key_columns(", ", |i, _| format!("(select ${})", i + 2));
        let names = self.join_key_columns(", ", |i, _| format!(r#""key {i}""#));
        format!(r#"unnest({arrays}) with ordinality "the keys" ({names}, "key position")"#)
    }

    pub(super) fn build_key_filter(&self) -> String {
        self.join_key_columns(" and ", |i, column| column.build_condition(&format!(r#""key {i}""#)))
    }

    /// Returns an expression for an update's `returning`: the JSON `[position, new key]` if the key
    /// has changed, or else null. The address of a row with no key always changes.
    pub(super) fn build_key_change(&self, position: &str) -> String {
        let key = self.join_key_columns(", ", |_, column| column.build_text_expression());
        let change = format!("jsonb_build_array({position}, array[{key}])");
        match self.schema.is_keyless() {
            true => change,
            false => format!("case when not ({}) then {change} end", self.build_key_filter()),
        }
    }

    /// The condition in a form that no index serves, so that a row is always found by its key.
    pub(super) fn build_match_test(&self) -> String {
        format!("coalesce(({}\n), false)", self.spec.condition)
    }

    fn build_key_text(&self) -> String {
        self.join_key_columns(", ", |i, key| {
            format!(r#"{} as "text {i}""#, key.build_text_expression())
        })
    }

    pub(super) fn join_key_columns(
        &self,
        separator: &str,
        format: impl Fn(usize, &KeyColumn) -> String,
    ) -> String {
        let columns = self.schema.key_columns.iter().enumerate();
        columns.map(|(i, column)| format(i, column)).collect::<Vec<_>>().join(separator)
    }
}
