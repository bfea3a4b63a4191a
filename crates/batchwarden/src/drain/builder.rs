//! The drain builder.

use std::{fmt, time::Duration};

use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::backend::{Scan, Spec, Table, add_option_context};
use super::{Event, Preview, Row, Totals, execute::execute, row::Work};
use crate::internal::api_name::{BATCH, CONDITION, SQL, WORKERS};
use crate::runtime::sql_text::get_first_keyword;
use crate::{BoxError, Error, Result, Warden, db::dispatch_backend, retry::Retry, run::Settings};

const MAX_WORKERS: usize = 256;
const MAX_BATCH_SIZE: usize = 100_000;
const PREVIEW_ROWS: usize = 5;

/// A drain that has not started. [`sql`](Self::sql) or [`run`](Self::run) starts it.
#[must_use]
pub struct Drain {
    pub(super) warden: Warden,
    pub(super) spec: Spec,
    pub(super) job: Option<String>,
    pub(super) workers: usize,
    pub(super) batch: usize,
    pub(super) follow: bool,
    pub(super) lease: Duration,
    pub(super) grace: Duration,
    pub(super) blocking_timeout: Duration,
    pub(super) finish: CancellationToken,
    pub(super) cancel: CancellationToken,
    pub(super) on_event: Box<dyn Fn(Event<'_>) + Send + Sync>,
}

impl Warden {
    /// A drain of the rows of `table` that match `condition`, each marked by the assignments `set`.
    ///
    /// Both are SQL, as after `WHERE` and `SET`: never build them from untrusted text.
    pub fn drain(&self, table: &str, condition: &str, set: &str) -> Drain {
        let (table, condition, set) = (table.into(), condition.into(), set.into());
        Drain {
            warden: self.clone(),
            spec: Spec { table, condition, set, ..Spec::default() },
            job: None,
            workers: 1,
            batch: 1,
            follow: false,
            lease: Settings::default().lease,
            grace: Duration::ZERO,
            blocking_timeout: Duration::from_secs(20),
            finish: CancellationToken::new(),
            cancel: CancellationToken::new(),
            on_event: Box::new(|event| match event {
                Event::Progress(_) => {}
                Event::Failed(failure) => tracing::warn!("{failure}"),
                Event::Notice(notice) => tracing::warn!("{notice}"),
            }),
        }
    }
}

impl Drain {
    /// Sets the assignments for a failed row, where `$1` is the error message. By default the row
    /// is unchanged. This drain never retries a failed row while it still matches.
    pub fn on_fail(mut self, assignments: &str) -> Self {
        self.spec.on_fail = Some(assignments.into());
        self
    }

    /// Sets the claim order, as after `ORDER BY`.
    pub fn order_by(mut self, expressions: &str) -> Self {
        self.spec.order_by = Some(expressions.into());
        self
    }

    /// Sets the number of concurrent workers, from 1 (the default) to 256.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Sets the number of rows per claim, from 1 (the default) to 100,000.
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Sets whether to poll for new rows when none matches.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Sets the lease, after which the run counts as lost if this process exits. Default: 60s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Sets the job name of the run. The default is `drain:TABLE`.
    pub fn job(self, name: &str) -> Self {
        Self { job: Some(name.into()), ..self }
    }

    /// Sets the retry policy for contention, which never calls a closure again.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.spec.retry = retry;
        self
    }

    /// Sets how long a closure may continue after [`Row::interrupted`]. The default is zero.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets how long another session may block on a claimed row before the closure is interrupted
    /// and the row fails. That session may be the closure's own, which would deadlock. The default
    /// is 20 s.
    pub fn blocking_timeout(self, blocking_timeout: Duration) -> Self {
        Self { blocking_timeout, ..self }
    }

    /// When `token` is cancelled, finishes the work in progress and ends.
    pub fn finish_on(self, token: CancellationToken) -> Self {
        Self { finish: token, ..self }
    }

    /// When `token` is cancelled, interrupts the work in progress and ends. Its rows stay unmarked.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }

    /// Calls `listener` with progress, row failures and notices, which otherwise go to `tracing`.
    pub fn on_event(self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { on_event: Box::new(listener), ..self }
    }

    /// Runs `statement` for each row, in the transaction that claims and marks it, so that it takes
    /// effect exactly once. `$1` is the row: jsonb on PostgreSQL, JSON text on SQLite.
    ///
    /// Rows that fail are counted in the totals and make the run FAILED, but are no error here.
    pub async fn sql(mut self, statement: &str) -> Result<Totals> {
        self.spec.statement = Some(statement.into());
        self.start(None::<fn(Row) -> std::future::Ready<Result<(), String>>>).await
    }

    /// Calls a clone of `work` for each row, and marks the row on success. Claimed rows are
    /// processed again after a crash, so `work` runs at least once for each.
    ///
    /// Rows that fail are counted in the totals and make the run FAILED, but are no error here.
    pub async fn run(
        self,
        work: impl AsyncFnOnce(Row) -> Result<(), BoxError> + Clone,
    ) -> Result<Totals> {
        self.start(Some(async move |row| work(row).await.map_err(|error| error.to_string()))).await
    }

    /// Validates the options and `statement`, and previews the matching rows. It writes nothing.
    pub async fn dry_run(mut self, statement: Option<&str>) -> Result<Preview> {
        self.spec.statement = statement.map(Into::into);
        self.validate_options()?;
        dispatch_backend!(&self.warden.store, store => build_preview(store.drain(&self.spec).await?).await)
    }

    async fn start(self, work: Option<impl Work>) -> Result<Totals> {
        self.validate_options()?;
        dispatch_backend!(&self.warden.store, store => execute(&self, store.drain(&self.spec).await?, work).await)
    }

    pub(super) async fn wait_for_stop(&self) {
        self.finish.run_until_cancelled(self.cancel.cancelled()).await;
    }

    fn validate_options(&self) -> Result<()> {
        let limits = [(WORKERS, self.workers, MAX_WORKERS), (BATCH, self.batch, MAX_BATCH_SIZE)];
        for (option, value, limit) in limits {
            if !(1..=limit).contains(&value) {
                let message = format!("{option} must be from 1 to {limit}, not {value}");
                return Err(Error::invalid(message));
            }
        }
        match self.spec.statement.as_deref().map(get_first_keyword).as_deref() {
            Some("") => Err(Error::invalid(format!(
                "{SQL} contains no statement; to only mark rows, pass 'select 1'"
            ))),
            Some(
                "begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint"
                | "release" | "prepare",
            ) => Err(Error::invalid(format!(
                "{SQL} runs inside the claiming transaction; pass one statement that neither begins nor ends one"
            ))),
            _ => Ok(()),
        }
    }
}

async fn build_preview(table: impl Table) -> Result<Preview> {
    let row_count = table.scan().await?.restart().await;
    let matching = row_count.map_err(|error| add_option_context(CONDITION.get_text(), error))?;
    let rows = table.preview_rows(PREVIEW_ROWS).await?.into_iter().map(RawValue::from_string);
    Ok(Preview {
        table: table.name().to_owned(),
        matching,
        first_rows: rows.collect::<Result<_, _>>().map_err(std::io::Error::other)?,
        missing_index: table.missing_index().map(|missing| missing.advice.clone()),
    })
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("spec", &self.spec).finish_non_exhaustive()
    }
}
