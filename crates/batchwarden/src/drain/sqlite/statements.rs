//! The text of a drain's statements.
//!
//! The key's parameters come last: see `row::query_by_key`. A newline follows each user SQL
//! fragment, in case it ends in a comment.

use super::catalog::{TableSchema, quote_identifier};
use crate::drain::backend::Spec;
use crate::internal::api_name::{CONDITION, ON_FAIL, ORDER_BY, SET, SQL};

pub(super) struct Statements {
    pub(super) schema: TableSchema,
    pub(super) spec: Spec,
}

impl Statements {
    /// Returns each user SQL fragment as a statement: its option, text and maximum parameter count.
    pub(super) fn list_fragments(&self) -> Vec<(&'static str, String, usize)> {
        let spec = &self.spec;
        let update = |set| format!("update {} set {set}\nwhere 0", self.schema.quoted);
        let fragments = [
            Some((CONDITION.get_text(), self.build_select("*"), 0)),
            Some((SET.get_text(), update(&spec.set), 0)),
            spec.order_by.as_ref().map(|_| (ORDER_BY.get_text(), self.build_key_query(), 0)),
            spec.on_fail.as_ref().map(|set| (ON_FAIL.get_text(), update(set), 1)),
            spec.statement.clone().map(|text| (SQL.get_text(), text, 1)),
        ];
        fragments.into_iter().flatten().collect()
    }

    pub(super) fn build_select(&self, columns: &str) -> String {
        format!("select {columns} from {} where ({}\n)", self.schema.quoted, self.spec.condition)
    }

    pub(super) fn build_ordered_select(&self, columns: &str) -> String {
        let order = self.spec.order_by.as_ref().map(|order| format!(" order by {order}\n"));
        self.build_select(columns) + &order.unwrap_or_default()
    }

    pub(super) fn build_key_query(&self) -> String {
        let columns = self.join_key_columns(", ", |i, column| format!(r#"{column} as "key {i}""#));
        self.build_ordered_select(&columns)
    }

    /// Selects a row by key if it matches. `coalesce` keeps the planner on the key's index.
    pub(super) fn build_read(&self) -> String {
        let (table, condition) = (&self.schema.quoted, &self.spec.condition);
        let key_filter = self.build_key_filter();
        format!("select * from {table} where {key_filter} and coalesce(({condition}\n), 0)")
    }

    /// Returns the row with a key, whether or not it matches.
    pub(super) fn build_lookup(&self) -> String {
        format!("select * from {} where {}", self.schema.quoted, self.build_key_filter())
    }

    /// Builds an update that returns the row's key, which `set` may have changed.
    pub(super) fn build_mark(&self, set: &str) -> String {
        let key = self.join_key_columns(", ", |_, column| column.to_owned());
        let (table, key_filter) = (&self.schema.quoted, self.build_key_filter());
        format!("update {table} set {set}\nwhere {key_filter} returning {key}")
    }

    fn build_key_filter(&self) -> String {
        self.join_key_columns(" and ", |_, key| format!("{key} is coalesce(?, cast(? as text))"))
    }

    fn join_key_columns(&self, separator: &str, format: impl Fn(usize, &str) -> String) -> String {
        let columns = self.schema.key_names.iter().map(|name| quote_identifier(name)).enumerate();
        columns.map(|(i, column)| format(i, &column)).collect::<Vec<_>>().join(separator)
    }
}
