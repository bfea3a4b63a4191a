//! Writing a run's record, from its start to its end.
//!
//! Each write is idempotent, and none changes a run that has been marked lost. The SQL logging
//! calls also use the statements in `record/`.

use super::updates::{
    MAX_LABEL_BYTES, MAX_MESSAGE_BYTES, RunUpdate, get_offset_seconds, mask_and_truncate,
};
use super::{JobScope, jobs, triggers};
use crate::Result;
use crate::db::{Reply, Statement, Store, sql};
use crate::run::params::encode_params;
use crate::run::{PendingResult, Plan, Status};

/// Builds an `update` that marks as lost the running runs that match `$condition`.
macro_rules! declare_lost {
    ($condition:literal) => {
        concat!(include_str!("../../../routines/record/lost.sql"), "and ", $condition)
    };
}

/// SQL condition: the slot is consumed, so a run that is forced or has a cause repeats it.
macro_rules! slot_is_used {
    () => {
        "exists (select 1 from batchwarden.run
             where job_name = $1 and scope = $2 and scheduled_at = $3 and not forced)"
    };
}

/// Selects the missed range that contains the slot `$3`. The index has only its first slot.
const GAP_AROUND_SLOT: &str = "\
    select run_id, status from (
        select run_id, status, last_slot_at from batchwarden.run
        where job_name = $1 and scope = $2 and scheduled_at < $3 and not forced
        order by scheduled_at desc limit 1) earlier
    where last_slot_at >= $3";

/// SQL condition that prevents a delayed call from inserting a slot inside a missed range.
fn build_gap_condition(plan: &Plan) -> String {
    match plan.slot.is_some() && !plan.force && plan.trigger_context.cause.is_none() {
        true => format!("not exists ({GAP_AROUND_SLOT})"),
        false => "true".to_owned(),
    }
}

/// Returns the job's definition, if any, then `caller_statements`, then the plan's other changes.
pub(super) fn build_plan_statements(
    plan: &Plan,
    caller_statements: impl IntoIterator<Item = Statement>,
) -> Vec<Statement> {
    let name = plan.name.as_str();
    let define = plan.define.iter().map(|definition| jobs::define(name, definition));
    let mut statements: Vec<_> = define.chain(caller_statements).collect();
    statements.extend(
        plan.pending_settings.iter().map(|pending| jobs::set_pending_settings(name, pending)),
    );
    statements.extend(plan.infers_every_date.then(|| jobs::infer_every_date(name)));
    triggers::append_trigger_updates(plan, &mut statements);
    statements
}

impl Plan {
    /// Whether `dbms_scheduler.run_job` requested this run, which then starts even if the job is
    /// disabled. A child inherits the correlation id, but has another cause.
    pub(crate) fn allows_disabled(&self) -> bool {
        self.correlation_id.starts_with("run_job:")
            && self.trigger_context.cause.as_ref().is_some_and(|c| c.starts_with("trigger "))
    }
}

impl Store {
    /// Records the start of a run, unless the job is disabled or the slot or key is consumed.
    /// Returns its id, and whether any run of the job has a checkpoint.
    pub(crate) async fn start_run(
        &self,
        plan: &Plan,
        holder: i64,
        fence: i64,
    ) -> Result<Option<(i64, bool)>> {
        let query = declare_lost!("job_name = $1 and not batchwarden.is_alive(holder)");
        let mark_lost = sql!(query, plan.name.as_str());
        // Evaluated here, since in the statement it would make the server replan for each run.
        let repeats_slot =
            plan.slot.is_some() && (plan.force || plan.trigger_context.cause.is_some());
        let forced = if repeats_slot { slot_is_used!() } else { "$7" };
        let key_condition = match plan.key.is_some() && !plan.force {
            true => {
                "not exists (select 1 from batchwarden.done_key where job_name = $1 and scope = $2 and target_key = $5)"
            }
            false => "true",
        };
        let state_condition = if plan.allows_disabled() { "retired_at is null" } else { "enabled" };
        let start = sql!(
            format!(
                "insert into batchwarden.run (job_name, scope, scheduled_at, target_date, target_key, cause, forced,
                     correlation_id, scheduler_job_name, host, pid, holder, fence, params, status, started_at)
                 select $1, $2, $3, $4, $5, $6, {forced}, $8, $9, $10, $11, $12, $13, $14, 'RUNNING', batchwarden.now()
                 from batchwarden.job where job_name = $1 and {state_condition} and {key_condition} and {}
                 on conflict do nothing
                 returning run_id, exists (select 1 from batchwarden.checkpoint c where c.job_name = $1)",
                build_gap_condition(plan)
            ),
            plan.name.as_str(), plan.scope, plan.slot, plan.date, plan.key, plan.trigger_context.cause, plan.force,
            plan.correlation_id, plan.scheduler_job_name, plan.host, std::process::id(), holder, fence,
            encode_params(&plan.trigger_context.params)
        );
        self.write_with_plan(plan, [mark_lost, start]).await?.first()
    }

    /// Records the plan's slot as skipped. False if the slot is in the history already.
    pub(crate) async fn skip_run(&self, plan: &Plan, reason: &str) -> Result<bool> {
        let skip = sql!(
            format!(concat!(
                "insert into batchwarden.run (job_name, scope, scheduled_at, target_date, target_key, cause, forced,
                     correlation_id, scheduler_job_name, host, error_message, params, status, started_at, ended_at)
                 select $1, $2, $3, $4, $5, $6, $6 is not null and ", slot_is_used!(), ",
                     $7, $8, $9, $10, $11, 'SKIPPED', batchwarden.now(), batchwarden.now()
                 where {} on conflict do nothing"
            ), build_gap_condition(plan)),
            plan.name.as_str(), plan.scope, plan.slot, plan.date, plan.key, plan.trigger_context.cause,
            plan.correlation_id, plan.scheduler_job_name, plan.host, reason, encode_params(&plan.trigger_context.params)
        );
        Ok(self.write_with_plan(plan, [skip]).await?.changed > 0)
    }

    /// Runs `statements` in one transaction with the plan's changes. Returns the last one's reply.
    async fn write_with_plan<const N: usize>(
        &self,
        plan: &Plan,
        statements: [Statement; N],
    ) -> Result<Reply> {
        let last_index = usize::from(plan.define.is_some()) + N - 1;
        Ok(self
            .execute_transaction(build_plan_statements(plan, statements))
            .await?
            .swap_remove(last_index))
    }

    /// The id and status of the run that has `cause`.
    pub(crate) async fn find_run_by_cause(
        &self,
        job_scope: JobScope<'_>,
        cause: &str,
    ) -> Result<Option<(i64, Status)>> {
        let query = "select run_id, status from batchwarden.run where job_name = $1 and scope = $2 and cause = $3";
        self.fetch_optional(sql!(query, job_scope.job, job_scope.scope, cause)).await
    }

    /// The run that has the plan's cause or, if it has none, its slot.
    pub(crate) async fn find_run_by_cause_or_slot(
        &self,
        plan: &Plan,
    ) -> Result<Option<(i64, Status)>> {
        if let Some(cause) = &plan.trigger_context.cause {
            return self.find_run_by_cause(plan.get_job_scope(), cause).await;
        }
        let Some(slot) = plan.slot.filter(|_| !plan.force) else { return Ok(None) };
        let query = format!(
            "select run_id, status from batchwarden.run
             where job_name = $1 and scope = $2 and scheduled_at = $3 and not forced
             union all {GAP_AROUND_SLOT}"
        );
        self.fetch_optional(sql!(query, plan.name.as_str(), plan.scope, slot)).await
    }

    /// The id of the run that marked `key` as done.
    pub(crate) async fn find_run_by_key(
        &self,
        job_scope: JobScope<'_>,
        key: &str,
    ) -> Result<Option<i64>> {
        let query = "select run_id from batchwarden.done_key where job_name = $1 and scope = $2 and target_key = $3";
        self.fetch_optional(sql!(query, job_scope.job, job_scope.scope, key)).await
    }

    pub(crate) async fn is_running(&self, plan: &Plan) -> Result<bool> {
        let query = "select exists (select 1 from batchwarden.run
                where job_name = $1 and scope = $2 and status = 'RUNNING' and batchwarden.is_alive(holder))";
        self.fetch_one(sql!(query, plan.name.as_str(), plan.scope)).await
    }

    pub(crate) async fn is_stop_requested(&self, run_id: i64) -> Result<bool> {
        let query = "select exists (select 1 from batchwarden.run where run_id = $1 and stop_requested_at is not null)";
        self.fetch_one(sql!(query, run_id)).await
    }

    pub(crate) async fn request_stop(&self, job: &str) -> Result<Vec<i64>> {
        let query = "update batchwarden.run set stop_requested_at = coalesce(stop_requested_at, batchwarden.now())
            where job_name = $1 and status = 'RUNNING' and batchwarden.is_alive(holder) returning run_id";
        self.write(sql!(query, job)).await?.rows()
    }

    pub(crate) async fn update_run(&self, run_id: i64, update: &RunUpdate) -> Result<()> {
        self.write_all(update.build_statements(run_id)).await
    }

    /// Records the end, and with a success the key. False if the run was declared lost meanwhile.
    pub(crate) async fn finish_run(&self, result: &PendingResult) -> Result<bool> {
        let PendingResult { run_id, update, ending, .. } = result;
        let mut statements = update.build_statements(*run_id);
        let end_index = statements.len();
        let query = include_str!("../../../routines/record/end.sql");
        let code = mask_and_truncate(&ending.error_code, MAX_LABEL_BYTES);
        let message = mask_and_truncate(&ending.error_message, MAX_MESSAGE_BYTES);
        let (status, offset) = (ending.status.as_str(), get_offset_seconds(result.end_time));
        let end = sql!(query, run_id, status, ending.exit_code, code, message, update.rows, offset);
        statements.push(end);
        if result.is_user_interrupt {
            let query = "update batchwarden.run set stop_requested_at = coalesce(stop_requested_at, ended_at)
                 where run_id = $1 and status = 'CANCELED'";
            statements.push(sql!(query, run_id));
        }
        if update.has_key {
            statements.push(mark_key_done(*run_id));
        }
        Ok(self.execute_transaction(statements).await?[end_index].changed > 0)
    }

    /// Lists the running runs whose holder is dead.
    pub(crate) async fn list_dead_runs(&self) -> Result<Vec<i64>> {
        self.fetch(sql!("select run_id from batchwarden.run where status = 'RUNNING' and not batchwarden.is_alive(holder)")).await
    }

    pub(crate) async fn declare_lost(&self, runs: &[i64]) -> Result<()> {
        let statements = runs.iter().map(|run_id| sql!(declare_lost!("run_id = $1"), run_id));
        self.execute_transaction(statements.collect()).await.map(drop)
    }
}

/// The statement that marks a run's key as done, if the run succeeded or was resolved.
pub(crate) fn mark_key_done(run_id: i64) -> Statement {
    sql!(include_str!("../../../routines/record/key.sql"), run_id)
}
