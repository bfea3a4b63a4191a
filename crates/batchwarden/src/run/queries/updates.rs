//! Incremental updates of a running run: beats, attempts, labels, output and the checkpoint.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::checkpoints::build_checkpoint_upsert;
use crate::db::{Statement, sql};
use crate::run::{AttemptOutcome, Output, Progress, pending_result::elapsed};
use crate::runtime::constants::{FIRST_BEAT_COUNT, LAST_BEAT_COUNT};
pub(crate) use crate::runtime::constants::{MAX_LABEL_BYTES, MAX_MESSAGE_BYTES};
use crate::secrets;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PastAttempt {
    pub(crate) attempt: u32,
    pub(crate) ending: AttemptOutcome,
    #[serde(with = "elapsed")]
    pub(crate) start_time: Instant,
    #[serde(with = "elapsed")]
    pub(crate) end_time: Instant,
}

/// The attributes that a job's SQL passes to `start_run`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Labels {
    scheduler_job_name: Option<String>,
    target_date: Option<jiff::civil::Date>,
    pub(crate) target_key: Option<String>,
}

/// The changes to a run since its record was last written.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct RunUpdate {
    pub(crate) beats: Vec<Progress>,
    pub(crate) attempts: Vec<PastAttempt>,
    pub(crate) rows: Option<i64>,
    pub(crate) total: Option<i64>,
    pub(crate) output: Option<Output>,
    pub(crate) checkpoint: Option<String>,
    pub(crate) labels: Option<Labels>,
    /// Whether the run has a key to mark as done when it ends.
    pub(crate) has_key: bool,
}

impl RunUpdate {
    pub(super) fn build_statements(&self, run_id: i64) -> Vec<Statement> {
        let mut statements: Vec<_> = self.beats.iter().map(|beat| add_beat(run_id, beat)).collect();
        if let Some(last) = self.beats.last() {
            let query = include_str!("../../../routines/record/progress.sql");
            let phase = mask_and_truncate(&last.phase, MAX_LABEL_BYTES);
            let offset = get_offset_seconds(last.at);
            statements.push(sql!(query, run_id, phase, self.rows, self.total, offset));
            if last.ordinal > (FIRST_BEAT_COUNT + LAST_BEAT_COUNT) as i64 {
                let query = include_str!("../../../routines/record/thinning.sql");
                let last_deleted = last.ordinal - LAST_BEAT_COUNT as i64;
                statements.push(sql!(query, run_id, FIRST_BEAT_COUNT, last_deleted));
            }
        }
        statements.extend(self.labels.iter().map(|labels| build_label_update(run_id, labels)));
        statements.extend(self.attempts.iter().map(|attempt| add_attempt(run_id, attempt)));
        let query =
            "update batchwarden.run set attempt = $2 where run_id = $1 and status = 'RUNNING'";
        statements.extend(self.attempts.last().map(|past| sql!(query, run_id, past.attempt + 1)));
        statements
            .extend(self.checkpoint.iter().map(|value| build_checkpoint_upsert(run_id, value)));
        statements.extend(self.output.iter().map(|output| {
            sql!(
                "insert into batchwarden.output (run_id, head, omitted, tail)
                 select run_id, $2, $3, $4 from batchwarden.run where run_id = $1 and status = 'RUNNING'
                 on conflict (run_id) do update set head = excluded.head, omitted = excluded.omitted, tail = excluded.tail",
                run_id, output.head, output.omitted, Vec::from(output.tail.clone())
            )
        }));
        statements
    }
}

/// A date set by a slot or a scheduler is kept, since reruns and dependent jobs use it.
fn build_label_update(run_id: i64, labels: &Labels) -> Statement {
    sql!(
        "update batchwarden.run set scheduler_job_name = coalesce(scheduler_job_name, $2),
                target_date = coalesce(case when scheduled_at is null and cause is null then $3 end, target_date),
                target_key = coalesce(target_key, $4)
         where run_id = $1 and status = 'RUNNING'",
        run_id, labels.scheduler_job_name, labels.target_date, labels.target_key
    )
}

fn add_beat(run_id: i64, beat: &Progress) -> Statement {
    let query = include_str!("../../../routines/record/beat.sql");
    let phase = mask_and_truncate(&beat.phase, MAX_LABEL_BYTES);
    let message = mask_and_truncate(&beat.message, MAX_MESSAGE_BYTES);
    sql!(query, run_id, beat.ordinal, get_offset_seconds(beat.at), phase, message, beat.rows)
}

fn add_attempt(run_id: i64, past_attempt: &PastAttempt) -> Statement {
    let PastAttempt { attempt, ending, start_time, end_time } = past_attempt;
    sql!(
        "insert into batchwarden.attempt (run_id, attempt, status, started_at, ended_at, exit_code, error_code, error_message)
         select run_id, $2, $3, batchwarden.plus(batchwarden.now(), $4), batchwarden.plus(batchwarden.now(), $5), $6, $7, $8
         from batchwarden.run where run_id = $1 and status = 'RUNNING' on conflict do nothing",
        run_id, attempt, ending.status.as_str(), get_offset_seconds(*start_time), get_offset_seconds(*end_time), ending.exit_code,
        mask_and_truncate(&ending.error_code, MAX_LABEL_BYTES), mask_and_truncate(&ending.error_message, MAX_MESSAGE_BYTES)
    )
}

/// Returns `instant` minus now in seconds, so that the store's clock can timestamp a delayed write.
pub(super) fn get_offset_seconds(instant: Instant) -> f64 {
    -instant.elapsed().as_secs_f64()
}

/// Masks the secrets in `text`, and then truncates it to `max_bytes`.
pub(crate) fn mask_and_truncate(text: &Option<String>, max_bytes: usize) -> Option<String> {
    let masked = secrets::mask(text.as_deref()?);
    Some(masked[..masked.floor_char_boundary(max_bytes)].to_owned())
}
