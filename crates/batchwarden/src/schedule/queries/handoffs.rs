//! Handoffs (parent results that a child has not processed), and parents' states for a date.

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;

use super::{IN_PROGRESS, JobScope, LISTED, SchedulerId, TIMING};
use crate::Result;
use crate::db::{Store, sql};
use crate::run::queries::triggers::delete_handoff;
use crate::run::{HandoffVersion, Status};

/// The prefix of the `cause` of a run that was skipped because a parent failed.
pub(crate) const STOPPED_BY: &str = "stopped by run ";

/// The prefix of the `cause` of a run that was skipped because its parents' results did not call for it.
pub(crate) const NOT_DUE: &str = "not due after run ";

/// A date for which a child has unprocessed parent results.
#[derive(Deserialize)]
pub(crate) struct Handoff {
    pub(crate) job_name: String,
    pub(crate) scope: String,
    pub(crate) target_date: Date,
    pub(crate) since: Timestamp,
    pub(crate) rule: Option<String>,
    pub(crate) running: bool,
}

/// One parent, and the run that determines its state for a date.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Parent {
    pub(crate) parent_name: String,
    /// Set if the child has not processed this parent's latest result.
    pub(crate) handoff_at: Option<Timestamp>,
    /// Whether another run is in progress or about to begin.
    pub(crate) busy: bool,
    pub(crate) run_id: Option<i64>,
    pub(crate) status: Option<Status>,
    pub(crate) resolved: bool,
    pub(crate) cause: Option<String>,
    /// Whether the run was skipped for an ancestor's failure. Set only for a child that needs it.
    #[serde(default)]
    pub(crate) has_failed_ancestor: bool,
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) correlation_id: Option<String>,
}

impl Handoff {
    pub(crate) fn list_versions(&self, parents: Vec<Parent>) -> Vec<HandoffVersion> {
        let date = self.target_date;
        let versions =
            parents.into_iter().filter_map(|Parent { parent_name, handoff_at, .. }| {
                Some(HandoffVersion { date, parent_name, updated_at: handoff_at? })
            });
        versions.collect()
    }
}

impl Store {
    pub(crate) async fn delete_handoffs(
        &self,
        child: JobScope<'_>,
        handoffs: &[HandoffVersion],
    ) -> Result<()> {
        self.write_all(handoffs.iter().map(|row| delete_handoff(child, row, None)).collect()).await
    }

    pub(crate) async fn defer_handoffs(
        &self,
        child: JobScope<'_>,
        handoffs: &[HandoffVersion],
        until: Timestamp,
    ) -> Result<()> {
        let update = "update batchwarden.handoff set not_before = $6
            where job_name = $1 and scope = $2 and target_date = $3 and parent_name = $4 and news_at = $5";
        let updates = handoffs.iter().map(|row| {
            sql!(update, child.job, child.scope, row.date, row.parent_name, row.updated_at, until)
        });
        self.write_all(updates.collect()).await
    }

    /// Each child's pending dates, oldest handoff first.
    pub(crate) async fn list_ready_handoffs(
        &self,
        id: SchedulerId<'_>,
        now: Timestamp,
    ) -> Result<Vec<Handoff>> {
        let query = format!(
            "select x.job_name, x.scope, x.target_date, x.since, (select t.rule {TIMING}) as rule,
                    exists (select 1 {IN_PROGRESS}) as running
             from (select job_name, scope, target_date, min(news_at) as since from batchwarden.handoff
                   where scope in ('', $1) and (not_before is null or not_before <= $3)
                   group by job_name, scope, target_date) x
             where {LISTED} and (select 1 {TIMING}) is not null
             order by x.since, x.target_date"
        );
        self.fetch(sql!(query, id.host, id.origin, now)).await
    }

    /// A parent's latest run for `date` determines its state. A skipped or missed slot counts only
    /// if there is no other run, since it does not invalidate a success. A skip by its parents does.
    pub(crate) async fn list_parent_states(
        &self,
        child: JobScope<'_>,
        date: Date,
    ) -> Result<Vec<Parent>> {
        let ended_runs_query = "select run_id from batchwarden.run e
            where e.job_name between p.parent_name and p.parent_name and e.scope = $2 and e.target_date = $3
              and e.status <> 'RUNNING'";
        let latest_clause = "order by e.job_name desc, e.run_id desc limit 1";
        let query = format!(
            "select p.parent_name, h.news_at as handoff_at, r.run_id, r.status, r.resolved_at is not null as resolved,
                    r.cause, r.scheduled_at, r.started_at, r.correlation_id,
                    exists (select 1 from batchwarden.run where job_name = p.parent_name and status = 'RUNNING'
                                and scope = $2 and target_date = $3
                            union all select 1 from batchwarden.request where job_name = p.parent_name
                                and scope = $2 and coalesce(target_date, $3) = $3
                            union all select 1 from batchwarden.handoff where job_name = p.parent_name
                                and scope = $2 and target_date = $3
                            union all select 1 from batchwarden.job where job_name = p.parent_name
                                and next_run_at between batchwarden.plus(batchwarden.now(), -300.0) and batchwarden.now()
                    ) as busy
             from batchwarden.job_parent p
             left join batchwarden.handoff h on h.job_name = $1 and h.scope = $2 and h.target_date = $3
                 and h.parent_name = p.parent_name
             left join batchwarden.run r on r.run_id = coalesce(
                 ({ended_runs_query} and (e.status not in ('SKIPPED', 'MISSED') or e.cause like '{STOPPED_BY}%'
                     or e.cause like '{NOT_DUE}%') {latest_clause}),
                 ({ended_runs_query} {latest_clause}))
             where p.job_name = $1 order by p.parent_name"
        );
        self.fetch(sql!(query, child.job, child.scope, date)).await
    }
}
