//! Recording nested runs: those that a job's SQL starts with a name other than the job's own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Call;
use crate::Result;
use crate::db::{Reply, Statement, error_code::TRANSACTION_ROLLBACK, postgres::Postgres, sql};
use crate::run::queries::updates::mask_and_truncate;
use crate::run::{AttemptOutcome, Run, Status, is_interrupted_by_user};
use crate::runtime::constants::{LAST_BEAT_COUNT, MAX_LABEL_BYTES, MAX_MESSAGE_BYTES};
use crate::runtime::sync::lock_mutex;

/// How often to check whether a success has committed, and to retry a failed write.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How long a write is retried once the job's SQL has ended.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// The calls about nested runs that have yet to be written, in order.
#[derive(Default)]
pub(super) struct CallQueue {
    /// Each call, with its JSON.
    calls: Mutex<VecDeque<(Call, String)>>,
    /// The outcome of the job's SQL, or `None` while it runs.
    sql_ending: Mutex<Option<AttemptOutcome>>,
    changed: Notify,
}

impl CallQueue {
    /// While there is a backlog, a beat replaces the beat of the same run just before it.
    pub(super) fn push(&self, call: Call, json: &str) {
        let mut calls = lock_mutex(&self.calls);
        if calls.len() > LAST_BEAT_COUNT {
            calls.pop_back_if(|(last, _)| {
                matches!((&*last, &call), (Call::Beat { .. }, Call::Beat { .. }))
                    && last.get_run_id() == call.get_run_id()
            });
        }
        calls.push_back((call, json.to_owned()));
        self.changed.notify_one();
    }

    /// Marks the queue as closed: no more calls are pushed.
    pub(super) fn close(&self, sql_ending: &AttemptOutcome) {
        *lock_mutex(&self.sql_ending) = Some(sql_ending.clone());
        self.changed.notify_one();
    }
}

struct OpenRun {
    run_id: i64,
    job_name: String,
    /// Whether it has called `finish_success` in a transaction that is not known to have committed.
    awaits_commit: bool,
    row_count: Option<i64>,
}

pub(super) struct Writer<'a> {
    store: &'a Postgres,
    runner: &'a Run,
    queue: &'a CallQueue,
    /// By the id that `start_run` returned to the job's session.
    open_runs: BTreeMap<i64, OpenRun>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(store: &'a Postgres, runner: &'a Run, queue: &'a CallQueue) -> Self {
        Self { store, runner, queue, open_runs: BTreeMap::new() }
    }

    /// Writes calls until the queue is closed, then ends the runs that are still open. After an
    /// error those become LOST, when the runner releases its lock.
    pub(super) async fn write_all(mut self) -> Result<()> {
        let mut last_poll = Instant::now();
        let sql_ending = loop {
            let sql_ending = lock_mutex(&self.queue.sql_ending).clone();
            let next = lock_mutex(&self.queue.calls).pop_front();
            match (next, sql_ending) {
                (Some((call, json)), _) => self.write_call(call, &json).await?,
                (None, Some(sql_ending)) => break sql_ending,
                (None, None) if self.open_runs.is_empty() => self.queue.changed.notified().await,
                (None, None) => drop(timeout(POLL_INTERVAL, self.queue.changed.notified()).await),
            }
            if last_poll.elapsed() >= POLL_INTERVAL {
                self.end_committed_runs().await?;
                last_poll = Instant::now();
            }
        };
        while let Some((&id, run)) = self.open_runs.first_key_value() {
            self.end_run(id, &choose_ending(run.awaits_commit, &sql_ending)).await?;
        }
        Ok(())
    }

    async fn write_call(&mut self, call: Call, json: &str) -> Result<()> {
        let id = call.get_run_id();
        match (call, self.open_runs.get_mut(&id)) {
            (Call::Start { job_name, .. }, _) => self.start_run(id, job_name, json).await,
            (_, None) => Ok(()),
            (Call::Beat { phase, message, rows, total, .. }, Some(run)) => {
                let beat = sql!(
                    "select batchwarden.log_write(pg_catalog.jsonb_build_object(
                         'call', 'beat', 'run_id', run_id, 'phase', $2, 'message', $3, 'rows', $4, 'total', $5)) is null
                     from batchwarden.run where run_id = $1 and status = 'RUNNING' and batchwarden.is_alive(holder)",
                    run.run_id, mask_and_truncate(&phase, MAX_LABEL_BYTES), mask_and_truncate(&message, MAX_MESSAGE_BYTES), rows, total
                );
                self.query(beat).await.map(drop)
            }
            (Call::Success { rows, is_uncommitted, .. }, Some(run)) => {
                (run.awaits_commit, run.row_count) = (is_uncommitted, rows);
                if is_uncommitted {
                    return Ok(());
                }
                self.end_run(id, &AttemptOutcome::success()).await
            }
            (Call::Failure { code, message, .. }, Some(_)) => {
                self.end_run(id, &super::build_failure(code, message)).await
            }
        }
    }

    async fn start_run(&mut self, id: i64, job_name: String, json: &str) -> Result<()> {
        let unfinished =
            self.open_runs.iter().find(|(_, run)| run.job_name == job_name && !run.awaits_commit);
        if let Some((&earlier_id, _)) = unfinished {
            let message = "start_run was called again before this run had finished";
            self.end_run(earlier_id, &AttemptOutcome::new(Status::Failed, message)).await?;
        }
        let start = sql!("select batchwarden.nested_start($1, $2::jsonb)", self.runner.id(), json);
        let run_id = self.query(start).await?.decode_one()?;
        let run = OpenRun { run_id, job_name, awaits_commit: false, row_count: None };
        self.open_runs.insert(id, run);
        Ok(())
    }

    async fn end_committed_runs(&mut self) -> Result<()> {
        if self.open_runs.values().any(|run| run.awaits_commit) {
            let committed = sql!("select run_id from batchwarden.nested_success order by run_id");
            for id in self.query(committed).await?.rows::<i64>()? {
                // Otherwise the call, which has the row count, is still in the queue.
                if self.open_runs.get(&id).is_some_and(|run| run.awaits_commit) {
                    self.end_run(id, &AttemptOutcome::success()).await?;
                }
            }
        }
        Ok(())
    }

    /// Ends a run with `ending`, or as a success if one has committed.
    async fn end_run(&mut self, id: i64, ending: &AttemptOutcome) -> Result<()> {
        let Some(run) = self.open_runs.remove(&id) else { return Ok(()) };
        let code = mask_and_truncate(&ending.error_code, MAX_LABEL_BYTES);
        let message = mask_and_truncate(&ending.error_message, MAX_MESSAGE_BYTES);
        let is_stop = ending.status == Status::Canceled && is_interrupted_by_user();
        let (runner_id, status) = (self.runner.id(), ending.status.as_str());
        let query = "select batchwarden.nested_end($1, $2, $3, $4, $5, $6, $7, $8)";
        let end =
            sql!(query, runner_id, id, run.run_id, status, code, message, run.row_count, is_stop);
        self.query(end).await.map(drop)
    }

    /// Retries through an outage for as long as the job's SQL runs, and then for `WRITE_TIMEOUT`.
    async fn query(&self, statement: Statement) -> Result<Reply> {
        let mut deadline = None;
        loop {
            let result = self.store.query(statement.clone()).await;
            if lock_mutex(&self.queue.sql_ending).is_some() {
                deadline.get_or_insert_with(|| Instant::now() + WRITE_TIMEOUT);
            }
            let is_expired = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            match result {
                Err(error) if error.is_transient() && !is_expired => sleep(POLL_INTERVAL).await,
                result => return result,
            }
        }
    }
}

/// The ending of a nested run that has no committed success when the job's SQL ends.
fn choose_ending(awaits_commit: bool, sql_ending: &AttemptOutcome) -> AttemptOutcome {
    match (sql_ending.status, awaits_commit) {
        (Status::Success | Status::Failed, true) => {
            let cause =
                sql_ending.error_message.as_ref().map_or_default(|text| format!(": {text}"));
            let message = format!("its transaction was rolled back after finish_success{cause}");
            let error_code = Some(TRANSACTION_ROLLBACK.into());
            AttemptOutcome { error_code, ..AttemptOutcome::new(Status::Failed, message) }
        }
        (Status::Success, false) => AttemptOutcome::new(
            Status::Lost,
            "the SQL ended without calling finish_success or finish_failed for this run",
        ),
        _ => sql_ending.clone(),
    }
}
