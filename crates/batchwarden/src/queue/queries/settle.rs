//! Recording the outcomes of a lease's tasks.

use std::time::Duration;

use serde::Serialize;

use super::json;
use crate::Result;
use crate::db::{Dialect, Store, sql};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Disposition {
    Done,
    #[default]
    Again,
    Dead,
}

/// A task's next state and field updates. The default requeues it unchanged at the same position.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) task_id: i64,
    pub(crate) disposition: Disposition,
    pub(crate) delay: Option<Duration>,
    pub(crate) attempts: Option<u32>,
    pub(crate) crashes: Option<u32>,
    pub(crate) lane: Option<i64>,
    pub(crate) error: Option<String>,
}

impl Outcome {
    pub(crate) fn done(task_id: i64) -> Self {
        Self { task_id, disposition: Disposition::Done, ..Self::default() }
    }
}

/// The outcomes of some tasks of one lease.
#[derive(Debug, Default)]
pub(crate) struct LeaseResults {
    pub(crate) lease_id: i64,
    pub(crate) holder: i64,
    /// The number of open tasks. At 0 the lease is deleted, and a task with no outcome is done.
    pub(crate) running: usize,
    pub(crate) outcomes: Vec<Outcome>,
    /// Whether any table but `task_lease` may already hold a row for one of the lease's tasks.
    pub(crate) has_extra: bool,
}

const OWNED_LEASE: &str = "lease_id = $1 and holder = $2";

impl Store {
    /// Applies `results` idempotently. Returns the ids of the tasks that had no earlier
    /// outcome, or `None` if the holder no longer owns the lease.
    pub(crate) async fn apply_results(&self, results: &LeaseResults) -> Result<Option<Vec<i64>>> {
        let &LeaseResults { lease_id, holder, running, ref outcomes, has_extra } = results;
        let dialect = self.dialect();
        let bind_lease = |text: String| sql!(text, lease_id, holder);
        let delete_lease =
            bind_lease(format!("delete from batchwarden.task_lease where {OWNED_LEASE}"));
        if running == 0 && outcomes.is_empty() && !has_extra {
            let replies = self.execute_transaction_by_index(vec![delete_lease]).await?;
            return Ok((replies[0].changed > 0).then(Vec::new));
        }

        // The first statement locks the lease, so its holder cannot change during the transaction.
        let lock = format!("update batchwarden.task_lease set running = $3 where {OWNED_LEASE}");
        let mut statements = vec![
            sql!(lock, lease_id, holder, running),
            sql!(build_outcome_insert(dialect), lease_id, holder, serialize_outcomes(outcomes)),
        ];
        let any = |disposition| outcomes.iter().any(|outcome| outcome.disposition == disposition);
        if any(Disposition::Again) {
            statements.push(bind_lease(build_requeue(dialect)));
        }
        if any(Disposition::Dead) {
            statements.extend(build_dead_letter(dialect).map(bind_lease));
        }
        if outcomes.iter().any(|outcome| outcome.error.is_some()) {
            statements.push(bind_lease(build_error_insert()));
        }
        if has_extra {
            let default_disposition = if running == 0 { "done" } else { "open" };
            statements.extend(build_done_cleanup(dialect, default_disposition).map(bind_lease));
        }
        if running == 0 {
            // Deleting the lease first waits for any handler that is writing an outcome.
            let delete_outcomes = "delete from batchwarden.task_outcome where lease_id = $1
                 and not exists (select 1 from batchwarden.task_lease where lease_id = $1)";
            statements.extend([delete_lease, sql!(delete_outcomes, lease_id)]);
        } else {
            let mark_applied = "update batchwarden.task_outcome set applied = true
                 where lease_id = $1 and not applied";
            statements.push(sql!(mark_applied, lease_id));
        }
        let mut replies = self.execute_transaction_by_index(statements).await?;
        let inserted_ids = replies.swap_remove(1).rows()?;
        Ok((replies[0].changed > 0).then_some(inserted_ids))
    }
}

fn serialize_outcomes(outcomes: &[Outcome]) -> String {
    let rows = outcomes.iter().map(|o| {
        let delay = o.delay.map(|delay| delay.as_secs_f64());
        (o.task_id, o.disposition, delay, o.attempts, o.crashes, o.lane, &o.error)
    });
    json(&rows.collect::<Vec<_>>())
}

fn build_outcome_insert(dialect: Dialect) -> String {
    format!(
        "insert into batchwarden.task_outcome
             (lease_id, task_id, fate, delay_sec, attempts, crashes, lane, error)
         select $1, cast(value ->> 0 as bigint), value ->> 1, cast(value ->> 2 as double precision),
                cast(value ->> 3 as bigint), cast(value ->> 4 as bigint),
                cast(value ->> 5 as bigint), value ->> 6
         from {} where exists (select 1 from batchwarden.task_lease where {OWNED_LEASE})
         on conflict do nothing returning task_id",
        dialect.format_elements("$3")
    )
}

/// Builds a `from` clause for the lease's tasks `t` whose outcome `o` is `disposition`. A task with
/// no outcome has the disposition `fallback`.
///
/// The outer join makes both planners unpack the lease once, and not once for each outcome.
fn build_disposition_clause(dialect: Dialect, disposition: &str, fallback: &str) -> String {
    format!(
        "from {}
         where t.lease_id = $1 and t.holder = $2 and coalesce(o.fate, '{fallback}') = '{disposition}'",
        dialect.build_outcome_join()
    )
}

fn build_unapplied_clause(dialect: Dialect, disposition: &str) -> String {
    build_disposition_clause(dialect, disposition, "open") + " and not coalesce(o.applied, false)"
}

fn build_requeue(dialect: Dialect) -> String {
    format!(
        "insert into batchwarden.task (task_id, run_at, size, lane, priority, max_attempts,
                                       attempts, crashes, has_extra, is_retry, queue, payload)
         select t.task_id, coalesce(batchwarden.plus(batchwarden.now(), o.delay_sec), t.run_at),
                t.size, coalesce(o.lane, case when o.crashes = 0 then -t.priority else t.lane end),
                t.priority, t.max_attempts, coalesce(o.attempts, t.attempts),
                coalesce(o.crashes, t.crashes), t.has_extra or o.error is not null, true,
                t.queue, t.payload
         {}",
        build_unapplied_clause(dialect, "again")
    )
}

fn build_dead_letter(dialect: Dialect) -> [String; 2] {
    let dead = build_unapplied_clause(dialect, "dead");
    [
        format!(
            "insert into batchwarden.task_dead
                 (task_id, queue, died_at, size, priority, attempts, max_attempts, payload)
             select t.task_id, t.queue, batchwarden.now(), t.size, t.priority, o.attempts,
                    t.max_attempts, t.payload
             {dead}"
        ),
        format!(
            "update batchwarden.task_extra set unique_key = null where task_id {}",
            dialect.format_membership_test(&format!("select t.task_id {dead}"))
        ),
    ]
}

fn build_error_insert() -> String {
    format!(
        "insert into batchwarden.task_error (task_id, attempt, failed_at, error)
         select task_id, attempts, batchwarden.now(), error from batchwarden.task_outcome
         where lease_id = $1 and not applied and error is not null
           and exists (select 1 from batchwarden.task_lease where {OWNED_LEASE})"
    )
}

fn build_done_cleanup(dialect: Dialect, default_disposition: &str) -> [String; 2] {
    let done = build_disposition_clause(dialect, "done", default_disposition);
    let ids = dialect.format_membership_test(&format!("select t.task_id {done} and t.has_extra"));
    ["task_extra", "task_error"]
        .map(|table| format!("delete from batchwarden.{table} where task_id {ids}"))
}
