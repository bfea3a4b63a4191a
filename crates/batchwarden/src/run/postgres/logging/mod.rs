//! The client side of the SQL logging calls.

mod nested;

use std::collections::HashMap;
use std::sync::Mutex;

use serde::Deserialize;
use tokio_postgres::error::DbError;

use self::nested::{CallQueue, Writer};
use crate::db::postgres::Postgres;
use crate::run::queries::updates::Labels;
use crate::run::{AttemptOutcome, Run, Status};
use crate::runtime::{constants::LOGGING_CALL_SQLSTATE, sync::lock_mutex};

#[derive(Clone, Deserialize)]
#[serde(tag = "call", rename_all = "lowercase")]
enum Call {
    Start {
        run_id: i64,
        job_name: String,
        #[serde(flatten)]
        labels: Labels,
    },
    Beat {
        run_id: i64,
        phase: Option<String>,
        message: Option<String>,
        rows: Option<i64>,
        total: Option<i64>,
    },
    Success {
        run_id: i64,
        rows: Option<i64>,
        /// Whether it counts only if the caller's transaction commits.
        #[serde(default)]
        is_uncommitted: bool,
    },
    Failure {
        run_id: i64,
        code: Option<String>,
        message: Option<String>,
    },
}

impl Call {
    fn get_run_id(&self) -> i64 {
        let (Self::Start { run_id, .. }
        | Self::Beat { run_id, .. }
        | Self::Success { run_id, .. }
        | Self::Failure { run_id, .. }) = self;
        *run_id
    }

    /// Applies a call about the runner's own run.
    fn apply_to(self, run: &Run) {
        match self {
            Self::Start { labels, .. } => run.set_labels(labels),
            Self::Beat { phase, message, rows, total, .. } => {
                let beat = run.beat(phase.unwrap_or_default());
                let beat = message.into_iter().fold(beat, |beat, message| beat.message(message));
                let beat = total.into_iter().fold(beat, |beat, total| beat.total(total));
                rows.into_iter().fold(beat, |beat, rows| beat.rows(rows)).send();
            }
            Self::Success { rows, .. } => rows.into_iter().for_each(|rows| run.set_rows(rows)),
            Self::Failure { .. } => {}
        }
    }
}

fn build_failure(code: Option<String>, message: Option<String>) -> AttemptOutcome {
    let message = message.unwrap_or_else(|| "the SQL called finish_failed".to_owned());
    AttemptOutcome { error_code: code, ..AttemptOutcome::new(Status::Failed, message) }
}

/// The arguments of a `start_run`. A later call with the same ones repeats the same work.
type Step = (String, Labels);

#[derive(Default)]
struct Steps {
    /// The latest step of each run id.
    started: HashMap<i64, Step>,
    /// The calls of `finish_failed` whose step has not been repeated.
    failures: Vec<(Option<Step>, AttemptOutcome)>,
    /// Whether the latest `finish_success` of the runner's own run had uncommitted work.
    awaits_commit: bool,
}

impl Steps {
    fn track_call(&mut self, call: &Call, runner_id: i64) {
        let run_id = call.get_run_id();
        if let Call::Start { job_name, labels, .. } = call {
            self.started.insert(run_id, (job_name.clone(), labels.clone()));
        }
        if let Call::Success { is_uncommitted, .. } = call
            && run_id == runner_id
        {
            self.awaits_commit = *is_uncommitted;
        }
        let step = self.started.get(&run_id);
        match call {
            _ if step.is_none() && run_id != runner_id => {
                let message = format!("there is no run {run_id}; pass the id from start_run");
                self.failures.retain(|(_, ending)| ending.error_message.as_ref() != Some(&message));
                self.failures.push((None, build_failure(Some("P0002".into()), Some(message))));
            }
            Call::Beat { .. } => {}
            Call::Start { .. } | Call::Success { .. } => {
                self.failures.retain(|(failed, _)| failed.as_ref() != step);
            }
            Call::Failure { code, message, .. } => {
                self.failures.push((step.cloned(), build_failure(code.clone(), message.clone())));
            }
        }
    }
}

/// The logging calls of one attempt's SQL.
#[derive(Default)]
pub(super) struct CallLog {
    steps: Mutex<Steps>,
    nested_calls: CallQueue,
}

impl CallLog {
    /// Handles `notice` if it is a logging call, and returns whether it was.
    pub(super) fn handle_notice(&self, run: &Run, notice: &DbError) -> bool {
        let tagged = (notice.code().code() == LOGGING_CALL_SQLSTATE).then_some(notice.message());
        let Some(call) = tagged.and_then(|json| serde_json::from_str::<Call>(json).ok()) else {
            return false;
        };
        lock_mutex(&self.steps).track_call(&call, run.id());
        match call.get_run_id() == run.id() {
            true => call.apply_to(run),
            false => self.nested_calls.push(call, notice.message()),
        }
        true
    }

    /// Whether the attempt's result depends on the commit of its own `finish_success`.
    pub(super) fn is_awaiting_commit(&self) -> bool {
        let steps = lock_mutex(&self.steps);
        steps.awaits_commit && steps.failures.is_empty()
    }

    /// Awaits `execution`, the job's SQL, while recording its nested runs. Returns how the attempt
    /// ended, once they all have.
    pub(super) async fn record_attempt(
        &self,
        store: &Postgres,
        run: &Run,
        execution: impl Future<Output = AttemptOutcome>,
    ) -> AttemptOutcome {
        let execution = async {
            let ending = execution.await;
            self.nested_calls.close(&ending);
            ending
        };
        let writing = Box::pin(Writer::new(store, run, &self.nested_calls).write_all());
        match tokio::join!(biased; execution, writing) {
            // Not FAILED, which a retry would follow although the work has committed.
            (AttemptOutcome { status: Status::Success, .. }, Err(error)) => {
                let error = error
                    .context("the SQL succeeded, but a run that it started cannot be recorded");
                AttemptOutcome { status: Status::Lost, ..AttemptOutcome::failed(&error) }
            }
            (ending, _) => self.amend_outcome(ending),
        }
    }

    /// A procedure that calls `finish_failed` has failed even if it suppresses the error.
    fn amend_outcome(&self, ending: AttemptOutcome) -> AttemptOutcome {
        let is_amendable = matches!(ending.status, Status::Success | Status::Failed);
        let failure = lock_mutex(&self.steps).failures.pop().filter(|_| is_amendable);
        let Some((_, mut failure_ending)) = failure else { return ending };
        failure_ending.error_code = failure_ending.error_code.or(ending.error_code);
        if let (Some(reported), Some(raised)) =
            (&mut failure_ending.error_message, ending.error_message)
        {
            if raised.contains(reported.as_str()) {
                *reported = raised;
            } else if !reported.contains(&raised) {
                *reported += &format!("; then: {raised}");
            }
        }
        failure_ending
    }
}
