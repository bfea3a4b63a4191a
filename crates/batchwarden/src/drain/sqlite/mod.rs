//! Draining a SQLite table.
//!
//! SQL work holds the write lock from claim to mark. Other work holds a [`claims`] lock on each row
//! instead, so that it runs in parallel and the file stays writable.

mod catalog;
mod claims;
mod row;
mod session;
mod statements;

use std::sync::{Arc, Mutex};

use rusqlite::{Connection, config::DbConfig};
use tokio_util::sync::CancellationToken;

use self::claims::Claims;
use self::row::Key;
use self::statements::Statements;
use super::backend::{
    self, MissingIndex, RowState, Spec, add_option_context, build_unbound_parameter_error,
};
use crate::Result;
use crate::db::sqlite::{Sqlite, blocking};
use crate::runtime::sync::lock_mutex;

pub(crate) struct Table {
    store: Sqlite,
    sql: Arc<Statements>,
    missing_index: Option<MissingIndex>,
}

impl Sqlite {
    /// Finds the table, and has SQLite check each piece of the user's SQL without running it.
    pub(crate) async fn drain(&self, spec: &Spec) -> Result<Table> {
        let (store, spec) = (self.clone(), spec.clone());
        blocking(move || {
            let connection = store.connect()?;
            // Otherwise a misspelled "column" is silently parsed as a string literal.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
            let sql =
                Statements { schema: catalog::describe_table(&connection, &spec.table)?, spec };
            for (option, text, max_parameter_count) in sql.list_fragments() {
                let prepared = connection.prepare(&text).map_err(|error| match error {
                    // The original message would include the whole generated statement.
                    rusqlite::Error::SqlInputError { error, msg, .. } => {
                        add_option_context(option, rusqlite::Error::SqliteFailure(error, Some(msg)))
                    }
                    other => add_option_context(option, other),
                })?;
                let is_first = |name| matches!(name, "$1" | "?1");
                let count = prepared.parameter_count();
                if count > max_parameter_count
                    || (count == 1 && !prepared.parameter_name(1).is_none_or(is_first))
                {
                    return Err(build_unbound_parameter_error(option));
                }
            }
            let missing_index = find_missing_index(&connection, &sql)?;
            Ok(Table { store, sql: Arc::new(sql), missing_index })
        })
        .await
    }
}

fn find_missing_index(connection: &Connection, sql: &Statements) -> Result<Option<MissingIndex>> {
    let mut plan = connection.prepare(&format!("explain query plan {}", sql.build_select("*")))?;
    let steps: Vec<String> = plan.query_map([], |step| step.get(3))?.collect::<Result<_, _>>()?;
    if !steps.iter().any(|step| step.starts_with("SCAN") && !step.contains(" INDEX ")) {
        return Ok(None);
    }
    let catalog::TableSchema { name, quoted, key_names, .. } = &sql.schema;
    let count = format!("select count(*) from (select 1 from {quoted} limit 100000)");
    let rows: u32 = connection.query_row(&count, [], |row| row.get(0))?;
    let columns = if sql.schema.is_keyless { "1 = 1".to_owned() } else { key_names.join(", ") };
    let create = format!(
        "create index {} on {quoted} ({columns})",
        catalog::quote_identifier(&format!("{name}_to_drain"))
    );
    Ok(Some(MissingIndex::new(name, rows.into(), &create, &sql.spec.condition)))
}

impl backend::Table for Table {
    type Key = Key;
    type Scan = Scan;
    type Session = session::Session;

    const MAX_WRITERS: usize = 1;

    fn name(&self) -> &str {
        &self.sql.schema.name
    }

    fn format_key(&self, key: &Key) -> String {
        backend::format_key(&self.sql.schema.key_names, key)
    }

    fn missing_index(&self) -> Option<&MissingIndex> {
        self.missing_index.as_ref()
    }

    async fn preview_rows(&self, limit: usize) -> Result<Vec<String>> {
        let query = format!("{} limit {limit}", self.sql.build_ordered_select("*"));
        let read = move |connection: &mut Connection| {
            let mut statement = connection.prepare(&query)?;
            Ok(statement.query_map([], row::encode_json)?.collect::<Result<_, _>>()?)
        };
        self.store.read(read).await
    }

    async fn scan(&self) -> Result<Scan> {
        let store = self.store.clone();
        let connection = BlockingCell::open(move || store.connect()).await?;
        Ok(Scan { store: self.store.clone(), connection, sql: self.sql.clone(), offset: 0 })
    }

    async fn session(&self, interrupt: CancellationToken) -> Result<session::Session> {
        session::Session::open(self.store.clone(), self.sql.clone(), interrupt).await
    }
}

/// A value that is accessed only on the blocking thread pool.
struct BlockingCell<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> BlockingCell<T> {
    async fn open(open: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(blocking(open).await?))))
    }

    async fn call<R: Send + 'static>(
        &self,
        call: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let shared = self.0.clone();
        blocking(move || call(&mut lock_mutex(&shared))).await
    }
}

/// A temporary table of keys, which holds no lock on the file.
pub(crate) struct Scan {
    store: Sqlite,
    connection: BlockingCell<Connection>,
    sql: Arc<Statements>,
    offset: usize,
}

impl backend::Scan<Key> for Scan {
    async fn restart(&mut self) -> Result<u64> {
        self.offset = 0;
        let create_table =
            format!(r#"create temp table "the keys" as {}"#, self.sql.build_key_query());
        let list_keys = move |connection: &mut Connection| {
            connection.execute(r#"drop table if exists temp."the keys""#, [])?;
            connection.execute(&create_table, [])?;
            let count = r#"select coalesce(max(rowid), 0) from temp."the keys""#;
            Ok(connection.query_row(count, [], |row| row.get::<_, i64>(0))? as u64)
        };
        self.connection.call(list_keys).await
    }

    async fn fetch(&mut self, limit: usize) -> Result<Vec<Key>> {
        let range = [self.offset as i64, limit as i64];
        self.offset += limit;
        let fetch_page = move |connection: &mut Connection| {
            let query = r#"select * from temp."the keys" where rowid > ? order by rowid limit ?"#;
            let mut statement = connection.prepare(query)?;
            Ok(statement.query_map(range, row::decode_key)?.collect::<Result<_, _>>()?)
        };
        self.connection.call(fetch_page).await
    }

    async fn probe_rows(&mut self, keys: &[Key]) -> Result<Vec<RowState>> {
        let claims = Claims::new(self.store.path(), &self.sql.schema.name);
        let (keys, query) = (keys.to_vec(), self.sql.build_read());
        let probe = move |connection: &mut Connection| {
            let mut read = connection.prepare(&query)?;
            let probe_row = |key: &Key| -> Result<RowState> {
                Ok(match row::query_by_key(&mut read, "", key)?.next()?.is_some() {
                    false => RowState::Unmatched,
                    true if claims.is_free(key)? => RowState::Free,
                    true => RowState::Held,
                })
            };
            keys.iter().map(probe_row).collect()
        };
        self.connection.call(probe).await
    }
}
