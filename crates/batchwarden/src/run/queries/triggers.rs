//! Consuming what triggered a run: a cursor's slot, a handoff or a request.

use jiff::Timestamp;

use super::JobScope;
use crate::db::{Statement, sql};
use crate::run::{HandoffVersion, Plan, TriggerUpdate};

pub(super) fn append_trigger_updates(plan: &Plan, statements: &mut Vec<Statement>) {
    let job_scope = plan.get_job_scope();
    let cause = plan.trigger_context.cause.as_deref();
    for update in &plan.trigger_context.updates {
        match update {
            TriggerUpdate::AdvanceCursor { from, to } => statements.extend(advance_cursor(job_scope, *from, *to)),
            TriggerUpdate::DeleteHandoff(handoff) => statements.push(delete_handoff(job_scope, handoff, cause)),
            TriggerUpdate::DeleteRequest { request_id } => statements.push(sql!(
                "delete from batchwarden.request where request_id = $1
                 and exists (select 1 from batchwarden.run where job_name = $2 and scope = $3 and cause = $4)",
                request_id, job_scope.job, job_scope.scope, cause
            )),
        }
    }
}

/// The statement that deletes `handoff`. With a `cause`, `child` must have a run with that cause.
pub(crate) fn delete_handoff(
    child: JobScope<'_>,
    handoff: &HandoffVersion,
    cause: Option<&str>,
) -> Statement {
    sql!(
        "delete from batchwarden.handoff
         where job_name = $1 and scope = $2 and target_date = $3 and parent_name = $4 and news_at = $5
           and ($6 is null or exists (
               select 1 from batchwarden.run where job_name = $1 and scope = $2 and cause = $6))",
        child.job, child.scope, handoff.date, handoff.parent_name, handoff.updated_at, cause
    )
}

/// Statements that move the cursor, if it is at `from` and that slot is in the history.
pub(crate) fn advance_cursor(
    job_scope: JobScope<'_>,
    from: Timestamp,
    to: Option<Timestamp>,
) -> Vec<Statement> {
    macro_rules! update {
        ($table:literal, $condition:literal) => {
            sql!(
                concat!(
                    "update ", $table, " set next_run_at = $4 where job_name = $1 and next_run_at = $3", $condition,
                    " and exists (select 1 from batchwarden.run
                         where job_name = $1 and scope = $2 and scheduled_at = $3 and not forced)"
                ),
                job_scope.job, job_scope.scope, from, to
            )
        };
    }
    match job_scope.scope {
        "" => vec![update!("batchwarden.job", "")],
        _ => {
            update_host_cursors(job_scope.job, update!("batchwarden.host_cursor", " and host = $2"))
        }
    }
}

/// Applies `change` to the host cursors, and sets the job's cursor to the earliest of them. The
/// lock on the job's row serializes hosts, so that the last sees every other's change.
pub(crate) fn update_host_cursors(job: &str, change: Statement) -> Vec<Statement> {
    vec![
        sql!("update batchwarden.job set enabled = enabled where job_name = $1", job),
        change,
        sql!(
            "update batchwarden.job
             set next_run_at = (select min(next_run_at) from batchwarden.host_cursor where job_name = $1)
             where job_name = $1 and exists (select 1 from batchwarden.timing where job_name = $1 and per_host)",
            job
        ),
    ]
}
