//! One call of the handler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::Lease;
use crate::queue::{Task, queries::ClaimedTask, transition::AttemptResult};
use crate::runtime::{handler::catch_panic, stopwatch::Stopwatch};
use crate::{BoxError, internal::format_duration};

pub(super) struct TaskRef {
    pub(super) lease: Arc<Lease>,
    pub(super) index: usize,
}

pub(super) struct FinishedAttempt {
    pub(super) task_ref: TaskRef,
    pub(super) attempt_result: AttemptResult,
    pub(super) started_at: Instant,
}

pub(super) async fn run_attempt<T: DeserializeOwned>(
    handler: &(impl AsyncFnOnce(Task<T>) -> Result<(), BoxError> + Clone),
    queue: &str,
    task_ref: TaskRef,
    timeout: Option<Duration>,
) -> FinishedAttempt {
    let started_at = Instant::now();
    let lease = &task_ref.lease;
    let ClaimedTask { id, attempts, max_attempts, ref payload } = lease.batch.tasks[task_ref.index];
    let attempt = attempts + 1;
    let call = async {
        let timeout = timeout.map(|limit| (Stopwatch::start(), limit));
        let payload = match serde_json::from_str(&lease.batch.payloads[payload.clone()]) {
            Ok(payload) => payload,
            Err(error) => {
                return AttemptResult::Discarded(format!("cannot decode the payload: {error}"));
            }
        };
        let stopwatch = timeout.as_ref().map(|(stopwatch, _)| stopwatch.clone());
        let task = Task { payload, id, attempt, max_attempts, lease: lease.clone(), stopwatch };
        let result = match timeout {
            None => handler.clone()(task).await,
            Some((stopwatch, limit)) => tokio::select! {
                biased;
                result = handler.clone()(task) => result,
                () = stopwatch.wait_until_elapsed(limit) => {
                    Err(format!("timed out after {}", format_duration(limit)).into())
                }
            },
        };
        result.map_or_else(AttemptResult::from, |()| AttemptResult::Done)
    };
    let call = catch_panic(call).instrument(tracing::info_span!("task", queue, id, attempt));
    let attempt_result = match lease.lost.run_until_cancelled(call).await {
        None => AttemptResult::Released,
        Some(Ok(attempt_result)) => attempt_result,
        Some(Err(panic)) => AttemptResult::Failed(format!("the handler {panic}")),
    };
    FinishedAttempt { task_ref, attempt_result, started_at }
}
