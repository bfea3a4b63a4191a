//! The traits that a store implements for drains.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::internal::api_name::{CONDITION, DB, ON_FAIL, SET, SQL};
use crate::{Error, ErrorKind, Result, internal::find_similar, retry::Retry};

/// The user's own SQL. It is trusted as code; the rows' data never becomes part of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spec {
    pub(crate) table: String,
    pub(crate) condition: String,
    pub(crate) set: String,
    pub(crate) on_fail: Option<String>,
    pub(crate) order_by: Option<String>,
    pub(crate) statement: Option<String>,
    pub(crate) retry: Retry,
}

/// The future of a store operation that returns `T`.
pub(crate) trait StoreFuture<T>: Future<Output = Result<T>> + Send {}
impl<T, F: Future<Output = Result<T>> + Send> StoreFuture<T> for F {}

/// A table that exists, with a [`Spec`] that has been checked against it.
pub(crate) trait Table: Sync {
    type Key: Clone + Default + Eq + Hash + Send + Sync;
    type Scan: Scan<Self::Key>;
    type Session: Session<Self::Key>;

    /// The maximum useful number of sessions that run SQL concurrently.
    const MAX_WRITERS: usize;

    fn name(&self) -> &str;

    /// Formats `key` for display, such as `id=7`.
    fn format_key(&self, key: &Self::Key) -> String;

    /// False if a key is a physical address, which the mark changes and another row may reuse.
    fn has_stable_keys(&self) -> bool {
        true
    }

    fn missing_index(&self) -> Option<&MissingIndex>;

    /// Returns the first `limit` matching rows as JSON, without claiming them.
    fn preview_rows(&self, limit: usize) -> impl StoreFuture<Vec<String>>;

    /// Waits for the connections of one scan and one session, without which no row can be drained.
    fn reserve_connections(&self) -> impl StoreFuture<()> {
        async { Ok(()) }
    }

    fn scan(&self) -> impl StoreFuture<Self::Scan>;

    /// Opens a session whose [`run_sql`](Session::run_sql) aborts when `interrupt` is cancelled.
    fn session(&self, interrupt: CancellationToken) -> impl StoreFuture<Self::Session>;

    /// Opens an additional session, if a connection is available.
    fn try_open_session(
        &self,
        interrupt: CancellationToken,
    ) -> impl StoreFuture<Option<Self::Session>> {
        async { self.session(interrupt).await.map(Some) }
    }

    /// Returns the number of sessions that the connection budget allows.
    fn get_max_sessions(&self) -> usize {
        usize::MAX
    }
}

/// The ordered keys of the matching rows, held by the store to bound client memory.
pub(crate) trait Scan<Key>: Send {
    /// Lists the rows that match now, and returns their count.
    fn restart(&mut self) -> impl StoreFuture<u64>;

    fn fetch(&mut self, limit: usize) -> impl StoreFuture<Vec<Key>>;

    /// Returns the state of the row with each of `keys`, and leaves no claim.
    fn probe_rows(&mut self, keys: &[Key]) -> impl StoreFuture<Vec<RowState>>;
}

/// The state of a probed row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RowState {
    /// The row matches, and can be claimed.
    Free,
    /// The row matches, and another session holds it.
    Held,
    /// The row matches, but row security does not let this role update it.
    Restricted,
    /// The row exists, and does not match.
    Unmatched,
    /// No row has the key.
    Missing,
}

pub(crate) struct ClaimedRow {
    /// The index in the keys that were offered.
    pub(crate) index: usize,
    /// `None` if the row's text has no UTF-8 form.
    pub(crate) json: Option<String>,
    /// Differs between two claims of one key if the row changed, or another row got the key.
    pub(crate) version: u64,
}

/// Hashes `contents` for [`ClaimedRow::version`]. The result is valid only in this process.
pub(crate) fn compute_version(contents: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(contents)
}

#[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
pub(crate) enum Reread {
    /// The claim is a row lock, so the row is as the claim read it.
    Unchanged,
    /// The row still matches. Contains its current JSON.
    Matched(String),
    Unmatched,
}

/// The effect of committed marks on rows' keys.
#[derive(Default)]
pub(crate) struct KeyChanges<Key> {
    /// The old keys of rows that were deleted or assigned a new key.
    pub(crate) removed: HashSet<Key>,
    /// The new keys of rows that no longer matched after their marks.
    pub(crate) added: Vec<Key>,
    /// Rows that another connection deleted while a closure worked on them.
    pub(crate) deleted_by_others: Vec<Key>,
}

/// One worker's connection. Rows are identified by their index in `keys`.
pub(crate) trait Session<Key>: Send + Sync {
    /// In one transaction, claims like `claim`, runs the statement for each row and marks it.
    fn run_sql(&mut self, keys: &[Key], limit: usize) -> impl StoreFuture<Vec<usize>>;

    /// Whether a rollback undoes all that the statement does, so that it may run again for a row.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Processes `keys` for up to [`ROW_LOOP_DURATION`], one transaction each. Returns `None` if
    /// that is no faster than [`run_sql`](Self::run_sql).
    fn run_row_loop(&mut self, _keys: &[Key]) -> impl StoreFuture<Option<RowLoopResult>> {
        async { Ok(None) }
    }

    /// Claims the first `limit` matching rows that no other session holds, or none after an error.
    fn claim(&mut self, keys: &[Key], limit: usize) -> impl StoreFuture<Vec<ClaimedRow>>;

    /// Reads a claimed row again, on a store where a claim does not block other writers.
    fn reread_row(&mut self, _key: &Key) -> impl StoreFuture<Reread> {
        async { Ok(Reread::Unchanged) }
    }

    /// Marks rows as done atomically. Fails, keeping the claim, if one changed since it was read.
    fn mark(&mut self, keys: &[Key]) -> impl StoreFuture<()>;

    /// Like `mark`, including its version check, with `on_fail`. Returns the key if it matches.
    fn mark_failed(&mut self, key: &Key, reason: &str) -> impl StoreFuture<Option<Key>>;

    /// Returns the key changes since the last call.
    fn take_key_changes(&mut self) -> KeyChanges<Key>;

    /// Makes the marks permanent and ends the claim.
    fn release(&mut self) -> impl StoreFuture<()>;

    /// Frees the connection, for the session that replaces this one.
    fn disconnect(&self) {}

    /// Returns a session blocked on the claimed rows, preferring one named `_application_name`.
    /// Always `None` on a store where a claim blocks no SQL.
    fn find_waiter(&self, _application_name: &str) -> impl Future<Output = Option<Waiter>> + Send {
        async { None }
    }

    /// Cancels the statements of sessions named `_application_name`, if permitted. One blocked on a
    /// claimed row would outlive its client, and change the row once it is released.
    fn cancel_statements(&self, _application_name: &str) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Short, since a row loop withholds its keys from other workers and delays signal handling.
pub(crate) const ROW_LOOP_DURATION: Duration = Duration::from_millis(10);

#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct RowLoopResult {
    /// The number of keys visited, and the indexes of those whose rows were processed.
    pub(crate) visited_count: usize,
    pub(crate) done: Vec<usize>,
    /// Whether the next row failed, and was rolled back.
    pub(crate) has_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(crate) struct Waiter {
    pub(crate) pid: i64,
    pub(crate) is_own_session: bool,
}

pub(crate) struct MissingIndex {
    pub(crate) table_rows: u64,
    pub(crate) advice: String,
}

impl MissingIndex {
    /// `create` is the start of the statement, up to its condition.
    pub(crate) fn new(table: &str, table_rows: u64, create: &str, condition: &str) -> Self {
        let advice = format!(
            "no index serves {CONDITION}, so each scan for rows reads all of {table}; \
             add one, such as: {create} where {condition}"
        );
        Self { table_rows, advice }
    }
}

/// Formats a key as `a=1, b=2`.
pub(crate) fn format_key(columns: &[String], values: &[impl Display]) -> String {
    let pairs = columns.iter().zip(values).map(|(column, value)| format!("{column}={value}"));
    pairs.collect::<Vec<_>>().join(", ")
}

/// Attributes a store error to the `option` that supplied the SQL.
pub(crate) fn add_option_context(option: &str, error: impl Into<Error>) -> Error {
    let error = error.into().context(format_args!("cannot use {option}"));
    if error.kind() == ErrorKind::Store { error.with_kind(ErrorKind::Invalid) } else { error }
}

pub(crate) fn build_unbound_parameter_error(option: &str) -> Error {
    let hint = format!("$1 is the row in {SQL} and the error in {ON_FAIL}");
    Error::invalid(format!("{option} has a parameter; {hint}"))
}

pub(crate) fn build_table_not_found_error(name: &str, tables: &[String]) -> Error {
    let advice = match find_similar(name, tables.iter().map(String::as_str)) {
        Some(table) => format!("did you mean {table}?"),
        None => format!("check that {DB} names the database that holds it"),
    };
    Error::new(ErrorKind::NotFound, format!("there is no table {name}; {advice}"))
}

pub(crate) fn build_not_a_table_error(name: &str) -> Error {
    Error::invalid(format!("{name} is not an ordinary table; drain the table that holds the rows"))
}

/// Committing such a row would let the next drain repeat its work.
pub(crate) fn build_still_matches_error() -> Error {
    let message = format!(
        "{SET} leaves the row matching {CONDITION}, so it would be processed indefinitely; make {SET} exclude the row"
    );
    Error::new(ErrorKind::Failed, message)
}

/// Committing such a row would leave it unmarked, to be found again under its new key.
pub(crate) fn build_key_changed_error() -> Error {
    let message = format!(
        "{SQL} changes the row's key, so it cannot be marked and would be processed indefinitely; \
             change the key in {SET} instead"
    );
    Error::new(ErrorKind::Failed, message)
}

/// Marking such a row would overwrite another connection's update.
#[cfg(feature = "sqlite")]
pub(crate) fn build_row_changed_error() -> Error {
    let message = format!(
        "the row changed after it was read, so it is not marked; \
             if the work itself updates the row, make that change in {SET} or in another table"
    );
    Error::new(ErrorKind::Failed, message)
}

pub(crate) fn build_unreadable_row_error() -> Error {
    let message =
        "the row has text with no UTF-8 form, so it cannot be read as JSON; correct that text";
    Error::new(ErrorKind::Failed, message)
}
