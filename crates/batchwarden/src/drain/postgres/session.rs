//! One worker's connection.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Statement};
use tokio_util::sync::CancellationToken;

use super::routines::{Routines, needs_fallback};
use super::{Key, statements::Statements};
use crate::db::postgres::{Connection, Postgres};
use crate::db::sql;
use crate::drain::backend::{
    self, ClaimedRow, KeyChanges, RowLoopResult, Waiter, build_key_changed_error,
    build_still_matches_error, build_unreadable_row_error, compute_version,
};
use crate::internal::api_name::SET;
use crate::run::postgres::Literal;
use crate::runtime::sync::lock_mutex;
use crate::{Error, ErrorKind, Result};

/// Finds a session that backend `$1` blocks, even transitively, preferring `application_name` `$2`.
const FIND_WAITER: &str = "
    with recursive waiting as materialized (
        select pid, application_name = $2 as is_ours, pg_blocking_pids(pid) as blockers
        from pg_stat_activity where pid in (select pid from pg_locks where not granted)
    ), behind (pid) as (
        select $1::int4 union select w.pid from waiting w join behind b on b.pid = any (w.blockers))
    select pid, coalesce(is_ours, false) from waiting join behind using (pid)
    order by 2 desc, $1::int4 = any (blockers) desc, pid limit 1";

pub(crate) struct Session {
    store: Postgres,
    connection: Connection,
    pid: i64,
    sql: Arc<Statements>,
    interrupt: CancellationToken,
    claim: Statement,
    mark: Statement,
    mark_failed: Option<Statement>,
    work: Option<Statement>,
    routines: Option<Routines>,
    key_changes: Mutex<KeyChanges<Key>>,
    has_external_effects: bool,
    has_savepoint: bool,
    is_running_sql: AtomicBool,
}

impl Session {
    pub(super) async fn open(
        store: &Postgres,
        sql: Arc<Statements>,
        interrupt: CancellationToken,
    ) -> Result<Self> {
        let connection = store.open_drain_connection().await?;
        let client = connection.client();
        let setup = "select pg_backend_pid(), set_config('lock_timeout', $1::text, false)";
        let pid =
            connection.run(sql!(setup, sql.spec.retry.get_lock_timeout_ms())).await?.first()?;
        let mark_types = sql.list_parameter_types();
        let claim_types = [&mark_types[..], &[Type::INT8]].concat();
        let (mut mark_failed, mut work, mut routines) = (None, None, None);
        if let Some(set) = &sql.spec.on_fail {
            mark_failed = Some(client.prepare_typed(&sql.build_mark(set), &mark_types).await?);
        }
        let mut has_external_effects = false;
        if let Some(statement) = &sql.spec.statement {
            let work = work.insert(client.prepare_typed(statement, &[Type::JSONB]).await?);
            has_external_effects = connection.can_have_external_effects(statement).await?;
            // After an error in the routines, the row's statement runs again without them.
            if !has_external_effects {
                routines =
                    Routines::create(client, &sql, statement, !work.columns().is_empty()).await?;
            }
        }
        Ok(Self {
            store: store.clone(),
            pid: pid.unwrap_or_default(),
            claim: client.prepare_typed(&sql.build_client_claim(), &claim_types).await?,
            mark: client.prepare_typed(&sql.build_mark(&sql.spec.set), &mark_types).await?,
            mark_failed,
            work,
            routines,
            key_changes: Mutex::default(),
            has_external_effects,
            has_savepoint: false,
            is_running_sql: AtomicBool::new(false),
            connection,
            sql,
            interrupt,
        })
    }

    async fn query(
        &self,
        statement: &Statement,
        text: Option<&str>,
        keys: &[Key],
        limit: Option<usize>,
    ) -> Result<Vec<Row>> {
        let columns = self.sql.transpose_keys(keys);
        let limit = limit.map(|limit| limit as i64);
        let mut params: Vec<&(dyn ToSql + Sync)> = vec![&text];
        params.extend(columns.iter().map(|column| column as &(dyn ToSql + Sync)));
        params.extend(limit.iter().map(|limit| limit as &(dyn ToSql + Sync)));
        self.connection.client().query(statement, &params).await.map_err(classify_error)
    }

    async fn send_script(&self, script: &str) -> Result<()> {
        Ok(self.connection.client().batch_execute(script).await?)
    }

    /// Sends `script` and then `next`, without waiting in between.
    async fn send_pipelined<T>(
        &self,
        script: &str,
        next: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (first, second) = tokio::join!(biased; self.send_script(script), next);
        first.and(second)
    }

    /// Sends `rollback_script` if `outcome` is an error.
    async fn roll_back_on_error<T>(&self, outcome: Result<T>, rollback_script: &str) -> Result<T> {
        if outcome.is_err() {
            self.send_script(rollback_script).await?;
        }
        outcome
    }

    /// Awaits a `request` that commits. On an already closed connection it cannot have been sent.
    async fn run_committing<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let was_closed = self.connection.is_closed();
        request.await.map_err(|error| if was_closed { error } else { error.into_commit_error() })
    }

    async fn begin_claim(&self, keys: &[Key], limit: usize) -> Result<Vec<Row>> {
        let claimed =
            self.send_pipelined("begin", self.query(&self.claim, None, keys, Some(limit))).await;
        self.roll_back_on_error(claimed, "rollback").await
    }

    /// How many of the `claimed` rows still exist, under any key.
    async fn count_remaining_rows(&self, claimed: &[Row]) -> Result<usize> {
        let tables: Vec<u32> = claimed.iter().map(|row| row.get(2)).collect();
        let tids: Vec<&str> = claimed.iter().map(|row| row.get(3)).collect();
        let params: [(&(dyn ToSql + Sync), Type); 2] =
            [(&tables, Type::OID_ARRAY), (&tids, Type::TEXT_ARRAY)];
        let query = self.sql.build_remaining_count();
        let count = self.connection.client().query_typed(&query, &params).await?;
        Ok(count[0].get::<_, i64>(0) as usize)
    }

    /// Updates claimed rows, and returns the key of one that still matches. `claimed_rows` is the
    /// result of their claim, if a statement has run since.
    async fn update_rows(
        &self,
        statement: &Statement,
        text: Option<&str>,
        keys: &[Key],
        claimed_rows: &[Row],
    ) -> Result<Option<Key>> {
        let marked = self.query(statement, text, keys, None).await?;
        let read_key = |row: &Row| (1..row.len()).map(|i| row.get(i)).collect();
        let mut candidate_keys: Vec<Key> =
            marked.iter().filter(|row| row.get(0)).map(read_key).collect();
        let mut returned_keys: HashSet<Key> = marked.iter().map(read_key).collect();
        let missing_keys: Vec<_> =
            keys.iter().filter(|key| !returned_keys.contains(*key)).cloned().collect();
        if marked.len() < keys.len() {
            if self.sql.schema.is_keyless() {
                let message = format!(
                    "the row moved before it was marked, and with no primary key it cannot \
                               be found again; add one, or leave changes to the row to {SET}"
                );
                return Err(Error::new(ErrorKind::Failed, message));
            }
            // The work may have deleted the row, which is fine, or a trigger refused the update.
            if !claimed_rows.is_empty()
                && self.count_remaining_rows(claimed_rows).await? > marked.len()
                && self.query(&self.claim, None, &missing_keys, Some(1)).await?.is_empty()
            {
                return Err(build_key_changed_error());
            }
            candidate_keys.extend_from_slice(keys);
        }
        // Only a later statement sees the update in a subquery of the condition.
        if !candidate_keys.is_empty()
            && let Some(row) =
                self.query(&self.claim, None, &candidate_keys, Some(1)).await?.first()
        {
            return Ok(Some(candidate_keys.swap_remove(read_claimed_row(row).index)));
        }
        if !missing_keys.is_empty() {
            keys.iter().for_each(|key| _ = returned_keys.remove(key));
            let changes = &mut *lock_mutex(&self.key_changes);
            changes.removed.extend(missing_keys);
            changes.added.extend(returned_keys);
        }
        Ok(None)
    }

    /// Records a routine's JSON array of `[position, new key]`. `get_old_key` takes an index from 0.
    fn record_key_changes(&self, json: &str, get_old_key: impl Fn(usize) -> Key) -> Result<()> {
        let new_keys: Vec<(usize, Key)> =
            serde_json::from_str(json).map_err(std::io::Error::from)?;
        let changes = &mut *lock_mutex(&self.key_changes);
        for (position, new_key) in new_keys {
            changes.removed.insert(get_old_key(position - 1));
            changes.added.push(new_key);
        }
        Ok(())
    }

    async fn mark_done(&self, keys: &[Key], claimed_rows: &[Row]) -> Result<()> {
        let still_matching = self.update_rows(&self.mark, None, keys, claimed_rows).await?;
        still_matching.map_or(Ok(()), |_| Err(build_still_matches_error()))
    }

    /// Runs `change` in a savepoint with immediate constraints, so that its failure rolls back only
    /// itself and the commit cannot fail on a constraint.
    async fn run_in_savepoint<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let script = match self.has_savepoint {
            true => "release savepoint mark; savepoint mark",
            false => "set constraints all immediate; savepoint mark",
        };
        let outcome = self.send_pipelined(script, change).await;
        self.roll_back_on_error(outcome, "rollback to savepoint mark").await
    }

    /// Awaits the user's SQL, which an interrupt cancels. If it completes first, its rows count.
    async fn run_interruptible<T>(&self, running: impl Future<Output = T>) -> T {
        let mut running = pin!(running);
        self.is_running_sql.store(true, Ordering::Relaxed);
        let outcome = match self.interrupt.run_until_cancelled(&mut running).await {
            Some(outcome) => outcome,
            None => tokio::join!(self.connection.cancel(), running).1,
        };
        self.is_running_sql.store(false, Ordering::Relaxed);
        outcome
    }

    /// Runs `work` on the claimed row `json`. If the row `may_be_stale`, the same round trip reads it
    /// again first. A change by an earlier row's statement is then an error, which splits the batch.
    async fn execute_work(
        &self,
        work: &Statement,
        key: &Key,
        json: &str,
        may_be_stale: bool,
    ) -> Result<()> {
        let reread = async {
            match may_be_stale {
                true => self.query(&self.claim, None, std::slice::from_ref(key), Some(1)).await,
                false => Ok(Vec::new()),
            }
        };
        let execution = self.connection.client().execute_raw(work, [Literal(Some(json))]);
        let (current_rows, executed) = tokio::join!(biased; reread, execution);
        let current_json = current_rows?.first().and_then(|row| row.get::<_, Option<String>>(1));
        if may_be_stale && current_json.as_deref() != Some(json) {
            let message = "the statement for an earlier row of the batch changed this row";
            return Err(Error::new(ErrorKind::Failed, message));
        }
        executed.map(drop).map_err(classify_error)
    }

    /// Runs a batch. Returns the claimed indexes, and whether it fell back to plain statements.
    async fn run_batch(&self, keys: &[Key], limit: usize) -> Result<(Vec<usize>, bool)> {
        if let Some(routines) = &self.routines {
            match self.run_committing(self.query(&routines.batch, None, keys, Some(limit))).await {
                Ok(rows) => {
                    let indexes = rows[0].get::<_, Vec<i64>>(0).into_iter();
                    let indexes: Vec<_> = indexes.map(|index| index as usize - 1).collect();
                    self.record_key_changes(rows[0].get(1), |index| keys[indexes[index]].clone())?;
                    return Ok((indexes, false));
                }
                Err(error) if needs_fallback(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let work = self.work.as_ref().expect("only a drain with a statement runs SQL");
        let claimed = self.begin_claim(keys, limit).await?;
        let (indexes, rows): (Vec<_>, Vec<_>) =
            claimed.iter().map(read_claimed_row).map(|row| (row.index, row.json)).unzip();
        let process_rows = async {
            let rows: Option<Vec<String>> = rows.into_iter().collect();
            let rows = rows.ok_or_else(build_unreadable_row_error)?;
            let keys: Vec<_> = indexes.iter().map(|&index| keys[index].clone()).collect();
            let mut executions = Vec::new();
            for (index, row) in rows.iter().enumerate() {
                executions.push(self.execute_work(work, &keys[index], row, index > 0));
            }
            join_all(executions).await.into_iter().collect::<Result<()>>()?;
            self.mark_done(&keys, &claimed).await
        };
        self.roll_back_on_error(process_rows.await, "rollback").await?;
        self.run_committing(self.send_script("commit")).await?;
        Ok((indexes, true))
    }
}

impl backend::Session<Key> for Session {
    async fn run_sql(&mut self, keys: &[Key], limit: usize) -> Result<Vec<usize>> {
        let outcome = self.run_interruptible(self.run_batch(keys, limit)).await;
        // A commit that fails undoes the marks.
        let (indexes, used_fallback) = outcome.inspect_err(|_| _ = self.take_key_changes())?;
        if used_fallback {
            self.routines = None;
        }
        Ok(indexes)
    }

    fn is_repeatable(&self) -> bool {
        !self.has_external_effects
    }

    async fn run_row_loop(&mut self, keys: &[Key]) -> Result<Option<RowLoopResult>> {
        let Some(Routines { row_loop, progress, .. }) = &self.routines else { return Ok(None) };
        let requests = async {
            let loop_result = self.run_committing(self.query(row_loop, None, keys, None));
            tokio::join!(biased; loop_result, self.connection.client().query_one(progress, &[]))
        };
        let (loop_result, progress) = self.run_interruptible(requests).await;
        let (progress, key_changes): (String, String) = match progress {
            Ok(row) => (row.get(0), row.get(1)),
            Err(error) => return Err(loop_result.err().unwrap_or_else(|| error.into())),
        };
        self.record_key_changes(&key_changes, |index| keys[index].clone())?;
        Ok(Some(RowLoopResult {
            visited_count: progress.len(),
            done: progress.match_indices('y').map(|(index, _)| index).collect(),
            has_failed: loop_result.is_err(),
        }))
    }

    async fn claim(&mut self, keys: &[Key], limit: usize) -> Result<Vec<ClaimedRow>> {
        self.has_savepoint = false;
        Ok(self.begin_claim(keys, limit).await?.iter().map(read_claimed_row).collect())
    }

    async fn mark(&mut self, keys: &[Key]) -> Result<()> {
        let outcome = self.run_in_savepoint(self.mark_done(keys, &[])).await;
        self.has_savepoint = true;
        outcome
    }

    async fn mark_failed(&mut self, key: &Key, reason: &str) -> Result<Option<Key>> {
        let statement =
            self.mark_failed.as_ref().expect("only a drain with `on_fail` marks failures");
        let reason = self.connection.encode_text(reason).await?;
        let update = self.update_rows(statement, Some(&reason), std::slice::from_ref(key), &[]);
        let outcome = self.run_in_savepoint(update).await;
        self.has_savepoint = true;
        outcome
    }

    fn take_key_changes(&mut self) -> KeyChanges<Key> {
        std::mem::take(&mut lock_mutex(&self.key_changes))
    }

    async fn release(&mut self) -> Result<()> {
        self.run_committing(self.send_script("commit")).await
    }

    fn disconnect(&self) {
        self.connection.abort();
    }

    async fn find_waiter(&self, application_name: &str) -> Option<Waiter> {
        let reply = self.store.query(sql!(FIND_WAITER, self.pid, application_name)).await;
        let (pid, is_own_session): (i64, bool) = reply.ok()?.first().ok()??;
        Some(Waiter { pid, is_own_session })
    }

    async fn cancel_statements(&self, application_name: &str) {
        let cancel =
            "select pg_cancel_backend(pid) from pg_stat_activity where application_name = $1";
        let _ = self.store.query(sql!(cancel, application_name)).await;
    }
}

fn read_claimed_row(row: &Row) -> ClaimedRow {
    let (json, xmin): (Option<String>, &str) = (row.get(1), row.get(4));
    let version = compute_version((&json, xmin));
    ClaimedRow { index: row.get::<_, i64>(0) as usize - 1, json, version }
}

/// The user's SQL can raise its own connection error, as through dblink, in an open session.
fn classify_error(error: tokio_postgres::Error) -> Error {
    let is_session_alive =
        error.as_db_error().and_then(DbError::parsed_severity) == Some(Severity::Error);
    match Error::from(error) {
        error if is_session_alive && error.kind() == ErrorKind::Unreachable => {
            error.with_kind(ErrorKind::Store)
        }
        error => error,
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if *self.is_running_sql.get_mut() {
            self.connection.abort();
        }
    }
}
