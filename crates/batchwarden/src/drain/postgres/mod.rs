//! Draining a PostgreSQL table: a row lock is the claim.

mod catalog;
mod key_column;
mod routines;
mod session;
mod statements;

use std::sync::Arc;

use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};
use tokio_util::sync::CancellationToken;

use self::session::Session;
use self::statements::Statements;
use super::backend::{
    self, MissingIndex, RowState, Spec, add_option_context, build_unbound_parameter_error,
};
use crate::db::postgres::pool::{Priority, Profile, Request};
use crate::db::postgres::{Connection, Postgres};
use crate::run::postgres::Literal;
use crate::runtime::sql_text::get_first_keyword;
use crate::{ErrorKind, Result, db::sql};

/// The text of each column of a row's key.
type Key = Vec<String>;

pub(crate) struct Table {
    store: Postgres,
    sql: Arc<Statements>,
    missing_index: Option<MissingIndex>,
}

impl Postgres {
    /// Finds the table, and has the server check each piece of the user's SQL without running it.
    pub(crate) async fn drain(&self, spec: &Spec) -> Result<Table> {
        let connection = self.borrow_connection().await?;
        let schema = catalog::describe_table(&connection, &spec.table).await?;
        let sql = Statements { schema, spec: spec.clone() };
        let client = connection.client();
        for (option, text, parameter) in sql.list_fragments() {
            check_fragment(client, option, &text, parameter.as_slice()).await?;
        }
        let missing_index = needs_sequential_scan(&connection, &sql).await?.then(|| {
            let table = &sql.schema.name;
            let create =
                format!("create index concurrently on {table} ({})", sql.schema.index_columns());
            MissingIndex::new(table, sql.schema.rows, &create, &spec.condition)
        });
        Ok(Table { store: self.clone(), sql: Arc::new(sql), missing_index })
    }

    /// Opens a connection whose statement aborts soon after this process exits, releasing its rows.
    async fn open_drain_connection(&self) -> Result<Connection> {
        let connection = self.acquire_required(Profile::Drain).await?;
        connection.allow_user_sql().await?;
        // A server on Windows cannot do this, and frees the rows when the statement ends.
        let _ = connection.execute_script("set client_connection_check_interval = '500ms'").await;
        Ok(connection)
    }
}

async fn check_fragment(client: &Client, option: &str, text: &str, types: &[Type]) -> Result<()> {
    let add_context = |error: tokio_postgres::Error| add_option_context(option, error);
    let prepared = client.prepare_typed(text, types).await.map_err(add_context)?;
    if prepared.params().len() > types.len() {
        return Err(build_unbound_parameter_error(option));
    }
    if !statements::is_query(&get_first_keyword(text)) {
        return Ok(());
    }
    // Privileges are checked, and constants folded, only when a statement is planned.
    let nulls: Vec<_> = types.iter().map(|ty| (&Literal(None) as _, ty.clone())).collect();
    match client.query_typed(&format!("explain {text}"), &nulls).await.map_err(add_context) {
        // The null placeholder for the row may have caused the error.
        Err(error) if !types.is_empty() && error.kind() == ErrorKind::Invalid => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Whether the plan for the condition has a sequential scan even with `enable_seqscan` off.
async fn needs_sequential_scan(connection: &Connection, sql: &Statements) -> Result<bool> {
    let explain = sql!(format!("explain {}", sql.build_select("")));
    let mut replies =
        connection.execute_transaction(&[sql!("set local enable_seqscan = off"), explain]).await?;
    Ok(replies.remove(1).rows::<String>()?.iter().any(|line| line.contains("Seq Scan on ")))
}

impl backend::Table for Table {
    type Key = Key;
    type Scan = Scan;
    type Session = Session;

    const MAX_WRITERS: usize = usize::MAX;

    fn name(&self) -> &str {
        &self.sql.schema.name
    }

    fn format_key(&self, key: &Key) -> String {
        backend::format_key(&self.sql.schema.key, key)
    }

    fn has_stable_keys(&self) -> bool {
        !self.sql.schema.is_keyless()
    }

    fn missing_index(&self) -> Option<&MissingIndex> {
        self.missing_index.as_ref()
    }

    async fn preview_rows(&self, limit: usize) -> Result<Vec<String>> {
        self.store.borrow_connection().await?.run(sql!(self.sql.build_preview(limit))).await?.rows()
    }

    async fn reserve_connections(&self) -> Result<()> {
        for connection in self.store.wait_for_pair("a drain").await? {
            self.store.pool.release(connection, Profile::Drain);
        }
        Ok(())
    }

    async fn scan(&self) -> Result<Scan> {
        let connection = self.store.open_drain_connection().await?;
        connection.execute_script("set cursor_tuple_fraction = 1").await?;
        Ok(Scan { connection, sql: self.sql.clone() })
    }

    async fn session(&self, interrupt: CancellationToken) -> Result<Session> {
        Session::open(&self.store, self.sql.clone(), interrupt).await
    }

    async fn try_open_session(&self, interrupt: CancellationToken) -> Result<Option<Session>> {
        let request = Request::for_work(Profile::Drain, Priority::Prefetch);
        let Some(connection) = self.store.try_acquire(request).await? else { return Ok(None) };
        // The session acquires the connection from the pool immediately.
        self.store.pool.release(connection, Profile::Drain);
        self.session(interrupt).await.map(Some)
    }

    fn get_max_sessions(&self) -> usize {
        // The scan uses one connection.
        self.store.get_max_work_connections().saturating_sub(1)
    }
}

/// A cursor that outlives its transaction, so that it holds back no vacuum.
pub(crate) struct Scan {
    connection: Connection,
    sql: Arc<Statements>,
}

impl backend::Scan<Key> for Scan {
    async fn restart(&mut self) -> Result<u64> {
        let declare =
            format!("declare keys scroll cursor with hold for {}", self.sql.build_key_query());
        self.connection.execute_transaction(&[sql!("close all"), sql!(declare)]).await?;
        let count = [sql!("move forward all in keys"), sql!("move absolute 0 in keys")];
        Ok(self.connection.execute_transaction(&count).await?[0].changed)
    }

    async fn fetch(&mut self, limit: usize) -> Result<Vec<Key>> {
        // Keys are the user's data, so they bypass the escaping of batchwarden's own text.
        let fetch = format!("fetch {limit} from keys");
        let page = self.connection.client().query_typed(&fetch, &[]).await?;
        Ok(page.iter().map(|row| (0..row.len()).map(|index| row.get(index)).collect()).collect())
    }

    async fn probe_rows(&mut self, keys: &[Key]) -> Result<Vec<RowState>> {
        let (unused, columns) = (None::<&str>, self.sql.transpose_keys(keys));
        let mut params: Vec<(&(dyn ToSql + Sync), Type)> = vec![(&unused, Type::TEXT)];
        params.extend(columns.iter().map(|column| (column as _, Type::TEXT_ARRAY)));
        let rows = self.connection.client().query_typed(&self.sql.build_probe(), &params).await?;
        let states = rows.iter().map(|row| serde_json::from_value(row.get::<_, &str>(0).into()));
        Ok(states.collect::<Result<_, _>>().map_err(std::io::Error::from)?)
    }
}
