//! One worker's connection.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, params_from_iter};
use tokio_util::sync::CancellationToken;

use super::row::{self, Key};
use super::{BlockingCell, claims::Claims, statements::Statements};
use crate::Result;
use crate::db::sqlite::{Sqlite, WriteKind};
use crate::drain::backend::{
    self, ClaimedRow, KeyChanges, Reread, build_key_changed_error, build_row_changed_error,
    build_still_matches_error, compute_version,
};
use crate::runtime::sync::lock_mutex;

pub(crate) struct Session {
    store: Sqlite,
    state: BlockingCell<SessionState>,
    key_changes: Arc<Mutex<KeyChanges<Key>>>,
    interrupt: CancellationToken,
}

struct SessionState {
    connection: Connection,
    claims: Claims,
    /// The version of each claimed row when it was last read. Other programs ignore claims.
    versions: RefCell<HashMap<Key, u64>>,
    lookup: String,
    read: String,
    mark: String,
    statement_sets_key: bool,
    key_changes: Arc<Mutex<KeyChanges<Key>>>,
    sql: Arc<Statements>,
}

impl Session {
    pub(super) async fn open(
        store: Sqlite,
        sql: Arc<Statements>,
        interrupt: CancellationToken,
    ) -> Result<Self> {
        let thread_store = store.clone();
        let key_changes = Arc::<Mutex<KeyChanges<Key>>>::default();
        let (shared_changes, token) = (key_changes.clone(), interrupt.clone());
        let state = BlockingCell::open(move || {
            let mut connection = thread_store.connect()?;
            if sql.spec.statement.is_some() {
                connection.progress_handler(10_000, Some(move || token.is_cancelled()))?;
            }
            let claims = Claims::new(thread_store.path(), &sql.schema.name);
            let statement_sets_key = statement_sets_key(&mut connection, &sql)?;
            Ok(SessionState {
                connection,
                claims,
                statement_sets_key,
                key_changes: shared_changes,
                versions: RefCell::default(),
                lookup: sql.build_lookup(),
                read: sql.build_read(),
                mark: sql.build_mark(&sql.spec.set),
                sql,
            })
        });
        Ok(Self { store, state: state.await?, key_changes, interrupt })
    }

    /// Calls `write` in a write transaction that records finished work, and so is not interrupted.
    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&SessionState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(WriteKind::Interactive, &CancellationToken::new(), write).await
    }

    async fn write_as<T: Send + 'static>(
        &self,
        kind: WriteKind,
        interrupt: &CancellationToken,
        write: impl FnOnce(&SessionState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (permit, _abandon_on_drop) =
            self.store.write_lock.acquire_permit(kind, interrupt).await?;
        let transaction = move |state: &mut SessionState| {
            permit.run_transaction(&state.connection, |_| write(state))
        };
        self.state.call(transaction).await
    }
}

/// Whether the statement or its triggers assign to the table's key. The authorizer reports that at
/// prepare time, which distinguishes a changed key from a deleted row at no per-row cost.
fn statement_sets_key(connection: &mut Connection, sql: &Arc<Statements>) -> Result<bool> {
    let Some(statement) = &sql.spec.statement else { return Ok(false) };
    let sets_key = Arc::new(AtomicBool::new(false));
    let (shared_flag, sql) = (sets_key.clone(), sql.clone());
    connection.authorizer(Some(move |context: AuthContext<'_>| {
        if let AuthAction::Update { table_name, column_name } = context.action
            && table_name == sql.schema.name
            && (column_name == "ROWID" || sql.schema.key_names.iter().any(|key| key == column_name))
        {
            shared_flag.store(true, Ordering::Relaxed);
        }
        Authorization::Allow
    }))?;
    connection.prepare(statement)?;
    connection.authorizer(None::<fn(AuthContext<'_>) -> Authorization>)?;
    Ok(sets_key.load(Ordering::Relaxed))
}

impl SessionState {
    /// The row as JSON, if it matches.
    fn read_row(&self, key: &Key) -> Result<Option<String>> {
        let mut read = self.connection.prepare_cached(&self.read)?;
        Ok(row::query_by_key(&mut read, "", key)?.next()?.map(row::encode_json).transpose()?)
    }

    /// Updates a row, and returns its key if it still matches.
    fn update_row(&self, text: &str, reason: &str, key: &Key) -> Result<Option<Key>> {
        let mut update = self.connection.prepare_cached(text)?;
        let mut rows = row::query_by_key(&mut update, reason, key)?;
        let marked = rows.next()?.map(row::decode_key).transpose()?;
        if rows.next()?.is_some() {
            return Err(rusqlite::Error::QueryReturnedMoreThanOneRow.into());
        }
        let is_deleted = marked.is_none() && self.read_row(key)?.is_none();
        if is_deleted && self.statement_sets_key {
            return Err(build_key_changed_error());
        }
        // A trigger may have refused the update.
        let new_key = marked.unwrap_or_else(|| key.clone());
        if self.read_row(&new_key)?.is_some() {
            return Ok(Some(new_key));
        }
        if is_deleted || new_key != *key {
            let changes = &mut *lock_mutex(&self.key_changes);
            changes.removed.insert(key.clone());
            changes.added.extend((!is_deleted).then_some(new_key));
        }
        Ok(None)
    }

    /// Returns a hash of the row's columns, whether or not it matches. `None` if it is deleted.
    fn read_version(&self, key: &Key) -> Result<Option<u64>> {
        let mut lookup = self.connection.prepare_cached(&self.lookup)?;
        let columns =
            row::query_by_key(&mut lookup, "", key)?.next()?.map(row::decode_key).transpose()?;
        Ok(columns.map(compute_version))
    }

    /// Records the version of a row that was read in the same transaction, and returns it.
    fn record_version(&self, key: &Key) -> Result<u64> {
        let version = self.read_version(key)?.unwrap_or_default();
        self.versions.borrow_mut().insert(key.clone(), version);
        Ok(version)
    }

    /// Fails if a claimed row has changed since it was last read. Returns whether it still exists.
    fn verify_unchanged(&self, key: &Key) -> Result<bool> {
        match self.read_version(key)? {
            None => Ok(false),
            version if version.as_ref() == self.versions.borrow().get(key) => Ok(true),
            Some(_) => Err(build_row_changed_error()),
        }
    }

    fn mark(&self, key: &Key) -> Result<()> {
        self.update_row(&self.mark, "", key)?.map_or(Ok(()), |_| Err(build_still_matches_error()))
    }

    /// Maps up to `limit` matching, unclaimed rows. The write lock serializes claims.
    fn map_unclaimed_rows<T>(
        &self,
        keys: &[Key],
        limit: usize,
        process_row: impl Fn(usize, String) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut outputs = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            if outputs.len() == limit {
                break;
            }
            if let Some(json) = self.read_row(key)?
                && self.claims.is_free(key)?
            {
                outputs.push(process_row(index, json)?);
            }
        }
        Ok(outputs)
    }

    fn run_statement(&self, json: &str) -> Result<()> {
        let text =
            self.sql.spec.statement.as_deref().expect("only a drain with a statement runs SQL");
        let mut statement = self.connection.prepare_cached(text)?;
        let row = (statement.parameter_count() > 0).then_some(json);
        let mut results = statement.query(params_from_iter(row))?;
        while results.next()?.is_some() {}
        Ok(())
    }
}

impl backend::Session<Key> for Session {
    async fn run_sql(&mut self, keys: &[Key], limit: usize) -> Result<Vec<usize>> {
        let keys = keys.to_vec();
        let batch = move |state: &SessionState| {
            state.map_unclaimed_rows(&keys, limit, |index, json| {
                state.run_statement(&json)?;
                state.mark(&keys[index])?;
                Ok(index)
            })
        };
        self.write_as(WriteKind::Bulk, &self.interrupt, batch).await
    }

    async fn claim(&mut self, keys: &[Key], limit: usize) -> Result<Vec<ClaimedRow>> {
        let keys = keys.to_vec();
        let claim = move |state: &SessionState| {
            state.map_unclaimed_rows(&keys, limit, |index, json| {
                state.claims.claim_row(&keys[index])?;
                let version = state.record_version(&keys[index])?;
                Ok(ClaimedRow { index, json: Some(json), version })
            })
        };
        let claimed = self.write_as(WriteKind::Bulk, &self.interrupt, claim).await;
        if claimed.is_err() {
            self.release().await?;
        }
        claimed
    }

    async fn reread_row(&mut self, key: &Key) -> Result<Reread> {
        let key = key.clone();
        let reread = move |state: &mut SessionState| {
            let _snapshot = state.connection.unchecked_transaction()?;
            let Some(json) = state.read_row(&key)? else { return Ok(Reread::Unmatched) };
            state.record_version(&key)?;
            Ok(Reread::Matched(json))
        };
        self.state.call(reread).await
    }

    async fn mark(&mut self, keys: &[Key]) -> Result<()> {
        let keys = keys.to_vec();
        let mark = move |state: &SessionState| {
            // All are verified first, because a trigger of one mark may update the other rows.
            let mut deleted_keys = Vec::new();
            for key in &keys {
                if !state.verify_unchanged(key)? {
                    deleted_keys.push(key.clone());
                }
            }
            keys.iter().try_for_each(|key| state.mark(key))?;
            Ok(deleted_keys)
        };
        let deleted_keys = self.write(mark).await?;
        lock_mutex(&self.key_changes).deleted_by_others.extend(deleted_keys);
        Ok(())
    }

    async fn mark_failed(&mut self, key: &Key, reason: &str) -> Result<Option<Key>> {
        let (key, reason) = (key.clone(), reason.to_owned());
        let mark = move |state: &SessionState| {
            let on_fail = state.sql.spec.on_fail.as_deref();
            let set = on_fail.expect("only a drain with `on_fail` marks failures");
            state.verify_unchanged(&key)?;
            state.update_row(&state.sql.build_mark(set), &reason, &key)
        };
        self.write(mark).await
    }

    fn take_key_changes(&mut self) -> KeyChanges<Key> {
        std::mem::take(&mut lock_mutex(&self.key_changes))
    }

    async fn release(&mut self) -> Result<()> {
        let release = |state: &mut SessionState| {
            state.versions.get_mut().clear();
            state.claims.release()
        };
        self.state.call(release).await
    }
}
